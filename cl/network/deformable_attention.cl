// deformable_attention: for each query, a weighted sum of bilinear samples from up to four levels of images.
// Beyond an image there are zeros, and -1 and 1 are the outer edges of its corner pixels.

#include "network/vectors.cl"

#define MAX_LEVELS 4
// A CPU works out where a point lies once for this many vectors of channels.
#define VECTORS (ALONE ? 4 : 1)
#define EACH_PART UNROLL for (int part = 0; part < VECTORS; part++) if (!part || channel + part * LANES < arguments.channels)

typedef struct {
    int points, height, width, row_step, coordinate_step, is_half;
    // Their `step` is between columns, and between points.
    Access images, grid;
} Level;

typedef struct {
    Outer outer;
    int rows;
    Divisor quads;
    int channels, is_in_quads, target_is_half;
    Access weights, target;
    Level levels[MAX_LEVELS];
} Deformable;

#define INPUT(name) __global const float *restrict name

KERNEL deformable_attention(INPUT(weights), INPUT(images0), INPUT(grid0), INPUT(images1), INPUT(grid1), INPUT(images2), INPUT(grid2),
                            INPUT(images3), INPUT(grid3), __global float *restrict target, const Deformable arguments, BYTE_OFFSETS) {
    PLACE(0, weights); PLACE(1, images0); PLACE(2, grid0); PLACE(3, images1); PLACE(4, grid1); PLACE(5, images2); PLACE(6, grid2);
    PLACE(7, images3); PLACE(8, grid3); PLACE(9, target);
    __global const float *images[MAX_LEVELS] = {images0, images1, images2, images3}, *grids[MAX_LEVELS] = {grid0, grid1, grid2, grid3};
    EACH_ROW(arguments.rows, arguments.quads, arguments.channels) {
        const Indices indices = indices_of(row, arguments.outer);
        for (int channel = least; channel < end; channel += VECTORS * LANES) {
            Floats sums[VECTORS];
            UNROLL for (int part = 0; part < VECTORS; part++) sums[part] = 0.0f;
            int weighed = row_start(arguments.weights, indices);
            // Indexing a table in the arguments would make a GPU copy them all to private memory.
            UNROLL for (int number = 0; number < MAX_LEVELS; number++) {
                const Level level = arguments.levels[number];
                const int origin = row_start(level.images, indices) + channel;
                int located = row_start(level.grid, indices);
                for (int point = 0; point < level.points; point++, located += level.grid.step, weighed += arguments.weights.step) {
                    const float x = within(((grids[number][located] + 1.0f) * level.width - 1.0f) * 0.5f, -2.0f, level.width + 1.0f);
                    const float y = within(((grids[number][located + level.coordinate_step] + 1.0f) * level.height - 1.0f) * 0.5f, -2.0f, level.height + 1.0f);
                    const int left = (int)x - ((int)x > x), top = (int)y - ((int)y > y);
                    const float weight = weights[weighed];
                    UNROLL for (int corner = 0; corner < 4; corner++) {
                        const int column = left + (corner & 1), line = top + (corner >> 1);
                        const float share = weight * (corner & 1 ? x - left : 1.0f - (x - left)) * (corner >> 1 ? y - top : 1.0f - (y - top));
                        // Reading whatever the place, a GPU has all four corners on their way at once.
                        const bool is_inside = (uint)column < (uint)level.width && (uint)line < (uint)level.height;
                        const int place = origin + (is_inside ? line * level.row_step + column * level.images.step : 0);
                        EACH_PART {
                            const Floats values = read_vector(images[number], place + part * LANES, 1, arguments.channels - channel - part * LANES,
                                                              arguments.is_in_quads, level.is_half);
                            sums[part] += share * (is_inside ? values : (Floats)0.0f);
                        }
                    }
                }
            }
            EACH_PART write_vector(sums[part], target, row_start(arguments.target, indices) + channel + part * LANES, 1,
                                   arguments.channels - channel - part * LANES, arguments.is_in_quads, arguments.target_is_half);
        }
    }
}
