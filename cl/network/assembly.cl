// assembly: moves up to four tensors, each to a place of its own in one target.

#define WIDEST_LANES
#include "network/vectors.cl"

#define MAX_PARTS 4

typedef struct {
    Outer outer;
    // A GPU's work item takes a quad of a row. This part's pieces are numbered from `first` to before `end`.
    Divisor pieces_in_row;
    uint first, end;
    int length, source_is_whole, target_is_whole, is_half;
    Access source, target;
} Part;

typedef struct {
    uint pieces;
    int target_is_half;
    Part parts[MAX_PARTS];
} Assembly;

#define SOURCE(name) __global const float *restrict name

KERNEL assembly(SOURCE(source0), SOURCE(source1), SOURCE(source2), SOURCE(source3), __global float *restrict target,
                const Assembly arguments, BYTE_OFFSETS) {
    PLACE(0, source0); PLACE(1, source1); PLACE(2, source2); PLACE(3, source3); PLACE(4, target);
    __global const float *sources[MAX_PARTS] = {source0, source1, source2, source3};
#if ALONE
    // A core takes the same share of every part, since the parts of a shuffle lie in the same cache lines.
    for (int number = 0; number < MAX_PARTS; number++) {
        const Part part = arguments.parts[number];
        const uint rows = part.end > part.first ? divide(part.end - part.first, part.pieces_in_row) : 0;
        const bool is_long = rows < 4 * GROUPS;
        const int least = is_long ? SHARE(part.length, GROUP) : 0, end = is_long ? SHARE(part.length, GROUP + 1) : part.length;
        EACH_ROW_IN_TURN(part.outer, is_long ? 0 : SHARE(rows, GROUP), is_long ? rows : SHARE(rows, GROUP + 1)) {
            __global const float *from = sources[number] + ROW_START(part.source);
            __global float *to = target + ROW_START(part.target);
            // Otherwise lanes would only be taken apart again.
            if (part.target.step == 1)
                for (long place = least; place < end; place += LANES)
                    store_some(load_some(from + place * part.source.step, part.source.step, end - place, 0.0f), to + place, 1, end - place);
#if LANES == 16
            // A shuffle of two groups. Half a vector is spread over every other lane.
            else if (part.target.step == 2 && part.source.step == 1)
                for (long place = least; place < end; place += 8) {
                    const int count = LEAST(end - place, 8);
                    const Floats spread = load_some(from + place, 1, count, 0.0f).s0011223344556677;
                    __builtin_ia32_storeups512_mask((float *)(ulong)(to + 2 * place), WIDE(spread), 0x5555 >> 2 * (8 - count));
                }
#endif
            else _Pragma("unroll 4") for (long place = least; place < end; place++) to[place * part.target.step] = from[place * part.source.step];
        } END_OF_EACH_ROW
    }
#else
    EACH_ITEM(piece, arguments.pieces) {
        // Indexing a table in the arguments would make a GPU copy them all to private memory.
        UNROLL for (int number = 0; number < MAX_PARTS; number++) {
            const Part part = arguments.parts[number];
            if (piece < part.first || piece >= part.end) continue;
            const uint row = divide(piece - part.first, part.pieces_in_row);
            const int place = (piece - part.first - row * part.pieces_in_row.value) * LANES, count = part.length - place;
            const Indices indices = indices_of(row, part.outer);
            const int from = row_start(part.source, indices) + place * part.source.step, to = row_start(part.target, indices) + place * part.target.step;
            const Floats values = load_quad(sources[number], from, part.source.step, count, part.source_is_whole, part.is_half);
            store_quad(values, target, to, part.target.step, count, part.target_is_whole, arguments.target_is_half);
        }
    }
#endif
}
