// class_map, second launch: each pixel's best class after bilinear sampling, down the columns, as COCO's masks run.
// For each part and class, `tallies` has the number of pixels and the sum of their probabilities.

#include "detection/maps.cl"
#include "detection/activations.cl"

typedef struct {
    Map map;
    uint are_logits;
    // Probabilities are summed as whole numbers of 1 / units, since the order of the sum is not fixed.
    float units;
} Pixels;

#define BLENDED(rows, columns, values) \
    (rows.weights[0] * (columns.weights[0] * values[0] + columns.weights[1] * values[1]) + \
     rows.weights[1] * (columns.weights[0] * values[2] + columns.weights[1] * values[3]))

INLINE void tally_run(__global uint *tally, uint label, uint count, uint sum) {
    if (count) (void)ADD(&tally[2 * label], count), (void)ADD(&tally[2 * label + 1], sum);
}

KERNEL class_pixels(__global const float *restrict logits, __global const float *restrict geometry,
                    __global const uint *restrict winners, __global const float *restrict probabilities,
                    __global ushort *restrict classes, __global uint *restrict tallies, const Pixels arguments, BYTE_OFFSETS) {
    PLACE(0, logits); PLACE(1, geometry); PLACE(2, winners); PLACE(3, probabilities); PLACE(4, classes); PLACE(5, tallies);
    const Map map = arguments.map;
    for (uint part = GROUP; part < map.images * PARTS; part += GROUPS) {
        const uint image = part / PARTS, own = part % PARTS, first_cell = image * map.height * map.width;
        AXES(map, geometry, image);
        __global const float *planes = logits + first_cell * map.channels;
        __global ushort *labels = classes + image * map.capacity;
        __global uint *tally = tallies + 2 * part * map.channels;
        EACH_LANE(entry, 0, 2 * map.channels) tally[entry] = 0;
        MEET();
        uint run_label = 0, run_count = 0, run_sum = 0;
        for (uint x = across.pixels * own / PARTS; x < across.pixels * (own + 1) / PARTS; x++) {
            const Neighbours columns = linear_neighbours(across, x);
            EACH_LANE(y, 0, down.pixels) {
                const Neighbours rows = linear_neighbours(down, y);
                uint places[4], best_of[4];
                float values[4], shares[4];
                UNROLL for (int corner = 0; corner < 4; corner++) {
                    const uint cell = rows.cells[corner / 2] * map.width + columns.cells[corner % 2];
                    places[corner] = cell * map.cell_stride;
                    best_of[corner] = winners[first_cell + cell], shares[corner] = probabilities[first_cell + cell];
                }
                uint label = best_of[0];
                // A class that wins in all four cells wins between them, so only the borders of regions read every class.
                if (label != best_of[1] || label != best_of[2] || label != best_of[3]) {
                    float best = -INFINITY;
                    label = 0;
                    for (uint channel = 0; channel < map.channels; channel++) {
                        UNROLL for (int corner = 0; corner < 4; corner++) {
                            values[corner] = planes[channel * map.channel_stride + places[corner]];
                        }
                        const float value = BLENDED(rows, columns, values);
                        if (value > best) best = value, label = channel;
                    }
                    UNROLL for (int corner = 0; corner < 4; corner++) {
                        const float value = planes[label * map.channel_stride + places[corner]];
                        const float top = planes[best_of[corner] * map.channel_stride + places[corner]];
                        shares[corner] = arguments.are_logits ? shares[corner] * exponential(value - top) : value;
                    }
                }
                labels[x * down.pixels + y] = label;
                if (label != run_label) {
                    tally_run(tally, run_label, run_count, run_sum);
                    run_label = label, run_count = run_sum = 0;
                }
                run_count++;
                run_sum += (uint)(within(BLENDED(rows, columns, shares), 0.0f, 1.0f) * arguments.units + 0.5f);
            }
        }
        tally_run(tally, run_label, run_count, run_sum);
        const uint pixels = down.pixels * across.pixels, spare = map.capacity - pixels, share = (spare + PARTS - 1) / PARTS;
        EACH_LANE(pixel, share * own, LEAST(share * (own + 1), spare)) labels[pixels + pixel] = 0;
    }
}
