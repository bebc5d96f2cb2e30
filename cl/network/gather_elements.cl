// gather_elements: each element from where its tuple of indices says. A tuple that is out of range gives 0.

#include "network/typed.cl"

typedef struct {
    Pieces pieces;
    Type type;
    Tuples tuples;
    Access target, source, indices;
} Gathering;

KERNEL gather_elements(__global const void *restrict source, __global const void *restrict tuples,
                       __global void *restrict target, const Gathering arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, tuples); PLACE(2, target);
    EACH_ITEM(piece, arguments.pieces.count) {
        FIND_PIECE(piece, arguments.pieces);
        const int sources = row_start(arguments.source, indices), starts = row_start(arguments.indices, indices);
        const int targets = row_start(arguments.target, indices);
        int position = 0;
        bool inside = false;
        for (int place = first; place < end; place++) {
            if (place == first || arguments.indices.step) {
                position = sources;
                inside = follow(arguments.tuples, tuples, starts + place * arguments.indices.step, &position);
            }
            const long value = inside ? load_typed(source, position + place * arguments.source.step, arguments.type) : 0;
            store_typed(value, target, targets + place * arguments.target.step, arguments.type.width);
        }
    }
}
