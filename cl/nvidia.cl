// What NVIDIA's GPUs can do only through inline PTX.

#include "common.cl"

#ifdef COMPUTE_CAPABILITY
// The driver's compiler refuses Hopper's own instructions, so they are comments until hopper.py has rewritten its PTX.
#define ON_HOPPER(instruction) "\n//sm_90a " instruction "\n"

// OpenCL allows 48 KiB, and Hopper's own target 227. The swizzles of its products need this alignment.
#if WARPGROUPS
#undef DECLARE_LOCAL_MEMORY
#define DECLARE_LOCAL_MEMORY(name, size) \
    ulong name##_address; \
    asm volatile("mov.u64 %0, 0;" ON_HOPPER("{.shared .align 1024 .b8 bytes[%1]; mov.u64 %0, bytes;}") \
                 : "=l"(name##_address) : "n"(size)); \
    __local uint4 *name = (__local uint4 *)name##_address
#endif

// Of a value that the whole warp shares. The compiler then knows that, and keeps it in a uniform register.
INLINE uint uniform(uint value) {
    uint first;
    asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, -1;" : "=r"(first) : "r"(value));
    return first;
}

INLINE float from_lane(float value, int mask) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "r"(mask));
    return other;
}

INLINE void prefetch_line(__global const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
#endif
