// nms_collect: joins the images' lists of kept rows.

#include "group.cl"

typedef struct {
    uint images;
} Collection;

KERNEL nms_collect(__global const long *restrict lists, __global const uint2 *restrict summary,
                   __global long *restrict indices, __global uint2 *restrict count, const Collection collection,
                   BYTE_OFFSETS) {
    PLACE(0, lists); PLACE(1, summary); PLACE(2, indices); PLACE(3, count);
    __local Tally tally;
    uint first_row = 0, limited = 0;
    EACH_LANE(image, 0, collection.images) limited += summary[image].y & LIMITED;
    limited = sum_of_group(&tally, limited) ? LIMITED : 0;
    for (uint image = GROUP, summed = 0; image < collection.images; image += GROUPS) {
        const uint2 own = summary[image];
        if (!own.x && image != collection.images - 1) continue;
        uint earlier = 0;
        EACH_LANE(other, summed, image) earlier += summary[other].x;
        first_row += sum_of_group(&tally, earlier);
        summed = image;
        EACH_LANE(rank, 0, own.x) indices[first_row + rank] = lists[(own.y >> 2) + rank];
        if (image == collection.images - 1 && LANE == 0) *count = (uint2)(first_row + own.x, limited);
    }
}
