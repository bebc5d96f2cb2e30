// resize_map, second launch: the values that each image's lowest and highest levels stand for, and the gain.

#include "detection/maps.cl"

typedef struct {
    uint images, is_given;
    float low, high, top_level;
} Range;

INLINE float value_of_key(uint key) { return as_float(key >> 31 ? key & 0x7FFFFFFFu : ~key); }

// Devices round a division of floats differently, and levels must not differ. Gives 0 for an empty range.
INLINE float reciprocal(float span) {
    if (!(span > 0x1p-100f && span < 0x1p100f)) return 0.0f;
    const uint bits = as_uint(span), quotient = (1UL << 47) / ((bits & 0x7FFFFFu) | 0x800000u);
    return quotient * as_float((230 - (bits >> 23)) << 23);
}

KERNEL map_range(__global const uint *restrict extremes, __global float *restrict ranges, __global float *restrict gains,
                 const Range arguments, BYTE_OFFSETS) {
    PLACE(0, extremes); PLACE(1, ranges); PLACE(2, gains);
    EACH_ITEM(image, arguments.images) {
        uint least = 0xFFFFFFFFu, negated = 0xFFFFFFFFu;
        for (uint part = image * PARTS; part < (image + 1) * PARTS; part++) {
            least = LEAST(least, extremes[2 * part]), negated = LEAST(negated, extremes[2 * part + 1]);
        }
        float low = value_of_key(least), high = 0.0f - value_of_key(negated);
        if (low > high) low = high = 0.0f;
        if (arguments.is_given) low = arguments.low, high = arguments.high;
        ranges[2 * image] = low, ranges[2 * image + 1] = high;
        gains[image] = arguments.top_level * reciprocal(high - low);
    }
}
