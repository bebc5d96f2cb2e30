// attention_tensor_cores, for NVIDIA's GPUs from Ampere on: attention's two products in halves, summed in floats.
// A work-group takes 16 queries. Its warps share the keys, 16 at a time, and read them straight into registers.
// Both depths are at most 16 * STEPS. The queries and keys are whole, aligned pairs along theirs.

#include "network/attention_arguments.cl"

#define WARPS (GROUP_SIZE / 32)
#define SUM_ROW (16 * STEPS + 2)
#define EACH_OF(index, count) UNROLL for (int index = 0; index < (count); index++)

INLINE uint load_pair(__global const float *base, int index, bool is_there, bool is_half) {
    if (is_half) return is_there ? *(__global const uint *)((__global const half *)base + index) : 0;
    return narrowed(is_there ? *(__global const float2 *)(base + index) : (float2)0.0f);
}

INLINE uint load_apart(__global const float *base, int one, int other, bool is_half) {
    if (is_half) return ((__global const ushort *)base)[one] | (uint)((__global const ushort *)base)[other] << 16;
    return narrowed((float2)(base[one], base[other]));
}

INLINE float from_lane(float value, int mask) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "r"(mask));
    return other;
}

KERNEL attention_tensor_cores(__global const float *restrict queries, __global const float *restrict keys,
                              __global const float *restrict values, __global const float *restrict bias,
                              __global float *restrict target, const Attention arguments, BYTE_OFFSETS) {
    PLACE(0, queries); PLACE(1, keys); PLACE(2, values); PLACE(3, bias); PLACE(4, target);
    // For each warp and query: its sums, its largest score, and its total weight.
    __local float shared[WARPS][16][SUM_ROW];
    const int count = arguments.count, length = arguments.length;
    const int depth = arguments.depth, value_depth = arguments.value_depth;
    const uint tiles = (count + 15) / 16;
    // A lane has rows `line` and `line` + 8 of each fragment, and the columns `pair` and `pair` + 1.
    const int top = GROUP % tiles * 16, warp = LANE / 32, line = LANE % 32 / 4, pair = LANE % 4 * 2;
    const Indices indices = indices_of(GROUP / tiles, arguments.outer);
    const int START_OF(queries), START_OF(keys), START_OF(values), START_OF(bias), START_OF(target);
    const int own[2] = {LEAST(top + line, count - 1), LEAST(top + line + 8, count - 1)};

    uint asking[STEPS][4];
    float sums[2 * STEPS][4] = {{0.0f}}, largest[2] = {-INFINITY, -INFINITY}, total[2] = {0.0f, 0.0f};
    EACH_OF(step, STEPS) EACH_OF(part, 4) {
        const int term = 16 * step + part / 2 * 8 + pair;
        asking[step][part] = load_pair(queries, queries_start + own[part % 2] * arguments.queries.access.step + term, term < depth, HALF_QUERIES);
    }
    _Pragma("nounroll") for (int first = 16 * warp; first < length; first += 16 * WARPS) {
        // Keys past the end repeat the last, and get no weight.
        uint factors[2][STEPS][2], worths[2 * STEPS][2];
        float scores[2][4] = {{0.0f}}, added[2][4];
        EACH_OF(eight, 2) {
            const int key = keys_start + LEAST(first + 8 * eight + line, length - 1) * arguments.keys.column_step, near = first + 8 * eight + pair;
            EACH_OF(step, STEPS) EACH_OF(part, 2) {
                const int term = 16 * step + 8 * part + pair;
                factors[eight][step][part] = load_pair(keys, key + term, term < depth, HALF_KEYS);
            }
            EACH_OF(part, 2 * STEPS) {
                const int column = LEAST(8 * part + line, value_depth - 1);
                worths[part][eight] = load_apart(values, PLACE_IN(values, LEAST(near, length - 1), column),
                                                 PLACE_IN(values, LEAST(near + 1, length - 1), column), HALF_VALUES);
            }
            EACH_OF(part, 4) {
                added[eight][part] = near + part % 2 < length ? 0.0f : -INFINITY;
                if (arguments.has_bias && near + part % 2 < length) added[eight][part] = bias[PLACE_IN(bias, own[part / 2], near + part % 2)];
            }
        }
        EACH_OF(step, STEPS) EACH_OF(eight, 2) MULTIPLY(scores[eight], asking[step], factors[eight][step][0], factors[eight][step][1]);

        uint weights[4];
        EACH_OF(row, 2) {
            float peak = largest[row];
            EACH_OF(eight, 2) EACH_OF(side, 2) {
                const int part = 2 * row + side;
                peak = fmax(peak, scores[eight][part] = scores[eight][part] * arguments.scale + added[eight][part]);
            }
            peak = fmax(peak, from_lane(peak, 1));
            peak = fmax(peak, from_lane(peak, 2));
            const float kept = WEIGHT(largest[row], peak);
            largest[row] = peak, total[row] *= kept;
            EACH_OF(part, 2 * STEPS) EACH_OF(side, 2) sums[part][2 * row + side] *= kept;
            EACH_OF(eight, 2) {
                const float2 both = (float2)(WEIGHT(scores[eight][2 * row], peak), WEIGHT(scores[eight][2 * row + 1], peak));
                total[row] += both.x + both.y;
                weights[2 * eight + row] = narrowed(both);
            }
        }
        EACH_OF(part, 2 * STEPS) MULTIPLY(sums[part], weights, worths[part][0], worths[part][1]);
    }

    EACH_OF(row, 2) {
        __local float *kept = shared[warp][line + 8 * row];
        total[row] += from_lane(total[row], 1);
        total[row] += from_lane(total[row], 2);
        EACH_OF(part, 2 * STEPS) EACH_OF(side, 2) kept[8 * part + pair + side] = sums[part][2 * row + side];
        if (!pair) kept[SUM_ROW - 2] = largest[row], kept[SUM_ROW - 1] = total[row];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const int row = LANE / (2 * WARPS);
    float peak = -INFINITY, shares[WARPS], whole = 0.0f;
    EACH_OF(other, WARPS) peak = fmax(peak, shared[other][row][SUM_ROW - 2]);
    EACH_OF(other, WARPS) whole += (shares[other] = WEIGHT(shared[other][row][SUM_ROW - 2], peak)) * shared[other][row][SUM_ROW - 1];
    for (int column = LANE % (2 * WARPS); column < value_depth && top + row < count; column += 2 * WARPS) {
        float sum = 0.0f;
        EACH_OF(other, WARPS) sum += shares[other] * shared[other][row][column];
        store_one(GUARDED(sum / whole, whole), target, PLACE_IN(target, top + row, column), arguments.target.is_half);
    }
}
