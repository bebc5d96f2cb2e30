// convolution_rows, for CPUs: direct, with a few pixels by a panel of channels in registers.
// Each group's weights are blocks of 16 channels, in the order that they are read. With HALVES they are halves.
// Biases follow as floats, and then zeros.
// The source of a `chunk` of pixels stays in the cache while each panel passes over it. `row_is_contiguous` says that
// a row of the window is one run of floats, and `is_planar` that the channels of the source lie apart. `is_even`
// says that the layer is pointwise, and that the pixels of each of its tensors are evenly spaced.

#define OWN_ARGUMENTS chunk, row_is_contiguous, is_planar, is_even
#define WIDEST_LANES
#include "network/window.cl"

// AVX-512 has 32 registers, and others 16. A panel's weights must also stay in the second-level cache.
#if LANES == 16 && defined(SPECIALISED)
#define BLOCKS ((FIXED_channels + 15) / 16)
#define IS_DEEP (FIXED_window_height * FIXED_window_width * FIXED_source_channels > 1200)
#define VECTORS \
    (BLOCKS == 1 ? 1 : BLOCKS % 4 == 0 && !IS_DEEP ? 4 : BLOCKS % 5 == 0 ? 5 : BLOCKS % 3 == 0 ? 3 : BLOCKS == 7 && !IS_DEEP ? 7 : 2)
#define PIXELS (VECTORS == 7 ? 3 : VECTORS == 5 ? 5 : VECTORS == 4 ? 6 : VECTORS == 1 ? 8 : 7)
#else
#define VECTORS 2
#define PIXELS 6
#endif
#define PANEL (VECTORS * LANES)
#define EACH_PLACE UNROLL for (int place = 0; place < PIXELS; place++)
#define EACH_PART UNROLL for (int part = 0; part < VECTORS; part++)

#if !HALVES
typedef float Weight;
#define LOAD_WEIGHTS(address) LOAD(address)
#elif defined(__F16C__)
// PoCL would call vload_half, and not inline it.
typedef short Weight;
typedef short Halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
#if LANES == 16
#define WIDENED(halves) __builtin_ia32_vcvtph2ps512_mask(halves, WIDE(0.0f), 0xFFFF, 4)
#else
#define WIDENED(halves) __builtin_ia32_vcvtph2ps256(halves)
#endif
#define LOAD_WEIGHTS(address) __builtin_astype(WIDENED(*(__global const Halves *)(address)), Floats)
#else
typedef short Weight;
#if LANES == 16
#define LOAD_WEIGHTS(address) vload_half16(0, (__global const half *)(address))
#else
#define LOAD_WEIGHTS(address) vload_half8(0, (__global const half *)(address))
#endif
#endif

#define IS_INSIDE(y, x) \
    (((y) | (x)) >= 0 && (y) + (window_height - 1) * dilation_y < arguments.source_height && \
     (x) + (window_width - 1) * dilation_x < arguments.source_width)

#define FIND_RESULTS(pixel) \
    outputs[place] = AT(arguments.target, pixel) + channel; \
    added[place] = SHAPE(adds) ? AT(arguments.residual, pixel) + channel : 0; \
    UNROLL for (int line = 0; line < PANEL; line += 16) { \
        PREFETCH(target + outputs[place] + line, 3); \
        if (SHAPE(adds)) PREFETCH(residual + added[place] + line, 3); \
    }

// With more sums, a compiler would run out of registers.
#if defined(SPECIALISED) && VECTORS == 1
#define PLANES_LOOP UNROLL
#else
#define PLANES_LOOP _Pragma("nounroll")
#endif

#define ADD_TERM(index) { \
        Floats factors[VECTORS]; \
        EACH_PART factors[part] = LOAD_WEIGHTS(weight + part * next_vector); \
        EACH_PLACE { \
            const float value = values[place][index]; \
            EACH_PART sums[place][part] = value * factors[part] + sums[place][part]; \
        } \
    }

