// sum_splits: ends a convolution whose terms several work-groups have shared. Its source is their sums, as floats of
// [SPLITS, pixels, channels], of which the first has the biases. There is one group, and its channels are whole quads.

#define OWN_ARGUMENTS aligned_results
#include "network/convolution.cl"

KERNEL sum_splits(__global const float *restrict source, __global const float *restrict residual,
                  __global float *restrict target, const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, residual); PLACE(2, target);
    const uint channels = SHAPE(channels), group = 0, quads = arguments.pixels * (channels / 4);
    _Pragma("unroll 2") EACH_ITEM(quad, quads) {
        const uint number = quad / (channels / 4), channel = 4 * quad - number * channels;
        const Pixel pixel = pixel_at(number, arguments.height, arguments.width);
        float4 sum = 0.0f;
        UNROLL for (uint split = 0; split < SPLITS; split++) sum += ((__global const float4 *)source)[split * quads + quad];
        FINISH_WITH(sum, RESIDUAL(pixel, channel), pixel, channel)
    }
}
