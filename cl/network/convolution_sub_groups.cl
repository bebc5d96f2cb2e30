// convolution_sub_groups, for GPUs with sub-groups: a product of pixels by channels whose factors stay in registers.
// A work-group takes TILE_PIXELS by TILE_CHANNELS, which its sub-groups share out in pieces, however many lanes they
// have. A lane sums ITEM_PIXELS by ITEM_CHANNELS. It fetches one term of each pixel, and is told the rest by the others.
// Only the finished sums pass through local memory. Weights are as in convolution_rows.
// With BLOCK_READS, which are Intel's, a sub-group has 16 lanes, one for each channel of a block of weights.
// With HALF_ARITHMETIC, runs of up to RUN terms are summed in halves, and their sums in floats. A sub-group that finds
// an overflow does its piece again in floats.

#define OWN_ARGUMENTS aligned_source, aligned_results, whole_runs, is_padded
#include "network/convolution.cl"

#if defined(cl_khr_subgroups) && !BLOCK_READS
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
#if HALF_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

#define RUN 16
#define TILE_QUADS (TILE_CHANNELS / 4)
#define PIECES_DOWN (TILE_PIXELS / ITEM_PIXELS)
#define EACH_PLACE UNROLL for (int place = 0; place < ITEM_PIXELS; place++)

#if ITEM_CHANNELS == 1
#define VECTOR(type) type
#else
#define VECTOR(type) JOIN(type, ITEM_CHANNELS)
#endif
#define CONVERT(type, values) JOIN(convert_, VECTOR(type))(values)

#define IS_THERE(place) (!SHAPE(is_padded) || ON_SOURCE(tops[place] + down, lefts[place] + across))

// Each lane's own term of each pixel. Those past the last are never asked for.
#define FETCH_SINGLY(Number) { \
        const uint term = LEAST(done + lane, terms - 1); \
        LOCATE(term); \
        EACH_PLACE values[place] = IS_THERE(place) ? VALUE_##Number(corners[place] + from_corner) : (Number)0; \
    }
#define VALUE_float(index) load_one(source, index, SHAPE(half_source))
#define VALUE_half(index) ((__global const half *)source)[index]

#define ADD_TERM(sums, factors, teller) EACH_PLACE sums[place] = sub_group_broadcast(values[place], teller) * factors + sums[place]

#define ADD_SINGLY(Number, sums, first, end) \
    for (uint teller = (first); teller < (end); teller++) { \
        const VECTOR(Number) factors = WEIGHTS_##Number(own + 16 * (done + teller)); \
        ADD_TERM(sums, factors, teller); \
    }

#if BLOCK_READS
#define WIDTH_ATTRIBUTE __attribute__((intel_reqd_sub_group_size(16)))
#define SUB_GROUP_SIZE 16u
// A lane's channels are in neighbouring blocks.
#define FIRST_OWN lane
#if ITEM_CHANNELS == 1
#define OF_BLOCKS(Number, read, index) read(index)
#define KEEP(sums, address) *(address) = sums
#else
#define OF_BLOCKS(Number, read, index) (VECTOR(Number))(read(index), read((index) + 16 * terms))
#define KEEP(sums, address) (address)[0] = sums.x, (address)[16] = sums.y
#endif
#define WEIGHT_float(index) load_one(blocks, index, true)
#define WEIGHT_half(index) ((__global const half *)blocks)[index]
#define WEIGHTS_float(index) OF_BLOCKS(float, WEIGHT_float, index)
#define WEIGHTS_half(index) OF_BLOCKS(half, WEIGHT_half, index)

