// depthwise: a convolution of each channel by itself. Weights are a row of channels for each tap, and then the biases.

#include "network/window.cl"

// Independent sums hide a CPU's latency, and share the work of finding each tap.
#define PARTS (ALONE ? 4 : 1)

KERNEL depthwise(__global const float *restrict source, __global const float *restrict weights,
                 __global const float *restrict residual, __global float *restrict target, const Window arguments,
                 BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, residual); PLACE(3, target);
    const int channels = SHAPE(groups), padded = (channels + 31) & ~31;
    const int window_height = SHAPE(window_height), window_width = SHAPE(window_width);
    EACH_VECTOR(arguments.pixels, channels, PARTS * LANES) {
        const int top = pixel.y * SHAPE(stride_y) - arguments.top, left = pixel.x * SHAPE(stride_x) - arguments.left;
        const int count = channels - channel;
        Floats sums[PARTS];
        UNROLL for (int part = 0; part < PARTS; part++)
            sums[part] = LOAD(weights + window_height * window_width * padded + channel + part * LANES);
        for (int row = 0; row < window_height; row++) {
            for (int column = 0; column < window_width; column++) {
                const int y = top + row * SHAPE(dilation_y), x = left + column * SHAPE(dilation_x);
                if (!ON_SOURCE(y, x)) continue;
                const int first = POSITION(arguments.source, pixel.image, y, x) + channel;
                __global const float *weight = weights + ((row * window_width + column) * padded + channel);
                if (count >= PARTS * LANES) {
                    UNROLL for (int part = 0; part < PARTS; part++)
                        sums[part] = READ(source, first + part * LANES, LANES) * LOAD(weight + part * LANES) + sums[part];
                } else {
                    UNROLL for (int part = 0; part < PARTS; part++) {
                        const int lane = part * LANES;
                        if (lane < count)
                            sums[part] = READ(source, first + lane, count - lane) * LOAD(weight + lane) + sums[part];
                    }
                }
            }
        }
        Floats results[PARTS];
        UNROLL for (int part = 0; part < PARTS; part++) results[part] = sums[part];
        _Pragma("nounroll") for (int lane = 0; lane < LEAST(count, PARTS * LANES); lane += LANES) {
            Floats result = results[lane / LANES], added = 0.0f;
            if (SHAPE(adds)) added = READ(residual, AT(arguments.residual, pixel) + channel + lane, count - lane);
            if (SHAPE(adds) == 1) result += added;
            result = activated(result, SHAPE(activation), arguments.alpha, arguments.beta);
            if (SHAPE(adds) == 2) result += added;
            WRITE(result, AT(arguments.target, pixel) + channel + lane, count - lane);
        }
    } END_OF_EACH_VECTOR
}
