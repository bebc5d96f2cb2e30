// convolution_rows, for CPUs: direct, with 6 pixels by 2 vectors of channels in registers.
// Each group's weights are blocks of 16 channels, in the order that they are read. With HALVES they are halves.
// Biases follow as floats, and then zeros.
// `first` is the pixels in a chunk, whose source stays in the cache while each block passes over it, and `second` says
// that a row of the window is one run of floats.

#ifdef __AVX512F__
#define LANES 16
#else
#define LANES 8
#endif
#include "network/window.cl"

#define PIXELS 6
#define PANEL (2 * LANES)

#if !HALVES
typedef float Weight;
#define LOAD_WEIGHTS(address) LOAD(address)
#elif defined(__F16C__)
// PoCL would call vload_half, and not inline it.
typedef short Weight;
typedef short Halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef float Widened __attribute__((vector_size(4 * LANES)));
#if LANES == 16
#define WIDENED(halves) __builtin_ia32_vcvtph2ps512_mask(halves, __builtin_astype((Floats)0.0f, Widened), 0xFFFF, 4)
#else
#define WIDENED(halves) __builtin_ia32_vcvtph2ps256(halves)
#endif
#define LOAD_WEIGHTS(address) __builtin_astype(WIDENED(*(__global const Halves *)(address)), Floats)
#else
typedef short Weight;
#define LOAD_WEIGHTS(address) JOIN(vload_half, LANES)(0, (__global const half *)(address))
#endif

KERNEL convolution_rows(__global const float *restrict source, __global const float *restrict weights,
                        __global const float *restrict residual, __global float *restrict target,
                        const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, residual); PLACE(3, target);
    const int depth = SHAPE(source_channels), channels = SHAPE(channels), groups = SHAPE(groups);
    const int window_height = SHAPE(window_height), window_width = SHAPE(window_width);
    const int dilation_y = SHAPE(dilation_y), dilation_x = SHAPE(dilation_x);
    const int terms = window_height * window_width * depth, padded = (channels + 31) & ~31;
    const int panels = (channels + PANEL - 1) / PANEL, chunk = arguments.first;
    const int row_step = arguments.source.row_step, column_step = arguments.source.column_step;
    const long second_vector = LANES == 16 ? 16L * terms : 8;
    __global const float *biases = weights + ((long)groups * padded * terms >> HALVES), *zeros = biases + groups * padded;

    EACH_ITEM(unit, (arguments.pixels + chunk - 1) / chunk * groups * panels) {
        const int panel = unit % panels, group = unit / panels % groups, begin = unit / panels / groups * chunk;
        const int end = LEAST(begin + chunk, (int)arguments.pixels), first_channel = panel * PANEL;
        __global const Weight *block = (__global const Weight *)weights + (long)(group * padded + first_channel) * terms;
        __global const float *bias = biases + group * padded + first_channel;
        Pixel next = pixel_at(begin, arguments.height, arguments.width);

        for (int tile = begin; tile < end; tile += PIXELS) {
            Pixel pixels[PIXELS];
            int tops[PIXELS], lefts[PIXELS];
            long corners[PIXELS];
            bool inside = true;
            UNROLL for (int place = 0; place < PIXELS; place++) {
                pixels[place] = next;
                const int y = tops[place] = next.y * SHAPE(stride_y) - arguments.top;
                const int x = lefts[place] = next.x * SHAPE(stride_x) - arguments.left;
                corners[place] = POSITION(arguments.source, next.image, (long)y, (long)x) + group * depth;
                inside &= (y | x) >= 0 && y + (window_height - 1) * dilation_y < arguments.source_height &&
                          x + (window_width - 1) * dilation_x < arguments.source_width;
                // A short tile repeats its last pixel.
                if (tile + place + 1 < end && ++next.x == arguments.width.value) {
                    next.x = 0;
                    if (++next.y == arguments.height.value) next.y = 0, next.image++;
                }
            }

            Floats sums[PIXELS][2];
            UNROLL for (int place = 0; place < PIXELS; place++)
                sums[place][0] = LOAD(bias), sums[place][1] = LOAD(bias + LANES);
            const int taps = inside && SHAPE(second) ? window_width : 1;
            const long run = taps * depth;
            __global const Weight *weight = block;
            _Pragma("nounroll") for (int row = 0; row < window_height; row++) {
                _Pragma("nounroll") for (int column = 0; column < window_width; column += taps) {
                    const int down = row * dilation_y, across = column * dilation_x;
                    __global const float *tap = source + (long)down * row_step + (long)across * column_step;
                    __global const float *values[PIXELS];
                    if (inside) {
                        UNROLL for (int place = 0; place < PIXELS; place++) values[place] = tap + corners[place];
                    } else {
                        UNROLL for (int place = 0; place < PIXELS; place++)
                            values[place] =
                                ON_SOURCE(tops[place] + down, lefts[place] + across) ? tap + corners[place] : zeros;
                    }
                    _Pragma("unroll 2") for (long term = 0; term < run; term++, weight += 16) {
                        const Floats low = LOAD_WEIGHTS(weight), high = LOAD_WEIGHTS(weight + second_vector);
                        UNROLL for (int place = 0; place < PIXELS; place++) {
                            const float value = values[place][term];
                            sums[place][0] = value * low + sums[place][0];
                            sums[place][1] = value * high + sums[place][1];
                        }
                    }
                }
            }

            Floats results[PIXELS][2];
            UNROLL for (int place = 0; place < PIXELS; place++)
                results[place][0] = sums[place][0], results[place][1] = sums[place][1];
            _Pragma("nounroll") for (int place = 0; place < LEAST(end - tile, PIXELS); place++) {
                const int channel = group * channels + first_channel;
                __global float *output = target + AT(arguments.target, pixels[place]) + channel;
                const int added = AT(arguments.residual, pixels[place]) + channel;
                UNROLL for (int part = 0; part < 2; part++) {
                    const int count = channels % PANEL ? channels - first_channel - part * LANES : LANES;
                    Floats result = results[place][part];
                    if (SHAPE(adds) == 1) result += load_some(residual + added + part * LANES, 1, count, 0.0f);
                    result = activated(result, SHAPE(activation), arguments.alpha, arguments.beta);
                    if (SHAPE(adds) == 2) result += load_some(residual + added + part * LANES, 1, count, 0.0f);
                    store_some(result, output + part * LANES, 1, count);
                }
            }
        }
    }
}
