// pool: the maximum of each window, or with `averages` its mean. Padding never wins a maximum.
// With `counts_padding`, a mean's divisor counts the padding, which ends `bottom` rows and `right` columns past the source.

#define OWN_ARGUMENTS averages, counts_padding, bottom, right
#define WIDEST_LANES
#include "network/window.cl"

KERNEL pool(__global const float *restrict source, __global float *restrict target, const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
    const bool averages = arguments.averages;
    EACH_VECTOR(arguments.pixels, arguments.channels) {
        const int top = pixel.y * arguments.stride_y - arguments.top;
        const int left = pixel.x * arguments.stride_x - arguments.left, count = arguments.channels - channel;
        Floats result = averages ? 0.0f : -INFINITY;
        int taps = 0;
        const int reach = (arguments.window_width - 1) * arguments.dilation_x;
        if (ALONE && !averages && count >= LANES && ON_SOURCE(top, left) &&
            ON_SOURCE(top + (arguments.window_height - 1) * arguments.dilation_y, left + reach)) {
            // Most windows of a large image lie inside it, and checking each tap takes a CPU longer than reading it.
            __global const float *line = source + (POSITION(arguments.source, pixel.image, top, left) + channel);
            const long across = arguments.dilation_x * arguments.source.column_step;
            for (int row = 0; row < arguments.window_height; row++, line += arguments.dilation_y * arguments.source.row_step)
                _Pragma("nounroll") for (long column = 0; column < arguments.window_width; column++) {
                    const Floats values = LOAD(line + column * across);
                    result = values > result ? values : result;
                }
        } else for (int row = 0, y = top; row < arguments.window_height; row++, y += arguments.dilation_y) {
            for (int column = 0, x = left; column < arguments.window_width; column++, x += arguments.dilation_x) {
                if (ON_SOURCE(y, x)) {
                    const int position = POSITION(arguments.source, pixel.image, y, x) + channel;
                    const Floats values = READ(source, position, count);
                    result = averages ? result + values : values > result ? values : result;
                    taps++;
                } else if (arguments.counts_padding) {
                    taps += y < arguments.source_height + arguments.bottom && x < arguments.source_width + arguments.right;
                }
            }
        }
        if (averages) result /= (float)GREATEST(taps, 1);
        WRITE(result, AT(arguments.target, pixel) + channel, count);
    } END_OF_EACH_VECTOR
}
