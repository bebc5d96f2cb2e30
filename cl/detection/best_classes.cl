// best_classes: the greatest of each long row of scores, and its first place. NaN counts as minus infinity.
// A work-group takes a row at a time.

#include "group.cl"

typedef struct {
    uint rows, classes;
} Rows;

typedef struct {
    float score;
    uint place;
} Best;

INLINE Best better(Best one, Best other) {
    return other.score > one.score || (other.score == one.score && other.place < one.place) ? other : one;
}

#if ALONE
typedef float8 __attribute__((aligned(4), may_alias)) LooseFloats;
#endif

KERNEL best_classes(__global const float *restrict table, __global long *restrict classes, __global float *restrict scores,
                    const Rows arguments, BYTE_OFFSETS) {
    PLACE(0, table); PLACE(1, classes); PLACE(2, scores);
#if !ALONE
    __local Best shared[GROUP_SIZE];
#endif
    for (uint row = GROUP; row < arguments.rows; row += GROUPS) {
        __global const float *own = table + (ulong)row * arguments.classes;
        Best best = {-INFINITY, 0};
        uint done = 0;
#if ALONE
        float8 greatest = -INFINITY;
        int8 starts = 0;
        for (; done + 8 <= arguments.classes; done += 8) {
            const float8 values = *(__global const LooseFloats *)(own + done);
            starts = values > greatest ? (int8)done : starts;
            greatest = values > greatest ? values : greatest;
        }
        for (uint lane = 0; lane < 8; lane++) best = better(best, (Best){greatest[lane], starts[lane] + lane});
#endif
        EACH_LANE(place, done, arguments.classes) best = better(best, (Best){own[place], place});
#if !ALONE
        shared[LANE] = best;
        for (uint apart = GROUP_SIZE / 2; apart; apart /= 2) {
            MEET();
            if (LANE < apart) shared[LANE] = best = better(best, shared[LANE + apart]);
        }
        MEET();
#endif
        if (LANE == 0) classes[row] = best.place, scores[row] = best.score;
    }
}
