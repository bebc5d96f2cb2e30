// attention: softmax(scale * queries @ keys + bias) @ values, for a tile of queries and a block of keys at a time.
// Each query keeps its largest score so far, and its sums shrink whenever that grows.

#define WIDEST_LANES
#include "network/attention_arguments.cl"

#define MAX_DEPTH 64

#if ALONE
// Each lane is a query, so keys and values are read one number at a time, wherever they lie.
#define TILE_QUERIES (2 * LANES)
#define AT_ONCE (LANES == 16 ? 8 : 4)
#define BLOCK 64
#define EACH_PART UNROLL for (int part = 0; part < 2; part++)
#define EACH_LINE UNROLL for (int line = 0; line < AT_ONCE; line++)

// sums += lines of numbers times vectors. Lines from `count` on repeat the last.
INLINE void multiply(Floats (*sums)[2], __global const float *numbers, int line_step, int count, long step,
                     const Floats (*vectors)[2], int terms) {
    Floats own[AT_ONCE][2];
    __global const float *lines[AT_ONCE];
    EACH_LINE {
        lines[line] = numbers + LEAST(line, count - 1) * line_step;
        EACH_PART own[line][part] = sums[line][part];
    }
    for (long term = 0, along = 0; term < terms; term++, along += step)
        EACH_LINE EACH_PART own[line][part] = lines[line][along] * vectors[term][part] + own[line][part];
    EACH_LINE EACH_PART sums[line][part] = own[line][part];
}
#else
// A work item has one query, and four keys or four columns of values.
#define TILE_QUERIES (GROUP_SIZE / 16)
#define BLOCK 64
// In quads. The padding keeps neighbouring work items on different banks.
#define ROW (MAX_DEPTH / 4 + 1)
#define EACH_KEY UNROLL for (int key = 0; key < 4; key++)

// Rows of 4, 8 or 16 quads, with zeros past the ends.
#define SHIFT_FOR(depth) ((depth) > 32 ? 4 : (depth) > 16 ? 3 : 2)
#define EACH_LOAD(rows, shift) \
    UNROLL for (int load = 0; load < (rows) / TILE_QUERIES; load++) \
        for (int row = (LANE + load * GROUP_SIZE) >> (shift), column = 4 * (LANE & ((1 << (shift)) - 1)); row < (rows); row = (rows))
#define FETCH(tensor, rows, shift, rows_left, columns, position, step) \
    EACH_LOAD(rows, shift) { \
        fetched[load] = 0.0f; \
        if (row < (rows_left) && column < (columns)) \
            fetched[load] = load_quad(tensor, position, step, (columns) - column, arguments.tensor.is_aligned, arguments.tensor.is_half); \
    }
#define KEEP(quads, rows, shift) EACH_LOAD(rows, shift) quads[row * ROW + column / 4] = fetched[load];
#define FETCH_KEYS(first) \
    FETCH(keys, BLOCK, shift, length - (first), depth, PLACE_IN(keys, column, (first) + row), arguments.keys.access.step)
#endif

