// sequence: several kernels in one launch. Each work-group of each part has a ticket, and they are taken in order.
// A work-group waits only for those with earlier tickets, which are running already, so no number of them can deadlock.
// sequence_source.py adds the parts, each as a function, and defines EACH_PART.

#define IN_SEQUENCE 1

// They are zero between launches. Each is on a cache line of its own.
#define TAKEN counters
#define FINISHED (counters + 32)
#define LEFT (counters + 64)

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
// Each core takes tickets until there are none. About a millisecond of waiting means that another core has lost its
// processor. This one then leaves the rest to it, and does not spin in its way.
#define PATIENCE 30000
#define TABLE (*table)
#define RUN_PART(part, group_size, awaits, call) \
    case part: { \
        const Turn turn = TURN_OF(part); \
        call; \
    } break;

__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void sequence(POINTERS, volatile __global uint *counters,
                                                                      __global const Table *table) {
    __local uint4 *memory = 0;
    for (uint ticket, part = 0, waits = 0; (ticket = *TAKEN) < TABLE.firsts[PARTS] && waits < PATIENCE;) {
        while (ticket >= TABLE.firsts[part + 1]) part++;
        if (*FINISHED < TABLE.firsts[part]) {
            waits++;
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
        } else if (atomic_cmpxchg(TAKEN, ticket, ticket + 1) == ticket) {
            __sync_synchronize();
            switch (part) { EACH_PART(RUN_PART) }
            __sync_synchronize();
            atomic_inc(FINISHED);
            waits = 0;
        }
    }
    if (atomic_inc(LEFT) == get_num_groups(0) - 1) *TAKEN = *FINISHED = *LEFT = 0;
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
        asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(ticket) : "l"(TAKEN), "r"(last) : "memory");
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
