// convolution_tiles, for GPUs: a matrix product of pixels by channels whose left side is never laid out.
// A work-group takes TILE_PIXELS by TILE_CHANNELS, and passes DEPTH terms at a time through local memory, fetching the
// next during the arithmetic. A work item sums ITEM_PIXELS by ITEM_CHANNELS. With SLICES > 1, that many work items
// share each sum, which keeps a GPU busy on deep layers with few pixels.
// Weights are as in convolution_rows.

#define OWN_ARGUMENTS aligned_source, aligned_results
#include "network/convolution.cl"

#define QUADS (DEPTH / 4)
#define ACROSS (TILE_CHANNELS / ITEM_CHANNELS)
#define DOWN (TILE_PIXELS / ITEM_PIXELS)
#define ITEM_QUADS (ITEM_CHANNELS / 4)
#define TILE_QUADS (TILE_CHANNELS / 4)
// The padding keeps neighbouring work items on different banks.
#define VALUE_ROW (TILE_PIXELS + (QUADS < 8 ? 8 / QUADS : 1))
#define WEIGHT_BLOCK (4 * DEPTH + 4)
#define STAGE (QUADS * VALUE_ROW + TILE_CHANNELS / 16 * WEIGHT_BLOCK)
#define LOCAL_BYTES (16 * GREATEST(STAGES * STAGE, SLICES > 1 ? SLICES * TILE_PIXELS * TILE_QUADS : 0))
#define VALUE_LOADS ((TILE_PIXELS * QUADS + GROUP_SIZE - 1) / GROUP_SIZE)
#define WEIGHT_LOADS ((DEPTH * TILE_QUADS + GROUP_SIZE - 1) / GROUP_SIZE)

#define FETCH_ONE(part, term) { \
        LOCATE(term); \
        UNROLL for (uint load = 0; load < VALUE_LOADS; load++) \
            values[load].part = \
                PRESENT(term, load) ? load_one(source, corners[load] + from_corner, SHAPE(half_source)) : 0.0f; \
    }

#define FETCH(first_term) { \
        const uint term = (first_term) + 4 * (LANE % QUADS); \
        if (SHAPE(aligned_source)) { \
            LOCATE(term); \
            UNROLL for (uint load = 0; load < VALUE_LOADS; load++) \
                values[load] = PRESENT(term, load) ? load_four(source, corners[load] + from_corner, SHAPE(half_source)) \
                                                   : (float4)0.0f; \
        } else { \
            FETCH_ONE(x, term) FETCH_ONE(y, term + 1) FETCH_ONE(z, term + 2) FETCH_ONE(w, term + 3) \
        } \
        UNROLL for (uint load = 0; load < WEIGHT_LOADS; load++) { \
            const uint index = LANE + load * GROUP_SIZE, block = index / (4 * DEPTH); \
            const uint quad = 4 * (first_term) + index % (4 * DEPTH); \
            const bool present = FITS(index, DEPTH * TILE_QUADS) && quad < 4 * terms && 16 * block < spare; \
            factors[load] = present ? load_four(blocks, 4 * (block * 4 * terms + quad), true) : (float4)0.0f; \
        } \
    }

