// winograd_target, for GPUs: the last of three stages. It transforms products that are [tiles, 36, channels] back, and
// finishes them as any convolution does. A work item takes four channels of one row of a tile. The four rows are in
// neighbouring work items, which read the same products at the same time. The channels are a multiple of 16.

#define OWN_ARGUMENTS first_tile, tiles, aligned_results, first_bias
#include "network/convolution.cl"
#include "network/winograd_points.cl"

KERNEL winograd_target(__global const float *restrict products, __global const float *restrict weights,
                       __global const float *restrict residual, __global float *restrict target, const Window arguments,
                       BYTE_OFFSETS) {
    PLACE(0, products); PLACE(1, weights); PLACE(2, residual); PLACE(3, target);
    const uint channels = arguments.channels, groups = 1, group = 0, padded = (channels + 31) & ~31u;
    const uint item = get_global_id(0), tile = item / channels, row = item / 4 % 4;
    const uint channel = (item - tile * channels) / 16 * 16 + item % 4 * 4;
    if (tile >= (uint)arguments.tiles) return;
    const int height = arguments.height.value, width = arguments.width.value;
    const Pixel corner = corner_of(arguments.first_tile + tile, (height + 3) / 4, (width + 3) / 4);
    if (corner.y + (int)row >= height) return;
    __global const float *biases = weights + arguments.first_bias;

    // This row of `transform_back`. Only the first and the last take one of the two outer places.
    const float near = row == 0 ? 1.0f : row == 1 ? NEAR : row == 2 ? 0.5f : 0.5f * NEAR;
    const float far = row == 0 ? 1.0f : row == 1 ? FAR : row == 2 ? 2.0f : 2.0f * FAR;
    const float sign = row % 2 ? -1.0f : 1.0f;
    float4 line[6];
    EACH_OF(x, 6) {
#define PRODUCT(y) load_four(products, (36 * tile + 6 * (y) + x) * channels + channel, false)
        line[x] = near * (PRODUCT(1) + sign * PRODUCT(2)) + far * (PRODUCT(3) + sign * PRODUCT(4));
        if (row % 3 == 0) line[x] += PRODUCT(row ? 5 : 0);
    }
    transform_back(line, 1);
    EACH_OF(x, 4) {
        const Pixel pixel = {corner.image, corner.y + row, corner.x + x};
        if (pixel.x < width) FINISH(line[x], pixel, channel)
    }
}
