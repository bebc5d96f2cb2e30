// pool_tokens: each row's tokens become one vector, which may then get a length of 1. A work-group takes a row.

#include "group.cl"

typedef struct {
    // The first `pooled` of a row's tokens are averaged.
    uint rows, tokens, pooled, width, normalize;
} Pooling;

KERNEL pool_tokens(__global const float *restrict features, __global const float *restrict mask,
                   __global float *restrict output, const Pooling arguments, BYTE_OFFSETS) {
    PLACE(0, features); PLACE(1, mask); PLACE(2, output);
    __local float squares[GROUP_SIZE];
    const uint width = arguments.width;
    for (uint row = GROUP; row < arguments.rows; row += GROUPS) {
        const ulong first = (ulong)row * arguments.tokens;
        __global float *vector = output + (ulong)row * width;
        float own = 0.0f;
        EACH_LANE(channel, 0, width) {
            float sum = 0.0f;
            uint count = 0;
            // Padding is skipped and not multiplied by zero, since a network may leave NaN there.
            for (uint token = 0; token < arguments.pooled; token++) {
                if (mask && mask[first + token] == 0.0f) continue;
                sum += features[(first + token) * width + channel];
                count++;
            }
            const float mean = count > 1 ? sum / count : sum;
            vector[channel] = mean;
            own += mean * mean;
        }
        squares[LANE] = own;
        MEET();
        float total = 0.0f;
        for (uint lane = 0; lane < GROUP_SIZE; lane++) total += squares[lane];
        MEET();
        if (arguments.normalize) {
            // As in PyTorch, so that zeros stay zeros.
            const float norm = sqrt(total), divisor = norm < 1e-12f ? 1e-12f : norm;
            EACH_LANE(channel, 0, width) vector[channel] /= divisor;
        }
    }
}
