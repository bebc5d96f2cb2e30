// attention: softmax(scale * queries @ keys + bias) @ values, for a tile of queries and a block of keys at a time.
// Each query keeps its largest score so far, and its sums shrink whenever that grows.

#define WIDEST_LANES
#include "network/attention_arguments.cl"

#if ALONE
#define MAX_DEPTH 256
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
// A work item has four queries, with four keys and then with four columns of values, or eight if they are WIDE.
// Queries and keys pass through local memory CHUNK terms at a time, so their depth takes no room there.
#define TILE_QUERIES (GROUP_SIZE / 4)
#define TILE_COLUMNS (64 << WIDE)
#define BLOCK 64
#define CHUNK 32
// In quads. The padding keeps neighbouring work items on different banks.
#define ROW (CHUNK / 4 + 1)
#define WEIGHTS_ROW (BLOCK / 4 + 1)
#define BLOCK_LOADS (BLOCK * CHUNK / 4 / GROUP_SIZE)
#define QUERY_LOADS (TILE_QUERIES * CHUNK / 4 / GROUP_SIZE)
#define EACH_QUERY UNROLL for (int query = 0; query < 4; query++)
#define EACH_KEY UNROLL for (int key = 0; key < 4; key++)
#define EACH_SIDE UNROLL for (int side = 0; side <= WIDE; side++)

// Rows of 2 ** shift quads, with zeros past the ends. With AHEAD, they wait in registers while the ones before them
// are in use. Few GPUs but NVIDIA's have enough for that.
#define EACH_LOAD(loads, shift) \
    UNROLL for (int load = 0; load < (loads); load++) \
        for (int row = (LANE + load * GROUP_SIZE) >> (shift), column = 4 * (LANE & ((1 << (shift)) - 1)), once = 1; once; once = 0)
#define FETCH(into, loads, shift, tensor, rows, columns, position, step) \
    EACH_LOAD(loads, shift) { \
        into[load] = 0.0f; \
        if (row < (rows) && column < (columns)) \
            into[load] = load_quad(tensor, position, step, (columns) - column, arguments.tensor.is_aligned, arguments.tensor.is_half); \
    }
