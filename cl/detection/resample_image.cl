// resample_image: as prepare_image, but with a wider filter, which `variant` names. It resizes across and then down, and
// rounds to whole levels after each. Pillow's filters widen further, to take in every source pixel.

#include "detection/preparation.cl"

// The numbers are those of image_resizing.py. CUBIC rounds only at the end.
enum { PILLOW_BILINEAR, PILLOW_BICUBIC, NEAREST, CUBIC, TORCHVISION_CUBIC };

// The rows of a column that a work item makes, which share the source rows that it resizes across.
#define BAND (ALONE ? 8 : 1)
// A CPU works out this many of a column's weights once, and any more for each row.
#define KEPT_WEIGHTS (ALONE ? 96 : 1)

// The resized image has `content` pixels along an axis, and starts at `padding`, which is negative for a crop.
typedef struct {
    int source, shown, padding, content;
} Side;

// It reads from `first` up to `end`, which is 0 for padding. Its centre is counted from `first`, where a float is exact enough.
typedef struct {
    int first, end;
    float centre, narrowing;
} Filter;

// PyTorch's choice depends on the last digit of this quotient, which a GPU's own division may get wrong.
INLINE float rounded_quotient(uint numerator, uint denominator) {
    const ulong scaled = (ulong)numerator << 48, whole = scaled / denominator;
    return (float)(whole | (whole * denominator != scaled)) * 0x1p-48f;
}

INLINE Filter filter_at(Side side, int place, uint kind) {
    if (place < side.padding || place - side.padding >= side.content || place >= side.shown) return (Filter){0, 0};
    place -= side.padding;
    if (kind == NEAREST) {
        const int nearest = LEAST((int)((place + 0.5f) * rounded_quotient(side.source, side.content)), side.source - 1);
        return (Filter){nearest, nearest + 1, 0.0f, 1.0f};
    }
    const ulong product = (ulong)(2 * place + 1) * side.source;
    const int whole = product / (2 * side.content);
    const float rest = (float)(int)(product - (ulong)whole * (2 * side.content)) / (2 * side.content);
    const bool is_pillows = kind <= PILLOW_BICUBIC;
    const float width = is_pillows ? GREATEST((float)side.source / side.content, 1.0f) : 1.0f;
    const float reach = (kind == PILLOW_BILINEAR ? 1 : 2) * width;
    int first = whole - (int)(reach - rest + 0.5f), end = whole + (int)(rest + reach + 0.5f);
    // Pillow leaves out what is past the edge, where the others repeat the last pixel.
    if (is_pillows) first = GREATEST(first, 0), end = LEAST(end, side.source);
    return (Filter){first, end, (whole - first) + (rest - 0.5f), 1.0f / width};
}

INLINE float weight_of(Filter filter, int tap, uint kind) {
    const float apart = MAGNITUDE((tap - filter.centre) * filter.narrowing), slope = kind == PILLOW_BICUBIC ? -0.5f : -0.75f;
    if (kind == PILLOW_BILINEAR) return apart < 1.0f ? 1.0f - apart : 0.0f;
    if (apart < 1.0f) return ((slope + 2.0f) * apart - (slope + 3.0f)) * apart * apart + 1.0f;
    return apart < 2.0f ? slope * (apart - 1.0f) * (apart - 2.0f) * (apart - 2.0f) : 0.0f;
}

INLINE float level_of(float value) { return (int)within(value + 0.5f, 0.0f, 255.0f); }

INLINE float4 levels_of(float4 pixel) {
    return (float4)(level_of(pixel.x), level_of(pixel.y), level_of(pixel.z), level_of(pixel.w));
}

INLINE int inside(int place, int length) { return LEAST(GREATEST(place, 0), length - 1); }

INLINE float4 resized_across(const Preparation *preparation, const Source *source, int y, Filter across,
                             const float *weights, int kept, uint format, uint channels) {
    float4 sum = 0.0f;
    float total = 0.0f;
    for (int tap = 0; tap < across.end - across.first; tap++) {
        const float weight = tap < kept ? weights[tap] : weight_of(across, tap, preparation->variant);
        sum += weight * read_pixel(preparation, source, y, inside(across.first + tap, source->size.x), format, channels);
        total += weight;
    }
    return preparation->variant == CUBIC ? sum / total : levels_of(sum / total);
}

KERNEL resample_image(PREPARATION_ARGUMENTS) {
    BEGIN_PREPARATION;
    const uint bands = (height + BAND - 1) / BAND, kind = arguments.variant;
    const uint format = arguments.frames.format, channels = arguments.channels;
    EACH_ITEM(item, outputs * bands * width) {
        const int number = item / width / bands, top = item / width % bands * BAND, x = item % width;
        const Source source = source_of(preparation, frames, boxes, batch_indices, number);
        const Side rows = {source.size.y, arguments.shown[1], source.fit.padding.y, source.fit.content.y};
        const Side columns = {source.size.x, arguments.shown[0], source.fit.padding.x, source.fit.content.x};
        const Filter across = filter_at(columns, x, kind);
        const int kept = ALONE ? LEAST(across.end - across.first, KEPT_WEIGHTS) : 0;
        float weights[KEPT_WEIGHTS];
        for (int tap = 0; tap < kept; tap++) weights[tap] = weight_of(across, tap, kind);
        Filter down[BAND];
        float4 sums[BAND];
        float totals[BAND];
        int first = INT_MAX, end = 0;
        for (int row = 0; row < BAND; row++) {
            sums[row] = 0.0f, totals[row] = 0.0f;
            down[row] = filter_at(rows, top + row, kind);
            if (down[row].end && across.end) first = LEAST(first, down[row].first), end = down[row].end;
        }
        for (int place = first; place < end; place++) {
            const int y = inside(place, source.size.y);
            // The commonest formats get a loop with no choices in it.
            const float4 pixel = format <= BGR && channels == 3
                                     ? resized_across(preparation, &source, y, across, weights, kept, RGB, 3)
                                     : resized_across(preparation, &source, y, across, weights, kept, format, channels);
            for (int row = 0; row < BAND; row++) {
                if (place < down[row].first || place >= down[row].end) continue;
                const float weight = weight_of(down[row], place - down[row].first, kind);
                sums[row] += weight * pixel, totals[row] += weight;
            }
        }
        for (int row = 0; row < BAND && top + row < height; row++)
            store_pixel(preparation, output, number, top + row, x, levels_of(sums[row] / totals[row]),
                        down[row].end && across.end);
    }
}
