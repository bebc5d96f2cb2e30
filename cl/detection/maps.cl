// Where a photograph's pixels lie on a network's map of it, as maps.py has it.

#include "group.cl"

// An image's work is split into this many parts on every device, so that sums come out the same.
#define PARTS 256u

typedef struct {
    uint images, channels, height, width, channel_stride, cell_stride, capacity, aligns_corners;
} Map;

typedef struct {
    uint pixels;
    // The cells that are not padding.
    int first, last;
    float offset, step, origin;
} Axis;

// `geometry` is one axis of one image's.
INLINE Axis axis_of(__global const float *geometry, uint cells, uint most_pixels, uint aligns_corners) {
    const uint pixels = within(geometry[0], 1.0f, 32768.0f);
    const float start = within(geometry[1], 0.0f, 1.0f) * cells, end = within(geometry[2], 0.0f, 1.0f) * cells;
    const int first = within(start + 0.01f, 0.0f, cells - 1), last = within(end - 0.01f, first, cells - 1);
    if (aligns_corners) return (Axis){LEAST(pixels, most_pixels), first, last, 0.0f, geometry[3] * (last - first), first};
    return (Axis){LEAST(pixels, most_pixels), first, last, 0.5f, geometry[3] * cells, start - 0.5f};
}

#define AXES(map, geometry, image) \
    const Axis across = axis_of(geometry + 8 * image + 4, map.width, map.capacity, map.aligns_corners); \
    const Axis down = axis_of(geometry + 8 * image, map.height, map.capacity / across.pixels, map.aligns_corners)

INLINE float position_of(Axis axis, uint pixel) { return (pixel + axis.offset) * axis.step + axis.origin; }

// The four cells round a position, of which bilinear sampling needs the first two.
typedef struct {
    uint cells[4];
    float weights[4];
} Neighbours;

INLINE Neighbours linear_neighbours(Axis axis, uint pixel) {
    const float position = within(position_of(axis, pixel), axis.first, axis.last);
    const int low = position;
    return (Neighbours){{low, LEAST(low + 1, axis.last), 0, 0}, {1.0f - (position - low), position - low, 0.0f, 0.0f}};
}

// Keys' kernel with a = -0.75, as in PyTorch and OpenCV.
INLINE float near_weight(float distance) { return (1.25f * distance - 2.25f) * distance * distance + 1.0f; }
INLINE float far_weight(float distance) { return ((-0.75f * distance + 3.75f) * distance - 6.0f) * distance + 3.0f; }

INLINE Neighbours cubic_neighbours(Axis axis, uint pixel) {
    const float position = within(position_of(axis, pixel), axis.first - 1, axis.last + 1);
    const int low = (int)position - (position < (int)position);
    const float past = position - low, before = 1.0f - past;
    Neighbours found = {{0, 0, 0, 0}, {far_weight(past + 1.0f), near_weight(past), near_weight(before), far_weight(before + 1.0f)}};
    UNROLL for (int tap = 0; tap < 4; tap++) found.cells[tap] = LEAST(GREATEST(low - 1 + tap, axis.first), axis.last);
    return found;
}