KERNEL convolution_tiles(__global const float *restrict source, __global const float *restrict weights,
                         __global const float *restrict residual, __global float *restrict target,
                         const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, residual); PLACE(3, target);
    LOCAL_MEMORY(memory, LOCAL_BYTES);
    __local float4 *shared = (__local float4 *)memory;
    const uint channels = SHAPE(channels), groups = SHAPE(groups), padded = (channels + 31) & ~31u;
    const uint terms = SHAPE(window_height) * SHAPE(window_width) * SHAPE(source_channels);
    const uint panels = (channels + TILE_CHANNELS - 1) / TILE_CHANNELS, rest = GROUP / panels;
    const uint first_channel = (GROUP - rest * panels) * TILE_CHANNELS, spare = padded - first_channel;
    const uint group = rest % groups, first_pixel = rest / groups * TILE_PIXELS;
    __global const float *blocks = weights + ((group * padded + first_channel) * terms >> HALVES);
    __global const float *biases = weights + (groups * padded * terms >> HALVES) + group * padded;
    FIND_CORNERS(VALUE_LOADS, QUADS)

    const uint column = LANE % ACROSS, line = LANE / ACROSS % DOWN, slice = LANE / (ACROSS * DOWN);
    float4 sums[ITEM_PIXELS][ITEM_QUADS], values[VALUE_LOADS], factors[WEIGHT_LOADS];
    UNROLL for (uint pixel = 0; pixel < ITEM_PIXELS; pixel++)
        UNROLL for (uint part = 0; part < ITEM_QUADS; part++) sums[pixel][part] = 0.0f;

    AWAIT_INPUTS();
    FETCH(0)
    _Pragma("nounroll") for (uint done = 0; done < terms; done += DEPTH) {
        __local float4 *tile = shared + done / DEPTH % STAGES * STAGE, *kept_weights = tile + QUADS * VALUE_ROW;
        UNROLL for (uint load = 0; load < VALUE_LOADS; load++) {
            const uint index = LANE + load * GROUP_SIZE;
            if (FITS(index, TILE_PIXELS * QUADS)) tile[index % QUADS * VALUE_ROW + index / QUADS] = values[load];
        }
        UNROLL for (uint load = 0; load < WEIGHT_LOADS; load++) {
            const uint index = LANE + load * GROUP_SIZE;
            if (FITS(index, DEPTH * TILE_QUADS))
                kept_weights[index / (4 * DEPTH) * WEIGHT_BLOCK + index % (4 * DEPTH)] = factors[load];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (done + DEPTH < terms) FETCH(done + DEPTH)
        UNROLL for (uint turn = 0; turn < QUADS / SLICES; turn++) {
            const uint quad = turn * SLICES + slice;
            float4 four[ITEM_PIXELS];
            UNROLL for (uint pixel = 0; pixel < ITEM_PIXELS; pixel++)
                four[pixel] = tile[quad * VALUE_ROW + line + pixel * DOWN];
            UNROLL for (uint part = 0; part < ITEM_QUADS; part++) {
                const uint which = column + part * ACROSS;
                __local const float4 *rows = kept_weights + which / 4 * WEIGHT_BLOCK + which % 4 + 16 * quad;
                const float4 x = rows[0], y = rows[4], z = rows[8], w = rows[12];
                UNROLL for (uint pixel = 0; pixel < ITEM_PIXELS; pixel++) {
                    sums[pixel][part] = four[pixel].x * x + sums[pixel][part];
                    sums[pixel][part] = four[pixel].y * y + sums[pixel][part];
                    sums[pixel][part] = four[pixel].z * z + sums[pixel][part];
                    sums[pixel][part] = four[pixel].w * w + sums[pixel][part];
                }
            }
        }
#if STAGES == 1
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }

#if SLICES == 1
    UNROLL for (uint place = 0; place < ITEM_PIXELS; place++) {
        const uint number = first_pixel + line + place * DOWN;
        const Pixel pixel = pixel_at(number, arguments.height, arguments.width);
        if (number < arguments.pixels) {
            UNROLL for (uint part = 0; part < ITEM_QUADS; part++)
                FINISH(sums[place][part], pixel, first_channel + 4 * (column + part * ACROSS))
        }
    }
#else
#if STAGES > 1
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    UNROLL for (uint place = 0; place < ITEM_PIXELS; place++)
        UNROLL for (uint part = 0; part < ITEM_QUADS; part++)
            shared[(slice * TILE_PIXELS + line + place * DOWN) * TILE_QUADS + column + part * ACROSS] = sums[place][part];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint index = LANE; index < TILE_PIXELS * TILE_QUADS; index += GROUP_SIZE) {
        float4 sum = shared[index];
        UNROLL for (uint other = 1; other < SLICES; other++) sum += shared[other * TILE_PIXELS * TILE_QUADS + index];
        const uint number = first_pixel + index / TILE_QUADS;
        const Pixel pixel = pixel_at(number, arguments.height, arguments.width);
        if (number < arguments.pixels) FINISH(sum, pixel, first_channel + 4 * (index % TILE_QUADS))
    }
#endif
}
