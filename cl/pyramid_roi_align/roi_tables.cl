// For the GPU kernels: a box's taps, computed once by its work-group. Each axis has at most MAX_TAPS.

#include "pyramid_roi_align/roi_geometry.cl"

typedef struct {
    int pixel;
    float weight;
} __attribute__((aligned(8))) Tap;

INLINE void table_sample(__local Tap *table, const Pooling *pooling, const Ruler *ruler, int index, int step) {
    const int samples = samples_of(pooling, ruler);
    const Taps taps = taps_of(pooling, ruler, index / samples, index % samples);
    table[2 * index] = (Tap){taps.low * step, taps.low_weight};
    table[2 * index + 1] = (Tap){taps.high * step, taps.high_weight};
}

// What a work-group needs to know of its box. The counts are of taps in each bin, and 0 if the tables overflow.
typedef struct {
    __global const FEATURE *features;
    int plane_size, row_taps, column_taps;
} Summary;

// Finding a region is long work, so only as many work items do it as run in lockstep anyway.
#define PLANNERS LEAST(GROUP_SIZE, 32)

// A tap's `pixel` becomes its offset in the map. The caller provides the barrier.
INLINE void table_box(__local Summary *summary, __local Tap *rows, __local Tap *columns, const Pooling *pooling,
                      uint number, int pixel_step, ROI_INPUTS) {
    if (get_local_id(0) >= PLANNERS) return;
    const Region region = find_region(pooling, number, PASS_ROI_INPUTS);
    const bool fits = fits_tables(pooling, &region);
    const int down = fits ? samples_of(pooling, &region.rows) : 0;
    const int across = fits ? samples_of(pooling, &region.columns) : 0;
    for (int index = get_local_id(0); index < POOL_HEIGHT * down + POOL_WIDTH * across; index += PLANNERS) {
        const bool is_row = index < POOL_HEIGHT * down;
        const Ruler ruler = is_row ? region.rows : region.columns;
        table_sample(is_row ? rows : columns, pooling, &ruler, is_row ? index : index - POOL_HEIGHT * down,
                     is_row ? region.columns.length * pixel_step : pixel_step);
    }
    if (get_local_id(0) == 0)
        *summary = (Summary){region.features, region.rows.length * region.columns.length, 2 * down, 2 * across};
}

#if SAMPLING_RATIO
#define ROW_TAPS (2 * SAMPLING_RATIO)
#define COLUMN_TAPS (2 * SAMPLING_RATIO)
#else
#define ROW_TAPS summary.row_taps
#define COLUMN_TAPS summary.column_taps
#endif

#if SAMPLING_RATIO == 1 || SAMPLING_RATIO == 2
#define UNROLL_TAPS UNROLL
#else
#define UNROLL_TAPS _Pragma("unroll 2")
#endif
