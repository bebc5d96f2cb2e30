// convolution_tensor_cores, for NVIDIA's GPUs from Ampere on: the product of convolution_tiles in halves, summed in floats.
// Its OpenCL has no halves, but takes PTX. A work-group takes TILE_PIXELS by TILE_CHANNELS, and a warp WARP_PIXELS by
// WARP_CHANNELS. DEPTH terms at a time pass through local memory, with STAGES - 1 such steps on their way. With
// SLICES > 1, that many warps share each sum.
// A chunk is 8 halves. Chunks are shuffled within local memory, so that a fragment's rows lie on different banks.
// `even_results` says that the pixels of the target and the residual are evenly spaced. `is_pointwise` says that the
// source's are too, and that each is the whole of its window.

#define OWN_ARGUMENTS aligned_source, aligned_results, even_results, is_pointwise
#include "network/convolution.cl"

#define CHUNKS (DEPTH / 8)
#define ACROSS (TILE_CHANNELS / WARP_CHANNELS)
#define DOWN (TILE_PIXELS / WARP_PIXELS)
#define FRAGMENTS (WARP_PIXELS / 16)
#define BLOCKS (WARP_CHANNELS / 16)
#define VALUE_CHUNKS (TILE_PIXELS * CHUNKS)
#define WEIGHT_CHUNKS (TILE_CHANNELS * CHUNKS)
#define STAGE (VALUE_CHUNKS + WEIGHT_CHUNKS)
#define VALUE_LOADS ((VALUE_CHUNKS + GROUP_SIZE - 1) / GROUP_SIZE)
#define WEIGHT_LOADS ((WEIGHT_CHUNKS + GROUP_SIZE - 1) / GROUP_SIZE)
#define VALUE_AT(pixel, chunk) ((pixel) * CHUNKS + ((chunk) ^ (CHUNKS < 8 ? (pixel) / 2 % 4 : (pixel) % 8)))
// In a block of 16 channels, each term has two chunks.
#define WEIGHT_AT(index) (VALUE_CHUNKS + ((index) ^ ((index) / 8 % 2)))
// The sums leave through local memory, one fragment of each warp at a time, so that stores are whole.
#define TILE_QUADS (TILE_CHANNELS / 4)
#define SUM_ROW (TILE_QUADS + 2)
#define PASS_QUADS (16 * DOWN * TILE_QUADS)
#define PASS_LOADS ((PASS_QUADS + GROUP_SIZE - 1) / GROUP_SIZE)

// A pointer to local memory, cut to 32 bits, is what PTX calls a shared address.
INLINE uint address_of(__local const uint4 *chunk) { return (uint)(ulong)chunk; }

