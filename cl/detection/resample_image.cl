// resample_image: as prepare_image, but with a wider filter, which `variant` names. It resizes along one axis and then the
// other, and rounds to whole levels after each. The antialiased filters widen further, to take in every source pixel.

#include "detection/preparation.cl"

// The numbers are those of image_resizing.py. CUBIC rounds only at the end.
enum { PILLOW_BILINEAR, PILLOW_BICUBIC, PILLOW_LANCZOS, TORCHVISION_LANCZOS, TORCHVISION_BILINEAR, TORCHVISION_BICUBIC, NEAREST, CUBIC, CUBIC_UINT8 };
#define IS_BILINEAR(kind) ((kind) == PILLOW_BILINEAR || (kind) == TORCHVISION_BILINEAR)
#define IS_LANCZOS(kind) ((kind) == PILLOW_LANCZOS || (kind) == TORCHVISION_LANCZOS)

// The side of the square that a work item makes. Its pixels share their filters, and the rows that are resized across.
#define TILE (ALONE ? 24 : 1)
// A CPU works out this many of a column's weights once, and any more for each row.
#define KEPT_WEIGHTS (ALONE ? 96 : 1)

// The resized image has `content` pixels along an axis, and starts at `padding`, which is negative for a crop.
typedef struct {
    int source, shown, padding, content;
    float unit;
} Side;

// It reads from `first` up to `end`, which is 0 for padding. Its centre is counted from `first`, where a float is exact enough.
typedef struct {
    int first, end;
    // The taps past each edge whose weights go to the pixel at that edge.
    int before, after;
    float centre, narrowing, gain, unit;
    // Exactly, a tap is (offset + tap * spacing) / divisor from the centre.
    int offset, spacing, divisor;
} Filter;

// PyTorch's choice depends on the last digit of this quotient, which a GPU's own division may get wrong.
INLINE float rounded_quotient(uint numerator, uint denominator) {
    const ulong scaled = (ulong)numerator << 48, whole = scaled / denominator;
    return (float)(whole | (whole * denominator != scaled)) * 0x1p-48f;
}

// sin(pi x) / (pi x), by its series about the nearest integer, since PoCL does not inline `sin`.
INLINE float sinc(float x) {
    const int whole = x + 0.5f;
    const float rest = x - whole, square = 9.8696044f * rest * rest;
    float series = 1.0f;
    UNROLL for (int term = 12; term; term -= 2) series = 1.0f - series * square * (1.0f / (term * (term + 1)));
    return whole ? series * (whole & 1 ? -rest : rest) / x : series;
}

INLINE float plain_curve_at(Filter filter, int tap, uint kind) {
    const float apart = MAGNITUDE((tap - filter.centre) * filter.narrowing), slope = kind < NEAREST ? -0.5f : -0.75f;
    if (IS_BILINEAR(kind)) return apart < 1.0f ? 1.0f - apart : 0.0f;
    if (IS_LANCZOS(kind)) return apart < 3.0f ? sinc(apart) * sinc(apart * (1.0f / 3.0f)) : 0.0f;
    if (apart < 1.0f) return ((slope + 2.0f) * apart - (slope + 3.0f)) * apart * apart + 1.0f;
    return apart < 2.0f ? slope * (apart - 1.0f) * (apart - 2.0f) * (apart - 2.0f) : 0.0f;
}

#define EACH_MERGED_TAP(each, filter, tap) \
    for (int each = (tap) ? (tap) : -(filter).before; \
         each <= (tap) + ((filter).first + (tap) + 1 == (filter).end ? (filter).after : 0); each++)

INLINE float curve_at(Filter filter, int tap, uint kind) {
    if (kind < CUBIC) return plain_curve_at(filter, tap, kind);
    float sum = 0.0f;
    EACH_MERGED_TAP(each, filter, tap) sum += plain_curve_at(filter, each, kind);
    return sum;
}

// A cubic curve, times 4 * divisor^3.
INLINE long exact_curve_at(Filter filter, int tap, uint kind) {
    const long place = filter.offset + tap * filter.spacing, apart = place < 0 ? -place : place, one = filter.divisor;
    const long slope = kind < NEAREST ? -2 : -3;
    if (apart < one) return ((slope + 8) * apart - (slope + 12) * one) * apart * apart + 4 * one * one * one;
    return apart < 2 * one ? slope * (apart - one) * (apart - 2 * one) * (apart - 2 * one) : 0;
}

