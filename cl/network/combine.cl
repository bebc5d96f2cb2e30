// combine: one function of single elements of any type: a copy, a choice, a comparison, or arithmetic on integers.

#include "network/typed.cl"

typedef struct {
    Pieces pieces;
    uint function;
    Type type;
    uint target_width;
    Access target, left, right, condition;
} Combination;

KERNEL combine(__global const void *restrict left, __global const void *restrict right,
               __global const uchar *restrict condition, __global void *restrict target, const Combination arguments,
               BYTE_OFFSETS) {
    PLACE(0, left); PLACE(1, right); PLACE(2, condition); PLACE(3, target);
    EACH_ITEM(piece, arguments.pieces.count) {
        FIND_PIECE(piece, arguments.pieces);
        const int lefts = row_start(arguments.left, indices), rights = row_start(arguments.right, indices);
        const int conditions = row_start(arguments.condition, indices), targets = row_start(arguments.target, indices);
        for (int place = first; place < end; place++) {
            long value = load_typed(left, lefts + place * arguments.left.step, arguments.type);
            if (arguments.function != COPY) {
                const long other = load_typed(right, rights + place * arguments.right.step, arguments.type);
                if (arguments.function != WHERE) value = combined(value, other, arguments.function, arguments.type.kind);
                else if (!condition[conditions + place * arguments.condition.step]) value = other;
            }
            store_typed(value, target, targets + place * arguments.target.step, arguments.target_width);
        }
    }
}