// Or fills it with zeros, and then `from` may point anywhere. Going through the first-level cache is no faster.
INLINE void start_copy(uint to, __global const void *from, bool is_present) {
    const uint bytes = is_present ? 16 : 0;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

#define LOAD_FRAGMENT(form, parts, address) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3]) : "r"(address) : "memory")

#define EACH_VALUE_LOAD \
    UNROLL for (uint load = 0; load < VALUE_LOADS; load++) if (FITS(LANE + load * GROUP_SIZE, VALUE_CHUNKS))
#define OWN_CHUNK(load) (stage + VALUE_AT((LANE + (load) * GROUP_SIZE) / CHUNKS, LANE % CHUNKS))

#ifdef SPECIALISED
#define PAIRS_LOOP UNROLL
#define HAS_MASKS (FIXED_window_height * FIXED_window_width < 32)
#else
#define PAIRS_LOOP _Pragma("nounroll")
#define HAS_MASKS 0
#endif

// Finding addresses takes as long as multiplying, so a small window has a bit for each tap that lies on the source.
#define IS_THERE(term, load) \
    (SHAPE(is_pointwise) ? (term) < terms : HAS_MASKS ? (masks[load] >> LEAST(tap, 31u) & 1) != 0 : PRESENT(term, load))

// Past the last step it fetches zeros, which spares the loop a branch.
#define FETCH(step, stage_number) { \
        const uint first_term = (step) * DEPTH, term = first_term + 8 * (LANE % CHUNKS), stage = (stage_number) * STAGE; \
        UNROLL for (uint load = 0; load < WEIGHT_LOADS; load++) { \
            const uint index = LANE + load * GROUP_SIZE, block = index / (2 * DEPTH), chunk = index % (2 * DEPTH); \
            const int left = 16 * block < spare ? (int)(2 * terms) - (int)chunk : 0; \
            if (FITS(index, WEIGHT_CHUNKS)) \
                start_copy(base + 16 * (stage + WEIGHT_AT(index)), blocks + (block * 2 * terms + chunk) + 2 * first_term, \
                           (int)(2 * first_term) < left); \
        } \
        if (SHAPE(aligned_source) && SHAPE(half_source)) { \
            LOCATE(term); \
            EACH_VALUE_LOAD start_copy(base + 16 * OWN_CHUNK(load), \
                                       (__global const half *)source + (corners[load] + from_corner), IS_THERE(term, load)); \
        } else if (SHAPE(aligned_source)) { \
            LOCATE(term); \
            EACH_VALUE_LOAD { \
                float8 values = 0.0f; \
                if (IS_THERE(term, load)) \
                    values = (float8)(load_four(source, corners[load] + from_corner, false), \
                                      load_four(source, corners[load] + from_corner + 4, false)); \
                shared[OWN_CHUNK(load)] = \
                    (uint4)(narrowed(values.s01), narrowed(values.s23), narrowed(values.s45), narrowed(values.s67)); \
            } \
        } else if (first_term < terms) { \
            PAIRS_LOOP for (uint pair = 0; pair < 4; pair++) { \
                float values[VALUE_LOADS][2]; \
                UNROLL for (uint part = 0; part < 2; part++) { \
                    const uint own = term + 2 * pair + part; \
                    LOCATE(own); \
                    EACH_VALUE_LOAD values[load][part] = \
                        IS_THERE(own, load) ? load_one(source, corners[load] + from_corner, SHAPE(half_source)) : 0.0f; \
                } \
                EACH_VALUE_LOAD((__local uint *)(shared + OWN_CHUNK(load)))[pair] = \
                    narrowed((float2)(values[load][0], values[load][1])); \
            } \
        } \
    }

