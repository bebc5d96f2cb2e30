// grid_sample: each pixel from where a grid says, as x and y from -1 to 1.
// There are 1, 2 or 4 `taps` along each axis, and `outside` says what lies beyond the image.

#define OWN_ARGUMENTS taps, outside, aligns_corners
#include "network/window.cl"

enum { ZEROS, BORDER, REFLECTION };

// A tap that is not to be read has a place of -1.
typedef struct {
    int places[4];
    float weights[4];
} Taps;

INLINE Taps taps_at(float share, int length, int count, int outside, bool aligned) {
    const float stretched = (share + 1.0f) * (length - aligned);
    const float position = within((stretched - !aligned) * 0.5f, -1e9f, 1e9f);
    int low = position;
    low -= low > position;
    const float rest = position - low;
    if (count == 1) low += rest > 0.5f || (rest == 0.5f && (low & 1));
    Taps taps;
    UNROLL for (int tap = 0; tap < 4; tap++) {
        const int offset = tap - (count == 4), period = GREATEST(2 * (length - aligned), 1);
        const float apart = MAGNITUDE(rest - offset);
        const float cubic = apart <= 1.0f ? (1.25f * apart - 2.25f) * apart * apart + 1.0f
                                          : ((3.75f - 0.75f * apart) * apart - 6.0f) * apart + 3.0f;
        taps.weights[tap] = count == 1 ? 1.0f : count == 2 ? 1.0f - apart : cubic;
        int place = low + offset;
        if (outside == BORDER) place = LEAST(GREATEST(place, 0), length - 1);
        if (outside == REFLECTION && tap < count) {
            place %= period;
            if (place < 0) place += period;
            if (place >= length) place = period - !aligned - place;
        }
        taps.places[tap] = tap < count && (uint)place < (uint)length ? place : -1;
    }
    return taps;
}

KERNEL grid_sample(__global const float *restrict source, __global const float *restrict grid,
                   __global float *restrict target, const Window arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, grid); PLACE(2, target);
    EACH_ITEM(item, arguments.pixels * (ALONE ? 1 : arguments.channels)) {
        const uint number = ALONE ? item : item / arguments.channels;
        const Pixel pixel = pixel_at(number, arguments.height, arguments.width);
        const int taps = arguments.taps, outside = arguments.outside, aligns_corners = arguments.aligns_corners;
        const Taps columns = taps_at(grid[2 * number], arguments.source_width, taps, outside, aligns_corners);
        const Taps rows = taps_at(grid[2 * number + 1], arguments.source_height, taps, outside, aligns_corners);
        const int first = ALONE ? 0 : item - number * arguments.channels, end = ALONE ? arguments.channels : first + 1;
        for (int channel = first; channel < end; channel += LANES) {
            Floats sum = 0.0f;
            UNROLL for (int row = 0; row < 4; row++) {
                UNROLL for (int column = 0; column < 4; column++) {
                    if ((rows.places[row] | columns.places[column]) < 0) continue;
                    const int position = POSITION(arguments.source, pixel.image, rows.places[row], columns.places[column]);
                    sum += rows.weights[row] * columns.weights[column] * load_some(source + position + channel, 1, end - channel, 0.0f);
                }
            }
            store_some(sum, target + (AT(arguments.target, pixel) + channel), 1, end - channel);
        }
    }
}