// PyTorch rounds its weights from doubles. A cubic filter can make two levels of one that is rounded the other way.
INLINE float rounded_exactly(Filter filter, int tap, uint kind, int below) {
    ulong own = 0, total = 0;
    EACH_MERGED_TAP(each, filter, tap) own += exact_curve_at(filter, each, kind);
    for (int each = -filter.before; each < filter.end - filter.first + filter.after; each++) total += exact_curve_at(filter, each, kind);
    // Both products wrap round, but their difference is small.
    const long excess = own * (ulong)(2.0f / filter.unit + 0.5f) - (2 * below + 1) * total;
    return below + (excess > 0 || (excess == 0 && below >= 0));
}

INLINE float weight_of(Filter filter, int tap, uint kind) {
    const float weight = curve_at(filter, tap, kind) * filter.gain;
    if (filter.unit == 0.0f) return weight;
    float whole = weight + ROUNDER - ROUNDER;
    if (filter.divisor && MAGNITUDE(weight - whole) > 0.48f) whole = rounded_exactly(filter, tap, kind, (int)whole - (weight < whole));
    return whole * filter.unit;
}

INLINE Filter filter_at(Side side, int place, uint kind) {
    if (place < side.padding || place - side.padding >= side.content || place >= side.shown) return (Filter){0, 0};
    place -= side.padding;
    if (kind == NEAREST) {
        const int nearest = LEAST((int)((place + 0.5f) * rounded_quotient(side.source, side.content)), side.source - 1);
        return (Filter){nearest, nearest + 1, 0, 0, 0.0f, 1.0f, 1.0f, 0.0f};
    }
    const ulong product = (ulong)(2 * place + 1) * side.source;
    const int whole = product / (2 * side.content);
    const float rest = (float)(int)(product - (ulong)whole * (2 * side.content)) / (2 * side.content);
    const bool is_antialiased = kind < NEAREST;
    const float width = is_antialiased ? GREATEST((float)side.source / side.content, 1.0f) : 1.0f;
    const float reach = (IS_BILINEAR(kind) ? 1 : IS_LANCZOS(kind) ? 3 : 2) * width;
    const int low = whole - (int)(reach - rest + 0.5f), high = whole + (int)(rest + reach + 0.5f);
    const int first = GREATEST(low, 0), end = LEAST(high, side.source);
    // Those leave out what is past the edge, where the others repeat the last pixel.
    Filter filter = {first, end, is_antialiased ? 0 : first - low, is_antialiased ? 0 : high - end, (whole - first) + (rest - 0.5f), 1.0f / width, 1.0f, side.unit};
    // A wider filter averages such an error away.
    if (!IS_BILINEAR(kind) && !IS_LANCZOS(kind) && end - first <= 16 && side.content < 1 << 16) {
        filter.offset = (long)(2 * first + 1) * side.content - (long)product, filter.spacing = 2 * side.content;
        filter.divisor = 2 * (is_antialiased ? GREATEST(side.source, side.content) : side.content);
    }
    float total = 0.0f;
    for (int tap = 0; tap < end - first; tap++) total += curve_at(filter, tap, kind);
    filter.gain = 1.0f / (side.unit > 0.0f ? total * side.unit : total);
    return filter;
}

#if ALONE
typedef uchar4 __attribute__((aligned(1), may_alias)) LooseFourBytes;
#define TRUNCATED_FLOATS(values) __builtin_convertvector(__builtin_convertvector(values, int4), float4)
#else
#define TRUNCATED_FLOATS(values) convert_float4(convert_int4(values))
#endif

INLINE float4 levels_of(float4 pixel) { return TRUNCATED_FLOATS(LEAST(GREATEST(pixel + 0.5f, (float4)0.0f), (float4)255.0f)); }

