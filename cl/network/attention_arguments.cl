// What the kernels of attention share.

#include "network/rows.cl"

typedef struct {
    // Its `step` is between rows.
    Access access;
    // `is_aligned` says that it can be read in whole vectors of four along the depth.
    int column_step, is_half, is_aligned;
} Matrices;

typedef struct {
    Outer outer;
    int batches, count, length, depth, value_depth;
    float scale;
    // 0 without one, and otherwise its guard.
    int has_bias;
    Matrices queries, keys, values, bias, target;
} Attention;

enum { UNGUARDED = 1, GUARDS_HIDDEN, GUARDS_NAN };

// A query's result, or zero where the total of its weights makes the guard say so.
#define GUARDED(result, total) \
    (arguments.has_bias == GUARDS_NAN ? ((total) > 0.0f ? (result) : (Floats)0.0f) \
     : arguments.has_bias == GUARDS_HIDDEN ? ((total) == 0.0f ? (Floats)0.0f : (result)) : (result))
#define PLACE_IN(tensor, row, column) \
    (tensor##_start + (row) * arguments.tensor.access.step + (column) * arguments.tensor.column_step)
#define LARGER(one, other) ((other) > (one) ? (other) : (one))
// A hidden key has no weight, even while every key so far has been hidden.
#define WEIGHT(score, largest) ((score) == -INFINITY ? (Floats)0.0f : bounded_exp((score) - (largest)))
#define START_OF(tensor) tensor##_start = row_start(arguments.tensor.access, indices)
