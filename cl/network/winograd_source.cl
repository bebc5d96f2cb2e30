// winograd_source, for GPUs: the first of three stages. It transforms `tiles` tiles of the source, from `first_tile` on,
// into [tiles, 36, depth]. A work item takes one channel of one tile, since four would not fit in a small GPU's registers.

#define OWN_ARGUMENTS first_tile, tiles
#include "network/window.cl"
#include "network/winograd_points.cl"

KERNEL winograd_source(__global const float *restrict source, __global float *restrict values, const Window arguments,
                       BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, values);
    const int depth = arguments.source_channels, item = get_global_id(0), tile = divide(item, arguments.depth);
    if (tile >= arguments.tiles) return;
    const Pixel pixel = corner_of(arguments.first_tile + tile, (arguments.height.value + 3) / 4, (arguments.width.value + 3) / 4);
    const int top = pixel.y - arguments.top, left = pixel.x - arguments.left, channel = item - tile * depth;

    float patch[36];
    EACH_OF(y, 6) {
        const int line = POSITION(arguments.source, pixel.image, top + y, left) + channel;
        EACH_OF(x, 6) {
            const int index = line + x * arguments.source.column_step;
            patch[6 * y + x] = ON_SOURCE(top + y, left + x) ? load_one(source, index, arguments.half_source) : 0.0f;
        }
        transform(patch + 6 * y, 1);
    }
    EACH_OF(x, 6) {
        transform(patch + x, 6);
        EACH_OF(y, 6) values[(36 * tile + 6 * y + x) * depth + channel] = patch[6 * y + x];
    }
}
