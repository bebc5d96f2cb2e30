// squeeze: each piece's share of the first layer's sums. That layer is linear, so the shares only need adding up.

#include "network/gate_arguments.cl"

#if !ALONE
#define LOCAL_BYTES (16 * (GROUP_SIZE + VECTORS))
#endif

KERNEL squeeze(__global const float *restrict source, __global const float *restrict weights, __global float *restrict shares,
               const Gate arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, shares);
#if !ALONE
    LOCAL_MEMORY(memory, LOCAL_BYTES);
    __local float4 *shared = (__local float4 *)memory, *means = shared + GROUP_SIZE;
#endif
    EACH_PIECE {
        FIND_PIECE;
        __global const float *rows = weights + left * arguments.hidden;
#if ALONE
        Floats sums[VECTORS];
        UNROLL for (int part = 0; part < VECTORS; part++) sums[part] = 0.0f;
        for (int pixel = top; pixel < bottom; pixel++)
            UNROLL for (int part = 0; part < VECTORS; part++)
                if (left + part * LANES < arguments.channels) sums[part] += READ_PIXEL(pixel, left + part * LANES);
        Lanes means[VECTORS];
        UNROLL for (int part = 0; part < VECTORS; part++) means[part].all = sums[part] / (float)arguments.pixels;
        for (int unit = 0; unit < arguments.hidden; unit += LANES) {
            Floats own[VECTORS];
            UNROLL for (int part = 0; part < VECTORS; part++) {
                own[part] = 0.0f;
                UNROLL for (int lane = 0; lane < LANES; lane++)
                    own[part] += means[part].lane[lane] * LOAD(rows + (part * LANES + lane) * arguments.hidden + unit);
            }
            store_some(own[0] + own[1] + own[2] + own[3], shares + piece * arguments.hidden + unit, 1, LANES);
        }
#else
        const int channel = left + LANE % VECTORS * LANES;
        float4 sum = 0.0f;
        if (channel < arguments.channels)
            _Pragma("unroll 4") for (int pixel = top + LANE / VECTORS; pixel < bottom; pixel += TEAMS) sum += READ_PIXEL(pixel, channel);
        sum = sum_of_teams(shared, sum);
        if (LANE < VECTORS) means[LANE] = sum / (float)arguments.pixels;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int unit = LANE; unit < arguments.hidden; unit += GROUP_SIZE) {
            float own = 0.0f;
            _Pragma("unroll 16") for (int term = 0; term < WIDTH; term++) own += ((__local float *)means)[term] * rows[term * arguments.hidden + unit];
            shares[piece * arguments.hidden + unit] = own;
        }
#endif
    }
}