#define WORDS(base, index) ((__global const uint *)(base) + (index))
#define SHORTS(base, index) ((__global const ushort *)(base) + (index))
#define RUN_half(index) as_half(intel_sub_group_block_read_us(SHORTS(source, index)))
#define EIGHT_half(index) as_half8(intel_sub_group_block_read_us8(SHORTS(blocks, index)))
#if HALVES
INLINE float widened_one(ushort bits) { return vload_half(0, (const half *)&bits); }
INLINE float8 widened_eight(ushort8 bits) { return vload_half8(0, (const half *)&bits); }
#define RUN_float(index) \
    (SHAPE(half_source) ? widened_one(intel_sub_group_block_read_us(SHORTS(source, index))) \
                        : as_float(intel_sub_group_block_read(WORDS(source, index))))
#define EIGHT_float(index) widened_eight(intel_sub_group_block_read_us8(SHORTS(blocks, index)))
#else
#define RUN_float(index) as_float(intel_sub_group_block_read(WORDS(source, index)))
#define EIGHT_float(index) as_float8(intel_sub_group_block_read8(WORDS(blocks, index)))
#endif

// With `whole_runs`, every run lies side by side under one tap.
#define FETCH(Number) \
    if (SHAPE(whole_runs)) { \
        LOCATE(done); \
        EACH_PLACE values[place] = IS_THERE(place) ? RUN_##Number(corners[place] + from_corner) : (Number)0; \
    } else FETCH_SINGLY(Number)

