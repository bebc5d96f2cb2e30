// The end of convolution_tensor_cores, for any layer. The sums leave through local memory, one fragment of each warp at a
// time, so that a work item stores whole chunks.

// A row there has the first quad of each chunk, and then the second. The gaps keep those on different banks.
#define TILE_CHUNKS (TILE_CHANNELS / 8)
#define SUM_ROW (2 * TILE_CHUNKS + 2)
#define ROWS_AT_ONCE (GROUP_SIZE / TILE_CHUNKS)
#define BATCH LEAST((PASS_ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE, 4)

__local float4 *quads = (__local float4 *)shared;
const uint own_row = LANE / TILE_CHUNKS, chunk = LANE % TILE_CHUNKS, channel = first_channel + 8 * chunk;
const bool is_used = channel < channels && own_row < ROWS_AT_ONCE;
float4 bias[2];
EACH_OF(part, 2) bias[part] = is_used && !split ? *(__global const float4 *)(biases + channel + 4 * part) : (float4)0.0f;
EACH_OF(fragment, FRAGMENTS) {
    barrier(CLK_LOCAL_MEM_FENCE);
    __local float4 *own = quads + ((slice * DOWN + line) * 16 + lane / 4) * SUM_ROW + lane / 2 % 2 * (TILE_CHUNKS + 1);
    EACH_OF(eight, 2 * BLOCKS) EACH_OF(lower, 2)
        ((__local float2 *)(own + 8 * lower * SUM_ROW + column * 2 * BLOCKS + eight))[lane % 2] =
            (float2)(sums[fragment][eight][2 * lower], sums[fragment][eight][2 * lower + 1]);

    _Pragma("nounroll") for (uint first_row = 0; first_row < PASS_ROWS; first_row += BATCH * ROWS_AT_ONCE) {
        int places[BATCH];
        bool is_wanted[BATCH];
        uint4 stored[BATCH][2];
        EACH_OF(turn, BATCH) {
            const uint row = first_row + turn * ROWS_AT_ONCE + own_row;
            const Pixel pixel = PIXEL_OF(fragment * PASS_ROWS + row);
            const int place = AT(arguments.residual, pixel) + group * channels + channel;
            places[turn] = AT(arguments.target, pixel) + group * channels + channel;
            is_wanted[turn] = is_used && row < PASS_ROWS && IS_IN_TARGET(fragment * PASS_ROWS + row);
            stored[turn][0] = stored[turn][1] = 0;
            if (!SHAPE(adds) || !is_wanted[turn]) continue;
            // Halves are widened only when they are used, so that all of the batch's loads are on their way at once.
            if (SHAPE(aligned_results) && SHAPE(half_residual))
                stored[turn][0] = *(__global const uint4 *)((__global const half *)residual + place);
            else EACH_OF(part, 2) if (SHAPE(aligned_results) || channel + 4 * part < channels)
                stored[turn][part] = as_uint4(load_quad(residual, place + 4 * part, 1, channels - channel - 4 * part,
                                                        SHAPE(aligned_results), SHAPE(half_residual)));
        }
        if (first_row == 0) barrier(CLK_LOCAL_MEM_FENCE);
        EACH_OF(turn, BATCH) {
            if (!is_wanted[turn]) continue;
            float4 results[2];
            EACH_OF(part, 2) {
                const uint2 halves = part ? stored[turn][0].hi : stored[turn][0].lo;
                const float4 added = SHAPE(aligned_results) && SHAPE(half_residual) ? (float4)(widened(halves.x), widened(halves.y))
                                                                                    : as_float4(stored[turn][part]);
                float4 sum = bias[part];
                EACH_OF(other, SLICES)
                    sum += quads[(other * PASS_ROWS + first_row + turn * ROWS_AT_ONCE + own_row) * SUM_ROW + part * (TILE_CHUNKS + 1) + chunk];
                results[part] = AFTER_ACTIVATION(quickly_activated(BEFORE_ACTIVATION(sum, added), arguments), added);
            }
            if (SHAPE(aligned_results) && SHAPE(half_target))
                *(__global uint4 *)((__global half *)target + places[turn]) = chunk_of(results[0], results[1]);
            else EACH_OF(part, 2) if (SHAPE(aligned_results) || channel + 4 * part < channels)
                store_quad(results[part], target, places[turn] + 4 * part, 1, channels - channel - 4 * part,
                           SHAPE(aligned_results), SHAPE(half_target));
        }
    }
}
