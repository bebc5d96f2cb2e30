// The sum or the maximum of what a team of work items has, whose members lie `spacing` apart in their work-group.

#include "network/rows.cl"

#define COMBINED(one, other, largest) ((largest) ? ((other) > (one) || (other) != (other) ? (other) : (one)) : (one) + (other))

#if !ALONE
#define LOCAL_BYTES (4 * GROUP_SIZE)

// The whole group must call it.
INLINE float of_team(__local float *shared, float value, bool largest, uint member, uint team, uint spacing) {
    shared[LANE] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (member < 16 && team > 16) {
        for (uint other = 16; other < team; other += 16) value = COMBINED(value, shared[LANE + other * spacing], largest);
        shared[LANE] = value;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    shared += LANE - member * spacing;
    value = shared[0];
    for (uint other = 1; other < LEAST(team, 16); other++) value = COMBINED(value, shared[other * spacing], largest);
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}
#endif