#define FETCH_FACTORS(first, term) { \
    FETCH(fetched, BLOCK_LOADS, 3, keys, length - (first), depth - (term), \
          PLACE_IN(keys, (term) + column, (first) + row), arguments.keys.access.step) \
    FETCH(asked, QUERY_LOADS, 3, queries, count - top, depth - (term), \
          PLACE_IN(queries, top + row, (term) + column), arguments.queries.column_step) \
}
#define FETCH_VALUES(first) { \
    FETCH(fetched, BLOCK_LOADS, shift, values, length - (first), value_depth - left, \
          PLACE_IN(values, (first) + row, left + column), arguments.values.column_step) \
}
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
    // `own` holds the queries, and then their weights.
    __local float4 own[TILE_QUERIES * WEIGHTS_ROW], block[BLOCK * ROW], peaks[TILE_QUERIES * 4];
    const uint across = (value_depth + TILE_COLUMNS - 1) / TILE_COLUMNS;
    for (uint piece = GROUP; piece < arguments.batches * tiles * across; piece += GROUPS) {
        const uint tile = piece / across;
        const int left = piece % across * TILE_COLUMNS;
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
        // Where the values are narrow, two work items share each sum.
        const int shift = WIDE ? 5 : value_depth > 32 ? 4 : 3, parts = shift == 3 ? 2 : 1, at_once = BLOCK * CHUNK / 4 >> shift;
        const int x = LANE % 16, y = LANE / 16 * 4, part = parts == 2 ? x / 8 : 0, place = x - 8 * part;
        float largest[4], total[4];
        float4 fetched[BLOCK_LOADS], asked[QUERY_LOADS], sums[4][1 + WIDE];
        EACH_QUERY {
            largest[query] = -INFINITY, total[query] = 0.0f;
            EACH_SIDE sums[query][side] = 0.0f;
        }
        if (AHEAD) FETCH_FACTORS(0, 0)
        _Pragma("nounroll") for (int first = 0; first < length; first += BLOCK) {
            float scores[4][4] = {{0.0f}};
            _Pragma("nounroll") for (int term = 0; term < depth; term += CHUNK) {
                if (!AHEAD) FETCH_FACTORS(first, term)
                EACH_LOAD(BLOCK_LOADS, 3) block[row * ROW + column / 4] = fetched[load];
                EACH_LOAD(QUERY_LOADS, 3) own[row * ROW + column / 4] = asked[load];
                barrier(CLK_LOCAL_MEM_FENCE);
                if (AHEAD && term + CHUNK < depth) FETCH_FACTORS(first, term + CHUNK)
                else if (AHEAD) FETCH_VALUES(first)
                _Pragma("unroll 2") for (int quad = 0; quad < LEAST(depth - term + 3, CHUNK) / 4; quad++) {
                    float4 asking[4];
                    EACH_QUERY asking[query] = own[(y + query) * ROW + quad];
                    EACH_KEY {
                        const float4 other = block[(x + 16 * key) * ROW + quad];
                        EACH_QUERY scores[query][key] = scores[query][key] + asking[query].x * other.x + asking[query].y * other.y
                                                        + asking[query].z * other.z + asking[query].w * other.w;
                    }
                }
                barrier(CLK_LOCAL_MEM_FENCE);
            }
            EACH_QUERY {
                float peak = largest[query];
                EACH_KEY {
                    const int row = LEAST(top + y + query, count - 1), number = first + x + 16 * key;
                    const float added = number >= length ? -INFINITY : arguments.has_bias ? bias[PLACE_IN(bias, row, number)] : 0.0f;
                    scores[query][key] = number >= length ? added : scores[query][key] * arguments.scale + added;
                    peak = LARGER(peak, scores[query][key]);
                }
                ((__local float *)peaks)[16 * (y + query) + x] = peak;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            EACH_QUERY {
                __local const float4 *row = peaks + 4 * (y + query);
                const float4 four = fmax(fmax(row[0], row[1]), fmax(row[2], row[3]));
                const float peak = fmax(fmax(four.x, four.y), fmax(four.z, four.w)), kept = WEIGHT(largest[query], peak);
                largest[query] = peak, total[query] *= kept;
                EACH_SIDE sums[query][side] *= kept;
                __local float *weights = (__local float *)(own + (y + query) * WEIGHTS_ROW);
                EACH_KEY total[query] += weights[x + 16 * key] = WEIGHT(scores[query][key], peak);
            }
            const int some = LEAST(length - first, BLOCK);
            _Pragma("nounroll") for (int done = 0; done < some; done += at_once) {
                if (!AHEAD) FETCH_VALUES(first + done)
                UNROLL for (int load = 0; load < BLOCK_LOADS; load++) block[LANE + load * GROUP_SIZE] = fetched[load];
                barrier(CLK_LOCAL_MEM_FENCE);
                if (AHEAD && done + at_once < some) FETCH_VALUES(first + done + at_once)
                else if (AHEAD && first + BLOCK < length) FETCH_FACTORS(first + BLOCK, 0)
                _Pragma("nounroll") for (int quad = part; quad < LEAST(some - done + 3, at_once) / 4; quad += parts) {
                    float4 shares[4];
                    EACH_QUERY shares[query] = own[(y + query) * WEIGHTS_ROW + done / 4 + quad];
                    EACH_SIDE {
                        float4 rows[4];
                        EACH_KEY rows[key] = block[((4 * quad + key) << shift) + 16 * side + place];
                        EACH_QUERY sums[query][side] = sums[query][side] + shares[query].x * rows[0] + shares[query].y * rows[1]
                                                       + shares[query].z * rows[2] + shares[query].w * rows[3];
                    }
                }
                barrier(CLK_LOCAL_MEM_FENCE);
            }
        }
        EACH_QUERY own[(y + query) * WEIGHTS_ROW + x] = sums[query][0], ((__local float *)peaks)[16 * (y + query) + x] = total[query];
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_QUERY {
            __local const float4 *row = peaks + 4 * (y + query);
            const float4 four = row[0] + row[1] + row[2] + row[3];
            const float whole = four.x + four.y + four.z + four.w;
            EACH_SIDE {
                const int column = left + 4 * (16 * side + x);
                if (top + y + query >= count || column >= value_depth) continue;
                float4 sum = sums[query][side];
                if (parts == 2) sum += own[(y + query) * WEIGHTS_ROW + x + 8];
                store_quad(GUARDED(sum / whole, whole), target, PLACE_IN(target, top + y + query, column), arguments.target.column_step,
                           value_depth - column, arguments.target.is_aligned, arguments.target.is_half);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }
}
