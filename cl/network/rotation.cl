// rotation: value * cosine + partner * sine, for one or two sources that share their tables.
// Runs of `span` channels come in pairs, and a channel's partner has its place in the other run.

#include "network/vectors.cl"

typedef struct {
    Outer outer;
    uint rows;
    Divisor quads, span;
    int depth, count, target_step, is_in_quads, first_is_half, second_is_half, target_is_half;
    Access first, second, cosines, sines, target;
} Rotation;

#define READ(tensor, index, is_half) read_vector(tensor, index, 1, left, arguments.is_in_quads, is_half)
#if ALONE
#define READ_ONE(tensor, index, is_half) tensor[index]
#define NEIGHBOURS(values) (values).s10325476
#else
#define READ_ONE(tensor, index, is_half) load_one(tensor, index, is_half)
#define NEIGHBOURS(values) (values).s1032
#endif

INLINE int partner_of(int channel, const Divisor span) {
    return divide(channel, span) & 1 ? channel - (int)span.value : channel + (int)span.value;
}

KERNEL rotation(__global const float *restrict first, __global const float *restrict second,
                __global const float *restrict cosines, __global const float *restrict sines,
                __global float *restrict target, const Rotation arguments, BYTE_OFFSETS) {
    PLACE(0, first); PLACE(1, second); PLACE(2, cosines); PLACE(3, sines); PLACE(4, target);
    EACH_ROW(arguments.rows, arguments.quads, arguments.depth) {
        const Indices indices = indices_of(row, arguments.outer);
        const int starts[2] = {row_start(arguments.first, indices), row_start(arguments.second, indices)};
        const int cosines_start = row_start(arguments.cosines, indices), sines_start = row_start(arguments.sines, indices);
        const int target_start = row_start(arguments.target, indices);
        for (int channel = least; channel < end; channel += LANES) {
            const int left = arguments.depth - channel;
            const Floats cosine = READ(cosines, cosines_start + channel, false), sine = READ(sines, sines_start + channel, false);
            UNROLL for (int place = 0; place < 2; place++) {
                if (place >= arguments.count) break;
                __global const float *source = place ? second : first;
                const bool is_half = place ? arguments.second_is_half : arguments.first_is_half;
                const Floats own = READ(source, starts[place] + channel, is_half);
                union { Floats all; float lane[LANES]; } partners = {NEIGHBOURS(own)};
                if (arguments.span.value % LANES == 0)
                    partners.all = READ(source, starts[place] + partner_of(channel, arguments.span), is_half);
                else if (arguments.span.value > 1)
                    UNROLL for (int lane = 0; lane < LANES; lane++)
                        if (lane < left)
                            partners.lane[lane] = READ_ONE(source, starts[place] + partner_of(channel + lane, arguments.span), is_half);
                write_vector(own * cosine + partners.all * sine, target, target_start + place * arguments.target_step + channel, 1, left,
                             arguments.is_in_quads, arguments.target_is_half);
            }
        }
    }
}
