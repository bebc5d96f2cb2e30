// rearrangement: each row of the target is the source's row that a table names, or zeros where that has -1.

#include "network/vectors.cl"

typedef struct {
    Divisor quads;
    int rows, channels, source_start, source_step, target_start, target_step, is_in_quads, source_is_half, target_is_half;
} Rearrangement;

KERNEL rearrangement(__global const float *restrict source, __global const int *restrict table,
                     __global float *restrict target, const Rearrangement arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, table); PLACE(2, target);
    EACH_ROW(arguments.rows, arguments.quads, arguments.channels) {
        const int chosen = table[row], from = arguments.source_start + GREATEST(chosen, 0) * arguments.source_step;
        for (int channel = least; channel < end; channel += LANES) {
            const int left = arguments.channels - channel;
            const Floats values = read_vector(source, from + channel, 1, left, arguments.is_in_quads, arguments.source_is_half);
            write_vector(chosen < 0 ? (Floats)0.0f : values, target, arguments.target_start + row * arguments.target_step + channel, 1,
                         left, arguments.is_in_quads, arguments.target_is_half);
        }
    }
}
