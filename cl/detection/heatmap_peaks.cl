// heatmap_peaks: the first highest sample of each heatmap, resized bicubically to its box. A work-group takes a
// heatmap, and a work item walks down a column of samples, so it blends a row of cells only once.

#include "group.cl"

typedef struct {
    uint rows, points, height, width, most_samples;
} Heatmaps;

// Keys' kernel with a slope of -0.75, for the four cells around a position that is `past` the second.
INLINE float4 cubic_weights(float past) {
    const float2 near = (float2)(past, 1.0f - past), far = near + 1.0f;
    const float2 inner = (1.25f * near - 2.25f) * near * near + 1.0f;
    const float2 outer = ((-0.75f * far + 3.75f) * far - 6.0f) * far + 3.0f;
    return (float4)(outer.x, inner.x, inner.y, outer.y);
}

INLINE float weighed(float4 weights, float4 values) {
    const float4 terms = weights * values;
    return terms.x + terms.y + terms.z + terms.w;
}

INLINE int inside(int cell, int length) { return LEAST(GREATEST(cell, 0), length - 1); }

INLINE float blended_row(__global const float *row, int4 columns, float4 weights) {
    return weighed(weights, (float4)(row[columns.x], row[columns.y], row[columns.z], row[columns.w]));
}

KERNEL heatmap_peaks(__global const float *restrict heatmaps, __global const float *restrict boxes,
                     __global float *restrict peaks, const Heatmaps maps, BYTE_OFFSETS) {
    PLACE(0, heatmaps); PLACE(1, boxes); PLACE(2, peaks);
    __local float highest[GROUP_SIZE];
    __local uint places[GROUP_SIZE];
    for (uint number = GROUP; number < maps.rows * maps.points; number += GROUPS) {
        const uint row = number / maps.points;
        __global const float *box = boxes + 4 * row, *map = heatmaps + number * maps.height * maps.width;
        const float across = within(box[2] - box[0], 1.0f, INFINITY), down = within(box[3] - box[1], 1.0f, INFINITY);
        const uint width = LEAST(ceil(across), (float)maps.most_samples), height = LEAST(ceil(down), (float)maps.most_samples);
        const float step_x = (float)maps.width / width, step_y = (float)maps.height / height;
        float best = -INFINITY;
        uint place = 0;
        EACH_LANE(x, 0, width) {
            const float position = (x + 0.5f) * step_x - 0.5f;
            const int left = (int)(position + 1.0f) - 1, last = maps.width;
            const int4 columns = (int4)(inside(left - 1, last), inside(left, last), inside(left + 1, last), inside(left + 2, last));
            const float4 weights = cubic_weights(position - left);
            float4 column = 0.0f;
            int next = -2;
            for (uint y = 0; y < height; y++) {
                const float level = (y + 0.5f) * step_y - 0.5f;
                const int top = (int)(level + 1.0f) - 1;
                for (next = GREATEST(next, top - 1); next <= top + 2; next++)
                    column = (float4)(column.yzw, blended_row(map + inside(next, maps.height) * maps.width, columns, weights));
                const float value = weighed(cubic_weights(level - top), column);
                if (value > best || (value == best && y * width + x < place)) best = value, place = y * width + x;
            }
        }
        highest[LANE] = best, places[LANE] = place;
        MEET();
        if (LANE == 0) {
            for (uint lane = 1; lane < GROUP_SIZE; lane++)
                if (highest[lane] > best || (highest[lane] == best && places[lane] < place)) best = highest[lane], place = places[lane];
            const uint y = place / width, x = place - y * width;
            __global float *peak = peaks + 3 * row * maps.points + number;
            peak[0] = (x + 0.5f) * (across / width) + box[0];
            peak[maps.points] = (y + 0.5f) * (down / height) + box[1];
            peak[2 * maps.points] = 1.0f;
            peak[3 * maps.points] = best;
        }
        MEET();
    }
}
