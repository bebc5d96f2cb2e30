// depthwise: a convolution of each channel by itself. Weights are a row of channels for each tap, and then the biases.

#define WIDEST_LANES
#include "network/window.cl"

// A work item takes a strip of a row at once, whose independent sums hide latency and share their weights.
#ifndef STRIP
#define STRIP (ALONE ? 7 : 1)
#endif
// With the window's size compiled in, they also share each pixel that is read.
#define SHARES_PIXELS (SPECIALISED && FIXED_dilation_x == 1 && FIXED_window_width <= 13 && FIXED_stride_x <= LEAST(FIXED_window_width, 3))
// A GPU should have many loads on their way at once, but a large window's would not fit its registers.
#if !ALONE && SHARES_PIXELS && FIXED_window_height * FIXED_window_width <= 9
#define ROWS_LOOP UNROLL
#elif !ALONE
#define ROWS_LOOP _Pragma("nounroll")
#else
#define ROWS_LOOP
#endif
#define EACH_PLACE UNROLL for (int place = 0; place < STRIP; place++)
// With DENSE, pixels lie side by side in the source and in the target.
#if DENSE
#define COLUMN_STEP(images) (long)FIXED_groups
#else
#define COLUMN_STEP(images) (long)arguments.images.column_step
#endif
// Cores share a layer with few pixels by this many channels. The last share also takes what is left over.
#define SHARE_CHANNELS 128

KERNEL depthwise(__global const float *restrict source, __global const float *restrict weights,
                 __global const float *restrict residual, __global float *restrict target, const Window arguments,
                 BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, residual); PLACE(3, target);
    const int channels = SHAPE(groups), padded = (channels + 31) & ~31, count = ALONE ? LEAST(channels, LANES) : LANES;
    const int window_height = SHAPE(window_height), window_width = SHAPE(window_width);
    const int width = arguments.width.value, strips = (width + STRIP - 1) / STRIP;
#if ALONE
    const int shares = GREATEST(channels / SHARE_CHANNELS, 1);
    EACH_ITEM(unit, arguments.pixels / width * strips * shares) {
        const int share = unit % shares, strip = unit / shares;
        const Pixel pixel = pixel_at(strip / strips * width + strip % strips * STRIP, arguments.height, arguments.width);
        const int places = LEAST(width - pixel.x, STRIP);
        // A bit for each of the columns that the strip reads.
        const int before = LEAST(GREATEST(arguments.left - pixel.x * SHAPE(stride_x), 0), 31);
        const int within = LEAST(GREATEST(arguments.source_width + arguments.left - pixel.x * SHAPE(stride_x), 0), 31);
        const uint on_source = ((1u << within) - 1) >> before << before;
        EACH_CHANNEL(share * SHARE_CHANNELS, share + 1 < shares ? (share + 1) * SHARE_CHANNELS : channels, channels) {
#else
    EACH_ITEM(item, divide(arguments.pixels, arguments.width) * strips * (channels / LANES)) { {
        const uint strip = item / (uint)(channels / LANES), row = STRIP == 1 ? divide(strip, arguments.width) : strip / strips;
        const Pixel pixel = pixel_at(row * width + (strip - row * strips) * STRIP, arguments.height, arguments.width);
        const int channel = item * LANES - strip * channels, places = LEAST(width - pixel.x, STRIP);
#endif
        const int top = pixel.y * SHAPE(stride_y) - arguments.top, left = pixel.x * SHAPE(stride_x) - arguments.left;
        const int apart = SHAPE(stride_x) * arguments.source.column_step;
        Floats sums[STRIP];
        EACH_PLACE sums[place] = LOAD(weights + window_height * window_width * padded + channel);
        ROWS_LOOP for (int row = 0; row < window_height; row++) {
            const int y = top + row * SHAPE(dilation_y);
            if (ALONE && !ON_SOURCE(y, 0)) continue;
#if SHARES_PIXELS
            const int first = POSITION(arguments.source, pixel.image, y, left) + channel;
            Floats factors[FIXED_window_width];
            UNROLL for (int column = 0; column < FIXED_window_width; column++)
                factors[column] = LOAD(weights + ((row * window_width + column) * padded + channel));
            UNROLL for (int along = 0; along < (STRIP - 1) * FIXED_stride_x + FIXED_window_width; along++) {
#if ALONE
                if (!(on_source >> along & 1)) continue;
                const Floats values = load_some(source + first + along * COLUMN_STEP(source), 1, count, 0.0f);
#else
                // With no branch, a GPU has all of these on their way at once.
                const bool is_there = ON_SOURCE(y, left + along);
                const Floats read = READ(source, is_there ? first + along * arguments.source.column_step : arguments.source.start, count);
                const Floats values = is_there ? read : (Floats)0.0f;
#endif
                EACH_PLACE {
                    const int column = along - place * FIXED_stride_x;
                    if (column >= 0 && column < FIXED_window_width) sums[place] = values * factors[column] + sums[place];
                }
            }
#else
            for (int column = 0; column < window_width; column++) {
                const int x = left + column * SHAPE(dilation_x), first = POSITION(arguments.source, pixel.image, y, x) + channel;
                const Floats weight = LOAD(weights + ((row * window_width + column) * padded + channel));
#if ALONE
                if (count == LANES && x >= 0 && x + (STRIP - 1) * SHAPE(stride_x) < arguments.source_width) {
                    EACH_PLACE sums[place] = LOAD(source + first + (long)place * apart) * weight + sums[place];
                    continue;
                }
#endif
                EACH_PLACE if (ON_SOURCE(y, x + place * SHAPE(stride_x)))
                    sums[place] = READ(source, first + place * apart, count) * weight + sums[place];
            }
#endif
        }
        Floats results[STRIP];
        EACH_PLACE results[place] = sums[place];
        PLACES_LOOP for (int place = 0; place < STRIP; place++) {
            if (place >= places) break;
            Floats result = results[place], added = 0.0f;
            if (SHAPE(adds))
                added = READ(residual, POSITION(arguments.residual, pixel.image, pixel.y, pixel.x + place) + channel, count);
            result = WITH_EPILOGUE(activated, result, added);
            WRITE(result, AT(arguments.target, pixel) + channel + place * COLUMN_STEP(target), count);
        }
    } END_OF_EACH_VECTOR
}
