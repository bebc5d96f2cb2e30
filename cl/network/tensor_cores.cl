// What the kernels for NVIDIA's tensor cores share, from Ampere on. A chunk is 8 halves.
// With WARPGROUPS they are built for Hopper, and have its larger local memory and its own products.

#include "network/warpgroups.cl"

#define EACH_OF(index, count) UNROLL for (int index = 0; index < (count); index++)

// In a block of 16 columns each row has two chunks. They are swizzled, so that a fragment's rows lie on different banks.
#define SWIZZLED(chunk) ((chunk) ^ ((chunk) / 8 % 2))

// A pointer to local memory, cut to 32 bits, is what PTX calls a shared address.
INLINE uint address_of(__local const uint4 *chunk) { return (uint)(ulong)chunk; }

// Or fills it with zeros, and then `from` may point anywhere. Going through the first-level cache is no faster.
INLINE void start_copy(uint to, __global const void *from, bool is_present) {
    asm volatile("{.reg .pred absent; setp.eq.u32 absent, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, absent;}"
                 :: "r"(to), "l"(from), "r"((uint)is_present) : "memory");
}

#define END_STAGE() asm volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_STAGES(left) asm volatile("cp.async.wait_group %0;" ::"n"(left) : "memory")

#define LOAD_FRAGMENT(form, parts, address) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3]) : "r"(address) : "memory")

// A warp's 16 by 16 halves times 16 by 8, added to floats.
#define MULTIPLY(sums, values, low, high) \
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : FOUR(sums) : "r"(values[0]), "r"(values[1]), "r"(values[2]), "r"(values[3]), "r"(low), "r"(high))

INLINE uint paired(float low, float high) {
    uint pair;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}

INLINE uint4 chunk_of(float4 low, float4 high) {
    return (uint4)(paired(low.x, low.y), paired(low.z, low.w), paired(high.x, high.y), paired(high.z, high.w));
}

// Transposes the two words of each of two lanes, whose numbers differ by this bit.
INLINE uint2 exchanged(uint first, uint second, uint lane, int bit) {
    const uint taken = as_uint(from_lane(as_float(lane & bit ? first : second), bit));
    return lane & bit ? (uint2)(taken, second) : (uint2)(first, taken);
}

// Each is one instruction, since it need not care for results that are too small to be normal.
INLINE float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

INLINE float reciprocal(float value) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(value));
    return inverse;
}
