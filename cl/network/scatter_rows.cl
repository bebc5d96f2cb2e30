// scatter_rows: a copy of the source, with some rows replaced by updates or combined with them.
// A work item owns a block of the target and goes through every update in order, so repeated indices do not race.

#include "network/typed.cl"

typedef struct {
    Type type;
    Tuples tuples;
    uint function, rows, columns, updates, block_rows, blocks_across, blocks;
} Scattering;

KERNEL scatter_rows(__global const void *restrict source, __global const void *restrict tuples,
                    __global const void *restrict updates, __global void *restrict target, const Scattering arguments,
                    BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, tuples); PLACE(2, updates); PLACE(3, target);
    const Type type = arguments.type;
    const int columns = arguments.columns;
    EACH_ITEM(block, arguments.blocks) {
        const int top = block / arguments.blocks_across * arguments.block_rows;
        const int bottom = LEAST(top + arguments.block_rows, arguments.rows);
        const int first = block % arguments.blocks_across * PIECE, end = LEAST(first + PIECE, columns);
        for (int row = top; row < bottom; row++)
            for (int place = row * columns + first; place < row * columns + end; place++)
                store_typed(load_typed(source, place, type), target, place, type.width);
        for (int update = 0; update < arguments.updates; update++) {
            int row = 0;
            if (!follow(arguments.tuples, tuples, update * arguments.tuples.depth, &row) || row < top || row >= bottom)
                continue;
            for (int column = first; column < end; column++) {
                const long own = load_typed(target, row * columns + column, type);
                const long other = load_typed(updates, update * columns + column, type);
                store_typed(combined(own, other, arguments.function, type.kind), target, row * columns + column, type.width);
            }
        }
    }
}
