// The functions that a convolution can end with. The numbers are those of functions.py.

#include "network/lanes.cl"

enum { IDENTITY, RELU, CLIP, LEAKY_RELU, LOGISTIC, SILU, HARD_SIGMOID, HARD_SWISH, GELU, GELU_TANH, TANH, MISH,
       ACTIVATIONS };

// NaN passes through.
#define CLAMPED(values, low, high) ((values) < (low) ? (Floats)(low) : (values) > (high) ? (Floats)(high) : (values))

#if ALONE
// Within 2 units in the last place from -87 to 88, and level beyond.
INLINE Floats bounded_exp(Floats values) {
    values = CLAMPED(values, -87.0f, 88.0f);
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

// erfc(|values|), to within 2e-7: Abramowitz and Stegun, 7.1.26.
INLINE Floats gaussian_tail(Floats values) {
    const Floats share = QUOTIENT(1.0f, 1.0f + 0.3275911f * (values < 0.0f ? -values : values));
    Floats series = -1.453152027f + share * 1.061405429f;
    series = 1.421413741f + share * series;
    series = -0.284496736f + share * series;
    return share * (0.254829592f + share * series) * bounded_exp(-values * values);
}

INLINE Floats activated(Floats values, uint function, float alpha, float beta) {
    if (function == IDENTITY) return values;
    if (function == RELU) return values < 0.0f ? (Floats)0.0f : values;
    if (function == SILU) return QUOTIENT(values, 1.0f + bounded_exp(-values));
    if (function == CLIP) return CLAMPED(values, alpha, beta);
    if (function == LEAKY_RELU) return values < 0.0f ? alpha * values : values;
    if (function == HARD_SIGMOID) return CLAMPED(alpha * values + beta, 0.0f, 1.0f);
    if (function == HARD_SWISH) return values * CLAMPED(values * (1.0f / 6) + 0.5f, 0.0f, 1.0f);
    if (function == GELU) {
        const Floats tail = 0.5f * gaussian_tail(values * 0.70710678f);
        return values * (values < 0.0f ? tail : 1.0f - tail);
    }
    if (function == MISH) {
        const Floats power = bounded_exp(values > 20.0f ? (Floats)20.0f : values), rise = power * (power + 2.0f);
        return values * QUOTIENT(rise, rise + 2.0f);
    }
    const Floats cubic = 1.59576912f * (values + 0.044715f * values * values * values);
    const Floats power = function == LOGISTIC ? values : function == TANH ? 2.0f * values : cubic;
    const Floats share = QUOTIENT(1.0f, 1.0f + bounded_exp(-power));
    if (function != TANH) return function == LOGISTIC ? share : values * share;
    // Near 0 the difference would lose most of its digits.
    const Floats square = values * values;
    return square < 0.01f ? values + values * square * (square * (2.0f / 15) - 1.0f / 3) : 2.0f * share - 1.0f;
}