KERNEL convolution_tensor_cores(__global const float *restrict source, __global const float *restrict weights,
                                __global const float *restrict residual, __global float *restrict target,
                                const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, residual); PLACE(3, target);
    // Without this alignment the copies into it are much slower.
    __local uint4 shared[GREATEST(STAGES * STAGE, SLICES * 16 * DOWN * SUM_ROW)] __attribute__((aligned(128)));
    const uint channels = SHAPE(channels), groups = SHAPE(groups), padded = (channels + 31) & ~31u;
    const uint terms = SHAPE(window_height) * SHAPE(window_width) * SHAPE(source_channels);
    const uint panels = (channels + TILE_CHANNELS - 1) / TILE_CHANNELS, rest = GROUP / panels;
    const uint first_channel = (GROUP - rest * panels) * TILE_CHANNELS, spare = padded - first_channel;
    const uint group = rest % groups, first_pixel = rest / groups * TILE_PIXELS;
    const uint steps = (terms + DEPTH - 1) / DEPTH, base = address_of(shared);
    __global const uint4 *blocks = (__global const uint4 *)(weights + (group * padded + first_channel) / 2 * terms);
    __global const float *biases = weights + groups * padded / 2 * terms + group * padded;
    FIND_CORNERS(VALUE_LOADS, CHUNKS)
    uint masks[VALUE_LOADS];
    UNROLL for (uint load = 0; load < VALUE_LOADS; load++) {
        const uint number = LEAST(first_pixel + (LANE + load * GROUP_SIZE) / CHUNKS, arguments.pixels - 1);
        if (SHAPE(is_pointwise)) corners[load] = POSITION(arguments.source, 0, 0, number) + group * SHAPE(source_channels);
        masks[load] = 0;
#if HAS_MASKS
        uint in_row = 0;
        UNROLL for (int column = 0; column < FIXED_window_width; column++)
            in_row |= ((uint)(lefts[load] + column * FIXED_dilation_x) < (uint)arguments.source_width) << column;
        UNROLL for (int row = 0; row < FIXED_window_height; row++)
            if ((uint)(tops[load] + row * FIXED_dilation_y) < (uint)arguments.source_height)
                masks[load] |= in_row << row * FIXED_window_width;
#endif
    }

    const uint warp = LANE / 32, lane = LANE % 32;
    const uint column = warp % ACROSS, line = warp / ACROSS % DOWN, slice = warp / (ACROSS * DOWN);
    float sums[FRAGMENTS][2 * BLOCKS][4];
    UNROLL for (uint fragment = 0; fragment < FRAGMENTS; fragment++)
        UNROLL for (uint eight = 0; eight < 2 * BLOCKS; eight++)
            UNROLL for (uint part = 0; part < 4; part++) sums[fragment][eight][part] = 0.0f;

    _Pragma("nounroll") for (uint step = 0; step < STAGES - 1; step++) {
        FETCH(step, step)
        asm volatile("cp.async.commit_group;" ::: "memory");
    }
    _Pragma("nounroll") for (uint step = 0, reading = 0, filling = STAGES - 1; step < steps; step++) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint ready = base + reading * (16 * STAGE);
        UNROLL for (uint turn = 0; turn < DEPTH / 16 / SLICES; turn++) {
            const uint sixteen = turn * SLICES + slice;
            uint values[FRAGMENTS][4], factors[BLOCKS][4];
            UNROLL for (uint fragment = 0; fragment < FRAGMENTS; fragment++) {
                const uint pixel = line * WARP_PIXELS + 16 * fragment + lane % 16;
                LOAD_FRAGMENT("", values[fragment], ready + 16 * VALUE_AT(pixel, 2 * sixteen + lane / 16));
            }
            UNROLL for (uint block = 0; block < BLOCKS; block++) {
                const uint index = 2 * ((column * BLOCKS + block) * DEPTH + 16 * sixteen + lane % 16) + lane / 16;
                LOAD_FRAGMENT(".trans", factors[block], ready + 16 * WEIGHT_AT(index));
            }
            if (turn == 0) {
                FETCH(step + STAGES - 1, filling)
                asm volatile("cp.async.commit_group;" ::: "memory");
            }
            UNROLL for (uint fragment = 0; fragment < FRAGMENTS; fragment++) {
                UNROLL for (uint block = 0; block < BLOCKS; block++) {
                    MULTIPLY(sums[fragment][2 * block], values[fragment], factors[block][0], factors[block][1]);
                    MULTIPLY(sums[fragment][2 * block + 1], values[fragment], factors[block][2], factors[block][3]);
                }
            }
        }
        filling = reading;
        reading = reading + 1 == STAGES ? 0 : reading + 1;
    }
    asm volatile("cp.async.wait_all;" ::: "memory");

    __local float4 *quads = (__local float4 *)shared;
    const uint channel = first_channel + 4 * (LANE % TILE_QUADS);
    const float4 bias = channel < channels ? *(__global const float4 *)(biases + channel) : (float4)0.0f;
    UNROLL for (uint fragment = 0; fragment < FRAGMENTS; fragment++) {
        Pixel pixels[PASS_LOADS];
        float4 residuals[PASS_LOADS];
        bool is_wanted[PASS_LOADS];
        UNROLL for (uint load = 0; load < PASS_LOADS; load++) {
            const uint index = LANE + load * GROUP_SIZE, row = index / TILE_QUADS;
            const uint number = first_pixel + row / 16 * WARP_PIXELS + 16 * fragment + row % 16;
            pixels[load] = SHAPE(even_results) ? (Pixel){0, 0, number} : pixel_at(number, arguments.height, arguments.width);
            is_wanted[load] = FITS(index, PASS_QUADS) && number < arguments.pixels && channel < channels;
            residuals[load] = is_wanted[load] ? RESIDUAL(pixels[load], channel) : (float4)0.0f;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (uint eight = 0; eight < 2 * BLOCKS; eight++) {
            __local float2 *pair = (__local float2 *)(quads + ((slice * DOWN + line) * 16 + lane / 4) * SUM_ROW) +
                                   column * (WARP_CHANNELS / 2) + 4 * eight + lane % 4;
            pair[0] = (float2)(sums[fragment][eight][0], sums[fragment][eight][1]);
            pair[16 * SUM_ROW] = (float2)(sums[fragment][eight][2], sums[fragment][eight][3]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (uint load = 0; load < PASS_LOADS; load++) {
            if (!is_wanted[load]) continue;
            const uint row = (LANE + load * GROUP_SIZE) / TILE_QUADS;
            float4 sum = bias;
            UNROLL for (uint other = 0; other < SLICES; other++)
                sum += quads[(other * DOWN * 16 + row) * SUM_ROW + LANE % TILE_QUADS];
            FINISH_WITH(sum, residuals[load], pixels[load], channel)
        }
    }
}
