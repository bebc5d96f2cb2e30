// roi_columns, for GPUs: nchw maps whose channels are a multiple of 4, a fixed sampling ratio, and no more cells or
// column taps than work items. A work-group takes one box and a slice of the channels.
// A work item walks down one column of four channels, and reads each row once however many samples use it. The
// columns are then summed from local memory.
// Work-groups run through all boxes for one slice before the next, which keeps that slice of the maps in the cache.

#include "pyramid_roi_align/roi_tables.cl"
#include "cache_hints.cl"

#define TAPS (COLUMN_TAPS * POOL_WIDTH)
#define SHARERS (GROUP_SIZE / CELLS)
#define EACH_PLANE UNROLL for (uint plane = 0; plane < 4; plane++)

// The slices after the first `wide_slices` are half as wide, so that the device's units all finish together.
typedef struct {
    Pooling pooling;
    uint narrow_channels, wide_slices;
} Slices;

INLINE void load_if(float *value, __global const FEATURE *column, uint offset, bool wanted) {
#if HALF
    if (wanted) *value = LOAD_FEATURE(column, offset);
#else
    read_with_line_if(value, column, offset, wanted);
#endif
}

INLINE void add_row(float *totals, const float *values, float weight) {
    EACH_PLANE totals[plane] = weight != 0.0f ? fma(weight, values[plane], totals[plane]) : totals[plane];
}

// A sample stays on the two rows of the sample before, or steps down by one, or needs two new ones.
INLINE void sum_column(__local float4 *sums, __global const FEATURE *column, uint plane_size, __local const Tap *rows) {
    __global const FEATURE *columns[4];
    EACH_PLANE columns[plane] = column + plane * plane_size;
    float lows[4] = {0.0f}, highs[4] = {0.0f};
    int low_pixel = -1, high_pixel = -1;
    _Pragma("unroll 1") for (int bin = 0; bin < POOL_HEIGHT; bin++) {
        Tap taps[ROW_TAPS];
        UNROLL for (int tap = 0; tap < ROW_TAPS; tap++) taps[tap] = rows[bin * ROW_TAPS + tap];
        float totals[4] = {0.0f};
        UNROLL for (int tap = 0; tap < ROW_TAPS; tap += 2) {
            const Tap low = taps[tap], high = taps[tap + 1];
            if (low.pixel != low_pixel) {
                EACH_PLANE lows[plane] = highs[plane];
                EACH_PLANE load_if(&lows[plane], columns[plane], low.pixel, low.pixel != high_pixel);
                EACH_PLANE load_if(&highs[plane], columns[plane], high.pixel, true);
            }
            low_pixel = low.pixel;
            high_pixel = high.pixel;
            add_row(totals, lows, low.weight);
            add_row(totals, highs, high.weight);
        }
        sums[bin * GROUP_SIZE] = (float4)(totals[0], totals[1], totals[2], totals[3]);
    }
}

KERNEL roi_columns(ROI_INPUTS, __global FEATURE *restrict output, const Slices slices, BYTE_OFFSETS) {
    PLACE_ROI_INPUTS; PLACE(12, output);
    __local Summary summary;
    __local Tap rows[MAX_TAPS] __attribute__((aligned(16))), columns[MAX_TAPS] __attribute__((aligned(16)));
    __local float4 sums[POOL_HEIGHT * GROUP_SIZE];
    const Pooling *pooling = &slices.pooling;
    const uint lane = get_local_id(0), group = get_group_id(0);
    const uint slice = group / pooling->boxes, number = group - slice * pooling->boxes;
    const uint first_channel = (slice + min(slice, slices.wide_slices)) * slices.narrow_channels;
    const uint end_channel =
        min(first_channel + (slice < slices.wide_slices ? 2 : 1) * slices.narrow_channels, pooling->channels);

    table_box(&summary, rows, columns, pooling, number, 1, PASS_ROI_INPUTS);
    barrier(CLK_LOCAL_MEM_FENCE);

    // Where taps share pixels, each pixel between the first and the last is a column. Otherwise each tap is, with
    // those of neighbouring bins side by side, in different banks of local memory.
    const int leftmost = min(columns[0].pixel, columns[TAPS - 2].pixel);
    const int span = max(columns[1].pixel, columns[TAPS - 1].pixel) - leftmost + 1;
    const bool dense = span <= TAPS;
    // A team has a work item for each column.
    const uint width = dense ? span : TAPS, reciprocal = 65536 / width + 1;
    const uint teams = GROUP_SIZE * reciprocal >> 16, team = lane * reciprocal >> 16, column = lane - team * width;
    const uint pixel =
        dense ? leftmost + column : columns[column % POOL_WIDTH * COLUMN_TAPS + column / POOL_WIDTH].pixel;

    for (uint channel = first_channel; channel < end_channel; channel += 4 * teams) {
        const uint busy = min(teams, (end_channel - channel) / 4), plane_size = summary.plane_size;
        if (team < busy)
            sum_column(sums + lane, summary.features + ((channel + 4 * team) * plane_size + pixel), plane_size, rows);
        barrier(CLK_LOCAL_MEM_FENCE);

        if (lane < CELLS * SHARERS) {
            const uint cell = lane % CELLS, across = cell % POOL_WIDTH;
            Tap taps[COLUMN_TAPS];
            UNROLL for (int tap = 0; tap < COLUMN_TAPS; tap++) {
                taps[tap] = columns[across * COLUMN_TAPS + tap];
                // A tap of no weight may lie outside the span.
                const uint in_span = min((uint)(taps[tap].pixel - leftmost), width - 1);
                taps[tap].pixel = cell / POOL_WIDTH * GROUP_SIZE + (dense ? in_span : tap * POOL_WIDTH + across);
            }
            _Pragma("unroll 1") for (uint other = lane / CELLS; other < busy; other += SHARERS) {
                float4 total = 0.0f;
                UNROLL for (int tap = 0; tap < COLUMN_TAPS; tap++) {
                    const float4 sum = sums[other * width + taps[tap].pixel];
                    total = taps[tap].weight != 0.0f ? fma((float4)taps[tap].weight, sum, total) : total;
                }
                const float totals[4] = {total.x, total.y, total.z, total.w};
                __global FEATURE *target = output + ((number * pooling->channels + channel + 4 * other) * CELLS + cell);
                EACH_PLANE STORE_FEATURE(totals[plane], target, plane * CELLS);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
