// nonzero_count: how many are set in each part of a list of truth values. A work-group takes a part.

#include "group.cl"

typedef struct {
    uint length, part_length;
} Parts;

KERNEL nonzero_count(__global const uchar *restrict truths, __global uint *restrict totals, const Parts parts, BYTE_OFFSETS) {
    PLACE(0, truths); PLACE(1, totals);
    __local Tally tally;
    for (uint part = GROUP; part * parts.part_length < parts.length; part += GROUPS) {
        const uint first = part * parts.part_length, end = LEAST(first + parts.part_length, parts.length);
        uint own = 0;
        EACH_LANE(place, first, end) own += truths[place] != 0;
        const uint total = sum_of_group(&tally, own);
        if (LANE == 0) totals[part] = total;
    }
}
