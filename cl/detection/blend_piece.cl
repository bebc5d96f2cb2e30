// blend_piece: a network's picture as bytes in RGB, fading in over a band of the piece above and of the piece to its left.

#include "group.cl"

typedef struct {
    uint images, channels, height, width, channel_stride, cell_stride, band, swaps;
    float step, gains[4], offsets[4];
} Blending;

INLINE float faded(float earlier, float later, uint distance, float step) {
    return earlier + (later - earlier) * ((distance + 0.5f) * step);
}

KERNEL blend_piece(__global const float *restrict pictures, __global const uint *restrict bands,
                   __global const uchar *restrict above, __global const uchar *restrict left,
                   __global uchar *restrict output, const Blending arguments, BYTE_OFFSETS) {
    PLACE(0, pictures); PLACE(1, bands); PLACE(2, above); PLACE(3, left); PLACE(4, output);
    const uint channels = arguments.channels, height = arguments.height, width = arguments.width, band = arguments.band;
    EACH_ITEM(item, arguments.images * height * width) {
        const uint image = item / (height * width), cell = item % (height * width), y = cell / width, x = cell % width;
        // Before a band, these wrap round to large numbers.
        const uint row = y - bands[2 * image], column = x - bands[2 * image + 1];
        __global const float *own = pictures + image * height * width * channels + cell * arguments.cell_stride;
        UNROLL for (uint channel = 0; channel < 4; channel++) {
            if (channel >= channels) break;
            const uint place = arguments.swaps && channel < 3 ? 2 - channel : channel;
            const float value = own[channel * arguments.channel_stride];
            float level = within(value * arguments.gains[channel] + arguments.offsets[channel], 0.0f, 255.0f);
            if (row < band) level = faded(above[((image * band + row) * width + x) * channels + place], level, row, arguments.step);
            if (column < band) level = faded(left[((image * height + y) * band + column) * channels + place], level, column, arguments.step);
            output[item * channels + place] = (uint)(level + 0.5f);
        }
    }
}
