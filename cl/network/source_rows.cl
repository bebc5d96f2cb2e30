// For convolution_tensor_cores: a tile is a run of pixels, and each stage has DEPTH terms of each. It takes any layer.

#define CHUNKS (DEPTH / 8)
#define VALUE_CHUNKS (TILE_PIXELS * CHUNKS)
#define PATCH_CHUNKS 0
#define VALUE_LOADS ((VALUE_CHUNKS + GROUP_SIZE - 1) / GROUP_SIZE)
// Up to 8 chunks of each pixel lie together, swizzled so that a fragment's rows lie on different banks.
#define ROW_CHUNKS LEAST(CHUNKS, 8)
#define VALUE_AT(pixel, chunk) \
    (((chunk) / 8 * TILE_PIXELS + (pixel)) * ROW_CHUNKS + ((chunk) % 8 ^ (CHUNKS < 8 ? (pixel) / 2 % 4 : (pixel) % 8)))

// A work item fetches one chunk of several pixels. Where it must read them singly, its neighbours have the next pixels.
#define FETCHERS (GROUP_SIZE / CHUNKS)
#define BY_PIXELS (!SHAPE(aligned_source) && SHAPE(stride_x) <= 4)
#define OWN_PIXEL(load) (own_pixel + (load) * FETCHERS)
#define EACH_VALUE_LOAD EACH_OF(load, VALUE_LOADS) if (TILE_PIXELS % FETCHERS == 0 || OWN_PIXEL(load) < TILE_PIXELS)
#define OWN_CHUNK(load) (stage + VALUE_AT(OWN_PIXEL(load), own_chunk))

#ifdef SPECIALISED
#define PAIRS_LOOP UNROLL
// All work items then fetch from the same tap, which is found once for each warp.
#define STEPS_IN_TAPS (FIXED_source_channels % DEPTH == 0)
#define HAS_MASKS (FIXED_window_height * FIXED_window_width < 32)
#else
#define PAIRS_LOOP _Pragma("nounroll")
#define STEPS_IN_TAPS 0
#define HAS_MASKS 0
#endif

// Finding addresses takes as long as multiplying, so a small window has a bit for each tap that lies on the source.
#define IS_THERE(term, load) \
    (SHAPE(is_pointwise) ? masks[load] && (terms % DEPTH == 0 || (term) < terms) \
                         : HAS_MASKS ? (masks[load] >> LEAST(tap, 31u) & 1) != 0 : PRESENT(term, load))

#define FETCH_VALUES(step, stage_number) { \
        const uint term = (step) * DEPTH + 8 * own_chunk, stage = (stage_number) * STAGE; \
        if (SHAPE(aligned_source) && SHAPE(half_source)) { \
            const uint skipped = STEPS_IN_TAPS ? 8 * own_chunk : 0; \
            LOCATE(STEPS_IN_TAPS ? (step) * DEPTH : term); \
            EACH_VALUE_LOAD start_copy(base + 16 * OWN_CHUNK(load), \
                                       (__global const half *)source + (corners[load] + (int)skipped + from_corner), IS_THERE(term, load)); \
        } else if (SHAPE(aligned_source)) { \
            LOCATE(term); \
            float4 values[VALUE_LOADS][2]; \
            EACH_VALUE_LOAD EACH_OF(part, 2) values[load][part] = \
                IS_THERE(term, load) ? load_four(source, corners[load] + from_corner + 4 * part, false) : (float4)0.0f; \
            EACH_VALUE_LOAD shared[OWN_CHUNK(load)] = chunk_of(values[load][0], values[load][1]); \
        } else { \
            uint4 chunks[VALUE_LOADS] = {0}; \
            PAIRS_LOOP for (uint pair = 0; pair < 4; pair++) { \
                float values[VALUE_LOADS][2]; \
                EACH_OF(part, 2) { \
                    const uint own = term + 2 * pair + part; \
                    LOCATE(own); \
                    EACH_VALUE_LOAD values[load][part] = \
                        IS_THERE(own, load) ? load_one(source, corners[load] + from_corner, SHAPE(half_source)) : 0.0f; \
                } \
                EACH_VALUE_LOAD chunks[load] = (uint4)(chunks[load].yzw, paired(values[load][0], values[load][1])); \
            } \
            EACH_VALUE_LOAD shared[OWN_CHUNK(load)] = chunks[load]; \
        } \
    }

// Gives a bit for each tap of a window with this corner that lies on the source.
INLINE uint taps_on_source(int top, int left, const Window arguments) {
    uint mask = 0, in_row = 0;
#if HAS_MASKS
    EACH_OF(column, FIXED_window_width) in_row |= ((uint)(left + column * FIXED_dilation_x) < (uint)arguments.source_width) << column;
    EACH_OF(row, FIXED_window_height)
        if ((uint)(top + row * FIXED_dilation_y) < (uint)arguments.source_height) mask |= in_row << row * FIXED_window_width;
#endif
    return mask;
}

// Rows past the last pixel are moved off the source. If they all fetched that pixel, they would queue for its cache lines.
#define PREPARE_SOURCE() \
    const uint own_chunk = BY_PIXELS ? LANE / FETCHERS : LANE % CHUNKS, own_pixel = BY_PIXELS ? LANE % FETCHERS : LANE / CHUNKS; \
    const uint first_pixel = tile * TILE_PIXELS; \
    int tops[VALUE_LOADS], lefts[VALUE_LOADS], corners[VALUE_LOADS]; \
    uint masks[VALUE_LOADS]; \
    EACH_OF(load, VALUE_LOADS) { \
        const uint number = LEAST(first_pixel + OWN_PIXEL(load), arguments.pixels - 1); \
        const Pixel pixel = SHAPE(is_pointwise) ? (Pixel){0, 0, number} : pixel_at(number, arguments.height, arguments.width); \
        tops[load] = SHAPE(is_pointwise) ? 0 : pixel.y * SHAPE(stride_y) - arguments.top; \
        lefts[load] = SHAPE(is_pointwise) ? number : pixel.x * SHAPE(stride_x) - arguments.left; \
        corners[load] = POSITION(arguments.source, pixel.image, tops[load], lefts[load]) + group * SHAPE(source_channels); \
        if (!IS_IN_TARGET(OWN_PIXEL(load))) tops[load] = INT_MIN / 2; \
        masks[load] = SHAPE(is_pointwise) ? tops[load] == 0 : taps_on_source(tops[load], lefts[load], arguments); \
    }
#define FETCH_PATCH()

// Where 16 terms of the tile's pixels lie, from this one on: for a lane of a fragment, and for a warpgroup.
#define VALUES_OF_LANE(pixel, sixteen) (ready + 16 * VALUE_AT((pixel) + lane % 16, 2 * (sixteen) + lane / 16))
#define VALUES_OF_WARPGROUP(pixel, sixteen) descriptor(ready + 16 * VALUE_AT(pixel, 2 * (sixteen)), 16 * ROW_CHUNKS, 16)

#define IS_IN_TARGET(row) (first_pixel + (row) < arguments.pixels)
#define PIXEL_OF(row) \
    (SHAPE(even_results) ? (Pixel){0, 0, first_pixel + (row)} : pixel_at(first_pixel + (row), arguments.height, arguments.width))
