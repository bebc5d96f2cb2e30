// normalisation, for GPUs: layer normalisation of rows that are whole, aligned quads. A `team` of work items keeps a row
// in its registers, QUADS in each, and so reads it only once.

#define LANES 4
#include "network/rows.cl"

#define LOCAL_BYTES (4 * GROUP_SIZE)
#define EACH_QUAD UNROLL for (int quad = 0, index = 4 * member; quad < QUADS; quad++, index += 4 * team)

typedef struct {
    Outer outer;
    uint rows;
    Access source, target;
    int length, team;
    float epsilon;
    uint half_source, half_target;
} Rows;

// The whole group must call it.
INLINE float sum_of_team(__local float *shared, float4 four, uint team) {
    float sum = (four.x + four.y) + (four.z + four.w);
    uint apart = 1;
#ifdef COMPUTE_CAPABILITY
    for (; apart < LEAST(team, 32); apart *= 2) sum += from_lane(sum, apart);
#endif
    for (; apart < team; apart *= 2) {
        shared[LANE] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        sum += shared[LANE ^ apart];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return sum;
}

KERNEL normalisation(__global const float *restrict source, __global const float *restrict scales,
                     __global const float *restrict biases, __global float *restrict target, const Rows arguments,
                     BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, scales); PLACE(2, biases); PLACE(3, target);
    LOCAL_MEMORY(shared, LOCAL_BYTES);
    const int team = arguments.team, member = LANE & (team - 1);
    const uint row = GROUP * (GROUP_SIZE / team) + LANE / team;
    const int length = row < arguments.rows ? arguments.length : 0;
    const Indices indices = indices_of(LEAST(row, arguments.rows - 1), arguments.outer);
    const int from = row_start(arguments.source, indices), to = row_start(arguments.target, indices);
    float4 values[QUADS], scale[QUADS], bias[QUADS], sum = 0.0f, squares = 0.0f;
    EACH_QUAD {
        scale[quad] = index < length ? LOAD(scales + index) : (float4)0.0f;
        bias[quad] = index < length ? LOAD(biases + index) : (float4)0.0f;
    }
    AWAIT_INPUTS();
    if (HALVES && arguments.half_source) EACH_QUAD values[quad] = index < length ? load_four(source, from + index, true) : (float4)0.0f;
    else EACH_QUAD values[quad] = index < length ? load_four(source, from + index, false) : (float4)0.0f;
    EACH_QUAD sum += values[quad];
    const float mean = sum_of_team((__local float *)shared, sum, team) / arguments.length;
    EACH_QUAD {
        values[quad] -= mean;
        if (index < length) squares += values[quad] * values[quad];
    }
    const float gain = 1.0f / sqrt(sum_of_team((__local float *)shared, squares, team) / arguments.length + arguments.epsilon);
    EACH_QUAD if (index < length) store_four(values[quad] * gain * scale[quad] + bias[quad], target, to + index, arguments.half_target);
}
