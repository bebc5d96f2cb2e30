// sequence: several kernels in one launch. Each work-group of each part has a ticket.
// A work-group waits only for tickets that others have taken, and so are running. No number of them can deadlock.
// sequence_source.py adds the parts, each as a function, and defines EACH_PART.

#define IN_SEQUENCE 1

// They are zero between launches. Each is on a cache line of its own.
#define FINISHED counters
#define LEFT (counters + 32)
#define TAKEN(core) (counters + 64 + 32 * (core))

// What a part has in place of a work-group's own numbers and its local memory.
typedef struct {
    uint group, groups, first_ticket;
    volatile __global uint *counters;
    __local uint4 *memory;
} Turn;

#define get_group_id(axis) turn.group
#define get_num_groups(axis) turn.groups
#define get_global_id(axis) (turn.group * GROUP_SIZE + (uint)get_local_id(0))
#define get_global_size(axis) (turn.groups * GROUP_SIZE)

#if GROUP_SIZE == 1
#define get_local_id(axis) 0u
#define PART static __attribute__((noinline))
#define await_earlier_parts(turn)
#else
#define PART static inline __attribute__((always_inline))
// A part reads what another has written, so its loads may not be cached as constants, or be moved before its wait.
#define restrict

PART void await_earlier_parts(const Turn turn) {
    volatile __global uint *counters = turn.counters;
    if (get_local_id(0) == 0)
        for (uint finished = 0; finished < turn.first_ticket;)
            asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(finished) : "l"(FINISHED) : "memory");
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}
#endif

#pragma parts

#include "nvidia.cl"

#define TURN_OF(part) \
    (Turn){ticket - TABLE.firsts[part], TABLE.firsts[part + 1] - TABLE.firsts[part], TABLE.firsts[part], counters, memory}

#if GROUP_SIZE == 1
// A core has the same share of each part, so that what it wrote last is in its own cache. Then it helps with the others.
// About a millisecond of waiting means that another core has lost its processor. This one then leaves the rest to it,
// and does not spin in its way.
#define PATIENCE 30000
#ifdef __x86_64__
#define PAUSE() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define PAUSE() __builtin_arm_isb(15)
#else
#define PAUSE()
#endif
#define TABLE (*table)
#define RUN_PART(part, group_size, awaits, call) \
    case part: { \
        const Turn turn = TURN_OF(part); \
        call; \
    } break;

__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void sequence(POINTERS, volatile __global uint *counters,
                                                                      __global const Table *table) {
    __local uint4 *memory = 0;
    const uint cores = get_num_groups(0), own = get_group_id(0);
    for (uint part = 0, waits = 0; part < PARTS && waits < PATIENCE; part++) {
        const uint first = TABLE.firsts[part], end = TABLE.firsts[part + 1];
        uint finished = 0;
        for (uint asked = 0, core = own; asked < cores; asked++, core = core + 1 == cores ? 0 : core + 1) {
            const uint least = first + (end - first) * core / cores, most = first + (end - first) * (core + 1) / cores;
            for (uint seen, ticket; seen = *TAKEN(core), (ticket = GREATEST(seen, least)) < most;) {
                if (atomic_cmpxchg(TAKEN(core), seen, ticket + 1) != seen) continue;
                __sync_synchronize();
                switch (part) { EACH_PART(RUN_PART) }
                finished++;
            }
        }
        __sync_synchronize();
        if (finished) atomic_add(FINISHED, finished);
        for (waits = 0; part + 1 < PARTS && *FINISHED < end && waits < PATIENCE; waits++) PAUSE();
    }
    if (atomic_inc(LEFT) == cores - 1) {
        *FINISHED = *LEFT = 0;
        for (uint core = 0; core < cores; core++) *TAKEN(core) = 0;
    }
}
#else
// A GPU starts a work-group for each ticket. Those of later parts start while earlier ones work, and prepare meanwhile.
// Barriers do not wait for work items that have ended, so a part may have a smaller work-group.
#define TABLE table
#define RUN_PART(part, group_size, awaits, call) \
    if (ticket < TABLE.firsts[part + 1]) { \
        const Turn turn = TURN_OF(part); \
        if (get_local_id(0) >= group_size) return; \
        if (!awaits) AWAIT_INPUTS(); \
        call; \
    } else

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void sequence(POINTERS, volatile __global uint *counters,
                                                                               const Table table) {
    DECLARE_LOCAL_MEMORY(memory, GREATEST(LOCAL_BYTES, LEAST_BYTES));
    // Both counts start again from zero after the last.
    const uint last = TABLE.firsts[PARTS] - 1;
    uint ticket;
    if (get_local_id(0) == 0) {
        asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(ticket) : "l"(TAKEN(0)), "r"(last) : "memory");
        *(__local uint *)memory = ticket;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ticket = uniform(*(__local uint *)memory);
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_PART(RUN_PART) {}
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) asm volatile("red.release.gpu.global.inc.u32 [%0], %1;" ::"l"(FINISHED), "r"(last) : "memory");
}
#endif
