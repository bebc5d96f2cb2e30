// winograd, for CPUs: a 3x3 convolution of stride 1 by F(4x4, 3x3), with the points 0, ±NEAR, ±FAR and infinity.
// A work item takes `chunk` tiles at a time. It transforms their source into its `scratch_floats`, and then for
// each panel of channels takes 36 matrix products and transforms those back. `splits` work items share the panels.
// Both counts of channels are multiples of 16. Weights are [blocks of 16 channels, 36, depth, 16], and then the biases.

#define OWN_ARGUMENTS chunk, splits, scratch_floats
#define WIDEST_LANES
#include "network/window.cl"
#include "network/winograd_points.cl"

#define PANEL 32
#define ROWS (LANES / 2)
#define STORE(address) *(__global LooseFloats *)(address)

// A loop to `vectors` would be compiled before that is known, and the sums would then be kept in memory.
#define EACH_PART EACH_OF(part, 2) if (part < vectors)

// ROWS tiles by `vectors` of channels. The tiles' values are [depth / 16, chunk, 16].
INLINE void multiply(__global float *products, __global const float *values, __global const float *weights, long depth,
                     long chunk, const int vectors, bool fetches) {
    const long next_vector = LANES == 16 ? 36 * 16 * depth : 8, ahead = fetches ? 16 * depth : 0;
    Floats sums[ROWS][2];
    EACH_OF(row, ROWS) EACH_PART sums[row][part] = 0.0f;
    _Pragma("nounroll") for (long done = 0; done < depth; done += 16, values += 16 * chunk) {
        _Pragma("unroll 4") for (long term = 0; term < 16; term++, weights += 16) {
            EACH_PART {
                const Floats factors = LOAD(weights + part * next_vector);
                if (LANES == 16 || !part) PREFETCH(weights + part * next_vector + ahead, 2);
                EACH_OF(row, ROWS) sums[row][part] = values[16 * row + term] * factors + sums[row][part];
            }
        }
    }
    EACH_OF(row, ROWS) EACH_PART STORE(products + row * PANEL + part * LANES) = sums[row][part];
}

KERNEL winograd(__global const float *restrict source, __global const float *restrict weights,
                __global const float *restrict residual, __global float *restrict target, __global float *restrict scratch,
                const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, weights); PLACE(2, residual); PLACE(3, target); PLACE(4, scratch);
    const int depth = SHAPE(source_channels), channels = SHAPE(channels), chunk = arguments.chunk;
    const int height = arguments.height.value, width = arguments.width.value, down = (height + 3) / 4, across = (width + 3) / 4;
    const int tiles = arguments.pixels / (height * width) * down * across, runs = (tiles + ROWS - 1) / ROWS;
    const int splits = arguments.splits, split = GROUP % splits, shares = GROUPS / splits, share = GROUP / splits;
    const int panels = (channels + PANEL - 1) / PANEL, end = LEAST((long)runs * (share + 1) / shares * ROWS, tiles);
    // The padding spreads the 36 places over the cache's sets.
    const long value_plane = chunk * depth + 16, product_plane = chunk * PANEL + 16;
    __global float *values = scratch + (long)GROUP * arguments.scratch_floats, *products = values + 36 * value_plane;
    __global const float *biases = weights + 36L * depth * channels;

    for (int first = (long)runs * share / shares * ROWS; first < end; first += chunk) {
        const int count = LEAST(end - first, chunk), rounded = (count + ROWS - 1) / ROWS * ROWS;
        Pixel corners[24];
        for (int tile = 0; tile < rounded; tile++) {
            // A short run repeats its last tile.
            const Pixel pixel = corners[tile] = corner_of(first + LEAST(tile, count - 1), down, across);
            const int top = pixel.y - arguments.top, left = pixel.x - arguments.left;
            const bool inside = ON_SOURCE(top, left) && ON_SOURCE(top + 5, left + 5);
            const long row_step = arguments.source.row_step, column_step = arguments.source.column_step;
            __global const float *corner = source + POSITION(arguments.source, pixel.image, (long)top, (long)left);
            _Pragma("nounroll") for (int channel = 0; channel < depth; channel += LANES) {
                Floats patch[36];
                _Pragma("nounroll") for (int y = 0; y < 6; y++) {
                    __global const float *line = corner + y * row_step + channel;
                    if (inside) EACH_OF(x, 6) patch[6 * y + x] = LOAD(line + x * column_step);
                    else EACH_OF(x, 6) patch[6 * y + x] = ON_SOURCE(top + y, left + x) ? LOAD(line + x * column_step) : (Floats)0.0f;
                    transform(patch + 6 * y, 1);
                }
                __global float *place = values + ((channel & ~15) * chunk + 16 * tile + channel % 16);
                _Pragma("nounroll") for (int x = 0; x < 6; x++, place += value_plane) {
                    Floats column[6];
                    EACH_OF(y, 6) column[y] = patch[6 * y + x];
                    transform(column, 1);
                    EACH_OF(y, 6) STORE(place + 6 * y * value_plane) = column[y];
                }
            }
        }

        for (int panel = panels * split / splits; panel < panels * (split + 1) / splits; panel++) {
            const int first_channel = panel * PANEL, some = LEAST(channels - first_channel, PANEL);
            for (int lane = 0; lane < some; lane += 2 * LANES) {
                for (long place = 0; place < 36; place++) {
                    __global const float *block = weights + (36L * (first_channel + lane) + 16 * place) * depth;
                    for (int tile = 0; tile < count; tile += ROWS) {
                        __global float *result = products + (place * product_plane + tile * PANEL + lane);
                        __global const float *left = values + (place * value_plane + 16 * tile);
                        if (lane + LANES < some) multiply(result, left, block, depth, chunk, 2, !tile);
                        else multiply(result, left, block, depth, chunk, 1, !tile);
                    }
                }
            }
            for (int tile = 0; tile < count; tile++) {
                const Pixel pixel = corners[tile];
                const int rows = LEAST(height - pixel.y, 4), columns = LEAST(width - pixel.x, 4);
                _Pragma("nounroll") for (int lane = 0; lane < some; lane += LANES) {
                    const int channel = first_channel + lane;
                    __global const float *place = products + (tile * PANEL + lane);
                    Floats patch[24];
                    _Pragma("nounroll") for (int x = 0; x < 6; x++, place += product_plane) {
                        Floats column[6];
                        EACH_OF(y, 6) column[y] = LOAD(place + 6 * y * product_plane);
                        transform_back(column, 1);
                        EACH_OF(y, 4) patch[6 * y + x] = column[y];
                    }
                    _Pragma("nounroll") for (int y = 0; y < rows; y++) {
                        transform_back(patch + 6 * y, 1);
                        PLACES_LOOP for (int x = 0; x < 4; x++) {
                            if (x >= columns) break;
                            Floats result = patch[6 * y + x] + LOAD(biases + channel), added = 0.0f;
                            if (SHAPE(adds))
                                added = LOAD(residual + POSITION(arguments.residual, pixel.image, pixel.y + y, pixel.x + x) + channel);
                            result = WITH_EPILOGUE(activated, result, added);
                            STORE(target + POSITION(arguments.target, pixel.image, pixel.y + y, pixel.x + x) + channel) = result;
                        }
                    }
                }
            }
        }
    }
}
