// assembly: moves up to four tensors, each to a place of its own in one target.

#include "network/vectors.cl"

#define MAX_PARTS 4

typedef struct {
    Outer outer;
    // A work item takes a piece of a row. This part's pieces are numbered from `first` to before `end`.
    Divisor pieces_in_row;
    uint first, end;
    int length, source_is_whole, target_is_whole, is_half;
    Access source, target;
} Part;

typedef struct {
    uint pieces;
    int width, target_is_half;
    Part parts[MAX_PARTS];
} Assembly;

#define SOURCE(name) __global const float *restrict name

KERNEL assembly(SOURCE(source0), SOURCE(source1), SOURCE(source2), SOURCE(source3), __global float *restrict target,
                const Assembly arguments, BYTE_OFFSETS) {
    PLACE(0, source0); PLACE(1, source1); PLACE(2, source2); PLACE(3, source3); PLACE(4, target);
    __global const float *sources[MAX_PARTS] = {source0, source1, source2, source3};
    EACH_ITEM(piece, arguments.pieces) {
        // Indexing a table in the arguments would make a GPU copy them all to private memory.
        UNROLL for (int number = 0; number < MAX_PARTS; number++) {
            const Part part = arguments.parts[number];
            if (piece < part.first || piece >= part.end) continue;
            const uint row = divide(piece - part.first, part.pieces_in_row);
            const int least = (piece - part.first - row * part.pieces_in_row.value) * arguments.width;
            const int end = ALONE ? LEAST(least + arguments.width, part.length) : least + 1;
            const Indices indices = indices_of(row, part.outer);
            const int from = row_start(part.source, indices), to = row_start(part.target, indices);
#if ALONE
            // Lanes would only be taken apart again.
            if (part.target.step != 1) {
                for (int place = least; place < end; place++) target[to + place * part.target.step] = sources[number][from + place * part.source.step];
                continue;
            }
#endif
            for (int place = least; place < end; place += LANES) {
                const Floats values = read_vector(sources[number], from + place * part.source.step, part.source.step,
                                                  part.length - place, part.source_is_whole, part.is_half);
                write_vector(values, target, to + place * part.target.step, part.target.step, part.length - place,
                             part.target_is_whole, arguments.target_is_half);
            }
        }
    }
}
