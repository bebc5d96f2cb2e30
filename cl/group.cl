// For kernels with one source for two kinds of device: a GPU's work-groups cooperate, and a CPU's are single items.
// On a GPU, GROUP_SIZE is a power of two from 64 up.

#include "common.cl"
#include "scalars.cl"

// Every device must round as NumPy does, or a value on a threshold would fall on either side.
#pragma OPENCL FP_CONTRACT OFF

#define ALONE (GROUP_SIZE == 1)
#define GROUP ((uint)get_group_id(0))
#define GROUPS ((uint)get_num_groups(0))

// EACH_ITEM shares things among all work items: in runs on a CPU, and neighbour beside neighbour on a GPU.
#if ALONE
#define LANE 0u
#define MEET()
#define ADD(address, value) ((*(address) += (value)) - (value))
#define LOWER(address, value) (*(address) = LEAST(*(address), (value)))
#define SHARE(count, group) ((uint)((ulong)(count) * (group) / GROUPS))
#define EACH_ITEM(index, count) \
    for (uint index = SHARE(count, GROUP), index##_end = SHARE(count, GROUP + 1); index < index##_end; index++)
#else
#define LANE ((uint)get_local_id(0))
#define MEET() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ADD(address, value) atomic_add(address, value)
#define LOWER(address, value) atomic_min(address, value)
#define EACH_ITEM(index, count) for (uint index = get_global_id(0); index < (count); index += get_global_size(0))
#endif
#define EACH_LANE(index, first, end) for (uint index = (first) + LANE; index < (end); index += GROUP_SIZE)

// Indexing a table in the arguments would make a GPU copy them all to private memory.
#if ALONE
#define PICK(result, table, length, index) result = (table)[index]
#else
#define PICK(result, table, length, index) \
    result = (table)[0]; \
    UNROLL for (uint entry = 1; entry < (length); entry++) if ((index) == entry) result = (table)[entry]
#endif

// The bits of a count's second word, as in plan.py.
enum { TRUNCATED = 1, LIMITED = 2, WRONG_SCORES = 4, WRONG_SIZES = 8 };
// Signs that pass between the kernels of select, beside those two.
enum { SMALL_BOXES = 16, LARGE_BOXES = 32 };

#define COUNT_INPUT(name) __global const uint *restrict name

INLINE uint rows_in_use(__global const uint *count, uint capacity) { return count ? count[0] : capacity; }

// NaN gives `low`.
INLINE float within(float value, float low, float high) { return value > low ? LEAST(value, high) : low; }

// Orders as the floats do, with both zeros alike and NaN below everything.
INLINE uint score_key(float score) {
    const uint bits = score == 0.0f ? 0 : as_uint(score);
    return score != score ? 0 : bits >> 31 ? ~bits : bits | 0x80000000u;
}

typedef struct {
    uint values[GROUP_SIZE], sums[GROUP_SIZE / 32 + 1];
} Tally;

// The sum of the earlier lanes' values. The whole group must call it, and has met when it returns.
INLINE uint sum_before(__local Tally *tally, uint value, uint *total) {
#if ALONE
    *total = value;
    return 0;
#else
    tally->values[LANE] = value;
    MEET();
    uint before = 0, sum = 0;
    for (uint lane = LANE & ~31u; lane < LANE; lane++) before += tally->values[lane];
    if (LANE % 32 == 31) tally->sums[LANE / 32] = before + value;
    MEET();
    UNROLL for (uint part = 0; part < GROUP_SIZE / 32; part++) {
        before += part < LANE / 32 ? tally->sums[part] : 0;
        sum += tally->sums[part];
    }
    *total = sum;
    MEET();
    return before;
#endif
}

INLINE uint sum_of_group(__local Tally *tally, uint value) {
    uint total;
    sum_before(tally, value, &total);
    return total;
}
