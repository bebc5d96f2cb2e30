// resample_image: as prepare_image, but as Pillow resizes. Its filter widens to take in every source pixel, and it
// rounds to whole levels after resizing across and again after resizing down.

#include "group.cl"

// The rows of a column that a work item makes, which share the source rows that it resizes across.
#define BAND (ALONE ? 8 : 1)
// A CPU works out this many of a column's weights once, and any more for each row.
#define KEPT_WEIGHTS (ALONE ? 96 : 1)

// The resized image has `content` pixels along an axis, and starts at `padding`, which is negative for a crop.
typedef struct {
    int source, target, padding, content;
    float scale;
} Side;

typedef struct {
    Side rows, columns;
    uint is_cubic, swaps;
    float filler, means[3], deviations[3];
} Resampling;

typedef struct {
    int first, end;
    float centre, narrowing;
} Filter;

INLINE Filter filter_at(Side side, int place, bool is_cubic) {
    const float width = GREATEST(side.scale, 1.0f), reach = (is_cubic ? 2 : 1) * width;
    const float centre = (place - side.padding + 0.5f) * side.scale;
    if (place < side.padding || place - side.padding >= side.content || place >= side.target) return (Filter){0, 0};
    const int first = centre - reach + 0.5f, end = centre + reach + 0.5f;
    return (Filter){GREATEST(first, 0), LEAST(end, side.source), centre - 0.5f, 1.0f / width};
}

INLINE float weight_of(Filter filter, int place, bool is_cubic) {
    const float apart = MAGNITUDE((place - filter.centre) * filter.narrowing);
    if (!is_cubic) return apart < 1.0f ? 1.0f - apart : 0.0f;
    if (apart < 1.0f) return (1.5f * apart - 2.5f) * apart * apart + 1.0f;
    return apart < 2.0f ? ((2.5f - 0.5f * apart) * apart - 4.0f) * apart + 2.0f : 0.0f;
}

// The fourth part of a sum is that of its weights.
INLINE float4 levels_of(float4 sum) {
    const float4 mean = sum / sum.w + 0.5f;
    return (float4)((float)(int)within(mean.x, 0.0f, 255.0f), (float)(int)within(mean.y, 0.0f, 255.0f),
                    (float)(int)within(mean.z, 0.0f, 255.0f), 1.0f);
}

KERNEL resample_image(__global const uchar *restrict image, __global long *restrict size, __global float *restrict output,
                      const Resampling arguments, BYTE_OFFSETS) {
    PLACE(0, image); PLACE(1, size); PLACE(2, output);
    if (get_global_id(0) == 0) size[0] = arguments.rows.source, size[1] = arguments.columns.source;
    const uint width = arguments.columns.target, height = arguments.rows.target;
    const bool is_cubic = arguments.is_cubic;
    EACH_ITEM(item, (height + BAND - 1) / BAND * width) {
        const int top = item / width * BAND, x = item % width;
        const Filter across = filter_at(arguments.columns, x, is_cubic);
        const int kept = ALONE ? LEAST(across.end - across.first, KEPT_WEIGHTS) : 0;
        float weights[KEPT_WEIGHTS];
        for (int tap = 0; tap < kept; tap++) weights[tap] = weight_of(across, across.first + tap, is_cubic);
        Filter down[BAND];
        float4 sums[BAND];
        int first = INT_MAX, end = 0;
        for (int row = 0; row < BAND; row++) {
            sums[row] = 0.0f;
            down[row] = filter_at(arguments.rows, top + row, is_cubic);
            if (down[row].end && across.end) first = LEAST(first, down[row].first), end = down[row].end;
        }
        for (int y = first; y < end; y++) {
            __global const uchar *bytes = image + 3 * (y * arguments.columns.source + across.first);
            float4 sum = 0.0f;
            for (int tap = 0; tap < across.end - across.first; tap++, bytes += 3) {
                const float weight = tap < kept ? weights[tap] : weight_of(across, across.first + tap, is_cubic);
                sum += weight * (float4)((float)bytes[0], (float)bytes[1], (float)bytes[2], 1.0f);
            }
            sum = levels_of(sum);
            for (int row = 0; row < BAND; row++)
                if (y >= down[row].first && y < down[row].end) sums[row] += weight_of(down[row], y, is_cubic) * sum;
        }
        for (int row = 0; row < BAND && top + row < height; row++) {
            const float4 pixel = down[row].end && across.end ? levels_of(sums[row]) : (float4)arguments.filler;
            const float values[3] = {arguments.swaps ? pixel.z : pixel.x, pixel.y, arguments.swaps ? pixel.x : pixel.z};
            UNROLL for (uint channel = 0; channel < 3; channel++)
                output[3 * ((top + row) * width + x) + channel] =
                    (values[channel] - arguments.means[channel]) / arguments.deviations[channel];
        }
    }
}
