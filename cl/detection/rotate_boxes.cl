// rotate_boxes: a work item turns one box about its centre, and gives its corners and the upright box around them.

#include "group.cl"

typedef struct {
    uint capacity;
} Rotation;

KERNEL rotate_boxes(__global const float4 *restrict boxes, __global const float *restrict angles, COUNT_INPUT(count),
                    __global float4 *restrict corners, __global float4 *restrict bounds, const Rotation arguments,
                    BYTE_OFFSETS) {
    PLACE(0, boxes); PLACE(1, angles); PLACE(2, count); PLACE(3, corners); PLACE(4, bounds);
    const uint rows = rows_in_use(count, arguments.capacity);
    EACH_ITEM(row, rows) {
        const float2 centre = 0.5f * (boxes[row].xy + boxes[row].zw), reach = 0.5f * (boxes[row].zw - boxes[row].xy);
        const float cosine = cos(angles[row]), sine = sin(angles[row]);
        const float2 along = reach.x * (float2)(cosine, sine), across = reach.y * (float2)(-sine, cosine);
        corners[2 * row] = (float4)(centre + along + across, centre + along - across);
        corners[2 * row + 1] = (float4)(centre - along - across, centre - along + across);
        const float2 extent = MAGNITUDE(along) + MAGNITUDE(across);
        bounds[row] = (float4)(centre - extent, centre + extent);
    }
}
