// restore_boxes: a work item takes one row of points from the network's frame to its image's.

#include "group.cl"

#define MAX_SIDE (1 << 24)

enum { CENTER, TOP_LEFT, STRETCH };

typedef struct {
    // A table of sizes with one row speaks for every image.
    uint capacity, points, image_rows, input_rows, input_height, input_width, letterbox, clips;
} Restoration;

// The width and height in a table of heights and widths, or zeros if it has no such row.
INLINE uint2 size_in(__global const long *sizes, uint rows, ulong image) {
    if (rows == 1) image = 0;
    if (image >= rows) return 0;
    const long height = sizes[2 * image], width = sizes[2 * image + 1];
    return height > 0 && height <= MAX_SIDE && width > 0 && width <= MAX_SIDE ? (uint2)((uint)width, (uint)height) : 0;
}

// side * numerator / denominator, rounded half to even, and at least 1.
INLINE uint scaled_side(uint side, uint numerator, uint denominator) {
    const ulong product = (ulong)side * numerator, whole = product / denominator;
    const ulong twice_rest = 2 * (product - whole * denominator);
    return GREATEST(whole + (twice_rest + (whole & 1) > denominator), 1);
}

KERNEL restore_boxes(__global const float2 *restrict points, __global const long *restrict batch_indices,
                     __global const long *restrict image_sizes, __global const long *restrict input_sizes,
                     COUNT_INPUT(count), __global float2 *restrict output, const Restoration restoration, BYTE_OFFSETS) {
    PLACE(0, points); PLACE(1, batch_indices); PLACE(2, image_sizes); PLACE(3, input_sizes); PLACE(4, count);
    PLACE(5, output);
    const uint rows = rows_in_use(count, restoration.capacity);
    EACH_ITEM(row, rows) {
        const ulong image = batch_indices ? batch_indices[row] : 0;
        uint2 frame = (uint2)(restoration.input_width, restoration.input_height);
        if (input_sizes) frame = size_in(input_sizes, restoration.input_rows, image);
        const uint2 size = image_sizes ? size_in(image_sizes, restoration.image_rows, image) : frame;
        const bool known = frame.x && size.x;

        uint2 content = frame, padding = 0;
        if (known && image_sizes && restoration.letterbox != STRETCH) {
            if ((ulong)frame.y * size.x <= (ulong)frame.x * size.y) content.x = scaled_side(size.x, frame.y, size.y);
            else content.y = scaled_side(size.y, frame.x, size.x);
            if (restoration.letterbox == CENTER) padding = (frame - content) >> 1;
        }
        const float2 limit = (float2)((float)size.x, (float)size.y);
        const float2 gain = limit / (float2)((float)content.x, (float)content.y);
        for (uint index = row * restoration.points; index < (row + 1) * restoration.points; index++) {
            float2 point = (points[index] - (float2)((float)padding.x, (float)padding.y)) * gain;
            if (restoration.clips) point = (float2)(within(point.x, 0.0f, limit.x), within(point.y, 0.0f, limit.y));
            output[index] = known ? point : 0.0f;
        }
    }
}
