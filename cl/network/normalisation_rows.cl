// normalisation_rows, for CPUs: layer normalisation of rows whose elements lie side by side.

#define WIDEST_LANES
#include "network/rows.cl"

typedef struct {
    Outer outer;
    uint rows;
    Access source, target;
    int length;
    float epsilon;
} Rows;

INLINE float total(Floats values) {
#if LANES == 16
    const float8 eight = values.lo + values.hi;
#else
    const float8 eight = values;
#endif
    const float4 four = eight.lo + eight.hi;
    return (four.x + four.z) + (four.y + four.w);
}

// Two sums are taken at once, since each addition would wait for the last. `filler` must give a term of zero.
#define SUM_OF(result, term, filler) { \
        Floats even = 0.0f, odd = 0.0f, values; \
        int index = 0; \
        for (; index + 2 * LANES <= length; index += 2 * LANES) { \
            values = LOAD(from + index), even += term; \
            values = LOAD(from + index + LANES), odd += term; \
        } \
        for (; index < length; index += LANES) values = load_some(from + index, 1, length - index, filler), even += term; \
        result = total(even + odd); \
    }

KERNEL normalisation_rows(__global const float *restrict source, __global const float *restrict scales,
                          __global const float *restrict biases, __global float *restrict target, const Rows arguments,
                          BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, scales); PLACE(2, biases); PLACE(3, target);
    const int length = arguments.length;
    EACH_ROW_IN_TURN(arguments.outer, SHARE(arguments.rows, GROUP), SHARE(arguments.rows, GROUP + 1)) {
        __global const float *from = source + ROW_START(arguments.source);
        __global float *to = target + ROW_START(arguments.target);
        float sum, squares;
        SUM_OF(sum, values, 0.0f)
        const float mean = sum / length;
        SUM_OF(squares, (values - mean) * (values - mean), mean)
        const float gain = 1.0f / __builtin_sqrtf(squares / length + arguments.epsilon);
        for (int index = 0, count = length; count > 0; index += LANES, count -= LANES) {
            const Floats normalised = (load_some(from + index, 1, count, 0.0f) - mean) * gain;
            store_some(normalised * load_some(scales + index, 1, count, 0.0f) + load_some(biases + index, 1, count, 0.0f), to + index, 1, count);
        }
    } END_OF_EACH_ROW
}
