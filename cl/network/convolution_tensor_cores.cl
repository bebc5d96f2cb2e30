// convolution_tensor_cores, for NVIDIA's GPUs from Ampere on: the product of convolution_tiles in halves, summed in floats.
// A work-group takes TILE_PIXELS by TILE_CHANNELS, and a warp WARP_PIXELS by WARP_CHANNELS. DEPTH terms at a time pass
// through one of STAGES parts of local memory. With SLICES > 1, that many warps share each sum.
// With SPLITS > 1, that many work-groups share the steps of a tile, and each writes to a target of its own for sum_splits.
// With RUNNING, a warpgroup leaves one step's products running while it starts the next.
// With FROM_REGISTERS, the sums start from the biases, and are stored without passing through local memory.
// `aligned_results` is about whole chunks here. `even_results` says that the pixels of the target and the residual are
// evenly spaced. `is_pointwise` says that the source's are too, and that each is the whole of its window.

#define OWN_ARGUMENTS aligned_source, aligned_results, even_results, is_pointwise
#include "network/convolution.cl"
#include "network/tensor_cores.cl"

#define ACROSS (TILE_CHANNELS / WARP_CHANNELS)
#define DOWN (TILE_PIXELS / WARP_PIXELS)
#define PASS_ROWS (16 * DOWN)
#define FRAGMENTS (WARP_PIXELS / 16)
#define BLOCKS (WARP_CHANNELS / 16)
#define IN_WARPGROUPS (WARPGROUPS && DOWN % 4 == 0)
#define AHEAD (STAGES - 1 - RUNNING)
#define WEIGHT_CHUNKS (TILE_CHANNELS * DEPTH / 8)
#define STAGE (VALUE_CHUNKS + WEIGHT_CHUNKS)
#define IS_CHANNEL(channel) (channels % TILE_CHANNELS == 0 || (channel) < channels)
#define WEIGHT_LOADS ((WEIGHT_CHUNKS + GROUP_SIZE - 1) / GROUP_SIZE)

#if PATCH_WIDTH
#include "network/source_patches.cl"
#else
#include "network/source_rows.cl"
#endif

#define FETCH_WEIGHTS(step, stage_number) \
    EACH_OF(load, WEIGHT_LOADS) { \
        const uint index = LANE + load * GROUP_SIZE, block = index / (2 * DEPTH), chunk = index % (2 * DEPTH); \
        const bool is_present = (padded % TILE_CHANNELS == 0 || 16 * block < spare) && \
                                (terms % DEPTH == 0 || 2 * DEPTH * (step) + chunk < 2 * terms); \
        if (FITS(index, WEIGHT_CHUNKS)) \
            start_copy(base + 16 * ((stage_number) * STAGE + VALUE_CHUNKS + SWIZZLED(index)), \
                       blocks + (block * 2 * terms + chunk) + 2 * DEPTH * (step), is_present); \
    }

// SiLU, and GELU to within 3e-5, which is for a target of halves. Their usual forms take twice the instructions.
INLINE float gated(float value, bool is_gelu) {
    const float square = fmin(value * value, 36.0f);
    const float slope = is_gelu ? -2.3011008f + square * (-0.10679439f + square * 1.0172954e-3f) : -1.44269504f;
    return value * reciprocal(1.0f + power_of_two(value * slope));
}

INLINE float4 quickly_activated(float4 values, const Window arguments) {
    const bool is_gelu = SHAPE(activation) == GELU && SHAPE(half_target);
    if (!is_gelu && SHAPE(activation) != SILU) return activated_quad(values, SHAPE(activation), arguments.alpha, arguments.beta);
    return (float4)(gated(values.x, is_gelu), gated(values.y, is_gelu), gated(values.z, is_gelu), gated(values.w, is_gelu));
}

