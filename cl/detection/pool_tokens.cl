// pool_tokens: each row's tokens become one vector, which may then get a length of 1. A work-group takes a row.

#include "group.cl"

// The squares are summed in this many parts whatever the group's size, so that every size gives the same bits.
#define PARTS 64

typedef struct {
    // The first `pooled` of a row's tokens are averaged.
    uint rows, tokens, pooled, width, normalize;
} Pooling;

KERNEL pool_tokens(__global const float *restrict features, __global const float *restrict mask,
                   __global float *restrict output, const Pooling arguments, BYTE_OFFSETS) {
    PLACE(0, features); PLACE(1, mask); PLACE(2, output);
    __local float squares[PARTS];
    const uint width = arguments.width;
    for (uint row = GROUP; row < arguments.rows; row += GROUPS) {
        const ulong first = (ulong)row * arguments.tokens;
        __global float *vector = output + (ulong)row * width;
        EACH_LANE(channel, 0, width) {
            float sum = 0.0f;
            uint count = 0;
            // Padding is skipped and not multiplied by zero, since a network may leave NaN there.
            for (uint token = 0; token < arguments.pooled; token++) {
                if (mask && mask[first + token] == 0.0f) continue;
                sum += features[(first + token) * width + channel];
                count++;
            }
            vector[channel] = count > 1 ? sum / count : sum;
        }
        // PoCL writes out of bounds if these barriers are under a condition, so the norm is always worked out.
        MEET();
        EACH_LANE(part, 0, PARTS) {
            float sum = 0.0f;
            for (uint channel = part; channel < width; channel += PARTS) sum += vector[channel] * vector[channel];
            squares[part] = sum;
        }
        MEET();
        float total = 0.0f;
        for (uint part = 0; part < PARTS; part++) total += squares[part];
        // As in PyTorch, so that zeros stay zeros.
        const float norm = sqrt(total), divisor = norm < 1e-12f ? 1e-12f : norm;
        EACH_LANE(channel, 0, arguments.normalize ? width : 0) vector[channel] /= divisor;
        MEET();
    }
}
