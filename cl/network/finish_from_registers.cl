// The end of a specialised convolution_tensor_cores with one slice and aligned results, whose residual is not halves.
// No warp waits for another. Four lanes share a row, and each has two of every eight channels.

#define PAIR_OF(eight) sums[fragment][eight][2 * lower], sums[fragment][eight][2 * lower + 1]

const uint warp_channel = first_channel + column * WARP_CHANNELS, lane_channel = warp_channel + lane % 4 * 2;
EACH_OF(fragment, FRAGMENTS) EACH_OF(lower, 2) {
    const uint row = fragment * PASS_ROWS + 16 * line + 8 * lower + lane / 4;
    const Pixel pixel = PIXEL_OF(row);
    const int from = AT(arguments.residual, pixel) + group * channels, to = AT(arguments.target, pixel) + group * channels;
    const bool is_wanted = IS_IN_TARGET(row);
    float2 results[2 * BLOCKS];
    EACH_OF(eight, 2 * BLOCKS) {
        const uint channel = lane_channel + 8 * eight;
        results[eight] = FIXED_adds && is_wanted && IS_CHANNEL(channel) ? *(__global const float2 *)(residual + from + channel) : (float2)0.0f;
    }
    EACH_OF(block, BLOCKS) {
        const float4 sum = (float4)(PAIR_OF(2 * block), PAIR_OF(2 * block + 1)), added = (float4)(results[2 * block], results[2 * block + 1]);
        const float4 four = AFTER_ACTIVATION(quickly_activated(BEFORE_ACTIVATION(sum, added), arguments), added);
        results[2 * block] = four.lo, results[2 * block + 1] = four.hi;
    }
#if FIXED_half_target
    // The four lanes transpose their pairs, so that each stores a whole chunk.
    EACH_OF(turn, (BLOCKS + 1) / 2) {
        uint pairs[4];
        EACH_OF(part, 4) {
            const float2 both = results[LEAST(4 * turn + part, 2 * BLOCKS - 1)];
            pairs[part] = paired(both.x, both.y);
        }
        const uint2 first = exchanged(pairs[0], pairs[1], lane, 1), second = exchanged(pairs[2], pairs[3], lane, 1);
        const uint2 even = exchanged(first.x, second.x, lane, 2), odd = exchanged(first.y, second.y, lane, 2);
        const uint channel = warp_channel + 32 * turn + lane % 4 * 8;
        if (is_wanted && IS_CHANNEL(channel) && 4 * turn + lane % 4 < 2 * BLOCKS)
            *(__global uint4 *)((__global half *)target + to + channel) = (uint4)(even.x, odd.x, even.y, odd.y);
    }
#else
    EACH_OF(eight, 2 * BLOCKS)
        if (is_wanted && IS_CHANNEL(lane_channel + 8 * eight)) *(__global float2 *)(target + to + lane_channel + 8 * eight) = results[eight];
#endif
}
