// restore_boxes: a work item takes one row of points from the network's frame to its image's.

#include "group.cl"
#include "detection/letterbox.cl"

#define MAX_SIDE (1 << 24)

typedef struct {
    // A table of sizes with one row speaks for every image.
    uint capacity, points, image_rows, input_rows, input_height, input_width, letterbox, clips;
    // A point may have a score after its x and y.
    uint has_scores, is_normalized;
} Restoration;

// The width and height in a table of heights and widths, or zeros if it has no such row.
INLINE int2 size_in(__global const long *sizes, uint rows, ulong image) {
    if (rows == 1) image = 0;
    if (image >= rows) return 0;
    const long height = sizes[2 * image], width = sizes[2 * image + 1];
    return height > 0 && height <= MAX_SIDE && width > 0 && width <= MAX_SIDE ? (int2)((int)width, (int)height) : 0;
}

KERNEL restore_boxes(__global const float *restrict points, __global const long *restrict batch_indices,
                     __global const long *restrict image_sizes, __global const long *restrict input_sizes,
                     COUNT_INPUT(count), __global float *restrict output, const Restoration restoration, BYTE_OFFSETS) {
    PLACE(0, points); PLACE(1, batch_indices); PLACE(2, image_sizes); PLACE(3, input_sizes); PLACE(4, count);
    PLACE(5, output);
    const uint rows = rows_in_use(count, restoration.capacity);
    EACH_ITEM(row, rows) {
        const ulong image = batch_indices ? batch_indices[row] : 0;
        int2 frame = (int2)((int)restoration.input_width, (int)restoration.input_height);
        if (input_sizes) frame = size_in(input_sizes, restoration.input_rows, image);
        const int2 size = image_sizes ? size_in(image_sizes, restoration.image_rows, image) : frame;
        const bool known = frame.x && size.x;
        // Shares of a stretched input are shares of the image, and need not be rounded on the way.
        if (restoration.is_normalized && restoration.letterbox == STRETCH) frame = 1;
        const Fit fit = letterboxed(size, frame, known && image_sizes ? restoration.letterbox : STRETCH);
        const float2 unit = restoration.is_normalized ? (float2)((float)frame.x, (float)frame.y) : 1.0f;
        const float2 limit = (float2)((float)size.x, (float)size.y);
        const float2 gain = limit / (float2)((float)fit.content.x, (float)fit.content.y);
        for (uint number = row * restoration.points; number < (row + 1) * restoration.points; number++) {
            const uint index = number * (2 + restoration.has_scores);
            float2 point = (float2)(points[index], points[index + 1]) * unit;
            point = (point - (float2)((float)fit.padding.x, (float)fit.padding.y)) * gain;
            if (restoration.clips) point = (float2)(within(point.x, 0.0f, limit.x), within(point.y, 0.0f, limit.y));
            output[index] = known ? point.x : 0.0f;
            output[index + 1] = known ? point.y : 0.0f;
            if (restoration.has_scores) output[index + 2] = known ? points[index + 2] : 0.0f;
        }
    }
}
