// one_hot_elements, for GPUs: any request, and best for long planes that are not whole vectors. Neighbouring work
// items take neighbouring elements, ITEMS each, so loads and stores stay coalesced wherever a plane starts.

#include "one_hot/one_hot.cl"

KERNEL one_hot_elements(__global const void *restrict indices, __global ELEMENT *restrict target,
                        const Encoding encoding, BYTE_OFFSETS) {
    PLACE(0, indices); PLACE(1, target);
    const uint first = get_group_id(0) * (GROUP_SIZE * ITEMS) + get_local_id(0), inner = encoding.inner.value;
    if (first >= encoding.count) return;
    const uint row = divide(first, encoding.inner), column = first - row * inner;
    if (column + (ITEMS - 1) * GROUP_SIZE < inner) {
        const uint outer = divide(row, encoding.depth);
        const long class = row - outer * encoding.depth.value, negative = class - encoding.added_to_negatives;
        __global const uchar *run = (__global const uchar *)indices + (outer * inner + column) * INDEX_BYTES;
        long given[ITEMS];
        UNROLL for (uint item = 0; item < ITEMS; item++) given[item] = load_integer(run, item * GROUP_SIZE, INDEX_TYPE);
        UNROLL for (uint item = 0; item < ITEMS; item++)
            (target + first)[item * GROUP_SIZE] =
                given[item] == class || given[item] == negative ? on_value(&encoding) : off_value(&encoding);
        return;
    }
    for (uint index = first; index < min(first + ITEMS * GROUP_SIZE, encoding.count); index += GROUP_SIZE)
        target[index] = is_hot(indices, &encoding, index) ? on_value(&encoding) : off_value(&encoding);
}
