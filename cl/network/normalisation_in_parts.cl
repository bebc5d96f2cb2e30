// normalisation_in_parts, for GPUs: layer normalisation of rows that are too few to keep one busy, such as an image's
// channels. A work-group takes one part of `teams` rows. The first launch finds each part's mean and its sum of squared
// deviations. With FINISHES, the second puts those of a row together, and normalises its part.

#include "network/teams.cl"

#define EACH_PLACE _Pragma("unroll 8") for (int index = first + member; index < end; index += team)
#define VALUE load_one(source, from + index * arguments.source.step, arguments.half_source)
#define TOTAL(value) of_team((__local float *)shared, value, false, member, team, teams)

typedef struct {
    Outer outer;
    uint rows;
    Access source, target;
    int length, part_length, parts, teams;
    float epsilon;
    uint half_source, half_target;
} Parts;

KERNEL normalisation_in_parts(__global const float *restrict source, __global const float *restrict scales,
                              __global const float *restrict biases, __global float *restrict target,
                              __global float2 *restrict moments, const Parts arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, scales); PLACE(2, biases); PLACE(3, target); PLACE(4, moments);
    LOCAL_MEMORY(shared, LOCAL_BYTES);
    const int teams = arguments.teams, team = GROUP_SIZE / teams, member = LANE / teams, part = GROUP % arguments.parts;
    const uint own = GROUP / arguments.parts * teams + LANE % teams, row = LEAST(own, arguments.rows - 1);
    const int first = part * arguments.part_length, end = LEAST(first + arguments.part_length, arguments.length);
    const Indices indices = indices_of(row, arguments.outer);
    const int from = row_start(arguments.source, indices), to = row_start(arguments.target, indices);
    float sum = 0.0f, squares = 0.0f;
#if FINISHES
#define EACH_PART \
    for (int other = member, count; count = LEAST(arguments.length - other * arguments.part_length, arguments.part_length), \
         other < arguments.parts; other += team)
    EACH_PART sum += count * moments[other * arguments.rows + row].x;
    const float mean = TOTAL(sum) / arguments.length;
    EACH_PART {
        const float2 both = moments[other * arguments.rows + row];
        squares += both.y + count * (both.x - mean) * (both.x - mean);
    }
    const float gain = 1.0f / sqrt(TOTAL(squares) / arguments.length + arguments.epsilon);
    if (own == row)
        EACH_PLACE store_one((VALUE - mean) * gain * scales[index] + biases[index], target, to + index * arguments.target.step,
                             arguments.half_target);
#else
    EACH_PLACE sum += VALUE;
    const float mean = TOTAL(sum) / (end - first);
    EACH_PLACE squares += (VALUE - mean) * (VALUE - mean);
    squares = TOTAL(squares);
    if (own == row && member == 0) moments[part * arguments.rows + row] = (float2)(mean, squares);
#endif
}
