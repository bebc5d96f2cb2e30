// copy_tiles: views whose nearest source elements lie along an outer axis, `down`, and not the last, `across`.
// A tile of SIDE by SIDE is read along the one and written along the other.

#include "common.cl"
#include "copy/view.cl"

#define LANES LEAST(GROUP_SIZE, SIDE)

typedef struct {
    View batch;
    // `between` counts the batch's elements on the axes between `down` and `across`.
    Divisor tiles_across, tiles_down, between;
    uint across;
    int across_step;
    uint down;
    int down_step;
    uint tiles, share;
} Tiles;

KERNEL copy_tiles(__global const ELEMENT *restrict source, __global ELEMENT *restrict target, const Tiles tiles,
                  BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
    // The extra column keeps a column's elements in different banks.
    __local ELEMENT tile[SIDE][SIDE + 1];
    const uint lane = get_local_id(0) % LANES, line = get_local_id(0) / LANES;
    const uint first = get_group_id(0) * tiles.share, last = LEAST(first + tiles.share, tiles.tiles);
    const uint pitch = tiles.between.value * tiles.across;

    for (uint number = first; number < last; number++) {
        const uint strip = divide(number, tiles.tiles_across), batch = divide(strip, tiles.tiles_down);
        const uint left = (number - strip * tiles.tiles_across.value) * SIDE;
        const uint top = (strip - batch * tiles.tiles_down.value) * SIDE;
        const uint columns = LEAST(tiles.across - left, (uint)SIDE), rows = LEAST(tiles.down - top, (uint)SIDE);
        const uint outer = divide(batch, tiles.between);
        __global const ELEMENT *from =
            source + (locate(&tiles.batch, batch) + (int)left * tiles.across_step + (int)top * tiles.down_step);
        __global ELEMENT *to =
            target + ((outer * tiles.down + top) * pitch + (batch - outer * tiles.between.value) * tiles.across + left);

#if GROUP_SIZE >= SIDE
        // Clamping in place of a branch lets all the loads be in flight at once.
        UNROLL for (uint pass = 0; pass < SIDE * LANES / GROUP_SIZE; pass++) {
            const uint column = line + pass * (GROUP_SIZE / LANES);
            tile[lane][column] =
                from[(int)min(column, columns - 1) * tiles.across_step + (int)min(lane, rows - 1) * tiles.down_step];
        }
#else
        for (uint column = 0; column < columns; column++)
            for (uint row = lane; row < rows; row += LANES)
                tile[row][column] = from[(int)column * tiles.across_step + (int)row * tiles.down_step];
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint row = line; row < rows; row += GROUP_SIZE / LANES)
            for (uint column = lane; column < columns; column += LANES) to[row * pitch + column] = tile[row][column];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
