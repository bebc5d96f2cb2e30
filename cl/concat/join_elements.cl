// join_elements, for GPUs. Neighbouring work items take neighbouring elements of the output, ITEMS each.

#include "concat/join.cl"

KERNEL join_elements(PARTS, __global ELEMENT *restrict target, const Join join, BYTE_OFFSETS) {
    PLACE_PARTS; PLACE(8, target);
    __global const ELEMENT *parts[8] = LIST_OF_PARTS;
    const uint first = get_group_id(0) * (GROUP_SIZE * ITEMS) + get_local_id(0);
    ELEMENT values[ITEMS];
    UNROLL for (uint item = 0; item < ITEMS; item++) {
        const uint index = min(first + item * GROUP_SIZE, join.count - 1), row = divide(index, join.row_length);
        const uint column = index - row * join.row_length.value;
        // Selects in place of indexing keep the arguments out of private memory.
        __global const ELEMENT *source = part0;
        uint start = 0, end = join.starts[1];
        UNROLL for (uint part = 1; part < 8; part++) {
            if (column < join.starts[part]) break;
            source = parts[part];
            start = join.starts[part];
            end = join.starts[part + 1];
        }
        values[item] = source[row * (end - start) + column - start];
    }
    UNROLL for (uint item = 0; item < ITEMS; item++)
        if (first + item * GROUP_SIZE < join.count) target[first + item * GROUP_SIZE] = values[item];
}
