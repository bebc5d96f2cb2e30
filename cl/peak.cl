// The most that a device can do. With MEASURES 0 it copies, with 1 it multiplies and adds, and with 2 it does that on
// tensor cores.

#ifdef __AVX512F__
#define LANES (GROUP_SIZE == 1 ? 16 : 1)
#endif
#include "network/lanes.cl"

#define SUMS 12

KERNEL peak(__global const float *restrict source, __global float *restrict target, const uint count, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
#if MEASURES == 0
    EACH_ITEM(index, count) ((__global float4 *)target)[index] = ((__global const float4 *)source)[index];
#elif MEASURES == 1
    // Each work item does `count` products for each sum, however many lanes it has.
    const Floats factor = LOAD(source);
    Floats sums[SUMS];
    UNROLL for (int each = 0; each < SUMS; each++) sums[each] = factor + (float)each;
    _Pragma("unroll 4") for (uint turn = 0; turn < count / LANES; turn++)
        UNROLL for (int each = 0; each < SUMS; each++) sums[each] = sums[each] * factor + factor;
    UNROLL for (int each = 1; each < SUMS; each++) sums[0] += sums[each];
    store_some(sums[0], target + get_global_id(0) * LANES, 1, LANES);
#else
    const uint factor = as_uint(source[0]);
    float sums[SUMS][4] = {0}, total = 0.0f;
    for (uint turn = 0; turn < count / 64; turn++)
        UNROLL for (int each = 0; each < SUMS; each++)
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, "
                         "{%0, %1, %2, %3};"
                         : "+f"(sums[each][0]), "+f"(sums[each][1]), "+f"(sums[each][2]), "+f"(sums[each][3]) : "r"(factor));
    UNROLL for (int each = 0; each < SUMS; each++) total += sums[each][0] + sums[each][1] + sums[each][2] + sums[each][3];
    target[get_global_id(0)] = total;
#endif
}