KERNEL convolution_tensor_cores(__global const float *restrict source, __global const float *restrict weights,
                                __global const float *restrict residual, __global float *restrict target,
                                const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, residual); PLACE(3, target);
    LOCAL_MEMORY(shared, LOCAL_BYTES);
    const uint channels = SHAPE(channels), groups = SHAPE(groups), padded = (channels + 31) & ~31u;
    const uint terms = SHAPE(window_height) * SHAPE(window_width) * SHAPE(source_channels);
    const uint panels = (channels + TILE_CHANNELS - 1) / TILE_CHANNELS, split = GROUP / (GROUPS / SPLITS) % SPLITS;
    const uint own_group = GROUP - split * (GROUPS / SPLITS), rest = own_group / panels;
    const uint first_channel = (own_group - rest * panels) * TILE_CHANNELS, spare = padded - first_channel;
    const uint group = rest % groups, tile = rest / groups;
    const uint all_steps = (terms + DEPTH - 1) / DEPTH, first_step = all_steps * split / SPLITS;
    const uint steps = all_steps * (split + 1) / SPLITS - first_step, base = address_of(shared + PATCH_CHUNKS);
    __global const uint4 *blocks = (__global const uint4 *)(weights + (group * padded + first_channel) / 2 * terms);
    __global const float *biases = weights + groups * padded / 2 * terms + group * padded;

    // The weights need not wait for earlier layers. The tiles of a panel share the job of asking for the rest of them.
    _Pragma("nounroll") for (uint step = 0; step < LEAST(AHEAD, steps); step++) FETCH_WEIGHTS(first_step + step, step)
    const uint lines = LEAST(spare, TILE_CHANNELS) * terms / 64, tiles = GROUPS / (groups * panels);
    if (steps > AHEAD)
        _Pragma("nounroll") for (uint line = (tile * SPLITS + split) * GROUP_SIZE + LANE; line < lines; line += tiles * GROUP_SIZE)
            prefetch_line(blocks + 8 * line);
    if (32 * LANE < LEAST(spare, TILE_CHANNELS)) prefetch_line(biases + first_channel + 32 * LANE);

    PREPARE_SOURCE()
    const uint warp = uniform(LANE / 32), lane = LANE % 32;
    const uint line = warp % DOWN, column = warp / DOWN % ACROSS, slice = SLICES > 1 ? warp / (DOWN * ACROSS) : 0;
    float sums[FRAGMENTS][2 * BLOCKS][4];
    EACH_OF(eight, 2 * BLOCKS) {
        const uint channel = first_channel + column * WARP_CHANNELS + 8 * eight + lane % 4 * 2;
        const float2 bias = FROM_REGISTERS && !split && IS_CHANNEL(channel) ? *(__global const float2 *)(biases + channel) : (float2)0.0f;
        EACH_OF(fragment, FRAGMENTS) EACH_OF(part, 4) sums[fragment][eight][part] = part % 2 ? bias.y : bias.x;
    }

    AWAIT_INPUTS();
    FETCH_PATCH()
    _Pragma("nounroll") for (uint step = 0; step < AHEAD; step++) {
        if (step < steps) FETCH_VALUES(first_step + step, step)
        END_STAGE();
    }
    if (SHAPE(adds) == ADDED_BEFORE || SHAPE(adds) == ADDED_AFTER) {
        const uint in_line = SHAPE(half_residual) ? 64 : 32, in_row = (TILE_CHANNELS + in_line - 1) / in_line;
        for (uint index = LANE; index < TILE_PIXELS * in_row; index += GROUP_SIZE) {
            const uint row = index / in_row, channel = first_channel + index % in_row * in_line;
            const Pixel pixel = PIXEL_OF(row);
            const int place = AT(arguments.residual, pixel) + group * channels + channel;
            if (IS_IN_TARGET(row) && channel < channels) prefetch_line(residual + (place >> SHAPE(half_residual)));
        }
    }

#define FETCH_AHEAD() { \
        if (step + AHEAD < steps) { \
            FETCH_WEIGHTS(first_step + step + AHEAD, filling) \
            FETCH_VALUES(first_step + step + AHEAD, filling) \
        } \
        END_STAGE(); \
    }
#if IN_WARPGROUPS
    EACH_OF(fragment, FRAGMENTS) PIN(sums[fragment], 2 * BLOCKS);
#endif
    _Pragma("nounroll") for (uint step = 0, reading = 0, filling = AHEAD; step < steps; step++) {
        const uint ready = base + reading * (16 * STAGE);
        AWAIT_STAGES(AHEAD - 1);
#if IN_WARPGROUPS
        if (!(SHAPE(aligned_source) && SHAPE(half_source))) SHOW_STORES_TO_PRODUCTS();
        barrier(CLK_LOCAL_MEM_FENCE);
        BEGIN_PRODUCTS();
        EACH_OF(turn, DEPTH / 16 / SLICES) EACH_OF(fragment, FRAGMENTS) {
            const uint sixteen = turn * SLICES + slice, pixel = fragment * PASS_ROWS + line / 4 * 64;
            const uint factors = ready + 16 * VALUE_CHUNKS + 32 * (column * BLOCKS * DEPTH + 16 * sixteen);
            MULTIPLY_STORED(WARP_CHANNELS, sums[fragment], VALUES_OF_WARPGROUP(pixel, sixteen), descriptor(factors, 32, 32 * DEPTH), 1);
        }
        COMMIT_PRODUCTS();
        FETCH_AHEAD()
        AWAIT_PRODUCTS(RUNNING);
#else
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_OF(turn, DEPTH / 16 / SLICES) {
            const uint sixteen = turn * SLICES + slice;
            uint values[FRAGMENTS][4], factors[BLOCKS][4];
            EACH_OF(fragment, FRAGMENTS) LOAD_FRAGMENT("", values[fragment], VALUES_OF_LANE(fragment * PASS_ROWS + 16 * line, sixteen));
            EACH_OF(block, BLOCKS) {
                const uint index = 2 * ((column * BLOCKS + block) * DEPTH + 16 * sixteen + lane % 16) + lane / 16;
                LOAD_FRAGMENT(".trans", factors[block], ready + 16 * (VALUE_CHUNKS + SWIZZLED(index)));
            }
            if (turn == 0) FETCH_AHEAD()
            EACH_OF(fragment, FRAGMENTS) EACH_OF(block, BLOCKS) {
                MULTIPLY(sums[fragment][2 * block], values[fragment], factors[block][0], factors[block][1]);
                MULTIPLY(sums[fragment][2 * block + 1], values[fragment], factors[block][2], factors[block][3]);
            }
        }
#endif
        filling = filling + 1 == STAGES ? 0 : filling + 1;
        reading = reading + 1 == STAGES ? 0 : reading + 1;
    }
#if IN_WARPGROUPS
    AWAIT_PRODUCTS(0);
    EACH_OF(fragment, FRAGMENTS) PIN(sums[fragment], 2 * BLOCKS);
#endif

    target += split * arguments.pixels * channels;
#if FROM_REGISTERS
#include "network/finish_from_registers.cl"
#else
#include "network/finish_in_local_memory.cl"
#endif
}
