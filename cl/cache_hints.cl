// For GPUs. OpenCL has no working form of these hints, so they are given where the driver takes PTX.

INLINE void fetch_into_cache(__global const void *address) {
#ifdef __NV_CL_C_VERSION
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// Output that the kernel will not read, which should leave the cache before the inputs do.
INLINE void write_once(__global uint4 *address, uint4 value) {
#ifdef __NV_CL_C_VERSION
    asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(value.x), "r"(value.y), "r"(value.z),
                 "r"(value.w));
#else
    *address = value;
#endif
}

// A miss fetches the whole line, for the neighbours that will want it. The load is also kept where it is written, and
// not moved down to its use.
INLINE void read_with_line_if(float *value, __global const float *values, uint index, bool wanted) {
#if defined(__NV_CL_C_VERSION) && COMPUTE_CAPABILITY >= 8
    asm volatile("{ .reg .pred wanted; .reg .u64 address; setp.ne.u32 wanted, %3, 0; mad.wide.u32 address, %2, 4, %1;"
                 "  @wanted ld.global.nc.L2::128B.f32 %0, [address]; }"
                 : "+f"(*value)
                 : "l"(values), "r"(index), "r"((uint)wanted));
#else
    if (wanted) *value = values[index];
#endif
}
