// excite: adds up squeeze's shares, works out the gates of a piece's own channels, and multiplies its pixels by them.

#include "network/gate_arguments.cl"

#define WRITE_PIXEL(values, pixel, channel) \
    write_vector(values, target, INDEX(target, pixel, channel), 1, arguments.channels - (channel), arguments.is_in_quads, arguments.target.is_half)

#if !ALONE
#define LOCAL_BYTES (4 * MAX_HIDDEN + 16 * (GROUP_SIZE + VECTORS))
#endif

KERNEL excite(__global const float *restrict source, __global const float *restrict weights, __global const float *restrict shares,
              __global float *restrict target, const Gate arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, shares); PLACE(3, target);
    const int vectors = arguments.hidden / LANES;
#if ALONE
    Floats hidden[MAX_HIDDEN / LANES];
    int known = -1;
#else
    LOCAL_MEMORY(memory, LOCAL_BYTES);
    __local float4 *hidden = (__local float4 *)memory, *shared = hidden + MAX_HIDDEN / LANES, *gates = shared + GROUP_SIZE;
#endif
    EACH_PIECE {
        FIND_PIECE;
        __global const float *own = shares + image * arguments.pieces * arguments.hidden;
        __global const float *rows = weights + arguments.second_weights + left * arguments.hidden;
#if ALONE
        for (int unit = 0; unit < vectors && known != image; unit++) {
            Floats sum = LOAD(weights + arguments.first_biases + unit * LANES);
            for (int share = 0; share < arguments.pieces; share++) sum += LOAD(own + share * arguments.hidden + unit * LANES);
            hidden[unit] = ACTIVATED(sum, first);
        }
        known = image;
        Floats gates[VECTORS];
        UNROLL for (int part = 0; part < VECTORS; part++) gates[part] = LOAD(weights + arguments.second_biases + left + part * LANES);
        for (int unit = 0; unit < vectors; unit++) {
            const Lanes units = {hidden[unit]};
            UNROLL for (int lane = 0; lane < LANES; lane++)
                UNROLL for (int part = 0; part < VECTORS; part++) gates[part] += units.lane[lane] * LOAD(rows + (unit * LANES + lane) * WIDTH + part * LANES);
        }
        for (int part = 0; part < VECTORS; part++) gates[part] = ACTIVATED(gates[part], second);
        for (int pixel = top; pixel < bottom; pixel++)
            UNROLL for (int part = 0; part < VECTORS; part++)
                if (left + part * LANES < arguments.channels)
                    WRITE_PIXEL(READ_PIXEL(pixel, left + part * LANES) * gates[part], pixel, left + part * LANES);
#else
        // As many work items as there are to spare share each of the hidden sums.
        const int at_once = LEAST(vectors, GROUP_SIZE), sharing = LEAST(GROUP_SIZE / at_once, 16);
        for (int done = 0; done < vectors; done += at_once) {
            const int unit = done + LANE % at_once, part = LANE / at_once;
            float4 sum = 0.0f;
            if (unit < vectors && part < sharing)
                _Pragma("unroll 4") for (int share = part; share < arguments.pieces; share += sharing) sum += LOAD(own + share * arguments.hidden + unit * LANES);
            shared[LANE] = sum;
            barrier(CLK_LOCAL_MEM_FENCE);
            if (unit < vectors && !part) {
                for (int other = 1; other < sharing; other++) sum += shared[other * at_once + LANE];
                hidden[unit] = ACTIVATED(sum + LOAD(weights + arguments.first_biases + unit * LANES), first);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        const int place = LANE % VECTORS, channel = left + place * LANES;
        float4 sum = 0.0f;
        _Pragma("unroll 4") for (int unit = LANE / VECTORS; unit < arguments.hidden; unit += TEAMS)
            sum += ((__local float *)hidden)[unit] * LOAD(rows + unit * WIDTH + place * LANES);
        sum = sum_of_teams(shared, sum);
        if (LANE < VECTORS) gates[LANE] = ACTIVATED(sum + LOAD(weights + arguments.second_biases + channel), second);
        barrier(CLK_LOCAL_MEM_FENCE);
        const float4 gate = gates[place];
        if (channel < arguments.channels)
            _Pragma("unroll 4") for (int pixel = top + LANE / VECTORS; pixel < bottom; pixel += TEAMS) WRITE_PIXEL(READ_PIXEL(pixel, channel) * gate, pixel, channel);
#endif
    }
}
