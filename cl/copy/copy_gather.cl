// copy_gather, for GPUs: any view. Neighbouring work items take neighbouring outputs, ITEMS each.
// With FAN > 1 the view leaves out the axes of FAN interleaved planes, and a work item serves all of them,
// so that each cache line is fetched once.

#include "common.cl"
#include "copy/view.cl"

typedef struct {
    View view;
    uint count;
    Divisor plane_size;
    int offsets[16];
    uint sparse;
} Gather;

INLINE void load(ELEMENT *values, __global const ELEMENT *source, const Gather *gather, uint index) {
    const int position = locate(&gather->view, index);
    UNROLL for (uint plane = 0; plane < FAN; plane++)
        values[plane] = source[position + (plane ? gather->offsets[plane] : 0)];
}

INLINE void store(const ELEMENT *values, __global ELEMENT *target, const Gather *gather, uint index) {
    const uint plane_size = gather->plane_size.value;
    const uint position = index + divide(index, gather->plane_size) * (FAN - 1) * plane_size;
    UNROLL for (uint plane = 0; plane < FAN; plane++) target[position + plane * plane_size] = values[plane];
}

KERNEL copy_gather(__global const ELEMENT *restrict source, __global ELEMENT *restrict target, const Gather gather,
                   BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
    const uint first = get_group_id(0) * (GROUP_SIZE * ITEMS) + get_local_id(0);
    ELEMENT values[ITEMS][FAN];
    // With no branch between them, all the loads are in flight at once. Sparse ones are quicker one at a time.
    if (!gather.sparse && first + (ITEMS - 1) * GROUP_SIZE < gather.count) {
        UNROLL for (uint item = 0; item < ITEMS; item++) load(values[item], source, &gather, first + item * GROUP_SIZE);
        UNROLL for (uint item = 0; item < ITEMS; item++)
            store(values[item], target, &gather, first + item * GROUP_SIZE);
        return;
    }
    for (uint index = first; index < min(first + ITEMS * GROUP_SIZE, gather.count); index += GROUP_SIZE) {
        load(values[0], source, &gather, index);
        store(values[0], target, &gather, index);
    }
}
