// roi_separable, for GPUs: nchw maps of at least DEPTH channels. A work-group takes one box and a slice of the
// channels, DEPTH at a time.
// First each bin's rows are summed for every column, with neighbouring work items on neighbouring pixels, so that
// a load touches one or two cache lines. Then the columns are summed from local memory.
// Work-groups run through all boxes for one slice before the next, which keeps that slice of the maps in the cache.

#include "pyramid_roi_align/roi_tables.cl"

// Room for the column sums of one band of bins, for each channel.
#define SLOTS LEAST(POOL_HEIGHT * MAX_TAPS, MAX_SLOTS)
// Work items that share one cell's DEPTH channels in the second stage.
#define SHARERS LEAST(GROUP_SIZE >= 4 * CELLS ? 4 : GROUP_SIZE >= 2 * CELLS ? 2 : 1, DEPTH)

typedef struct {
    Pooling pooling;
    uint slice_channels;
} Slices;

INLINE void load_row(float *values, __global const FEATURE *pixel, uint plane_size, bool wanted) {
    UNROLL for (uint lane = 0; lane < DEPTH; lane++)
        values[lane] = wanted ? LOAD_FEATURE(pixel, (ulong)lane * plane_size) : 0.0f;
}

INLINE void add_row(float *totals, const float *values, float weight) {
    UNROLL for (uint lane = 0; lane < DEPTH; lane++)
        totals[lane] = weight != 0.0f ? fma(weight, values[lane], totals[lane]) : totals[lane];
}

// With REUSE, a sample takes from the one before it the rows that they share: fewer loads, for more registers.
INLINE void sum_rows(float *totals, __global const FEATURE *column, uint plane_size, __local const Tap *taps,
                     int count) {
    float low[DEPTH] = {0.0f}, high[DEPTH] = {0.0f};
    int low_pixel = -1, high_pixel = -1;
    UNROLL_TAPS for (int index = 0; index < count; index += 2) {
        const Tap first = taps[index], second = taps[index + 1];
        const bool may_reuse = REUSE && index > 0;
        const bool same_low = may_reuse && first.pixel == low_pixel, next_low = may_reuse && first.pixel == high_pixel;
        const bool same_high = may_reuse && second.pixel == high_pixel;
        float new_low[DEPTH], new_high[DEPTH];
        load_row(new_low, column + (uint)first.pixel, plane_size, !same_low && !next_low);
        load_row(new_high, column + (uint)second.pixel, plane_size, !same_high);
        UNROLL for (uint lane = 0; lane < DEPTH; lane++) {
            low[lane] = same_low ? low[lane] : next_low ? high[lane] : new_low[lane];
            high[lane] = same_high ? high[lane] : new_high[lane];
        }
        add_row(totals, low, first.weight);
        add_row(totals, high, second.weight);
        low_pixel = first.pixel;
        high_pixel = second.pixel;
    }
}

KERNEL roi_separable(ROI_INPUTS, __global FEATURE *restrict output, const Slices slices, BYTE_OFFSETS) {
    PLACE_ROI_INPUTS; PLACE(12, output);
    __local Summary summary;
    __local Tap rows[MAX_TAPS], columns[MAX_TAPS];
    __local float sums[DEPTH][SLOTS];
    const Pooling *pooling = &slices.pooling;
    const uint number = get_group_id(0) % pooling->boxes;
    const uint first_channel = get_group_id(0) / pooling->boxes * slices.slice_channels;
    const uint end_channel = min(first_channel + slices.slice_channels, pooling->channels);

    table_box(&summary, rows, columns, pooling, number, 1, PASS_ROI_INPUTS);
    barrier(CLK_LOCAL_MEM_FENCE);

    // Where taps share pixels, each pixel between the first and the last is summed once instead.
    const int taps = POOL_WIDTH * COLUMN_TAPS;
    const int leftmost = taps ? min(columns[0].pixel, columns[taps - 2].pixel) : 0;
    const int span = taps ? max(columns[1].pixel, columns[taps - 1].pixel) - leftmost + 1 : 0;
    const bool dense = span <= taps;
    const int width = dense ? span : taps;
    if (!SAMPLING_RATIO && (!taps || width > SLOTS)) {
        const Region region = find_region(pooling, number, PASS_ROI_INPUTS);
        pool_untabled(pooling, &region, output, number, first_channel, end_channel);
        return;
    }

    const int band_height = min(SLOTS / width, POOL_HEIGHT);
    const uint reciprocal = (1 << 20) / width + 1;
    const uint plane_size = summary.plane_size;

    for (uint channel = first_channel; channel < end_channel; channel += DEPTH) {
        // A short last pass starts early, and skips the channels that are done already.
        const uint start = min(channel, end_channel - DEPTH), skipped = channel - start;
        __global const FEATURE *features = summary.features + start * plane_size;
        for (int top = 0; top < POOL_HEIGHT; top += band_height) {
            const int height = min(band_height, POOL_HEIGHT - top);
            for (int slot = get_local_id(0); slot < height * width; slot += GROUP_SIZE) {
                const int bin = slot * reciprocal >> 20, column = slot - bin * width;
                const int pixel = dense ? leftmost + column : columns[column].pixel;
                float totals[DEPTH] = {0.0f};
                sum_rows(totals, features + pixel, plane_size, rows + (top + bin) * ROW_TAPS, ROW_TAPS);
                UNROLL for (uint lane = 0; lane < DEPTH; lane++) sums[lane][slot] = totals[lane];
            }
            barrier(CLK_LOCAL_MEM_FENCE);

            const int cells = height * POOL_WIDTH;
            for (int item = get_local_id(0); item < cells * SHARERS; item += GROUP_SIZE) {
                const int sharer = SHARERS == 1 ? 0 : (item >= cells) + (item >= 2 * cells) + (item >= 3 * cells);
                const int cell = item - sharer * cells, first_lane = sharer * (DEPTH / SHARERS);
                const int first_tap = cell % POOL_WIDTH * COLUMN_TAPS;
                float totals[DEPTH / SHARERS] = {0.0f};
                UNROLL_TAPS for (int index = 0; index < COLUMN_TAPS; index++) {
                    const Tap tap = columns[first_tap + index];
                    if (tap.weight == 0.0f) continue;
                    const int slot = cell / POOL_WIDTH * width + (dense ? tap.pixel - leftmost : first_tap + index);
                    UNROLL for (uint lane = 0; lane < DEPTH / SHARERS; lane++)
                        totals[lane] = fma(tap.weight, sums[first_lane + lane][slot], totals[lane]);
                }
                const uint first = (number * pooling->channels + start + first_lane) * CELLS + top * POOL_WIDTH + cell;
                UNROLL for (uint lane = 0; lane < DEPTH / SHARERS; lane++)
                    if (first_lane + lane >= skipped) STORE_FEATURE(totals[lane], output + first, lane * CELLS);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }
}
