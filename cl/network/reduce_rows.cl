// reduce_rows: each row's sum, mean, maximum or minimum, or the row normalised by softmax, its logarithm, or by its mean and variance.
// An expectation is the sum of `scales`, weighed by the row's softmax.
// Rows that lie side by side are taken `across`: by a vector's lanes on a CPU, and by neighbouring work items on a GPU,
// where each row has a `team`.

#include "network/teams.cl"

enum { SUM, MEAN, LARGEST, SMALLEST, SOFTMAX, LAYER_NORM, EXPECTATION, LOG_SOFTMAX };

typedef struct {
    // Taken across on a CPU, the innermost outer axis counts vectors, and `side` rows lie along it.
    Outer outer;
    uint rows, length, mode, across, side, team;
    // Multiplies a softmax's input, or is added to a variance.
    float number;
    Access source, target;
    uint half_source, half_target;
} Reduction;

#if ALONE
INLINE Floats of_row(Floats values, bool largest, bool across) {
    if (across) return values;
    const float4 four = COMBINED(values.lo, values.hi, largest);
    const float2 two = COMBINED(four.lo, four.hi, largest);
    return COMBINED(two.x, two.y, largest);
}
#define OF_ROW(values, largest) of_row(values, largest, across)
#else
#define OF_ROW(values, largest) of_team(shared, values, largest, member, team, across ? teams : 1)
#endif

#if ALONE
#define EACH_PIECE(index) for (int index = member; index < length; index += advance)
#else
// Several loads are then on their way at once.
#define EACH_PIECE(index) _Pragma("unroll 4") for (int index = member; index < length; index += advance)
#endif
#define COUNT(index) (across ? width : length - (index))
#define READ(index, filler) \
    load_at(source, from + (index) * arguments.source.step, source_lanes, COUNT(index), filler, arguments.half_source)
#define WRITE(values, index) \
    store_at(values, target, to + (index) * arguments.target.step, target_lanes, COUNT(index), arguments.half_target)

KERNEL reduce_rows(__global const float *restrict source, __global const float *restrict scales,
                   __global const float *restrict biases, __global float *restrict target, const Reduction arguments,
                   BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, scales); PLACE(2, biases); PLACE(3, target);
    const bool across = arguments.across;
    const uint mode = arguments.mode;
    const int source_lanes = across ? arguments.source.outer_steps[0] : arguments.source.step;
    const int target_lanes = across ? arguments.target.outer_steps[0] : arguments.target.step;
#if ALONE
    const int member = 0, advance = across ? 1 : LANES;
    EACH_ITEM(row, arguments.rows) {
        Indices indices = indices_of(row, arguments.outer);
        if (across) indices.along[0] *= LANES;
        const int length = arguments.length, width = across ? arguments.side - indices.along[0] : 1;
#else
    LOCAL_MEMORY(memory, LOCAL_BYTES);
    __local float *shared = (__local float *)memory;
    const uint team = arguments.team, teams = GROUP_SIZE / team, member = across ? LANE / teams : LANE % team;
    const int advance = team, width = 1;
    for (uint first = GROUP * teams; first < arguments.rows; first += GROUPS * teams) {
        const uint row = first + (across ? LANE % teams : LANE / team);
        const Indices indices = indices_of(LEAST(row, arguments.rows - 1), arguments.outer);
        const int length = row < arguments.rows ? arguments.length : 0;
#endif
        const int from = row_start(arguments.source, indices), to = row_start(arguments.target, indices);
        const bool largest = mode != SUM && mode != MEAN && mode != LAYER_NORM;
        const float sign = mode == SMALLEST ? -1.0f : 1.0f, neutral = largest ? -INFINITY : 0.0f;
        Floats centre = neutral;
        EACH_PIECE(index) {
            const Floats values = sign * READ(index, sign * neutral);
            centre = COMBINED(centre, values, largest);
        }
        centre = sign * OF_ROW(centre, largest);
        if (mode == MEAN || mode == LAYER_NORM) centre /= (float)arguments.length;

        // Lanes past the row's end must add nothing to its sum.
        Floats total = 0.0f, weighed = 0.0f;
        if (mode >= SOFTMAX) {
            EACH_PIECE(index) {
                const Floats apart = READ(index, -INFINITY) - centre;
                Floats term = mode == LAYER_NORM ? apart * apart : bounded_exp(arguments.number * apart);
                total += term = apart == -INFINITY ? (Floats)0.0f : term;
                if (mode == EXPECTATION) weighed += term * load_some(scales + index, !across, COUNT(index), 0.0f);
            }
            total = OF_ROW(total, false);
        }
        if (mode == EXPECTATION) centre = OF_ROW(weighed, false) / total;

        if (mode < SOFTMAX || mode == EXPECTATION) {
            if (member == 0 && length) store_at(centre, target, to, target_lanes, width, arguments.half_target);
        } else if (mode == SOFTMAX) {
            const Floats share = 1.0f / total;
            EACH_PIECE(index) {
                const Floats apart = READ(index, 0.0f) - centre;
                WRITE(apart == -INFINITY ? (Floats)0.0f : share * bounded_exp(arguments.number * apart), index);
            }
        } else if (mode == LOG_SOFTMAX) {
            const Floats logarithm = log(total);
            EACH_PIECE(index) WRITE(arguments.number * (READ(index, 0.0f) - centre) - logarithm, index);
        } else {
            const Floats gain = 1.0f / sqrt(total / (float)arguments.length + arguments.number);
            EACH_PIECE(index) {
                const Floats scale = load_some(scales + index, !across, COUNT(index), 0.0f);
                const Floats bias = load_some(biases + index, !across, COUNT(index), 0.0f);
                WRITE((READ(index, 0.0f) - centre) * gain * scale + bias, index);
            }
        }
    }
}
