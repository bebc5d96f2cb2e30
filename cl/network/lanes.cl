// `Floats` is what a work item computes on at once: a vector on a CPU, and unless LANES says otherwise one float on a GPU.
// On a CPU only operators and casts touch vectors, since PoCL calls built-ins instead of inlining them, and its
// bundled build miscompiles those on 512 bits.

#include "group.cl"
#include "nvidia.cl"

// A network's sums are held to a tolerance, and not to NumPy's rounding.
#pragma OPENCL FP_CONTRACT ON

// A kernel that calls no built-in on its vectors says WIDEST_LANES.
#if defined(LANES)
#elif ALONE && defined(WIDEST_LANES) && defined(__AVX512DQ__)
#define LANES 16
#else
#define LANES (ALONE ? 8 : 1)
#endif

#if LANES == 1
typedef float Floats;
typedef int Integers;
#elif LANES == 4
typedef float4 Floats;
typedef int4 Integers;
#elif LANES == 8
typedef float8 Floats;
typedef int8 Integers;
#else
typedef float16 Floats;
typedef int16 Integers;
#endif

#if ALONE
typedef Floats __attribute__((aligned(4), may_alias)) LooseFloats;
typedef union {
    Floats all;
    float lane[LANES];
} Lanes;

#define LOAD(address) (*(__global const LooseFloats *)(address))

// Into the first-level cache (3) or the second (2). Any address will do.
#if defined(__x86_64__) || defined(__aarch64__)
#define PREFETCH(address, nearness) __builtin_prefetch(address, 0, nearness)
#else
#define PREFETCH(address, nearness)
#endif

#if LANES == 16
// The form of a vector that the compiler's own functions for AVX-512 take. They are single instructions, and no calls.
typedef float Wide __attribute__((vector_size(64)));
#define WIDE(values) __builtin_astype((Floats)(values), Wide)
#define FIRST_LANES(count) (ushort)((1 << GREATEST(count, 0)) - 1)
#endif

// `count` values, `step` apart. Any further lanes get `filler`.
INLINE Floats load_some(__global const float *address, int step, int count, float filler) {
    if (count >= LANES && step == 1) return LOAD(address);
    if (count >= LANES && step == 0) return *address;
#if LANES == 16
    if (step == 1) return __builtin_astype(__builtin_ia32_loadups512_mask((const float *)(ulong)address, WIDE(filler), FIRST_LANES(count)), Floats);
#endif
    Lanes values = {filler};
    for (int lane = 0; lane < LANES; lane++) values.lane[lane] = lane < count ? address[lane * step] : filler;
    return values.all;
}

INLINE void store_some(Floats values, __global float *address, int step, int count) {
    if (count >= LANES && step == 1) {
        *(__global LooseFloats *)address = values;
        return;
    }
#if LANES == 16
    if (step == 1) {
        __builtin_ia32_storeups512_mask((float *)(ulong)address, WIDE(values), FIRST_LANES(count));
        return;
    }
#endif
    Lanes parts;
    parts.all = values;
    for (int lane = 0; lane < LEAST(count, LANES); lane++) address[lane * step] = parts.lane[lane];
}
#elif LANES == 1
#define LOAD(address) (*(address))
INLINE float load_some(__global const float *address, int step, int count, float filler) { return *address; }
INLINE void store_some(float value, __global float *address, int step, int count) { *address = value; }
#endif

// With HALVES, any tensor may hold halves, though its pointer is to floats. Only the forms for GPUs take those.
#ifndef HALVES
#define HALVES 0
#endif
#if ALONE || (LANES == 1 && !HALVES)
#define load_at(base, index, step, count, filler, is_half) load_some((base) + (index), step, count, filler)
#define store_at(values, base, index, step, count, is_half) store_some(values, (base) + (index), step, count)
#elif LANES == 1
#define load_at(base, index, step, count, filler, is_half) load_one(base, index, is_half)
#define store_at(values, base, index, step, count, is_half) store_one(values, base, index, is_half)
#else
// All four lanes are in use, side by side and aligned.
#define LOAD(address) (*(__global const float4 *)(address))
#define load_at(base, index, step, count, filler, is_half) load_four(base, index, is_half)
#define store_at(values, base, index, step, count, is_half) store_four(values, base, index, is_half)
#endif

#if !ALONE
INLINE float load_one(__global const float *base, int index, bool is_half) {
    return HALVES && is_half ? vload_half(0, (__global const half *)base + index) : base[index];
}

INLINE void store_one(float value, __global float *base, int index, bool is_half) {
    if (HALVES && is_half) vstore_half(value, 0, (__global half *)base + index);
    else base[index] = value;
}

#ifdef COMPUTE_CAPABILITY
// NVIDIA's own functions move halves one at a time.
INLINE float2 widened(uint pair) {
    float low, high;
    asm("{.reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
        : "=f"(low), "=f"(high) : "r"(pair));
    return (float2)(low, high);
}

INLINE uint narrowed(float2 values) {
    uint pair;
    asm("{.reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high};}"
        : "=r"(pair) : "f"(values.x), "f"(values.y));
    return pair;
}

INLINE float4 load_four_halves(__global const half *address) {
    const uint2 pairs = *(__global const uint2 *)address;
    return (float4)(widened(pairs.x), widened(pairs.y));
}

INLINE void store_four_halves(float4 values, __global half *address) {
    *(__global uint2 *)address = (uint2)(narrowed(values.lo), narrowed(values.hi));
}
#else
#define load_four_halves(address) vloada_half4(0, address)
#define store_four_halves(values, address) vstorea_half4(values, 0, address)
#endif

INLINE float4 load_four(__global const float *base, int index, bool is_half) {
    if (HALVES && is_half) return load_four_halves((__global const half *)base + index);
    return *(__global const float4 *)(base + index);
}

INLINE void store_four(float4 values, __global float *base, int index, bool is_half) {
    if (HALVES && is_half) store_four_halves(values, (__global half *)base + index);
    else *(__global float4 *)(base + index) = values;
}

// Up to four, `step` apart. With `is_whole` there are four, side by side and aligned.
INLINE float4 load_quad(__global const float *base, int index, int step, int count, bool is_whole, bool is_half) {
    if (is_whole) return load_four(base, index, is_half);
    return (float4)(load_one(base, index, is_half), count > 1 ? load_one(base, index + step, is_half) : 0.0f,
                    count > 2 ? load_one(base, index + 2 * step, is_half) : 0.0f,
                    count > 3 ? load_one(base, index + 3 * step, is_half) : 0.0f);
}

INLINE void store_quad(float4 values, __global float *base, int index, int step, int count, bool is_whole, bool is_half) {
    if (is_whole) {
        store_four(values, base, index, is_half);
        return;
    }
    store_one(values.x, base, index, is_half);
    if (count > 1) store_one(values.y, base, index + step, is_half);
    if (count > 2) store_one(values.z, base, index + 2 * step, is_half);
    if (count > 3) store_one(values.w, base, index + 3 * step, is_half);
}
#endif

// A specialised kernel has the fields that SHAPE names compiled in, and a general one reads them from its arguments.
#ifdef SPECIALISED
#define SHAPE(field) FIXED_##field
#else
#define SHAPE(field) arguments.field
#endif
