// matrix_product: batches of products of two tensors that both change from run to run, as in attention.
// A product with constant weights is a convolution. The right side's columns lie side by side.

#include "network/rows.cl"

typedef struct {
    // An `Access` finds each matrix, and its `step` is between rows.
    Outer outer;
    uint batches, rows, columns, depth;
    Access left, right, target;
    int left_column_step, target_column_step;
} Product;

#define TILE_ROWS (ALONE ? 6 : 32)
#define TILE_COLUMNS (ALONE ? 16 : 32)
#define TILE_DEPTH 16

KERNEL matrix_product(__global const float *restrict left, __global const float *restrict right,
                      __global float *restrict target, const Product arguments, BYTE_OFFSETS) {
    PLACE(0, left); PLACE(1, right); PLACE(2, target);
    const int rows = arguments.rows, columns = arguments.columns, depth = arguments.depth;
    const uint down = (rows + TILE_ROWS - 1) / TILE_ROWS, across = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
#if ALONE
    EACH_ITEM(tile, arguments.batches * down * across) {
#else
    __local float lefts[TILE_ROWS][TILE_DEPTH + 1], rights[TILE_DEPTH][TILE_COLUMNS];
    for (uint tile = GROUP; tile < arguments.batches * down * across; tile += GROUPS) {
#endif
        const int top = tile / across % down * TILE_ROWS, first = tile % across * TILE_COLUMNS;
        const Indices indices = indices_of(tile / across / down, arguments.outer);
        __global const float *one = left + row_start(arguments.left, indices);
        __global const float *other = right + (row_start(arguments.right, indices) + first);
        __global float *result = target + (row_start(arguments.target, indices) + first * arguments.target_column_step);
#if ALONE
        const int count = columns - first, step = arguments.target_column_step;
        Floats sums[TILE_ROWS][2];
        __global const float *lines[TILE_ROWS];
        UNROLL for (int row = 0; row < TILE_ROWS; row++) {
            sums[row][0] = sums[row][1] = 0.0f;
            lines[row] = one + LEAST(top + row, rows - 1) * arguments.left.step;
        }
        for (long term = 0, along = 0; term < depth; term++, along += arguments.left_column_step) {
            __global const float *line = other + term * arguments.right.step;
            Floats low, high;
            if (__builtin_expect(count >= TILE_COLUMNS, 1)) low = LOAD(line), high = LOAD(line + LANES);
            else low = load_some(line, 1, count, 0.0f), high = load_some(line + LANES, 1, count - LANES, 0.0f);
            UNROLL for (int row = 0; row < TILE_ROWS; row++) {
                sums[row][0] = lines[row][along] * low + sums[row][0];
                sums[row][1] = lines[row][along] * high + sums[row][1];
            }
        }
        UNROLL for (int row = 0; row < TILE_ROWS; row++) {
            if (top + row >= rows) break;
            __global float *line = result + (top + row) * arguments.target.step;
            store_some(sums[row][0], line, step, count);
            store_some(sums[row][1], line + LANES * step, step, count - LANES);
        }
#else
        // 64 work items, each with 4 rows by 4 columns, 8 apart.
        const int x = LANE % 8, y = LANE / 8;
        float sums[4][4] = {{0.0f}};
        for (int done = 0; done < depth; done += TILE_DEPTH) {
            UNROLL for (uint load = 0; load < 8; load++) {
                const int index = LANE + 64 * load;
                int row = index / TILE_DEPTH, term = index % TILE_DEPTH;
                const int position = (top + row) * arguments.left.step + (done + term) * arguments.left_column_step;
                lefts[row][term] = top + row < rows && done + term < depth ? one[position] : 0.0f;
                const int column = index % TILE_COLUMNS;
                term = index / TILE_COLUMNS;
                const bool present = first + column < columns && done + term < depth;
                rights[term][column] = present ? other[(done + term) * arguments.right.step + column] : 0.0f;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            UNROLL for (int term = 0; term < TILE_DEPTH; term++)
                UNROLL for (int row = 0; row < 4; row++)
                    UNROLL for (int column = 0; column < 4; column++)
                        sums[row][column] = lefts[y + 8 * row][term] * rights[term][x + 8 * column] + sums[row][column];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        UNROLL for (int row = 0; row < 4; row++)
            UNROLL for (int column = 0; column < 4; column++)
                if (top + y + 8 * row < rows && first + x + 8 * column < columns)
                    result[(top + y + 8 * row) * arguments.target.step + (x + 8 * column) * arguments.target_column_step] =
                        sums[row][column];
#endif
    }
}
