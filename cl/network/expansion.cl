// expansion, for CPUs: a pointwise convolution and then a depthwise one, whose wide images between them never reach memory.
// A work item takes `band` rows by COLUMNS of the target, one vector of channels at a time, and keeps only the expanded
// rows under the window. The window's arguments are the depthwise layer's, but its source is the pointwise one's, which
// is at least RUN wide. The weights are as in convolution_rows and in depthwise.

#define OWN_ARGUMENTS band, source_step, first_depth, first_activation, first_alpha, first_beta
#define WIDEST_LANES
#include "network/window.cl"

#define MAX_WINDOW 7
#define STRIP 7
#define RUN 8
#define COLUMNS (56 / SHAPE(stride_x))
// A run that would leave the source starts earlier instead, so a row has room for one on each side.
#define KEPT_ROW (RUN + 56 + MAX_WINDOW + RUN)
#define EACH_OF(index, count) UNROLL for (int index = 0; index < (count); index++)
#ifdef SPECIALISED
#define TAPS_LOOP UNROLL
#else
#define TAPS_LOOP
#endif

KERNEL expansion(__global const float *restrict source, __global const float *restrict first_weights,
                 __global const float *restrict weights, __global float *restrict target, const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, first_weights); PLACE(2, weights); PLACE(3, target);
    const int channels = SHAPE(groups), padded = (channels + 31) & ~31, depth = SHAPE(first_depth);
    const int window_height = SHAPE(window_height), window_width = SHAPE(window_width), stride = SHAPE(stride_x);
    const int height = arguments.height.value, width = arguments.width.value, band = arguments.band;
    const int across = (width + COLUMNS - 1) / COLUMNS, down = (height + band - 1) / band;
    Floats kept[MAX_WINDOW][KEPT_ROW];

    EACH_ITEM(unit, arguments.pixels / (height * width) * down * across) {
        const Pixel corner = {unit / across / down, unit / across % down * band, unit % across * COLUMNS};
        const int columns = LEAST(width - corner.x, COLUMNS), left = corner.x * stride - arguments.left;
        const int right = LEAST(left + (columns - 1) * stride + window_width, arguments.source_width);
        // What lies on the padding is never written again.
        for (int row = 0; row < window_height; row++)
            for (int column = 0; column < KEPT_ROW; column++) kept[row][column] = 0.0f;

        for (int channel = 0; channel < channels; channel += LANES) {
            __global const float *block = first_weights + (channel / 16 * 16 * depth + channel % 16);
            for (int y = corner.y, expanded = 0; y < LEAST(corner.y + band, height); y++) {
                const int top = y * SHAPE(stride_y) - arguments.top, bottom = LEAST(top + window_height, arguments.source_height);
                for (expanded = GREATEST(expanded, top); expanded < bottom; expanded++) {
                    for (int next = GREATEST(left, 0); next < right; next += RUN) {
                        const int x = LEAST(next, arguments.source_width - RUN);
                        __global const float *values = source + POSITION(arguments.source, corner.image, expanded, x);
                        Floats sums[RUN], *line = kept[expanded % window_height] + (RUN + x - left);
                        EACH_OF(place, RUN) sums[place] = LOAD(first_weights + padded * depth + channel);
                        _Pragma("unroll 4") for (long term = 0; term < depth; term++) {
                            const Floats factors = LOAD(block + 16 * term);
                            EACH_OF(place, RUN) sums[place] = values[place * (long)SHAPE(source_step) + term] * factors + sums[place];
                        }
                        EACH_OF(place, RUN) line[place] = sums[place];
                        PLACES_LOOP for (int place = 0; place < RUN; place++)
                            line[place] = activated(line[place], SHAPE(first_activation), as_float(arguments.first_alpha),
                                                    as_float(arguments.first_beta));
                    }
                }

                for (int first = 0; first < columns; first += STRIP) {
                    Floats sums[STRIP], results[STRIP];
                    EACH_OF(place, STRIP) sums[place] = LOAD(weights + window_height * window_width * padded + channel);
                    for (int row = GREATEST(top, 0); row < bottom; row++) {
                        const Floats *line = kept[row % window_height] + (RUN + first * stride);
                        TAPS_LOOP for (int column = 0; column < window_width; column++) {
                            const Floats factors = LOAD(weights + (((row - top) * window_width + column) * padded + channel));
                            EACH_OF(place, STRIP) sums[place] = line[place * stride + column] * factors + sums[place];
                        }
                    }
                    __global float *written = target + (POSITION(arguments.target, corner.image, y, corner.x + first) + channel);
                    EACH_OF(place, STRIP) results[place] = sums[place];
                    PLACES_LOOP for (int place = 0; place < STRIP; place++)
                        if (first + place < columns)
                            store_some(activated(results[place], SHAPE(activation), arguments.alpha, arguments.beta),
                                       written + (long)place * arguments.target.column_step, 1, channels % LANES ? channels - channel : LANES);
                }
            }
        }
    }
}
