// Several tensors of one shape, each with steps of its own, seen as rows. Outer axes come innermost first.

#include "network/activation.cl"

#define OUTER_AXES 5

typedef struct {
    int start, step, outer_steps[OUTER_AXES];
} Access;

typedef struct {
    Divisor lengths[OUTER_AXES];
    uint rank;
} Outer;

typedef struct {
    int along[OUTER_AXES];
} Indices;

INLINE Indices indices_of(uint row, const Outer outer) {
    Indices indices;
    UNROLL for (uint axis = 0; axis < OUTER_AXES; axis++) {
        const uint rest = axis + 1 < outer.rank ? divide(row, outer.lengths[axis]) : 0;
        indices.along[axis] = row - rest * outer.lengths[axis].value;
        row = rest;
    }
    return indices;
}

INLINE int row_start(const Access access, const Indices indices) {
    int position = access.start;
    UNROLL for (uint axis = 0; axis < OUTER_AXES; axis++) position += indices.along[axis] * access.outer_steps[axis];
    return position;
}

// For a CPU's run of rows. Only the first along the innermost outer axis takes divisions to find.
#define EACH_ROW_IN_TURN(outer, first, end) \
    for (uint next_row = (first), last_row = (end); next_row < last_row;) { \
        const Indices indices = indices_of(next_row, outer); \
        const int lines = LEAST((outer).lengths[0].value - indices.along[0], last_row - next_row); \
        next_row += lines; \
        for (int line = 0; line < lines; line++)
#define END_OF_EACH_ROW }
#define ROW_START(access) (row_start(access, indices) + line * (access).outer_steps[0])
