// cut_piece: a rectangle of a frame at its own scale, normalised for a network. Past its edges, the frame is mirrored.

#include "detection/preparation.cl"

INLINE uint mirrored(uint position, uint length) {
    if (position < length) return position;
    position %= 2 * length;
    return position < length ? position : 2 * length - 1 - position;
}

KERNEL cut_piece(__global const uchar *restrict frame, __global const uint *restrict corner, __global void *restrict output,
                 const Preparation arguments, BYTE_OFFSETS) {
    PLACE(0, frame); PLACE(1, corner); PLACE(2, output);
    const Source source = {frame, (int2)0, (int2)0, {(int2)0, (int2)0}};
    const uint width = arguments.width, top = corner[0], left = corner[1];
    EACH_ITEM(item, arguments.height * width) {
        const uint y = item / width, x = item % width;
        const uint row = mirrored(top + y, arguments.frames.height), column = mirrored(left + x, arguments.frames.width);
        const float4 pixel = read_pixel(&arguments, &source, row, column, arguments.frames.format, arguments.channels);
        store_pixel(&arguments, output, 0, y, x, pixel, true);
    }
}
