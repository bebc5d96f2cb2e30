// Converts the bits of any type to the bits of any other, with neither half nor double arithmetic.
// Floats are rounded once, to nearest even; become integers by truncating and saturating; and keep a NaN's sign
// but not its payload. Once the types are constants no branch is left, so a CPU's compiler can vectorise it.

#include "common.cl"
#include "scalars.cl"

#define IS_FLOAT(type) ((type) >= FLOAT16 && (type) <= FLOAT64)
#define IS_SIGNED(type) ((type) <= INT64)
#define BITS_OF(type) ((type) == BOOL ? 8 : (type) == FLOAT16 ? 16 : 8 << (type) % 4)

// The value is mantissa * 2^(exponent - 63), and the mantissa's top bit is set unless the value is zero.
typedef struct {
    ulong mantissa;
    int exponent;
    bool negative, not_a_number;
} Number;

INLINE uint single_of(uint bits, int type) {
    if (type != FLOAT16) return type == BFLOAT16 ? bits << 16 : bits;
    const uint magnitude = bits & 0x7FFF, sign = (bits & 0x8000) << 16;
    const uint normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 0x70000000 : 0x38000000);
    return sign | (magnitude < 0x400 ? as_uint((float)(int)magnitude * 0x1p-24f) : normal);
}

INLINE uint single_to_float(uint bits, int type) {
    const uint magnitude = bits & 0x7FFFFFFF, sign = bits & 0x80000000;
    const bool not_a_number = magnitude > 0x7F800000;
    if (type == FLOAT32) return not_a_number ? sign | 0x7FC00000 : bits;
    if (type == BFLOAT16) return (not_a_number ? sign | 0x7FC00000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    // Adding a half leaves a subnormal's digits, rounded, at the bottom of the sum.
    const uint subnormal = as_uint(as_float(magnitude) + 0.5f) - 0x3F000000;
    const uint normal = LEAST((magnitude - 0x38000000 + 0xFFF + (magnitude >> 13 & 1)) >> 13, 0x7C00u);
    return sign >> 16 | (not_a_number ? 0x7E00 : magnitude < 0x38800000 ? subnormal : normal);
}

// For integers of up to 32 bits, apart from uint.
INLINE uint single_to_integer(uint bits, int type) {
    const int highest = INT_MAX >> (32 - BITS_OF(type) - !IS_SIGNED(type));
    const float value = as_float(bits), low = IS_SIGNED(type) ? (float)(-highest - 1) : 0.0f;
    const float inside = value > low ? (value < (float)highest ? value : 0.0f) : value <= low ? low : 0.0f;
    return value >= (float)highest ? highest : (int)inside;
}

INLINE Number number_of_integer(ulong magnitude, bool negative) {
    // A float has the right exponent unless it was rounded up, and counting leading zeros would be a call.
    const int estimate = LEAST((int)(as_uint((float)(magnitude | 1)) >> 23) - 127, 63);
    const int exponent = estimate - !((magnitude | 1) >> estimate);
    return (Number){magnitude << (63 - exponent), exponent, negative, false};
}

INLINE Number number_of_single(uint bits) {
    const uint magnitude = bits & 0x7FFFFFFF;
    const bool subnormal = magnitude < 0x800000;
    const uint normal = subnormal ? as_uint((float)(int)magnitude) : magnitude;
    const int exponent = magnitude >= 0x7F800000 ? 1024 : (int)(normal >> 23) - (subnormal ? 276 : 127);
    return (Number){magnitude ? (ulong)(normal | 0x800000) << 40 : 0, exponent, bits >> 31, magnitude > 0x7F800000};
}

// A subnormal double is zero in every other type.
INLINE Number number_of_double(ulong bits) {
    const ulong magnitude = bits & LONG_MAX;
    const int field = magnitude >> 52;
    return (Number){field ? bits << 11 | 1UL << 63 : 0, field - 1023, bits >> 63, magnitude > 0x7FFUL << 52};
}

INLINE ulong number_to_float(Number number, int type) {
    const int precision = type == FLOAT16 ? 11 : type == BFLOAT16 ? 8 : type == FLOAT32 ? 24 : 53;
    const int bias = (1 << (BITS_OF(type) - precision - 1)) - 1;
    const int exponent = LEAST(number.exponent, bias + 1), dropped = 63 - precision + GREATEST(1 - bias - exponent, 0);
    // One bit more than the result has, and whether any below that is set.
    const ulong kept = dropped < 64 ? number.mantissa >> (dropped & 63) : 0;
    const ulong sticky = number.mantissa << (64 - dropped & 63) != 0;
    const ulong rounded = (kept >> 1) + (kept & (sticky | kept >> 1) & 1);
    const ulong field = number.mantissa ? GREATEST(exponent + bias - 1, 0) : 0;
    const ulong infinity = (ulong)(2 * bias + 1) << (precision - 1);
    const ulong magnitude = LEAST((field << (precision - 1)) + rounded, infinity);
    return (ulong)number.negative << (BITS_OF(type) - 1) |
           (number.not_a_number ? infinity | 1UL << (precision - 2) : magnitude);
}

INLINE ulong number_to_integer(Number number, int type) {
    const ulong highest = ULONG_MAX >> (64 - BITS_OF(type) + IS_SIGNED(type));
    const ulong limit = !number.negative ? highest : IS_SIGNED(type) ? highest + 1 : 0;
    const ulong whole = number.exponent > 63 ? ULONG_MAX : number.mantissa >> (63 - number.exponent & 63);
    const ulong magnitude = number.exponent < 0 || number.not_a_number ? 0 : LEAST(whole, limit);
    return number.negative ? -magnitude : magnitude;
}

INLINE ulong from_float(ulong bits, int from, int to) {
    if (to == BOOL) return bits << (65 - BITS_OF(from)) != 0;
    const uint single = single_of(bits, from);
    if (from != FLOAT64 && BITS_OF(to) <= 32 && to != UINT32)
        return IS_FLOAT(to) ? single_to_float(single, to) : single_to_integer(single, to);
    const Number number = from == FLOAT64 ? number_of_double(bits) : number_of_single(single);
    return IS_FLOAT(to) ? number_to_float(number, to) : number_to_integer(number, to);
}

INLINE ulong from_integer(ulong bits, int from, int to) {
    if (from == BOOL || to == BOOL) bits = bits != 0;
    const long value = IS_SIGNED(from) ? (long)(bits << (64 - BITS_OF(from))) >> (64 - BITS_OF(from)) : (long)bits;
    if (!IS_FLOAT(to)) return value;
    if (to != FLOAT64 && BITS_OF(from) <= 16) return single_to_float(as_uint((float)(int)value), to);
    if (to == FLOAT32 && from != UINT64) return as_uint(from == INT32 ? (float)(int)value : (float)value);
    const bool negative = IS_SIGNED(from) && value < 0;
    return number_to_float(number_of_integer(negative ? -(ulong)value : (ulong)value, negative), to);
}

INLINE ulong convert(ulong bits, int from, int to) {
    return IS_FLOAT(from) ? from_float(bits, from, to) : from_integer(bits, from, to);
}

typedef struct {
    int from, to;
    uint count, share, streams;
} Conversion;

#ifdef FROM
#define UNSIGNED_1 uchar
#define UNSIGNED_2 ushort
#define UNSIGNED_4 uint
#define UNSIGNED_8 ulong
typedef JOIN(UNSIGNED_, FROM_BYTES) Source;
typedef JOIN(UNSIGNED_, TO_BYTES) Target;
#endif
