// attention_tensor_cores, for NVIDIA's GPUs from Ampere on: attention's two products in halves, summed in floats.
// A warp has 16 queries, and DOWN warps make a tile. Keys and values pass through local memory, where
// each of SLICES such tiles of warps takes BLOCK of them at a time. Both depths are at most COLUMNS.
// IN_CHUNKS says that the keys and the values are halves, in whole and aligned chunks, and QUERIES_IN_CHUNKS likewise.

#include "network/attention_arguments.cl"
#include "network/tensor_cores.cl"

#define STEPS (COLUMNS / 16)
#define DOWN (GROUP_SIZE / 32 / SLICES)
#define KEYS (SLICES * BLOCK)
// In chunks: a block of 16 columns, and then all of the keys or all of the values.
#define PANEL (2 * KEYS)
#define TENSOR (STEPS * PANEL)
#define LOG2_E 1.44269504f

INLINE uint load_pair(__global const float *base, int index, int step, int count, bool is_half) {
    return paired(count > 0 ? load_one(base, index, is_half) : 0.0f, count > 1 ? load_one(base, index + step, is_half) : 0.0f);
}

// Zeros stand for what lies past either end. Eight neighbours fill all the banks, and a warp reads whole lines.
INLINE void fetch(__local uint4 *chunks, uint rows, __global const float *base, int start, int row_step, int step, int rows_left,
                  int columns, bool is_half, bool is_in_chunks) {
    _Pragma("unroll 4") for (uint first = 0; first < 2 * STEPS * rows; first += GROUP_SIZE) {
        const uint index = first + LANE, block = index / 8 % STEPS, row = index / (8 * STEPS) * 4 + index / 2 % 4;
        const int column = 16 * block + index % 2 * 8, place = start + row * row_step + column * (is_in_chunks ? 1 : step);
        const int count = (int)row < rows_left ? columns - column : 0;
        __local uint4 *chunk = chunks + block * 2 * rows + SWIZZLED(2 * row + index % 2);
        if (2 * STEPS * rows % GROUP_SIZE && row >= rows) break;
        if (is_in_chunks) start_copy(address_of(chunk), (__global const half *)base + place, count > 0);
        else EACH_OF(pair, 4) ((__local uint *)chunk)[pair] = load_pair(base, place + 2 * pair * step, step, count - 2 * pair, is_half);
    }
}

#define FETCH(first, stage) { \
        if ((first) < length) { \
            fetch(shared + (stage) * 2 * TENSOR, KEYS, keys, PLACE_IN(keys, 0, first), arguments.keys.column_step, \
                  arguments.keys.access.step, length - (first), depth, arguments.keys.is_half, IN_CHUNKS); \
            fetch(shared + ((stage) * 2 + 1) * TENSOR, KEYS, values, PLACE_IN(values, first, 0), arguments.values.access.step, \
                  arguments.values.column_step, length - (first), value_depth, arguments.values.is_half, IN_CHUNKS); \
        } \
        END_STAGE(); \
    }

// Hidden keys have no weight, even while every key so far has been hidden.
INLINE float finite_peak(float largest) { return largest == -INFINITY ? 0.0f : largest; }

