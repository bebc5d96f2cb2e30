// mask_paint: inside its placement a pixel is set where the resized grid is above the threshold; all others are zeros.
// Packed rows have the first pixel in the highest bit.

#include "detection/masks.cl"

typedef struct {
    Divisor row_bytes, height, strip_tiles;
    uint capacity, packed, grid_width, grid_height;
    float threshold;
} Painting;

#if ALONE
#include "stream.cl"

// The columns painted at a time.
#define BAND 512

INLINE void clear(__global uchar *target, uint count, bool streams) {
    const uchar zeros[2 * LINE_BYTES] = {0};
    const uint head = LEAST((uint)(-(size_t)target % 32), count);
    copy_bytes(target, zeros, head);
    uint done = head;
    if (streams) for (; done + 32 <= count; done += 32) STREAM((HalfLine)0, (__global HalfLine *)(target + done));
    else for (; done + 32 <= count; done += 32) *(__global HalfLine *)(target + done) = 0;
    copy_bytes(target + done, zeros, count - done);
}

// Each grid row is resized once, and serves all the rows of pixels that lie beside it. `left` is a multiple of 8.
INLINE void paint_band(const Painting *painting, const Placement *placement, __global const float *grid, int left,
                       __global uchar *mask) {
    Taps taps[BAND];
    float8 lines[2][BAND / 8];
    uint held[2] = {UINT_MAX, UINT_MAX};
    const uint first = GREATEST(placement->columns.first - left, 0), end = LEAST(placement->columns.end - left, BAND);
    const uint vectors = (end + 7) / 8, row_bytes = painting->row_bytes.value;
    for (uint column = first; column < end; column++)
        taps[column] = taps_at(placement->columns, left + column, painting->grid_width);
    // NaN is above no threshold, so the ends of the outer vectors stay clear.
    UNROLL for (uint line = 0; line < 2; line++) lines[line][0] = lines[line][vectors - 1] = NAN;

    for (int y = placement->rows.first; y < placement->rows.end; y++) {
        const Taps rows = taps_at(placement->rows, y, painting->grid_height);
        for (uint row = rows.low; row <= rows.high; row++) {
            if (held[row % 2] == row) continue;
            held[row % 2] = row;
            __global const float *values = grid + row * painting->grid_width;
            for (uint x = first; x < end; x++)
                ((float *)lines[row % 2])[x] = BLEND(taps[x], values[taps[x].low], values[taps[x].high]);
        }
        __global uchar *target = mask + y * row_bytes + (painting->packed ? left / 8 : left);
        for (uint vector = 0; vector < vectors; vector++) {
            const int8 above =
                BLEND(rows, lines[rows.low % 2][vector], lines[rows.high % 2][vector]) > painting->threshold;
            const uchar8 bytes = __builtin_convertvector(above, uchar8) & (uchar)1;
            if (painting->packed) target[vector] = __builtin_astype(bytes, ulong) * 0x8040201008040201UL >> 56;
            else if (left + 8 * vector + 8 <= row_bytes) *(__global LooseBytes *)(target + 8 * vector) = bytes;
            else for (uint x = 8 * vector; x < end; x++) target[x] = __builtin_astype(bytes, ulong) >> x % 8 * 8;
        }
    }
}

KERNEL mask_paint(__global const float *restrict grids, __global const Placement *restrict placements,
                  COUNT_INPUT(count), __global uchar *restrict output, const Painting painting, BYTE_OFFSETS) {
    PLACE(0, grids); PLACE(1, placements); PLACE(2, count); PLACE(3, output);
    const uint rows = rows_in_use(count, painting.capacity), row_bytes = painting.row_bytes.value;
    const uint mask_bytes = row_bytes * painting.height.value;
    const bool streams = rows * mask_bytes >= 4 << 20;
    for (uint row = GROUP; row < rows; row += GROUPS) {
        const Placement placement = placements[row];
        __global uchar *mask = output + row * mask_bytes;
        const bool empty =
            placement.columns.first >= placement.columns.end || placement.rows.first >= placement.rows.end;
        const uint top = empty ? 0 : placement.rows.first * row_bytes;
        const uint bottom = empty ? 0 : placement.rows.end * row_bytes;
        clear(mask, top, streams);
        clear(mask + top, bottom - top, false);
        clear(mask + bottom, mask_bytes - bottom, streams);
        for (int left = placement.columns.first & ~7; !empty && left < placement.columns.end; left += BAND)
            paint_band(&painting, &placement, grids + row * painting.grid_width * painting.grid_height, left, mask);
    }
    finish_streaming();
}
#else
// A work item makes 16 aligned bytes, which may run over the end of a row. Each 32 take a tile, four across and eight
// down, so that few of those that run in lockstep wait outside a box for others inside it.
KERNEL mask_paint(__global const float *restrict grids, __global const Placement *restrict placements,
                  COUNT_INPUT(count), __global uchar *restrict output, const Painting painting, BYTE_OFFSETS) {
    PLACE(0, grids); PLACE(1, placements); PLACE(2, count); PLACE(3, output);
    const uint row_bytes = painting.row_bytes.value, shift = painting.packed ? 3 : 0;
    const uint bytes = rows_in_use(count, painting.capacity) * painting.height.value * row_bytes;
    const uint items = (bytes + 15) / 16, tiles = painting.strip_tiles.value;
    EACH_ITEM(place, divide((items + 31) / 32 + tiles - 1, painting.strip_tiles) * tiles * 32) {
        const uint strip = divide(place / 32, painting.strip_tiles), tile = place / 32 - strip * tiles;
        const uint item = ((8 * strip + place % 32 / 4) * tiles + tile) * 4 + place % 4;
        if (item >= items) continue;
        const uint length = LEAST(bytes - 16 * item, 16u);
        ulong2 made = 0;
        for (uint done = 0; done < length;) {
            const uint line = divide(16 * item + done, painting.row_bytes), start = 16 * item + done - line * row_bytes;
            const uint row = divide(line, painting.height), run = LEAST(length - done, row_bytes - start);
            const int y = line - row * painting.height.value;
            __global const Placement *placement = placements + row;
            if (y >= placement->rows.first && y < placement->rows.end) {
                const Span columns = placement->columns;
                const Taps rows = taps_at(placement->rows, y, painting.grid_height);
                __global const float *upper = grids + (row * painting.grid_height + rows.low) * painting.grid_width;
                __global const float *lower = grids + (row * painting.grid_height + rows.high) * painting.grid_width;
                const int end = LEAST((int)(start + run) << shift, columns.end);
                _Pragma("unroll 4") for (int x = GREATEST((int)start << shift, columns.first); x < end; x++) {
                    const Taps taps = taps_at(columns, x, painting.grid_width);
                    const float value = BLEND(rows, BLEND(taps, upper[taps.low], upper[taps.high]),
                                              BLEND(taps, lower[taps.low], lower[taps.high]));
                    const uint bit = 8 * (done + (x >> shift) - start) + (painting.packed ? 7 - (x & 7) : 0);
                    const ulong set = (ulong)(value > painting.threshold) << bit % 64;
                    made |= bit < 64 ? (ulong2)(set, 0) : (ulong2)(0, set);
                }
            }
            done += run;
        }
        if (length == 16) ((__global ulong2 *)output)[item] = made;
        else for (uint byte = 0; byte < length; byte++)
            output[16 * item + byte] = (byte < 8 ? made.x : made.y) >> byte % 8 * 8;
    }
}
#endif