// One pixel of a row of the source, resized along that row. If the image is transposed, the row is a column.
INLINE float4 resized_along(const Preparation *preparation, const Source *source, int line, Filter filter,
                            const float *weights, bool is_transposed) {
    const Frames *frames = &preparation->frames;
    const int taps = filter.end - filter.first, kept = ALONE ? LEAST(taps, KEPT_WEIGHTS) : 0;
    const int2 start = is_transposed ? (int2)(line, filter.first) : (int2)(filter.first, line);
    const int2 step = is_transposed ? (int2)(0, 1) : (int2)(1, 0);
    float4 sum = 0.0f;
    int tap = 0;
#if ALONE
    // The commonest formats are read four bytes at a time, which the frame's last pixel does not have.
    const uint first = (start.y + source->corner.y) * frames->width + start.x + source->corner.x;
    const uint spacing = is_transposed ? frames->width : 1;
    if (frames->format <= BGR && preparation->channels == 3 && first + kept * spacing < frames->height * frames->width) {
        __global const uchar *bytes = source->frame + 3 * first;
        for (; tap < kept; tap++, bytes += 3 * spacing)
            sum += weights[tap] * __builtin_convertvector(*(__global const LooseFourBytes *)bytes, float4);
        if (preparation->swaps) sum = sum.zyxw;
    }
#endif
    for (; tap < taps; tap++) {
        const float weight = tap < kept ? weights[tap] : weight_of(filter, tap, preparation->variant);
        const int2 place = start + tap * step;
        sum += weight * read_pixel(preparation, source, place.y, place.x, frames->format, preparation->channels);
    }
    return preparation->variant == CUBIC ? sum : levels_of(sum);
}

KERNEL resample_image(PREPARATION_ARGUMENTS) {
    BEGIN_PREPARATION;
    const uint bands = (height + TILE - 1) / TILE, in_band = (width + TILE - 1) / TILE, kind = arguments.variant;
    EACH_ITEM(item, outputs * bands * in_band) {
        const int number = item / in_band / bands;
        const Source source = source_of(preparation, frames, boxes, batch_indices, placements, number);
        const Fit fit = source.fit;
        const Side vertical = {source.size.y, source.shown.y, fit.padding.y, fit.content.y, source.units.y};
        const Side horizontal = {source.size.x, source.shown.x, fit.padding.x, fit.content.x, source.units.x};
        // Pillow starts with the height where that shrinks by far the more. Rows and columns then change places.
        const int2 lost = source.size - fit.content;
        const bool is_transposed = kind <= PILLOW_LANCZOS && lost.y > 2 * GREATEST(lost.x, 0);
        const int left = item % in_band * TILE, top = item / in_band % bands * TILE;
        const int wide = ALONE ? LEAST((int)width - left, TILE) : 1, high = ALONE ? LEAST((int)height - top, TILE) : 1;
        const int columns = is_transposed ? high : wide, rows = is_transposed ? wide : high;
        Filter across[TILE], down[TILE];
        float weights[TILE][KEPT_WEIGHTS];
        for (int column = 0; column < columns; column++) {
            const Filter filter = filter_at(is_transposed ? vertical : horizontal, (is_transposed ? top : left) + column, kind);
            for (int tap = 0; ALONE && tap < LEAST(filter.end - filter.first, KEPT_WEIGHTS); tap++)
                weights[column][tap] = weight_of(filter, tap, kind);
            across[column] = filter;
        }
        float4 sums[TILE][TILE], resized[TILE];
        int first = INT_MAX, end = 0;
        for (int row = 0; row < rows; row++) {
            down[row] = filter_at(is_transposed ? horizontal : vertical, (is_transposed ? left : top) + row, kind);
            if (down[row].end) first = LEAST(first, down[row].first), end = down[row].end;
            for (int column = 0; column < columns; column++) sums[row][column] = 0.0f;
        }
        for (int line = first; line < end; line++) {
            for (int column = 0; column < columns; column++)
                resized[column] = resized_along(preparation, &source, line, across[column], weights[column], is_transposed);
            for (int row = 0; row < rows; row++) {
                if (line < down[row].first || line >= down[row].end) continue;
                const float weight = weight_of(down[row], line - down[row].first, kind);
                for (int column = 0; column < columns; column++) sums[row][column] += weight * resized[column];
            }
        }
        for (int row = 0; row < rows; row++)
            for (int column = 0; column < columns; column++)
                store_pixel(preparation, output, number, top + (is_transposed ? column : row), left + (is_transposed ? row : column),
                            levels_of(sums[row][column]), down[row].end && across[column].end);
    }
}