KERNEL attention(__global const float *restrict queries, __global const float *restrict keys,
                 __global const float *restrict values, __global const float *restrict bias,
                 __global float *restrict target, const Attention arguments, BYTE_OFFSETS) {
    PLACE(0, queries); PLACE(1, keys); PLACE(2, values); PLACE(3, bias); PLACE(4, target);
    const int count = arguments.count, length = arguments.length;
    const int depth = arguments.depth, value_depth = arguments.value_depth;
    const uint tiles = (count + TILE_QUERIES - 1) / TILE_QUERIES;
#if ALONE
    EACH_ITEM(tile, arguments.batches * tiles) {
#else
    __local float4 asking[TILE_QUERIES * ROW], block[BLOCK * ROW], weights[TILE_QUERIES * ROW], peaks[TILE_QUERIES * 4];
    for (uint tile = GROUP; tile < arguments.batches * tiles; tile += GROUPS) {
#endif
        const int top = tile % tiles * TILE_QUERIES;
        const Indices indices = indices_of(tile / tiles, arguments.outer);
        const int START_OF(queries), START_OF(keys), START_OF(values), START_OF(bias), START_OF(target);
#if ALONE
#define OF_QUERIES(tensor, column) \
    tensor + PLACE_IN(tensor, top + part * LANES, column), arguments.tensor.access.step, count - top - part * LANES
        Floats asking[MAX_DEPTH][2], sums[MAX_DEPTH][2], scores[BLOCK][2], largest[2], total[2];
        for (int term = 0; term < depth; term++)
            EACH_PART asking[term][part] = arguments.scale * load_some(OF_QUERIES(queries, term), 0.0f);
        for (int column = 0; column < value_depth; column += AT_ONCE) EACH_LINE EACH_PART sums[column + line][part] = 0.0f;
        EACH_PART largest[part] = -INFINITY, total[part] = 0.0f;
        for (int first = 0; first < length; first += BLOCK) {
            const int some = LEAST(length - first, BLOCK);
            for (int key = 0; key < some; key += AT_ONCE) {
                EACH_LINE EACH_PART scores[key + line][part] = 0.0f;
                multiply(scores + key, keys + PLACE_IN(keys, 0, first + key), arguments.keys.column_step, some - key,
                         arguments.keys.access.step, asking, depth);
            }
            EACH_PART {
                Floats peak = largest[part], sum = 0.0f;
                if (arguments.has_bias)
                    for (int key = 0; key < some; key++) scores[key][part] += load_some(OF_QUERIES(bias, first + key), 0.0f);
                for (int key = 0; key < some; key++) peak = LARGER(peak, scores[key][part]);
                for (int key = 0; key < some; key++) sum += scores[key][part] = WEIGHT(scores[key][part], peak);
                const Floats kept = WEIGHT(largest[part], peak);
                largest[part] = peak, total[part] = total[part] * kept + sum;
                for (int column = 0; column < value_depth; column++) sums[column][part] *= kept;
            }
            for (int column = 0; column < value_depth; column += AT_ONCE)
                multiply(sums + column, values + PLACE_IN(values, first, column), arguments.values.column_step,
                         value_depth - column, arguments.values.access.step, scores, some);
        }
        EACH_PART {
            const Floats share = 1.0f / total[part];
            for (int column = 0; column < value_depth; column++) store_some(GUARDED(sums[column][part] * share, total[part]), OF_QUERIES(target, column));
        }
#else
        const int x = LANE % 16, y = LANE / 16, shift = SHIFT_FOR(depth), value_shift = SHIFT_FOR(value_depth);
        // Where the values are narrow, several work items share each sum.
        const int parts = 16 >> value_shift;
        float largest = -INFINITY, total = 0.0f;
        float4 fetched[BLOCK / TILE_QUERIES], sum = 0.0f;
        FETCH(queries, TILE_QUERIES, shift, count - top, depth, PLACE_IN(queries, top + row, column), arguments.queries.column_step)
        KEEP(asking, TILE_QUERIES, shift)
        FETCH_KEYS(0)
        _Pragma("nounroll") for (int first = 0; first < length; first += BLOCK) {
            KEEP(block, BLOCK, shift)
            barrier(CLK_LOCAL_MEM_FENCE);
            FETCH(values, BLOCK, value_shift, length - first, value_depth, PLACE_IN(values, first + row, column), arguments.values.column_step)
            float scores[4] = {0.0f}, added[4], peak = largest;
            EACH_KEY {
                const int query = LEAST(top + y, count - 1), number = first + x + 16 * key;
                added[key] = number >= length ? -INFINITY : arguments.has_bias ? bias[PLACE_IN(bias, query, number)] : 0.0f;
            }
            _Pragma("unroll 4") for (int quad = 0; quad < 1 << shift; quad++) {
                const float4 left = asking[y * ROW + quad];
                EACH_KEY {
                    const float4 right = block[(x + 16 * key) * ROW + quad];
                    scores[key] = scores[key] + left.x * right.x + left.y * right.y + left.z * right.z + left.w * right.w;
                }
            }
            EACH_KEY {
                scores[key] = scores[key] * arguments.scale + added[key];
                peak = LARGER(peak, scores[key]);
            }
            ((__local float *)peaks)[LANE] = peak;
            barrier(CLK_LOCAL_MEM_FENCE);
            const float4 four = fmax(fmax(peaks[4 * y], peaks[4 * y + 1]), fmax(peaks[4 * y + 2], peaks[4 * y + 3]));
            peak = fmax(fmax(four.x, four.y), fmax(four.z, four.w));
            const float kept = WEIGHT(largest, peak);
            largest = peak, total *= kept, sum *= kept;
            EACH_KEY total += ((__local float *)weights)[y * 4 * ROW + x + 16 * key] = WEIGHT(scores[key], peak);
            KEEP(block, BLOCK, value_shift)
            barrier(CLK_LOCAL_MEM_FENCE);
            if (first + BLOCK < length) FETCH_KEYS(first + BLOCK)
            _Pragma("unroll 4") for (int quad = x >> value_shift; quad < BLOCK / 4; quad += parts) {
                __local const float4 *rows = block + 4 * quad * ROW + (x & ((1 << value_shift) - 1));
                const float4 shares = weights[y * ROW + quad];
                sum = sum + shares.x * rows[0] + shares.y * rows[ROW] + shares.z * rows[2 * ROW] + shares.w * rows[3 * ROW];
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        weights[y * ROW + x] = sum, ((__local float *)peaks)[LANE] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int column = x; column < value_depth; column += 16) {
            const float4 four = peaks[4 * y] + peaks[4 * y + 1] + peaks[4 * y + 2] + peaks[4 * y + 3];
            float whole = 0.0f;
            for (int part = 0; part < parts; part++) whole += ((__local float *)weights)[4 * (y * ROW + (part << value_shift)) + column];
            if (top + y < count)
                store_one(GUARDED(whole / (four.x + four.y + four.z + four.w), four.x + four.y + four.z + four.w), target, PLACE_IN(target, top + y, column), arguments.target.is_half);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }
}