KERNEL convolution_rows(__global const float *restrict source, __global const float *restrict weights,
                        __global const float *restrict residual, __global float *restrict target,
                        const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, residual); PLACE(3, target);
    const int depth = SHAPE(source_channels), channels = SHAPE(channels), groups = SHAPE(groups);
    const int window_height = SHAPE(window_height), window_width = SHAPE(window_width);
    const int dilation_y = SHAPE(dilation_y), dilation_x = SHAPE(dilation_x);
    const int terms = window_height * window_width * depth, padded = (channels + 31) & ~31;
    const int panels = (channels + PANEL - 1) / PANEL, chunk = (arguments.chunk + PIXELS - 1) / PIXELS * PIXELS;
    const int row_step = arguments.source.row_step, column_step = arguments.source.column_step;
    const long next_vector = LANES == 16 ? 16L * terms : 8;
    __global const float *biases = weights + ((long)groups * padded * terms >> HALVES), *zeros = biases + groups * padded;

    EACH_ITEM(unit, (arguments.pixels + chunk - 1) / chunk * groups * panels) {
        const int panel = unit % panels, group = unit / panels % groups, begin = unit / panels / groups * chunk;
        const int end = LEAST(begin + chunk, (int)arguments.pixels), first_channel = panel * PANEL;
        const int channel = group * channels + first_channel;
        __global const Weight *block = (__global const Weight *)weights + (long)(group * padded + first_channel) * terms;
        __global const float *bias = biases + group * padded + first_channel;
        // The next panel's weights come from memory meanwhile.
        __global const Weight *ahead = block + (long)PANEL * terms, *last_ahead = ahead + (long)PANEL * terms;
        Pixel next = pixel_at(begin, arguments.height, arguments.width);

        for (int tile = begin; tile < end; tile += PIXELS) {
            int tops[PIXELS], lefts[PIXELS], outputs[PIXELS], added[PIXELS];
            long corners[PIXELS];
            bool inside = true;
            const int top = next.y * SHAPE(stride_y) - arguments.top, left = next.x * SHAPE(stride_x) - arguments.left;
            if (SHAPE(is_even)) {
                // A short tile repeats its last pixel.
                EACH_PLACE {
                    const Pixel pixel = {0, 0, LEAST(tile + place, end - 1)};
                    corners[place] = AT(arguments.source, pixel) + group * depth;
                    FIND_RESULTS(pixel)
                }
            } else if (tile + PIXELS <= end && next.x + PIXELS < arguments.width.value && IS_INSIDE(top, left) &&
                       IS_INSIDE(top, left + (PIXELS - 1) * SHAPE(stride_x))) {
                // Most tiles of a large image are such, and finding each pixel would take longer than a shallow layer's sums.
                EACH_PLACE {
                    const Pixel pixel = {next.image, next.y, next.x + place};
                    corners[place] = POSITION(arguments.source, next.image, top, left + place * SHAPE(stride_x)) + group * depth;
                    FIND_RESULTS(pixel)
                }
                next.x += PIXELS;
            } else EACH_PLACE {
                const int y = tops[place] = next.y * SHAPE(stride_y) - arguments.top;
                const int x = lefts[place] = next.x * SHAPE(stride_x) - arguments.left;
                corners[place] = POSITION(arguments.source, next.image, (long)y, (long)x) + group * depth;
                inside &= IS_INSIDE(y, x);
                FIND_RESULTS(next)
                if (tile + place + 1 < end && ++next.x == arguments.width.value) {
                    next.x = 0;
                    if (++next.y == arguments.height.value) next.y = 0, next.image++;
                }
            }

            Floats sums[PIXELS][VECTORS];
            EACH_PLACE EACH_PART sums[place][part] = LOAD(bias + part * LANES);
            const int taps = inside && (SHAPE(row_is_contiguous) || SHAPE(is_planar)) ? window_width : 1;
            const long run = taps * depth, advance = ahead < last_ahead ? 16 : 0;
            __global const Weight *weight = block;
            _Pragma("nounroll") for (int row = 0; row < window_height; row++) {
                _Pragma("nounroll") for (int column = 0; column < window_width; column += taps) {
                    const int down = row * dilation_y, across = column * dilation_x;
                    __global const float *tap = source + (long)down * row_step + (long)across * column_step;
                    __global const float *values[PIXELS];
                    const long plane = arguments.channel_step;
                    if (inside) {
                        EACH_PLACE values[place] = tap + corners[place];
                    } else {
                        bool is_read = false;
                        EACH_PLACE {
                            const bool is_there = ON_SOURCE(tops[place] + down, lefts[place] + across);
                            values[place] = is_there ? tap + corners[place] : zeros, is_read |= is_there;
                        }
                        // Most of a widely dilated window lies on the padding.
                        if (!is_read) {
                            weight += 16 * depth;
                            continue;
                        }
                    }
                    if (SHAPE(is_planar) && inside) {
                        PLANES_LOOP for (long each = 0, first = 0; each < window_width; each++, first += dilation_x * column_step)
                            for (long term = 0; term < depth; term++, weight += 16) ADD_TERM(first + term * plane)
                    } else if (SHAPE(is_planar)) {
                        for (long term = 0; term < depth; term++, weight += 16) ADD_TERM(values[place] == zeros ? 0 : term * plane)
                    } else {
                        _Pragma("unroll 2") for (long term = 0; term < run; term++, weight += 16, ahead += advance) {
                            if (VECTORS > 1) PREFETCH(ahead, 2);
                            ADD_TERM(term)
                        }
                    }
                }
            }

            Floats results[PIXELS][VECTORS];
            EACH_PLACE EACH_PART results[place][part] = sums[place][part];
            PLACES_LOOP for (int place = 0; place < PIXELS; place++) {
                if (tile + place >= end) break;
                EACH_PART {
                    const int count = channels % PANEL ? channels - first_channel - part * LANES : LANES;
                    const Floats other = SHAPE(adds) ? load_some(residual + added[place] + part * LANES, 1, count, 0.0f) : 0.0f;
                    const Floats result = WITH_EPILOGUE(activated, results[place][part], other);
                    store_some(result, target + outputs[place] + part * LANES, 1, count);
                }
            }
        }
    }
}
