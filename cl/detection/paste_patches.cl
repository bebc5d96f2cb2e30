// paste_patches: each patch is resized to cover both edges of its box, in an image of zeros. A work-group takes a line.

#include "group.cl"
#include "detection/taps.cl"

typedef struct {
    uint lines, height, width, patch_height, patch_width;
} Pasting;

INLINE Span span_of(long low, long high, uint cells, uint length) {
    if (LEAST(low, high) < -0x1000000 || GREATEST(low, high) > 0x1000000) return (Span){0};
    const int first = low, last = high;
    const float step = (float)cells / GREATEST(last - first + 1, 1);
    return (Span){GREATEST(first, 0), LEAST(last + 1, (int)length), first, step, -0.5f};
}

KERNEL paste_patches(__global const float *restrict patches, __global const long *restrict boxes,
                     __global float *restrict output, const Pasting pasting, BYTE_OFFSETS) {
    PLACE(0, patches); PLACE(1, boxes); PLACE(2, output);
    for (uint line = GROUP; line < pasting.lines; line += GROUPS) {
        const uint row = line / pasting.height;
        const int y = line - row * pasting.height;
        __global const long *box = boxes + 4 * row;
        const Span across = span_of(box[0], box[2], pasting.patch_width, pasting.width);
        const Span down = span_of(box[1], box[3], pasting.patch_height, pasting.height);
        const int end = y >= down.first && y < down.end ? across.end : 0;
        const Taps rows = taps_at(down, y, pasting.patch_height);
        __global const float *upper = patches + (row * pasting.patch_height + rows.low) * pasting.patch_width;
        __global const float *lower = patches + (row * pasting.patch_height + rows.high) * pasting.patch_width;
        EACH_LANE(x, 0, pasting.width) {
            float value = 0.0f;
            if ((int)x >= across.first && (int)x < end) {
                const Taps taps = taps_at(across, x, pasting.patch_width);
                value = BLEND(rows, BLEND(taps, upper[taps.low], upper[taps.high]), BLEND(taps, lower[taps.low], lower[taps.high]));
            }
            output[line * pasting.width + x] = value;
        }
    }
}
