// convolution_registers, for GPUs with no fast local memory: direct, with no barriers.
// A work item sums ITEM_PIXELS by ITEM_CHANNELS in its registers. Weights are as in convolution_rows.
// With HALF_ARITHMETIC, runs of up to RUN terms are summed in halves, and their sums in floats. A work item that finds
// an overflow does its work again in floats.

#define OWN_ARGUMENTS aligned_source, aligned_results
#include "network/convolution.cl"

#define QUADS (ITEM_CHANNELS / 4)
#define RUN 16
#define EACH_PLACE UNROLL for (int place = 0; place < ITEM_PIXELS; place++)
#define EACH_PART UNROLL for (int part = 0; part < QUADS; part++)

#if HALF_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

// Gives `from`, `present` and `weight`.
#define EACH_TAP \
    _Pragma("nounroll") for (int row = 0; row < SHAPE(window_height); row++) \
    _Pragma("nounroll") for (int column = 0; column < SHAPE(window_width); column++) { \
        const int down = row * SHAPE(dilation_y), across = column * SHAPE(dilation_x); \
        const int from = down * arguments.source.row_step + across * arguments.source.column_step; \
        const int weight = (row * SHAPE(window_width) + column) * depth * 16 + first_channel % 16; \
        bool present[ITEM_PIXELS]; \
        EACH_PLACE present[place] = ON_SOURCE(tops[place] + down, lefts[place] + across);
#define END_OF_EACH_TAP }

#define ADD_FOUR_TERMS(Quad, sums, value_at, weight_at) { \
        Quad four[ITEM_PIXELS]; \
        EACH_PLACE four[place] = present[place] ? value_at(corners[place] + from + term) : (Quad)0; \
        EACH_PART { \
            const int first = weight + 16 * term + 4 * part; \
            const Quad x = weight_at(first), y = weight_at(first + 16), z = weight_at(first + 32), w = weight_at(first + 48); \
            EACH_PLACE sums[place][part] = \
                sums[place][part] + four[place].x * x + four[place].y * y + four[place].z * z + four[place].w * w; \
        } \
    }
#define VALUES(index) load_four(source, index, SHAPE(half_source))
#define WEIGHTS(index) load_four(block, index, true)
#define HALF_VALUES(index) *(__global const half4 *)((__global const half *)source + (index))
#define HALF_WEIGHTS(index) *(__global const half4 *)((__global const half *)block + (index))

KERNEL convolution_registers(__global const float *restrict source, __global const float *restrict weights,
                             __global const float *restrict residual, __global float *restrict target,
                             const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, residual); PLACE(3, target);
    const uint channels = SHAPE(channels), groups = SHAPE(groups), padded = (channels + 31) & ~31u;
    const int depth = SHAPE(source_channels), terms = SHAPE(window_height) * SHAPE(window_width) * depth;
    // Neighbouring work items have neighbouring channels, and then neighbouring pixels.
    const uint panels = (channels + ITEM_CHANNELS - 1) / ITEM_CHANNELS, item = get_global_id(0), rest = item / panels;
    const uint first_channel = (item - rest * panels) * ITEM_CHANNELS, group = rest % groups, line = rest / groups;
    const uint first_pixel = line / 32 * 32 * ITEM_PIXELS + line % 32;
    if (first_pixel >= arguments.pixels) return;
    __global const float *block = weights + ((group * padded + first_channel / 16 * 16) * terms >> HALVES);
    __global const float *biases = weights + (groups * padded * terms >> HALVES) + group * padded;

    int tops[ITEM_PIXELS], lefts[ITEM_PIXELS], corners[ITEM_PIXELS];
    float4 sums[ITEM_PIXELS][QUADS];
    EACH_PLACE {
        const Pixel pixel = pixel_at(LEAST(first_pixel + 32 * place, arguments.pixels - 1), arguments.height, arguments.width);
        tops[place] = pixel.y * SHAPE(stride_y) - arguments.top, lefts[place] = pixel.x * SHAPE(stride_x) - arguments.left;
        corners[place] = POSITION(arguments.source, pixel.image, tops[place], lefts[place]) + group * depth;
        EACH_PART sums[place][part] = 0.0f;
    }

    bool is_done = false;
#if HALF_ARITHMETIC
    if (SHAPE(aligned_source) && SHAPE(half_source)) {
        EACH_TAP
            for (int done = 0; done < depth; done += RUN) {
                half4 run[ITEM_PIXELS][QUADS];
                EACH_PLACE EACH_PART run[place][part] = 0;
                for (int term = done; term < LEAST(done + RUN, depth); term += 4)
                    ADD_FOUR_TERMS(half4, run, HALF_VALUES, HALF_WEIGHTS)
                EACH_PLACE EACH_PART sums[place][part] += convert_float4(run[place][part]);
            }
        END_OF_EACH_TAP
        float4 overall = 0.0f;
        EACH_PLACE EACH_PART overall += sums[place][part];
        is_done = all(isfinite(overall));
        if (!is_done) EACH_PLACE EACH_PART sums[place][part] = 0.0f;
    }
#endif
    if (!is_done) EACH_TAP
        if (SHAPE(aligned_source)) {
            for (int term = 0; term < depth; term += 4) ADD_FOUR_TERMS(float4, sums, VALUES, WEIGHTS)
        } else {
            for (int term = 0; term < depth; term++) {
                float one[ITEM_PIXELS];
                EACH_PLACE {
                    const int index = corners[place] + from + term * arguments.channel_step;
                    one[place] = present[place] ? load_one(source, index, SHAPE(half_source)) : 0.0f;
                }
                EACH_PART {
                    const float4 factors = WEIGHTS(weight + 16 * term + 4 * part);
                    EACH_PLACE sums[place][part] = one[place] * factors + sums[place][part];
                }
            }
        }
    END_OF_EACH_TAP

    EACH_PLACE {
        const uint number = first_pixel + 32 * place;
        const Pixel pixel = pixel_at(number, arguments.height, arguments.width);
        if (number < arguments.pixels) EACH_PART FINISH(sums[place][part], pixel, first_channel + 4 * part)
    }
}
