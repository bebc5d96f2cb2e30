// mask_prototypes: sums the prototypes for each box, over just the cells that its pixels will sample.

#include "detection/masks.cl"

#define MAX_CHANNELS 256
// Work-groups that share one mask.
#define PARTS (ALONE ? 1 : 16)

// A box is in the network's frame, and `padding` and `gain` take it to the mask's.
typedef struct {
    float padding, gain, step, bias;
    uint length;
} Axis;

typedef struct {
    Head head, prototypes;
    Axis columns, rows;
    uint capacity, first_channel, channels;
} Blending;

INLINE int first_pixel_from(float edge, Axis axis) {
    const float position = within((edge - axis.padding) * axis.gain, 0.0f, axis.length);
    return (int)position + ((int)position < position);
}

INLINE Span span_of(float low, float high, Axis axis) {
    const int end = low == low ? first_pixel_from(high, axis) : 0;
    return (Span){first_pixel_from(low, axis), end, 0.0f, axis.step, axis.bias};
}

INLINE void sum_window(const Place *prototypes, __local const float *coefficients, uint channels, uint left, uint top,
                       uint width, uint height, uint part, __global float *grid, int type) {
    const Level level = prototypes->level;
#if ALONE
    if (level.cell_step == 1 && level.width >= 16) {
        for (uint row = top; row < top + height; row++) {
            for (uint column = left; column < left + width; column += 16) {
                const uint cell = row * level.width + LEAST(column, level.width - 16);
                float8 sums[2] = {0.0f, 0.0f};
                for (uint channel = 0; channel < channels; channel++) {
                    UNROLL for (uint side = 0; side < 2; side++) {
                        const uint index = prototypes->start + channel * level.channel_step + cell + 8 * side;
                        const float8 raw = load_raw8(prototypes->values, index, type);
                        sums[side] += coefficients[channel] * ((raw - level.zero_point) * level.scale);
                    }
                }
                *(__global LooseFloats *)(grid + cell) = sums[0];
                *(__global LooseFloats *)(grid + cell + 8) = sums[1];
            }
        }
        return;
    }
#endif
    for (uint item = part * GROUP_SIZE + LANE; item < width * height; item += PARTS * GROUP_SIZE) {
        const uint cell = (top + item / width) * level.width + left + item % width;
        Place place = *prototypes;
        place.start += cell * level.cell_step;
        float sum = 0.0f;
        _Pragma("unroll 32") for (uint channel = 0; channel < channels; channel++)
            sum += coefficients[channel] * read_channel(&place, channel, type);
        grid[cell] = sum;
    }
}

KERNEL mask_prototypes(HEAD_INPUTS, __global const void *restrict values, __global const float4 *restrict boxes,
                       __global const long *restrict indices, COUNT_INPUT(count), __global float *restrict grids,
                       __global Placement *restrict placements, const Blending blending, BYTE_OFFSETS) {
    PLACE_HEAD_INPUTS; PLACE(6, values); PLACE(7, boxes); PLACE(8, indices); PLACE(9, count); PLACE(10, grids);
    PLACE(11, placements);
    __local float coefficients[MAX_CHANNELS];
    const uint tasks = rows_in_use(count, blending.capacity) * PARTS;
    const Level level = blending.prototypes.levels[0];
    const uint grid_height = level.cells / level.width;
    for (uint task = GROUP; task < tasks; task += GROUPS) {
        const uint row = task / PARTS, part = task % PARTS;
        const ulong index = indices ? indices[row] : row;
        const bool known = index < blending.head.images * blending.head.anchors;
        const uint number = known ? index : 0;
        const float4 box = known ? boxes[row] : 0.0f;
        const Placement placement = {span_of(box.x, box.z, blending.columns), span_of(box.y, box.w, blending.rows)};
        if (part == 0 && LANE == 0) placements[row] = placement;

        if (known) {
            const Place place = place_of(&blending.head, number, PASS_HEAD_INPUTS);
            EACH_LANE(channel, 0, blending.channels)
                coefficients[channel] = read_channel(&place, blending.first_channel + channel, blending.head.type);
        }
        MEET();
        if (placement.columns.first < placement.columns.end && placement.rows.first < placement.rows.end) {
            const Place prototypes = {values, level, number / blending.head.anchors * level.image_step};
            const uint left = taps_at(placement.columns, placement.columns.first, level.width).low;
            const uint top = taps_at(placement.rows, placement.rows.first, grid_height).low;
            const uint width = taps_at(placement.columns, placement.columns.end - 1, level.width).high + 1 - left;
            const uint height = taps_at(placement.rows, placement.rows.end - 1, grid_height).high + 1 - top;
            FOR_TYPE(blending.prototypes.type, sum_window(&prototypes, coefficients, blending.channels, left, top,
                                                          width, height, part, grids + row * level.cells, type));
        }
        MEET();
    }
}