#if ITEM_CHANNELS == 1
#define ADD_OF_EIGHT(Number, sums, which) ADD_TERM(sums, eights[0].s##which, eighth + which)
#else
#define ADD_OF_EIGHT(Number, sums, which) \
    ADD_TERM(sums, (VECTOR(Number))(eights[0].s##which, eights[1].s##which), eighth + which)
#endif

#define ADD_RUN(Number, sums, first, end) \
    if (SHAPE(whole_runs) || (end) == RUN) { \
        UNROLL for (uint eighth = 0; eighth < RUN; eighth += 8) { \
            Number##8 eights[ITEM_CHANNELS]; \
            UNROLL for (uint part = 0; part < ITEM_CHANNELS; part++) \
                eights[part] = EIGHT_##Number(16 * (part * terms + done + eighth)); \
            ADD_OF_EIGHT(Number, sums, 0); ADD_OF_EIGHT(Number, sums, 1); ADD_OF_EIGHT(Number, sums, 2); \
            ADD_OF_EIGHT(Number, sums, 3); ADD_OF_EIGHT(Number, sums, 4); ADD_OF_EIGHT(Number, sums, 5); \
            ADD_OF_EIGHT(Number, sums, 6); ADD_OF_EIGHT(Number, sums, 7); \
        } \
    } else ADD_SINGLY(Number, sums, first, end)
#else
#define WIDTH_ATTRIBUTE
#define SUB_GROUP_SIZE get_sub_group_size()
// A lane's channels are neighbours.
#define FIRST_OWN (piece / PIECES_DOWN * width + lane) * ITEM_CHANNELS
#define KEEP(sums, address) *(__local VECTOR(float) *)(address) = sums
#if HALVES
#define WEIGHTS_float(index) VECTOR(vloada_half)(0, (__global const half *)blocks + (index))
#else
#define WEIGHTS_float(index) *(__global const VECTOR(float) *)(blocks + (index))
#endif
#define WEIGHTS_half(index) *(__global const VECTOR(half) *)((__global const half *)blocks + (index))
#define FETCH FETCH_SINGLY

// Four terms' weights are on their way at once.
#define ADD_RUN(Number, sums, first, end) { \
        uint next = (first); \
        for (; next + 4 <= (end); next += 4) { \
            VECTOR(Number) four[4]; \
            UNROLL for (uint term = 0; term < 4; term++) four[term] = WEIGHTS_##Number(own + 16 * (done + next + term)); \
            UNROLL for (uint term = 0; term < 4; term++) ADD_TERM(sums, four[term], next + term); \
        } \
        ADD_SINGLY(Number, sums, next, end) \
    }
#endif

WIDTH_ATTRIBUTE
KERNEL convolution_sub_groups(__global const float *restrict source, __global const float *restrict weights,
                              __global const float *restrict residual, __global float *restrict target,
                              const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, residual); PLACE(3, target);
    __local float4 finished[TILE_PIXELS * TILE_QUADS];
    const uint channels = SHAPE(channels), groups = SHAPE(groups), padded = (channels + 31) & ~31u;
    const uint terms = SHAPE(window_height) * SHAPE(window_width) * SHAPE(source_channels);
    const uint panels = (channels + TILE_CHANNELS - 1) / TILE_CHANNELS, rest = GROUP / panels;
    const uint first_channel = (GROUP - rest * panels) * TILE_CHANNELS, group = rest % groups;
    const uint first_pixel = rest / groups * TILE_PIXELS, columns = LEAST(padded - first_channel, TILE_CHANNELS);
    __global const float *blocks = weights + ((group * padded + first_channel) * terms >> HALVES);
    __global const float *biases = weights + (groups * padded * terms >> HALVES) + group * padded;

    const uint width = SUB_GROUP_SIZE, lane = get_sub_group_local_id();
    const uint pieces = PIECES_DOWN * ((columns + width * ITEM_CHANNELS - 1) / (width * ITEM_CHANNELS));
    for (uint piece = get_sub_group_id(); piece < pieces; piece += get_num_sub_groups()) {
        // A lane with no channels must still fetch its terms, and so repeats another's sums.
        const uint line = piece % PIECES_DOWN * ITEM_PIXELS, column = FIRST_OWN, read = column < columns ? column : 0;
        const uint own = read / 16 * 16 * terms + read % 16;
        int tops[ITEM_PIXELS], lefts[ITEM_PIXELS], corners[ITEM_PIXELS];
        VECTOR(float) sums[ITEM_PIXELS];
        EACH_PLACE {
            const Pixel pixel = pixel_at(LEAST(first_pixel + line + place, arguments.pixels - 1), arguments.height, arguments.width);
            tops[place] = pixel.y * SHAPE(stride_y) - arguments.top, lefts[place] = pixel.x * SHAPE(stride_x) - arguments.left;
            corners[place] = POSITION(arguments.source, pixel.image, tops[place], lefts[place]) + group * SHAPE(source_channels);
            sums[place] = 0.0f;
        }

        bool is_done = false;
#if HALF_ARITHMETIC
        if (SHAPE(half_source)) {
            _Pragma("nounroll") for (uint done = 0; done < terms; done += width) {
                half values[ITEM_PIXELS];
                FETCH(half)
                const uint count = LEAST(terms - done, width);
                for (uint first = 0; first < count; first += RUN) {
                    VECTOR(half) run[ITEM_PIXELS];
                    EACH_PLACE run[place] = 0;
                    ADD_RUN(half, run, first, LEAST(first + RUN, count))
                    EACH_PLACE sums[place] += CONVERT(float, run[place]);
                }
            }
            VECTOR(float) overall = 0.0f;
            EACH_PLACE overall += sums[place];
            is_done = sub_group_all(isfinite(dot(overall, (VECTOR(float))1.0f)));
            if (!is_done) EACH_PLACE sums[place] = 0.0f;
        }
#endif
        if (!is_done) _Pragma("nounroll") for (uint done = 0; done < terms; done += width) {
            float values[ITEM_PIXELS];
            FETCH(float)
            ADD_RUN(float, sums, 0, LEAST(terms - done, width))
        }
        if (column < columns) EACH_PLACE KEEP(sums[place], (__local float *)finished + (line + place) * TILE_CHANNELS + column);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    _Pragma("nounroll") for (uint index = LANE; index < TILE_PIXELS * TILE_QUADS; index += GROUP_SIZE) {
        const uint number = first_pixel + index / TILE_QUADS;
        const Pixel pixel = pixel_at(number, arguments.height, arguments.width);
        if (number < arguments.pixels) FINISH(finished[index], pixel, first_channel + 4 * (index % TILE_QUADS))
    }
}
