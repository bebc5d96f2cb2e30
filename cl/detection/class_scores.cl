// class_map, third launch: each class's mean probability over its pixels, or 0 if it has none.

#include "detection/maps.cl"

typedef struct {
    uint images, channels;
    float units;
} Scores;

KERNEL class_scores(__global const uint *restrict tallies, __global float *restrict scores, const Scores arguments,
                    BYTE_OFFSETS) {
    PLACE(0, tallies); PLACE(1, scores);
    EACH_ITEM(item, arguments.images * arguments.channels) {
        const uint image = item / arguments.channels, channel = item % arguments.channels;
        ulong count = 0, sum = 0;
        for (uint part = image * PARTS; part < (image + 1) * PARTS; part++) {
            const uint entry = 2 * (part * arguments.channels + channel);
            count += tallies[entry], sum += tallies[entry + 1];
        }
        scores[item] = count ? (float)sum / ((float)count * arguments.units) : 0.0f;
    }
}
