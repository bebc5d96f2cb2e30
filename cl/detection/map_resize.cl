// resize_map, first launch: the map at the photograph's size, and the least and greatest finite value of each part.

#include "detection/maps.cl"

typedef struct {
    Map map;
    uint is_cubic;
} Resizing;

INLINE float sampled(__global const float *cells, uint width, Neighbours rows, Neighbours columns, int taps) {
    float value = 0.0f;
    UNROLL for (int row = 0; row < 4; row++) {
        if (row >= taps) break;
        float line = 0.0f;
        UNROLL for (int column = 0; column < 4; column++) {
            if (column < taps) line += columns.weights[column] * cells[rows.cells[row] * width + columns.cells[column]];
        }
        value += rows.weights[row] * line;
    }
    return value;
}

// `extremes` has the keys of the least value, and of the least negated value.
KERNEL map_resize(__global const float *restrict maps, __global const float *restrict geometry,
                  __global float *restrict resized, __global uint *restrict extremes, const Resizing arguments,
                  BYTE_OFFSETS) {
    PLACE(0, maps); PLACE(1, geometry); PLACE(2, resized); PLACE(3, extremes);
    __local uint keys[2];
    const Map map = arguments.map;
    for (uint part = GROUP; part < map.images * PARTS; part += GROUPS) {
        const uint image = part / PARTS;
        AXES(map, geometry, image);
        __global const float *cells = maps + image * map.height * map.width;
        if (LANE == 0) keys[0] = keys[1] = score_key(INFINITY);
        MEET();
        float least = INFINITY, greatest = -INFINITY;
        for (uint y = down.pixels * (part % PARTS) / PARTS; y < down.pixels * (part % PARTS + 1) / PARTS; y++) {
            const Neighbours rows = arguments.is_cubic ? cubic_neighbours(down, y) : linear_neighbours(down, y);
            EACH_LANE(x, 0, across.pixels) {
                const float value = arguments.is_cubic ? sampled(cells, map.width, rows, cubic_neighbours(across, x), 4)
                                                       : sampled(cells, map.width, rows, linear_neighbours(across, x), 2);
                resized[image * map.capacity + y * across.pixels + x] = value;
                if (MAGNITUDE(value) < INFINITY) least = LEAST(least, value), greatest = GREATEST(greatest, value);
            }
        }
        LOWER(&keys[0], score_key(least));
        LOWER(&keys[1], score_key(-greatest));
        MEET();
        if (LANE == 0) extremes[2 * part] = keys[0], extremes[2 * part + 1] = keys[1];
        MEET();
    }
}
