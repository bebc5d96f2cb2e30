// resize: each pixel from up to two rows and two columns, which a table gives: first for each row, then each column.

#include "network/window.cl"

typedef struct {
    int low, high;
    // The high one's. A neighbour with none is not read, so its infinities have no say.
    float weight;
} Neighbours;

INLINE Floats along(__global const float *row, Neighbours columns, int step, int count) {
    const Floats low = load_some(row + columns.low * step, 1, count, 0.0f);
    if (columns.weight == 0.0f) return low;
    return (1.0f - columns.weight) * low + columns.weight * load_some(row + columns.high * step, 1, count, 0.0f);
}

KERNEL resize(__global const float *restrict source, __global const Neighbours *restrict table,
              __global float *restrict target, const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, table); PLACE(2, target);
    EACH_VECTOR(arguments.pixels, arguments.channels, LANES) {
        const Neighbours rows = table[pixel.y], columns = table[arguments.height.value + pixel.x];
        const int count = arguments.channels - channel, step = arguments.source.column_step;
        __global const float *image = source + (POSITION(arguments.source, pixel.image, 0, 0) + channel);
        Floats result = along(image + rows.low * arguments.source.row_step, columns, step, count);
        if (rows.weight != 0.0f)
            result = (1.0f - rows.weight) * result +
                     rows.weight * along(image + rows.high * arguments.source.row_step, columns, step, count);
        store_some(result, target + (AT(arguments.target, pixel) + channel), 1, count);
    } END_OF_EACH_VECTOR
}