KERNEL attention_tensor_cores(__global const float *restrict queries, __global const float *restrict keys,
                              __global const float *restrict values, __global const float *restrict bias,
                              __global float *restrict target, const Attention arguments, BYTE_OFFSETS) {
    PLACE(0, queries); PLACE(1, keys); PLACE(2, values); PLACE(3, bias); PLACE(4, target);
    LOCAL_MEMORY(shared, LOCAL_BYTES);
    const int count = arguments.count, length = arguments.length;
    const int depth = arguments.depth, value_depth = arguments.value_depth;
    const uint tiles = (count + 16 * DOWN - 1) / (16 * DOWN), warp = uniform(LANE / 32), lane = LANE % 32;
    // A lane has the rows `top` and `top` + 8 of each fragment, and the columns `pair` and `pair` + 1.
    const int first_query = GROUP % tiles * 16 * DOWN;
    const int top = first_query + warp % DOWN * 16 + lane / 4, pair = lane % 4 * 2, slice = SLICES > 1 ? warp / DOWN : 0;
    const Indices indices = indices_of(GROUP / tiles, arguments.outer);
    const int START_OF(queries), START_OF(keys), START_OF(values), START_OF(bias), START_OF(target);
    const int own[2] = {LEAST(top, count - 1), LEAST(top + 8, count - 1)};
    // With no bias, scores are scaled only as they become weights. A mask's numbers would overflow there.
    const float gain = BIASED ? LOG2_E : LOG2_E * arguments.scale;

    AWAIT_INPUTS();
#if WARPGROUPS
    // A product could take them from registers, but the assembler of CUDA 13.0 then overwrites those inside the loop.
    __local uint4 *asking = shared + STAGES * 2 * TENSOR;
    fetch(asking, 16 * DOWN, queries, PLACE_IN(queries, first_query, 0), arguments.queries.access.step, arguments.queries.column_step,
          count - first_query, depth, arguments.queries.is_half, QUERIES_IN_CHUNKS);
#endif
    _Pragma("nounroll") for (int stage = 0; stage < STAGES - 1; stage++) FETCH(stage * KEYS, stage)
#if !WARPGROUPS
    uint asking[STEPS][4];
    EACH_OF(step, STEPS) EACH_OF(part, 4) {
        const int term = 16 * step + part / 2 * 8 + pair, place = PLACE_IN(queries, own[part % 2], term);
        if (QUERIES_IN_CHUNKS) asking[step][part] = term < depth ? *(__global const uint *)((__global const half *)queries + place) : 0;
        else asking[step][part] = load_pair(queries, place, arguments.queries.column_step, depth - term, arguments.queries.is_half);
    }
#endif
    float sums[2 * STEPS][4], largest[2] = {-INFINITY, -INFINITY}, total[2] = {0.0f, 0.0f};
    EACH_OF(eight, 2 * STEPS) EACH_OF(part, 4) sums[eight][part] = 0.0f;

    _Pragma("nounroll") for (int done = 0, reading = 0, filling = STAGES - 1; done < length; done += KEYS) {
        const int first = done + slice * BLOCK;
        const uint ready = address_of(shared) + 16 * (reading * 2 * TENSOR + 2 * slice * BLOCK);
        float scores[BLOCK / 8][4];
        EACH_OF(eight, BLOCK / 8) EACH_OF(part, 4) scores[eight][part] = 0.0f;
        AWAIT_STAGES(STAGES - 2);
#if WARPGROUPS
        if (!IN_CHUNKS || (!QUERIES_IN_CHUNKS && !done)) SHOW_STORES_TO_PRODUCTS();
        barrier(CLK_LOCAL_MEM_FENCE);
        PIN(scores, BLOCK / 8);
        BEGIN_PRODUCTS();
        EACH_OF(step, STEPS)
            MULTIPLY_STORED(BLOCK, scores, descriptor(address_of(asking + 32 * (step * DOWN + warp % DOWN / 4 * 4)), 32, 16),
                            descriptor(ready + 16 * step * PANEL, 32, 16), 0);
        COMMIT_PRODUCTS();
        FETCH(done + (STAGES - 1) * KEYS, filling)
        AWAIT_PRODUCTS(0);
        PIN(scores, BLOCK / 8);
#else
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH(done + (STAGES - 1) * KEYS, filling)
        EACH_OF(step, STEPS) EACH_OF(sixteen, BLOCK / 16) {
            const uint chunk = 2 * (16 * sixteen + lane / 16 * 8 + lane % 8) + lane / 8 % 2;
            uint factors[4];
            LOAD_FRAGMENT("", factors, ready + 16 * (step * PANEL + SWIZZLED(chunk)));
            MULTIPLY(scores[2 * sixteen], asking[step], factors[0], factors[1]);
            MULTIPLY(scores[2 * sixteen + 1], asking[step], factors[2], factors[3]);
        }
#endif
        if (BIASED) EACH_OF(eight, BLOCK / 8) EACH_OF(part, 4) {
            const int key = LEAST(first + 8 * eight + pair + part % 2, length - 1);
            scores[eight][part] = scores[eight][part] * arguments.scale + (arguments.has_bias ? bias[PLACE_IN(bias, own[part / 2], key)] : 0.0f);
        }
        // This goes round once at most. As an `if`, the compiler would have every block of keys pay for it.
        _Pragma("nounroll") for (int end = length - first; end < BLOCK; end = uniform(BLOCK))
            EACH_OF(eight, BLOCK / 8) EACH_OF(part, 4) if (8 * eight + part % 2 >= end - pair) scores[eight][part] = -INFINITY;

        uint weights[BLOCK / 16][4];
        EACH_OF(row, 2) {
            float peak = largest[row];
            EACH_OF(eight, BLOCK / 8) peak = fmax(peak, fmax(scores[eight][2 * row], scores[eight][2 * row + 1]));
            peak = fmax(peak, from_lane(peak, 1));
            peak = fmax(peak, from_lane(peak, 2));
            const float level = finite_peak(peak), kept = power_of_two((largest[row] - level) * gain);
            largest[row] = peak, total[row] *= kept;
            EACH_OF(eight, 2 * STEPS) EACH_OF(side, 2) sums[eight][2 * row + side] *= kept;
            EACH_OF(eight, BLOCK / 8) {
                float both[2];
                EACH_OF(side, 2) {
                    const float score = scores[eight][2 * row + side];
                    both[side] = power_of_two(BIASED ? (score - level) * gain : fma(score, gain, -level * gain));
                }
                total[row] += both[0] + both[1];
                weights[eight / 2][eight % 2 * 2 + row] = paired(both[0], both[1]);
            }
        }

#if WARPGROUPS
        PIN(sums, 2 * STEPS);
        EACH_OF(sixteen, BLOCK / 16) EACH_OF(part, 4) asm volatile("" : "+r"(weights[sixteen][part]));
        BEGIN_PRODUCTS();
        EACH_OF(sixteen, BLOCK / 16)
            MULTIPLY_HELD(COLUMNS, sums, weights[sixteen], descriptor(ready + 16 * (TENSOR + 32 * sixteen), 32, 16 * PANEL));
        COMMIT_PRODUCTS();
        AWAIT_PRODUCTS(0);
        PIN(sums, 2 * STEPS);
#else
        EACH_OF(sixteen, BLOCK / 16) EACH_OF(step, STEPS) {
            const uint chunk = 2 * (16 * sixteen + lane % 16) + lane / 16;
            uint factors[4];
            LOAD_FRAGMENT(".trans", factors, ready + 16 * (TENSOR + step * PANEL + SWIZZLED(chunk)));
            MULTIPLY(sums[2 * step], weights[sixteen], factors[0], factors[1]);
            MULTIPLY(sums[2 * step + 1], weights[sixteen], factors[2], factors[3]);
        }
#endif
        filling = reading;
        reading = reading + 1 == STAGES ? 0 : reading + 1;
    }

#if SLICES == 2
    __local float4 *other = (__local float4 *)shared + LANE % (32 * DOWN);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (slice) {
        other[0] = (float4)(largest[0], largest[1], total[0], total[1]);
        EACH_OF(eight, 2 * STEPS) other[(eight + 1) * 32 * DOWN] = (float4)(sums[eight][0], sums[eight][1], sums[eight][2], sums[eight][3]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (slice) return;
    EACH_OF(row, 2) {
        const float peak = row ? other[0].y : other[0].x, level = finite_peak(fmax(peak, largest[row]));
        const float kept = power_of_two((largest[row] - level) * gain), taken = power_of_two((peak - level) * gain);
        total[row] = total[row] * kept + (row ? other[0].w : other[0].z) * taken;
        EACH_OF(eight, 2 * STEPS) {
            const float2 added = row ? other[(eight + 1) * 32 * DOWN].hi : other[(eight + 1) * 32 * DOWN].lo;
            sums[eight][2 * row] = sums[eight][2 * row] * kept + added.x * taken;
            sums[eight][2 * row + 1] = sums[eight][2 * row + 1] * kept + added.y * taken;
        }
    }
#endif
    EACH_OF(row, 2) {
        total[row] += from_lane(total[row], 1);
        total[row] += from_lane(total[row], 2);
    }
    EACH_OF(row, 2) if (top + 8 * row < count) {
        const float share = reciprocal(total[row]);
        EACH_OF(eight, 2 * STEPS) {
            const int column = 8 * eight + pair, place = PLACE_IN(target, top + 8 * row, column);
            float low = sums[eight][2 * row] * share, high = sums[eight][2 * row + 1] * share;
            if (BIASED) low = GUARDED(low, total[row]), high = GUARDED(high, total[row]);
            if (column >= value_depth) continue;
            if (arguments.target.is_half && arguments.target.is_aligned) {
                *(__global uint *)((__global half *)target + place) = paired(low, high);
                continue;
            }
            store_one(low, target, place, arguments.target.is_half);
            if (column + 1 < value_depth) store_one(high, target, place + arguments.target.column_step, arguments.target.is_half);
        }
    }
}
