// mask_patches: takes each box's own class from R-CNN's mask head, inside a border of zeros, and places it.

#include "detection/masks.cl"
#include "detection/activations.cl"

typedef struct {
    Head head;
    uint capacity, channels, activation, height, width;
    float column_growth, row_growth;
} Patching;

// The box grows with the border, is cut to whole pixels, and covers both of its edges.
INLINE Span span_of(float low, float high, float growth, uint cells, uint length) {
    const float middle = (high + low) * 0.5f, reach = (high - low) * 0.5f * growth;
    if (!(MAGNITUDE(middle) + MAGNITUDE(reach) < 0x1p24f)) return (Span){0};
    const int first = middle - reach, last = middle + reach;
    const float step = (float)cells / GREATEST(last - first + 1, 1);
    return (Span){GREATEST(first, 0), LEAST(last + 1, (int)length), first, step, -0.5f};
}

KERNEL mask_patches(__global const void *restrict values, __global const float4 *restrict boxes,
                    __global const long *restrict classes, COUNT_INPUT(count), __global float *restrict grids,
                    __global Placement *restrict placements, const Patching patching, BYTE_OFFSETS) {
    PLACE(0, values); PLACE(1, boxes); PLACE(2, classes); PLACE(3, count); PLACE(4, grids); PLACE(5, placements);
    const uint rows = rows_in_use(count, patching.capacity);
    const Level level = patching.head.levels[0];
    const uint width = level.width + 2, height = level.cells / level.width + 2;
    for (uint row = GROUP; row < rows; row += GROUPS) {
        const ulong label = classes ? classes[row] : 0;
        const bool known = label < patching.channels;
        const float4 box = known ? boxes[row] : NAN;
        if (LANE == 0) {
            placements[row] = (Placement){span_of(box.x, box.z, patching.column_growth, width, patching.width),
                                          span_of(box.y, box.w, patching.row_growth, height, patching.height)};
        }
        EACH_LANE(cell, 0, width * height) {
            const uint y = cell / width - 1, x = cell % width - 1;
            float value = 0.0f;
            if (known && y < height - 2 && x < width - 2) {
                const Place place = {values, level, row * level.image_step + (y * level.width + x) * level.cell_step};
                value = read_channel(&place, label, patching.head.type);
                if (patching.activation == SIGMOID) value = sigmoid(value);
            }
            grids[row * width * height + cell] = value;
        }
    }
}
