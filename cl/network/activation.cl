// The functions that a convolution can end with. The numbers are those of functions.py.

#include "network/lanes.cl"

enum { IDENTITY, RELU, CLIP, LEAKY_RELU, LOGISTIC, SILU, HARD_SIGMOID, HARD_SWISH, GELU, GELU_TANH, TANH, MISH,
       ACTIVATIONS };

// NaN passes through. Each choice is one instruction on a CPU.
INLINE Floats clamped(Floats values, float low, float high) {
    values = low > values ? (Floats)low : values;
    return high < values ? (Floats)high : values;
}

#if ALONE && LANES == 16
// Within 2e-7 and a rounding of the exponent, and level below -87.
INLINE Floats bounded_exp(Floats values) {
    const Floats doublings = (-87.0f > values ? (Floats)-87.0f : values) * 1.44269504f;
    const Floats rest = __builtin_astype(__builtin_ia32_reduceps512_mask(WIDE(doublings), 9, WIDE(0.0f), 0xFFFF, 4), Floats);
    Floats series = 9.01703e-3f + rest * 1.86713e-3f;
    series = 5.579991e-2f + rest * series;
    series = 0.24016445f + rest * series;
    series = 0.69315131f + rest * series;
    return __builtin_astype(__builtin_ia32_scalefps512_mask(WIDE(1.0f + rest * series), WIDE(doublings), WIDE(0.0f), 0xFFFF, 4), Floats);
}
#define QUOTIENT(dividend, divisor) ((dividend) / (divisor))
#elif ALONE
// Within 2 units in the last place from -87 to 88, and level beyond.
INLINE Floats bounded_exp(Floats values) {
    values = clamped(values, -87.0f, 88.0f);
    // This leaves the nearest whole number of doublings in the low bits.
    const Floats shifted = values * 1.44269504f + 12582912.0f, doublings = shifted - 12582912.0f;
    const Floats rest = values - doublings * 0.693359375f + doublings * 2.12194440e-4f;
    Floats series = 8.36915e-3f + rest * 1.38368e-3f;
    series = 4.166828e-2f + rest * series;
    series = 0.16666521f + rest * series;
    series = 0.49999994f + rest * series;
    series = 1.0f + rest * series;
    return (1.0f + rest * series) * __builtin_astype((__builtin_astype(shifted, Integers) + 127) << 23, Floats);
}
#define QUOTIENT(dividend, divisor) ((dividend) / (divisor))
#elif defined(COMPUTE_CAPABILITY)
// NVIDIA's are within a few units in the last place. Other vendors promise nothing.
#define bounded_exp(values) native_exp(values)
#define QUOTIENT(dividend, divisor) native_divide((Floats)(dividend), divisor)
#else
#define bounded_exp(values) exp(values)
#define QUOTIENT(dividend, divisor) ((dividend) / (divisor))
#endif

// Within 2e-7. The series is fitted to the logarithm of the normal distribution's tail.
INLINE Floats gelu(Floats values) {
    const Floats size = __builtin_astype(__builtin_astype(values, Integers) & 0x7FFFFFFF, Floats), far = 6.0f < size ? (Floats)6.0f : size;
    Floats series = -4.92837466e-4f + far * 1.84194652e-5f;
    series = 5.46593717e-3f + far * series;
    series = -3.68097353e-2f + far * series;
    series = -0.31815582f + far * series;
    series = -0.797900907f + far * series;
    return (0.0f > values ? (Floats)0.0f : values) - far * bounded_exp(far * series - 0.69314718f);
}

// A CPU's exponential levels off, and what is left of it would count beside the very lowest floats.
#if ALONE
#define FLOORED(values) (-100.0f > (values) ? (Floats)-100.0f : (values))
#else
#define FLOORED(values) (values)
#endif

INLINE Floats activated(Floats values, uint function, float alpha, float beta) {
    if (function == IDENTITY) return values;
    if (function == RELU) return values < 0.0f ? (Floats)0.0f : values;
    if (function == SILU) return QUOTIENT(LANES == 16 ? values : FLOORED(values), 1.0f + bounded_exp(-values));
    if (function == CLIP) return clamped(values, alpha, beta);
    if (function == LEAKY_RELU) return values < 0.0f ? alpha * values : values;
    if (function == HARD_SIGMOID) return clamped(alpha * values + beta, 0.0f, 1.0f);
    if (function == HARD_SWISH) return values * clamped(values * (1.0f / 6) + 0.5f, 0.0f, 1.0f);
    if (function == GELU) return gelu(values);
    if (function == MISH) {
        const Floats power = bounded_exp(values > 20.0f ? (Floats)20.0f : values), rise = power * (power + 2.0f);
        return FLOORED(values) * QUOTIENT(rise, rise + 2.0f);
    }
    const Floats cubic = 1.59576912f * (values + 0.044715f * values * values * values);
    const Floats power = function == LOGISTIC ? values : function == TANH ? 2.0f * values : cubic;
    const Floats share = QUOTIENT(1.0f, 1.0f + bounded_exp(-power));
    if (function != TANH) return function == LOGISTIC ? share : FLOORED(values) * share;
    // Near 0 the difference would lose most of its digits.
    const Floats square = values * values;
    return square < 0.01f ? values + values * square * (square * (2.0f / 15) - 1.0f / 3) : 2.0f * share - 1.0f;
}
