// For a specialised convolution_tensor_cores with a 3x3 window of stride 1. A tile is a rectangle, PATCH_WIDTH wide, in
// squares of 8 by 8 pixels. The patch of the source under it is fetched once, and all nine taps read it in place.
// The source is halves, in whole chunks, and its depth is a multiple of 16.

#define TILE_HEIGHT (TILE_PIXELS / PATCH_WIDTH)
#define SOURCE_ROWS (TILE_HEIGHT + 2)
#define SOURCE_COLUMNS (PATCH_WIDTH + 2)
// A plane has one chunk of every pixel. Its length is odd, so that a pixel's chunks lie on different banks.
#define PLANE (SOURCE_ROWS * SOURCE_COLUMNS | 1)
#define PLANES (FIXED_source_channels / 8)
#define VALUE_CHUNKS 0
#define PATCH_CHUNKS ((PLANES * PLANE + 15) / 16 * 16)

#define PREPARE_SOURCE() \
    const uint across = (arguments.width.value + PATCH_WIDTH - 1) / PATCH_WIDTH, strip = tile / across; \
    const uint down = (arguments.height.value + TILE_HEIGHT - 1) / TILE_HEIGHT; \
    const Pixel corner = {strip / down, strip % down * TILE_HEIGHT, (tile - strip * across) * PATCH_WIDTH}; \
    const int top = corner.y - arguments.top, left = corner.x - arguments.left; \
    __global const half *patch = (__global const half *)source + (POSITION(arguments.source, corner.image, top, left) + (int)group * FIXED_source_channels);

#define FETCH_PATCH() \
    _Pragma("unroll 4") for (uint index = LANE; index < SOURCE_ROWS * SOURCE_COLUMNS * PLANES; index += GROUP_SIZE) { \
        const int plane = index % PLANES, x = index / PLANES % SOURCE_COLUMNS, y = index / (PLANES * SOURCE_COLUMNS); \
        start_copy(address_of(shared + plane * PLANE + index / PLANES), \
                   patch + (y * arguments.source.row_step + x * arguments.source.column_step + 8 * plane), ON_SOURCE(top + y, left + x)); \
    }
#define FETCH_VALUES(step, stage_number) {}

#define ROW_IN_TILE(pixel) ((pixel) / (8 * PATCH_WIDTH) * 8 + (pixel) / 8 % 8)
#define COLUMN_IN_TILE(pixel) ((pixel) / 64 % (PATCH_WIDTH / 8) * 8 + (pixel) % 8)

INLINE uint chunk_in_patch(uint pixel, uint term) {
    const uint tap = term / FIXED_source_channels, plane = term % FIXED_source_channels / 8;
    return plane * PLANE + (ROW_IN_TILE(pixel) + tap / 3) * SOURCE_COLUMNS + COLUMN_IN_TILE(pixel) + tap % 3;
}

#define VALUES_OF_LANE(pixel, sixteen) \
    address_of(shared + chunk_in_patch((pixel) + lane % 16, step * DEPTH + 16 * (sixteen)) + lane / 16 * PLANE)
#define VALUES_OF_WARPGROUP(pixel, sixteen) \
    plain_descriptor(address_of(shared + chunk_in_patch(pixel, step * DEPTH + 16 * (sixteen))), 16 * SOURCE_COLUMNS, 16 * PLANE)

#define PIXEL_OF(row) (Pixel){corner.image, corner.y + ROW_IN_TILE(row), corner.x + COLUMN_IN_TILE(row)}
#define IS_IN_TARGET(row) (corner.y + ROW_IN_TILE(row) < arguments.height.value && corner.x + COLUMN_IN_TILE(row) < arguments.width.value)
