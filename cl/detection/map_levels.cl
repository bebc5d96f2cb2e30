// resize_map, third launch: each value as the nearest of 256 or 65,536 levels. NaN and the room to spare get 0.

#include "detection/maps.cl"

typedef struct {
    Map map;
    float top_level;
} Levels;

KERNEL map_levels(__global const float *restrict resized, __global const float *restrict geometry,
                  __global const float *restrict ranges, __global const float *restrict gains, __global void *restrict output,
                  const Levels arguments, BYTE_OFFSETS) {
    PLACE(0, resized); PLACE(1, geometry); PLACE(2, ranges); PLACE(3, gains); PLACE(4, output);
    const Map map = arguments.map;
    for (uint image = 0; image < map.images; image++) {
        AXES(map, geometry, image);
        const uint pixels = down.pixels * across.pixels;
        const float low = ranges[2 * image], gain = gains[image];
        EACH_ITEM(pixel, map.capacity) {
            const uint index = image * map.capacity + pixel;
            const uint level = pixel < pixels ? within((resized[index] - low) * gain, 0.0f, arguments.top_level) + 0.5f : 0.0f;
            if (arguments.top_level > 255.0f) ((__global ushort *)output)[index] = level;
            else ((__global uchar *)output)[index] = level;
        }
    }
}
