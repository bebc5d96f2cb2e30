// nonzero_list: the places of the truth values that are set, in order. `totals` is from nonzero_count, and is absent
// where there is one part. Each work item has a run of its work-group's part.

#include "group.cl"

typedef struct {
    uint length, part_length;
} Parts;

KERNEL nonzero_list(__global const uchar *restrict truths, __global const uint *restrict totals,
                    __global long *restrict places, __global uint *restrict count, const Parts parts, BYTE_OFFSETS) {
    PLACE(0, truths); PLACE(1, totals); PLACE(2, places); PLACE(3, count);
    __local Tally tally;
    const uint run = (parts.part_length + GROUP_SIZE - 1) / GROUP_SIZE;
    for (uint part = GROUP; part * parts.part_length < parts.length; part += GROUPS) {
        const uint part_end = LEAST((part + 1) * parts.part_length, parts.length);
        const uint first = part * parts.part_length + LANE * run, end = LEAST(first + run, part_end);
        uint earlier = 0, own = 0, total;
        EACH_LANE(other, 0, part) earlier += totals[other];
        earlier = sum_of_group(&tally, earlier);
        for (uint place = first; place < end; place++) own += truths[place] != 0;
        uint slot = earlier + sum_before(&tally, own, &total);
        for (uint place = first; place < end; place++)
            if (truths[place]) places[slot++] = place;
        if (LANE == 0 && part_end == parts.length) count[0] = earlier + total, count[1] = 0;
    }
}
