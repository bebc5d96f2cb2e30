// roi_vector, for GPUs: nhwc maps whose channels are a multiple of LANES. A work-group takes one of BANDS parts of a
// box's cells, and a slice of VECTORS * LANES channels; a work item pools one vector of a cell at a time.
// Work-groups run through all boxes for one slice before the next, which keeps that slice of the maps in the cache.

#include "pyramid_roi_align/roi_tables.cl"
#include "cache_hints.cl"

#if LANES == 1
typedef float Vector;
#define LOAD_VECTOR(address) LOAD_FEATURE(address, 0)
#define STORE_VECTOR(value, address) STORE_FEATURE(value, address, 0)
#else
typedef JOIN(float, LANES) Vector;
#if HALF
#define LOAD_VECTOR(address) JOIN(vloada_half, LANES)(0, address)
#define STORE_VECTOR(value, address) JOIN(JOIN(vstorea_half, LANES), _rte)(value, 0, address)
#elif LANES == 2
#define LOAD_VECTOR(address) *(__global const Vector *)(address)
#define STORE_VECTOR(value, address) *(__global Vector *)(address) = (value)
#else
#define LOAD_VECTOR(address) *(__global const Vector *)(address)
#define STORE_VECTOR(value, address) write_once((__global uint4 *)(address), as_uint4(value))
#endif
#endif

KERNEL roi_vector(ROI_INPUTS, __global FEATURE *restrict output, const Pooling arguments, BYTE_OFFSETS) {
    PLACE_ROI_INPUTS; PLACE(12, output);
    __local Summary summary;
    __local Tap rows[MAX_TAPS], columns[MAX_TAPS];
    const Pooling *pooling = &arguments;
    const uint band = get_group_id(0) % BANDS, task = get_group_id(0) / BANDS;
    const uint number = task % pooling->boxes, channels = pooling->channels;
    const uint first_channel = task / pooling->boxes * (VECTORS * LANES);

    table_box(&summary, rows, columns, pooling, number, channels, PASS_ROI_INPUTS);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!ROW_TAPS) {
        if (band) return;
        const Region region = find_region(pooling, number, PASS_ROI_INPUTS);
        pool_untabled(pooling, &region, output, number, first_channel, min(first_channel + VECTORS * LANES, channels));
        return;
    }

    const uint end = (band + 1) * CELLS / BANDS * VECTORS;
    for (uint item = band * CELLS / BANDS * VECTORS + get_local_id(0); item < end; item += GROUP_SIZE) {
        const uint cell = item / VECTORS, channel = first_channel + item % VECTORS * LANES;
        if (channel >= channels) continue;
        __global const FEATURE *features = summary.features + channel;
        Vector total = 0.0f;
        UNROLL_TAPS for (int across = 0; across < COLUMN_TAPS; across++) {
            const Tap x = columns[cell % POOL_WIDTH * COLUMN_TAPS + across];
            Vector column = 0.0f;
            UNROLL_TAPS for (int down = 0; down < ROW_TAPS; down++) {
                const Tap y = rows[cell / POOL_WIDTH * ROW_TAPS + down];
                const Vector value = LOAD_VECTOR(features + (uint)(y.pixel + x.pixel));
                column = y.weight != 0.0f ? fma((Vector)y.weight, value, column) : column;
            }
            total = x.weight != 0.0f ? fma((Vector)x.weight, column, total) : total;
        }
        STORE_VECTOR(total, output + ((number * CELLS + cell) * channels + channel));
    }
}
