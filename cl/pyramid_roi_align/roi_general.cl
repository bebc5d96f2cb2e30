// roi_general: any request, on any device. A work-group takes a share of the cells, in the output's order.

#include "pyramid_roi_align/roi_geometry.cl"

typedef struct {
    Pooling pooling;
    uint count, share;
} Cells;

KERNEL roi_general(ROI_INPUTS, __global FEATURE *restrict output, const Cells cells, BYTE_OFFSETS) {
    PLACE_ROI_INPUTS; PLACE(12, output);
    const Pooling *pooling = &cells.pooling;
    const uint blocks = (pooling->channels + BLOCK - 1) / BLOCK, per_box = blocks * CELLS;
    const uint first = get_group_id(0) * cells.share, end = LEAST(first + cells.share, cells.count);
    uint item = first + get_local_id(0);
    while (item < end) {
        const uint number = item / per_box, box_end = LEAST((number + 1) * per_box, end);
        const Region region = find_region(pooling, number, PASS_ROI_INPUTS);
        for (; item < box_end; item += GROUP_SIZE) {
            const uint within = item - number * per_box;
            const uint cell = pooling->channels_last ? within / blocks : within % CELLS;
            const uint block = pooling->channels_last ? within % blocks : within / CELLS;
            pool_cell(pooling, &region, output, number, cell, block * BLOCK, pooling->channels);
        }
    }
}
