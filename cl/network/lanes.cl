// `Floats` is what a work item computes on at once: a vector on a CPU, and unless LANES says otherwise one float on a GPU.
// On a CPU only operators and casts touch vectors, since PoCL calls built-ins instead of inlining them, and its
// bundled build miscompiles those on 512 bits.

#include "group.cl"

// A network's sums are held to a tolerance, and not to NumPy's rounding.
#pragma OPENCL FP_CONTRACT ON

#ifndef LANES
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

// `count` values, `step` apart. Any further lanes get `filler`.
INLINE Floats load_some(__global const float *address, int step, int count, float filler) {
    if (count >= LANES && step == 1) return LOAD(address);
    if (count >= LANES && step == 0) return *address;
    Lanes values = {filler};
    for (int lane = 0; lane < LANES; lane++) values.lane[lane] = lane < count ? address[lane * step] : filler;
    return values.all;
}

INLINE void store_some(Floats values, __global float *address, int step, int count) {
    if (count >= LANES && step == 1) {
        *(__global LooseFloats *)address = values;
        return;
    }
    Lanes parts;
    parts.all = values;
    for (int lane = 0; lane < LEAST(count, LANES); lane++) address[lane * step] = parts.lane[lane];
}
#elif LANES == 1
#define LOAD(address) (*(address))
INLINE float load_some(__global const float *address, int step, int count, float filler) { return *address; }
INLINE void store_some(float value, __global float *address, int step, int count) { *address = value; }
#endif

// A specialised kernel has the fields that SHAPE names compiled in, and a general one reads them from its arguments.
#ifdef SPECIALISED
#define SHAPE(field) FIXED_##field
#else
#define SHAPE(field) arguments.field
#endif
