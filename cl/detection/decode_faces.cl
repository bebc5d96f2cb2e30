// decode_faces: a work item turns one anchor of SCRFD or YuNet into a box and five points, in its image's pixels.

#include "group.cl"
#include "detection/activations.cl"
#include "detection/letterbox.cl"

#define MAX_SIDE (1 << 24)
#define POINTS 5

enum { SCRFD, YUNET };

typedef struct {
    // A table of sizes with one row speaks for every image.
    uint capacity, images, image_rows, height, width, encoding, is_resized;
} Decoding;

// InsightFace takes int(side * (height / width)) in doubles, which may fall just short of a whole number.
INLINE uint truncated_in_doubles(uint side, uint height, uint width) {
    const ulong product = (ulong)side * height, whole = product / width;
    if (whole <= 1 || whole * width != product) return GREATEST(whole, 1);
    const int exponent = binary_exponent(height, width);
    uint rest = height % width;
    for (int digit = exponent; digit < 52; digit++) rest = 2 * rest % width;
    // A quotient that is rounded down lacks `rest / width` of its last digit. The product keeps that if it is over half of its own.
    const int shift = binary_exponent(2 * whole - 1, 2) - exponent;
    return whole - (2 * rest < width && 2 * (ulong)rest * side > (ulong)width << shift);
}

// Of both axes, though the width was rounded by itself. It is 0 for a size that is none.
INLINE float gain_of(const Decoding *decoding, __global const long *sizes, uint image) {
    if (!sizes || !decoding->is_resized) return 1.0f;
    const uint row = decoding->image_rows == 1 ? 0 : image;
    const long height = sizes[2 * row], width = sizes[2 * row + 1];
    if (height < 1 || height > MAX_SIDE || width < 1 || width > MAX_SIDE) return 0.0f;
    const bool is_tall = height * decoding->width > width * decoding->height;
    return (float)height / (is_tall ? decoding->height : truncated_in_doubles(decoding->width, height, width));
}

#define LEVELS(name) \
    __global const float *restrict name##0, __global const float *restrict name##1, __global const float *restrict name##2
#define PAIR_AT(values, pair) (float2)((values)[2 * (pair)], (values)[2 * (pair) + 1])

KERNEL decode_faces(LEVELS(sides), LEVELS(points), __global const long *restrict indices,
                    __global const long *restrict image_sizes, COUNT_INPUT(count), __global float4 *restrict boxes,
                    __global float4 *restrict extents, __global float2 *restrict keypoints, const Decoding decoding,
                    BYTE_OFFSETS) {
    PLACE(0, sides0); PLACE(1, sides1); PLACE(2, sides2); PLACE(3, points0); PLACE(4, points1); PLACE(5, points2);
    PLACE(6, indices); PLACE(7, image_sizes); PLACE(8, count); PLACE(9, boxes); PLACE(10, extents); PLACE(11, keypoints);
    const uint rows = rows_in_use(count, decoding.capacity), kinds = decoding.encoding == SCRFD ? 2 : 1;
    // The two finer levels have 16 and 4 times as many.
    const uint coarsest = kinds * (decoding.height / 32) * (decoding.width / 32), anchors = 21 * coarsest;
    EACH_ITEM(row, rows) {
        const ulong number = indices[row];
        if (number >= (ulong)decoding.images * anchors) {
            boxes[row] = extents[row] = 0.0f;
            for (uint point = 0; point < POINTS; point++) keypoints[POINTS * row + point] = 0.0f;
            continue;
        }
        const uint image = (uint)number / anchors, anchor = (uint)number % anchors;
        const uint level = (anchor >= 16 * coarsest) + (anchor >= 20 * coarsest), stride = 8 << level;
        const uint own = anchor - (level == 0 ? 0 : level == 1 ? 16 : 20) * coarsest, columns = decoding.width / stride;
        const uint place = image * (coarsest << (4 - 2 * level)) + own;
        __global const float *box = (level == 0 ? sides0 : level == 1 ? sides1 : sides2) + 4 * place;
        __global const float *shifts = (level == 0 ? points0 : level == 1 ? points1 : points2) + 2 * POINTS * place;
        const float2 cell = (float2)((float)(own / kinds % columns), (float)(own / kinds / columns));
        const float gain = stride * gain_of(&decoding, image_sizes, image);
        float4 corners = (float4)(cell - PAIR_AT(box, 0), cell + PAIR_AT(box, 1));
        if (decoding.encoding == YUNET) {
            const float2 centre = cell + PAIR_AT(box, 0), reach = 0.5f * (float2)(exponential(box[2]), exponential(box[3]));
            corners = (float4)(centre - reach, centre + reach);
        }
        corners *= gain;
        boxes[row] = corners;
        extents[row] = (float4)(corners.xy, corners.zw + (decoding.encoding == SCRFD ? 1.0f : 0.0f));
        for (uint point = 0; point < POINTS; point++) keypoints[POINTS * row + point] = (cell + PAIR_AT(shifts, point)) * gain;
    }
}
