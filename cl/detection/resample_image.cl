// resample_image: as prepare_image, but as Pillow resizes. Its filter widens to take in every source pixel, and it
// rounds to whole levels after resizing across and again after resizing down. `variant` makes it cubic.

#include "detection/preparation.cl"

// The rows of a column that a work item makes, which share the source rows that it resizes across.
#define BAND (ALONE ? 8 : 1)
// A CPU works out this many of a column's weights once, and any more for each row.
#define KEPT_WEIGHTS (ALONE ? 96 : 1)

// The resized image has `content` pixels along an axis, and starts at `padding`, which is negative for a crop.
typedef struct {
    int source, target, padding, content;
} Side;

typedef struct {
    int first, end;
    float centre, narrowing;
} Filter;

INLINE Filter filter_at(Side side, int place, bool is_cubic) {
    const float scale = (float)side.source / GREATEST(side.content, 1), width = GREATEST(scale, 1.0f), reach = (is_cubic ? 2 : 1) * width;
    const float centre = (place - side.padding + 0.5f) * scale;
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

INLINE float4 resized_across(const Preparation *preparation, const Source *source, int y, Filter across,
                             const float *weights, int kept, uint format) {
    float4 sum = 0.0f;
    for (int tap = 0; tap < across.end - across.first; tap++) {
        const float weight = tap < kept ? weights[tap] : weight_of(across, across.first + tap, preparation->variant);
        sum += weight * (float4)(read_pixel(preparation, source, y, across.first + tap, format), 1.0f);
    }
    return levels_of(sum);
}

KERNEL resample_image(PREPARATION_ARGUMENTS) {
    BEGIN_PREPARATION;
    const bool is_cubic = arguments.variant;
    const uint bands = (height + BAND - 1) / BAND, format = arguments.frames.format;
    EACH_ITEM(item, outputs * bands * width) {
        const int number = item / width / bands, top = item / width % bands * BAND, x = item % width;
        const Source source = source_of(preparation, frames, boxes, batch_indices, number);
        const Side rows = {source.size.y, height, source.fit.padding.y, source.fit.content.y};
        const Filter across = filter_at((Side){source.size.x, width, source.fit.padding.x, source.fit.content.x}, x, is_cubic);
        const int kept = ALONE ? LEAST(across.end - across.first, KEPT_WEIGHTS) : 0;
        float weights[KEPT_WEIGHTS];
        for (int tap = 0; tap < kept; tap++) weights[tap] = weight_of(across, across.first + tap, is_cubic);
        Filter down[BAND];
        float4 sums[BAND];
        int first = INT_MAX, end = 0;
        for (int row = 0; row < BAND; row++) {
            sums[row] = 0.0f;
            down[row] = filter_at(rows, top + row, is_cubic);
            if (down[row].end && across.end) first = LEAST(first, down[row].first), end = down[row].end;
        }
        for (int y = first; y < end; y++) {
            const float4 sum = format <= BGR ? resized_across(preparation, &source, y, across, weights, kept, RGB)
                                             : resized_across(preparation, &source, y, across, weights, kept, format);
            for (int row = 0; row < BAND; row++)
                if (y >= down[row].first && y < down[row].end) sums[row] += weight_of(down[row], y, is_cubic) * sum;
        }
        for (int row = 0; row < BAND && top + row < height; row++) {
            const float4 pixel = down[row].end && across.end ? levels_of(sums[row]) : (float4)arguments.padding;
            store_pixel(preparation, output, number, top + row, x, pixel.xyz);
        }
    }
}
