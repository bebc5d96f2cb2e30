// Shared by the join kernels: each row of the output is a run from each of up to eight parts in turn.

#include "common.cl"

#define PART(name) __global const ELEMENT *restrict name
#define PARTS PART(part0), PART(part1), PART(part2), PART(part3), PART(part4), PART(part5), PART(part6), PART(part7)
#define PLACE_PARTS \
    PLACE(0, part0); PLACE(1, part1); PLACE(2, part2); PLACE(3, part3); \
    PLACE(4, part4); PLACE(5, part5); PLACE(6, part6); PLACE(7, part7)
#define LIST_OF_PARTS {part0, part1, part2, part3, part4, part5, part6, part7}

typedef struct {
    // The column where each part's run starts, and then the row's length, which absent parts repeat.
    uint starts[9];
    Divisor row_length;
    uint count, share, streams;
} Join;
