// What the convolutions for GPUs share: where a term lies, and what follows the sums, four channels at a time.
// Their OWN_ARGUMENTS include `aligned_source` and `aligned_results`, which say that the source, and the target and
// residual, can be read in whole vectors.

#define LANES 4
#include "network/window.cl"

#ifdef SPECIALISED
#define TAP_OF(term) ((term) / (uint)FIXED_source_channels)
#define ROW_OF(tap) ((tap) / (uint)FIXED_window_width)
#define activated_quad activated
#else
#define TAP_OF(term) divide(term, arguments.depth)
#define ROW_OF(tap) divide(tap, arguments.window_columns)
// Every function, once for each of a work item's quads, would take a compiler seconds.
static __attribute__((noinline)) float4 activated_apart(float4 values, uint function, float alpha, float beta) {
    return activated(values, function, alpha, beta);
}
INLINE float4 activated_quad(float4 values, uint function, float alpha, float beta) {
    if (function == RELU) return activated(values, RELU, alpha, beta);
    return function == IDENTITY ? values : activated_apart(values, function, alpha, beta);
}
#endif

#define FITS(index, count) ((count) % GROUP_SIZE == 0 || (index) < (count))

// Where a term of each pixel's sum lies, from the window's corner.
#define LOCATE(term) \
    const uint tap = TAP_OF(term), row = ROW_OF(tap); \
    const int down = row * SHAPE(dilation_y), across = (tap - row * SHAPE(window_width)) * SHAPE(dilation_x); \
    const int from_corner = down * arguments.source.row_step + across * arguments.source.column_step + \
                            (int)((term) - tap * SHAPE(source_channels)) * (SHAPE(aligned_source) ? 1 : arguments.channel_step)
#define PRESENT(term, load) ((term) < terms && ON_SOURCE(tops[load] + down, lefts[load] + across))

// The corner of the window of each pixel that this work item fetches, where `apart` work items share a pixel.
#define FIND_CORNERS(loads, apart) \
    int tops[loads], lefts[loads], corners[loads]; \
    UNROLL for (uint load = 0; load < (loads); load++) { \
        const uint number = first_pixel + (LANE + load * GROUP_SIZE) / (apart); \
        const Pixel pixel = pixel_at(LEAST(number, arguments.pixels - 1), arguments.height, arguments.width); \
        tops[load] = pixel.y * SHAPE(stride_y) - arguments.top; \
        lefts[load] = pixel.x * SHAPE(stride_x) - arguments.left; \
        corners[load] = POSITION(arguments.source, pixel.image, tops[load], lefts[load]) + group * SHAPE(source_channels); \
    }

#define RESIDUAL(pixel, channel) \
    (SHAPE(adds) ? load_quad(residual, AT(arguments.residual, pixel) + group * channels + (channel), 1, channels - (channel), \
                             SHAPE(aligned_results), SHAPE(half_residual)) \
                 : (float4)0.0f)

#define FINISH_WITH(biased, residual_quad, pixel, channel) { \
        const float4 added = residual_quad; \
        const float4 result = WITH_EPILOGUE(activated_quad, biased, added); \
        store_quad(result, target, AT(arguments.target, pixel) + group * channels + (channel), 1, channels - (channel), \
                   SHAPE(aligned_results), SHAPE(half_target)); \
    }

#define FINISH(sum, pixel, channel) \
    if ((channel) < channels) \
        FINISH_WITH((sum) + *(__global const float4 *)(biases + (channel)), RESIDUAL(pixel, channel), pixel, channel)
