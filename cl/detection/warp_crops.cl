// warp_crops: a work item makes a run of one row of the sheet. It finds its crops by bisection, since the table has them
// shelf after shelf, each shelf from left to right.

#include "detection/preparation.cl"

// The numbers are those of warps.py.
enum { OPENCV_LINEAR, OPENCV_CUBIC, PILLOW_BICUBIC };

#define RUN (ALONE ? 512 : 1)

typedef struct {
    float top, left, height, width, method, matrix[9];
} Warp;

typedef struct {
    Frames frames;
    uint swaps, warps, rows, columns;
} Warping;

INLINE int whole(float number) { return (int)within(number, 0.0f, 32768.0f); }

// How many crops are on a higher shelf than this place, or start on its own no further to the right.
INLINE uint warps_up_to(__global const Warp *warps, uint count, int top, int left) {
    uint first = 0;
    while (first < count) {
        const uint middle = (first + count) / 2;
        const int own = whole(warps[middle].top);
        if (own < top || (own == top && whole(warps[middle].left) <= left)) first = middle + 1;
        else count = middle;
    }
    return first;
}

#if ALONE
typedef uchar4 __attribute__((aligned(1), may_alias)) LooseFourBytes;
#endif

// `is_plain` promises three bytes for each pixel, a place inside the frame, and a further byte after it.
INLINE float4 tap_at(const Preparation *preparation, const Source *source, int y, int x, uint method, bool is_plain) {
    const int height = preparation->frames.height, width = preparation->frames.width;
#if ALONE
    if (is_plain) return __builtin_convertvector(*(__global const LooseFourBytes *)(source->frame + 3u * (y * width + x)), float4);
#endif
    const int row = LEAST(GREATEST(y, 0), height - 1), column = LEAST(GREATEST(x, 0), width - 1);
    const float4 pixel = read_pixel(preparation, source, row, column, preparation->frames.format, 3);
    return method == OPENCV_LINEAR && (row != y || column != x) ? (float4)0.0f : pixel;
}

// Keys' cubic, of differences from the second tap, so that an even area keeps its level exactly.
INLINE float4 curve_through(const float4 *taps, float share, float slope) {
    const float rest = 1.0f - share, near = ((slope + 2.0f) * rest - (slope + 3.0f)) * rest * rest + 1.0f;
    const float4 own = taps[1];
    return own + (slope * share * rest * (rest * (taps[0] - own) + share * (taps[3] - own)) + near * (taps[2] - own));
}

INLINE float4 interpolated(const Preparation *preparation, const Source *source, int top, int left, float down, float across,
                           uint method, bool is_plain) {
    float4 lines[4], taps[4];
    if (method == OPENCV_LINEAR) {
        UNROLL for (int line = 0; line < 2; line++) {
            const float4 own = tap_at(preparation, source, top + line, left, method, is_plain);
            lines[line] = own + across * (tap_at(preparation, source, top + line, left + 1, method, is_plain) - own);
        }
        return lines[0] + down * (lines[1] - lines[0]);
    }
    const float slope = method == PILLOW_BICUBIC ? -1.0f : -0.75f;
    UNROLL for (int line = 0; line < 4; line++) {
        UNROLL for (int tap = 0; tap < 4; tap++)
            taps[tap] = tap_at(preparation, source, top + line - 1, left + tap - 1, method, is_plain);
        lines[line] = curve_through(taps, across, slope);
    }
    return curve_through(lines, down, slope);
}

INLINE float4 warped(const Preparation *preparation, const Source *source, __global const Warp *warp, int row, int column,
                     uint method) {
    const int height = preparation->frames.height, width = preparation->frames.width;
    __global const float *matrix = warp->matrix;
    const float depth = matrix[6] * column + (matrix[7] * row + matrix[8]);
    // Further out than this nothing changes, and NaN comes to lie there too.
    const float x = within((matrix[0] * column + (matrix[1] * row + matrix[2])) / depth, -3.0f, width + 2);
    const float y = within((matrix[3] * column + (matrix[4] * row + matrix[5])) / depth, -3.0f, height + 2);
    if (method == PILLOW_BICUBIC && (x < -0.5f || y < -0.5f || x >= width - 0.5f || y >= height - 0.5f)) return 0.0f;
    const int left = (int)x - (x < (int)x), top = (int)y - (y < (int)y);
    if (ALONE && preparation->frames.format <= BGR && left >= 1 && top >= 1 && left + 3 < width && top + 2 < height) {
        const float4 pixel = interpolated(preparation, source, top, left, y - top, x - left, method, true);
        return preparation->swaps ? pixel.zyxw : pixel;
    }
    return interpolated(preparation, source, top, left, y - top, x - left, method, false);
}

// Pillow drops the fraction.
INLINE uchar level_of(float value, uint method) {
    const float level = within(value, 0.0f, 255.0f);
    return method == PILLOW_BICUBIC ? (uint)level : as_uint(level + ROUNDER);
}

KERNEL warp_crops(__global const uchar *restrict frame, __global const Warp *restrict warps, __global uchar *restrict sheet,
                  const Warping arguments, BYTE_OFFSETS) {
    PLACE(0, frame); PLACE(1, warps); PLACE(2, sheet);
    // These are all that `read_pixel` looks at.
    Preparation preparation;
    preparation.frames = arguments.frames, preparation.swaps = arguments.swaps;
    Source source;
    source.frame = frame, source.corner = 0;
    const uint runs = (arguments.columns + RUN - 1) / RUN, count = arguments.warps, items = arguments.rows * runs;
    // The crops are at the top of the sheet, so a CPU's cores too take turns.
    for (uint item = get_global_id(0); item < items; item += get_global_size(0)) {
        const int y = item / runs, first = item % runs * RUN, end = LEAST(first + RUN, (int)arguments.columns);
        __global uchar *line = sheet + 3u * y * arguments.columns;
        for (int place = 3 * first; place < 3 * end; place++) line[place] = 0;
        const uint reached = warps_up_to(warps, count, y, INT_MAX);
        if (!reached) continue;
        const int top = whole(warps[reached - 1].top);
        const uint started = warps_up_to(warps, reached, top, first);
        for (uint number = started - (started > 0); number < reached; number++) {
            __global const Warp *warp = warps + number;
            if (whole(warp->top) != top) continue;
            const int left = whole(warp->left), right = left + whole(warp->width);
            if (left >= end) break;
            if (y - top >= whole(warp->height)) continue;
            const uint method = LEAST(whole(warp->method), PILLOW_BICUBIC);
            for (int x = GREATEST(left, first); x < LEAST(right, end); x++) {
                const float4 pixel = warped(&preparation, &source, warp, y - top, x - left, method);
                line[3 * x] = level_of(pixel.x, method);
                line[3 * x + 1] = level_of(pixel.y, method);
                line[3 * x + 2] = level_of(pixel.z, method);
            }
        }
    }
}
