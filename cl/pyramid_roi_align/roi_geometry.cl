// Shared by the ROI kernels: which map a box uses, where its samples fall, and a routine that pools any cell.
// HALF selects float16 maps. The constants from POOL_HEIGHT to LEVELS, where defined, fix those arguments.
//
// Every kernel sums a cell alike, so that all give the same bits: for each column tap in order, the row taps in
// order, by fused multiply-add from zero. A tap of no weight is never used, so a NaN beside it does not spread.

#include "common.cl"
#include "scalars.cl"

// Positions must round as the conventions' own code does, or a sample on the border would fall off the map.
#pragma OPENCL FP_CONTRACT OFF

#if HALF
#define FEATURE half
#define LOAD_FEATURE(features, index) LOAD_HALF((features) + (index))
#define STORE_FEATURE(value, features, index) STORE_HALF(value, (features) + (index))
#else
#define FEATURE float
#define LOAD_FEATURE(features, index) (features)[index]
#define STORE_FEATURE(value, features, index) (features)[index] = (value)
#endif

#define MAP(name) __global const FEATURE *restrict name
#define ROI_INPUTS \
    __global const void *restrict boxes, __global const void *restrict batch_indices, \
    __global const void *restrict image_meta, MAP(map0), MAP(map1), MAP(map2), MAP(map3), MAP(map4), MAP(map5), \
    MAP(map6), MAP(map7), __global const uint *restrict box_count
#define PLACE_ROI_INPUTS \
    PLACE(0, boxes); PLACE(1, batch_indices); PLACE(2, image_meta); PLACE(3, map0); PLACE(4, map1); PLACE(5, map2); \
    PLACE(6, map3); PLACE(7, map4); PLACE(8, map5); PLACE(9, map6); PLACE(10, map7); PLACE(11, box_count)
#define PASS_ROI_INPUTS boxes, batch_indices, image_meta, map0, map1, map2, map3, map4, map5, map6, map7, box_count

typedef struct {
    int height, width;
    float scale;
} Level;

// A type of -1 marks an input that is absent.
typedef struct {
    Level levels[8];
    float thresholds[8];
    uint level_count, images, channels, boxes, boxes_per_image;
    int pool_height, pool_width, sampling_ratio, max_adaptive_samples;
    uint corner_grid, channels_last, needs_area, widens_thin_boxes;
    float shift, image_area;
    int box_type, batch_type, meta_type;
} Pooling;

#ifndef POOL_HEIGHT
#define POOL_HEIGHT (pooling->pool_height)
#define POOL_WIDTH (pooling->pool_width)
#define SAMPLING_RATIO (pooling->sampling_ratio)
#endif
#ifndef CORNER_GRID
#define CORNER_GRID (pooling->corner_grid)
#define BOX_TYPE (pooling->box_type)
#define BATCH_TYPE (pooling->batch_type)
#define LEVELS 8
#endif
#define CELLS (POOL_HEIGHT * POOL_WIDTH)

// One axis of a box on its map. Samples from `lowest` to `highest` are on the map.
typedef struct {
    float start, bin_size, lowest, highest;
    int samples, length;
} Ruler;

typedef struct {
    __global const FEATURE *features;
    Ruler rows, columns;
    uint level, image;
} Region;

typedef struct {
    int low, high;
    float low_weight, high_weight;
} Taps;

INLINE Ruler lay_ruler(const Pooling *pooling, float start, float stop, float scale, int bins, int length) {
    const float last = length - 1;
    if (CORNER_GRID) {
        const float step = bins > 1 ? (stop - start) * last / (float)GREATEST(bins - 1, 1) : 0.0f;
        return (Ruler){bins > 1 ? start * last : 0.5f * (start + stop) * last, step, 0.0f, last, 1, length};
    }
    start = start * scale - pooling->shift;
    float extent = stop * scale - pooling->shift - start;
    if (pooling->widens_thin_boxes && !(extent >= 1.0f)) extent = 1.0f;
    const float size = extent / (float)bins;
    int samples = SAMPLING_RATIO;
    if (!samples) samples = size > 1.0f ? (int)ceil(LEAST(size, (float)pooling->max_adaptive_samples)) : 1;
    // An adaptive bin of no size has no samples, which one that is never on the map stands for.
    const float lowest = SAMPLING_RATIO || size > 0.0f ? -1.0f : INFINITY;
    return (Ruler){start, size, lowest, (float)length, samples, length};
}

// A box that gives zeros gets the first map and samples that are never on it.
INLINE Region find_region(const Pooling *pooling, uint number, ROI_INPUTS) {
    float box[4];
    bool valid = !box_count || number < *box_count;
    UNROLL for (uint corner = 0; corner < 4; corner++) {
        const uint index = 4 * number + corner;
        box[corner] = BOX_TYPE == FLOAT32 ? load_float(boxes, index, FLOAT32) : load_float(boxes, index, BOX_TYPE);
        valid &= MAGNITUDE(box[corner]) < INFINITY;
    }
    const long image =
        BATCH_TYPE < 0 ? number / pooling->boxes_per_image : load_integer(batch_indices, number, BATCH_TYPE);
    valid &= (ulong)image < pooling->images;

    float measure = (box[2] - box[0]) * (box[3] - box[1]);
    if (CORNER_GRID) {
        float image_area = pooling->image_area;
        if (pooling->meta_type >= 0)
            image_area = load_float(image_meta, 4, pooling->meta_type) * load_float(image_meta, 5, pooling->meta_type);
        measure = sqrt(measure) / (224.0f / sqrt(image_area));
    } else if (pooling->needs_area) {
        valid &= measure > 0.0f;
    } else if (pooling->level_count > 1) {
        valid &= measure >= 0.0f;
    }
    uint position = 0;
    UNROLL for (uint next = 0; next < LEVELS; next++) position += measure >= pooling->thresholds[next];
    valid &= position < pooling->level_count;

    Region region;
    region.level = valid ? position : 0;
    region.image = valid ? image : 0;
    // Selects in place of indexing keep the arguments out of private memory on GPUs.
    __global const FEATURE *maps[8] = {map0, map1, map2, map3, map4, map5, map6, map7};
    Level level = pooling->levels[0];
    region.features = map0;
    UNROLL for (uint next = 1; next < LEVELS; next++) {
        if (region.level != next) continue;
        level = pooling->levels[next];
        region.features = maps[next];
    }
    region.features += region.image * pooling->channels * level.height * level.width;

    const bool rows_first = CORNER_GRID;
    region.rows = lay_ruler(pooling, rows_first ? box[0] : box[1], rows_first ? box[2] : box[3], level.scale,
                            POOL_HEIGHT, level.height);
    region.columns = lay_ruler(pooling, rows_first ? box[1] : box[0], rows_first ? box[3] : box[2], level.scale,
                               POOL_WIDTH, level.width);
    if (!valid) {
        region.rows.lowest = region.columns.lowest = INFINITY;
        region.rows.samples = region.columns.samples = GREATEST(SAMPLING_RATIO, 1);
    }
    return region;
}

// Where the sampling ratio is fixed, this tells the compiler so.
INLINE int samples_of(const Pooling *pooling, const Ruler *ruler) {
    return SAMPLING_RATIO ? SAMPLING_RATIO : ruler->samples;
}

INLINE float position_of(const Pooling *pooling, const Ruler *ruler, int bin, int sample) {
    const float start = ruler->start + (float)bin * ruler->bin_size;
    if (CORNER_GRID) return start;
    return start + ((float)sample + 0.5f) * ruler->bin_size / (float)samples_of(pooling, ruler);
}

// The pixels are on the map whatever the position; the weights include the bin's share of the mean.
INLINE Taps taps_of(const Pooling *pooling, const Ruler *ruler, int bin, int sample) {
    const float position = position_of(pooling, ruler, bin, sample), last = ruler->length - 1;
    const float clamped = position > 0.0f ? LEAST(position, last) : 0.0f;
    const int low = (int)clamped;
    const float fraction = clamped - (float)low;
    const float share =
        position >= ruler->lowest && position <= ruler->highest ? 1.0f / (float)samples_of(pooling, ruler) : 0.0f;
    return (Taps){low, LEAST(low + 1, ruler->length - 1), (1.0f - fraction) * share, fraction * share};
}

// The samples of a bin that may be on the map. Adaptive positions rise, so bisection skips all the rest,
// and a huge box costs no more than one that just covers the map.
INLINE int2 samples_on_map(const Pooling *pooling, const Ruler *ruler, int bin) {
    const int samples = samples_of(pooling, ruler);
    if (SAMPLING_RATIO || samples <= 8) return (int2)(0, samples);
    int before = 0, within = 0;
    for (int stride = pooling->max_adaptive_samples; stride; stride /= 2) {
        if (before + stride <= samples && position_of(pooling, ruler, bin, before + stride - 1) < ruler->lowest)
            before += stride;
        if (within + stride <= samples && position_of(pooling, ruler, bin, within + stride - 1) <= ruler->highest)
            within += stride;
    }
    return (int2)(before, within);
}

#define BLOCK 8

INLINE void add_pixel(float *sums, __global const FEATURE *pixel, const uint *offsets, float weight) {
    if (weight == 0.0f) return;
    UNROLL for (uint lane = 0; lane < BLOCK; lane++)
        sums[lane] = add_product(sums[lane], weight, LOAD_FEATURE(pixel, offsets[lane]));
}

INLINE void add_column(float *sums, const float *column, float weight) {
    if (weight == 0.0f) return;
    UNROLL for (uint lane = 0; lane < BLOCK; lane++) sums[lane] = add_product(sums[lane], weight, column[lane]);
}

// Pools one cell of box `number` for up to BLOCK channels, in either layout and for any count of samples.
INLINE void pool_cell(const Pooling *pooling, const Region *region, __global FEATURE *output, uint number, uint cell,
                      uint channel, uint end_channel) {
    const uint width = region->columns.length, count = LEAST(end_channel - channel, BLOCK);
    const uint pixel_step = pooling->channels_last ? pooling->channels : 1;
    const uint channel_step = pooling->channels_last ? 1 : region->rows.length * width;
    uint offsets[BLOCK];
    UNROLL for (uint lane = 0; lane < BLOCK; lane++) offsets[lane] = (channel + LEAST(lane, count - 1)) * channel_step;

    const int row_bin = cell / POOL_WIDTH, column_bin = cell % POOL_WIDTH;
    const int2 rows = samples_on_map(pooling, &region->rows, row_bin);
    const int2 columns = samples_on_map(pooling, &region->columns, column_bin);
    float sums[BLOCK] = {0.0f};
    for (int across = columns.x; across < columns.y; across++) {
        const Taps x = taps_of(pooling, &region->columns, column_bin, across);
        float left[BLOCK] = {0.0f}, right[BLOCK] = {0.0f};
        for (int down = rows.x; down < rows.y; down++) {
            const Taps y = taps_of(pooling, &region->rows, row_bin, down);
            add_pixel(left, region->features + (y.low * width + x.low) * pixel_step, offsets, y.low_weight);
            add_pixel(right, region->features + (y.low * width + x.high) * pixel_step, offsets, y.low_weight);
            add_pixel(left, region->features + (y.high * width + x.low) * pixel_step, offsets, y.high_weight);
            add_pixel(right, region->features + (y.high * width + x.high) * pixel_step, offsets, y.high_weight);
        }
        add_column(sums, left, x.low_weight);
        add_column(sums, right, x.high_weight);
    }
    output += number * pooling->channels * CELLS +
              (pooling->channels_last ? cell * pooling->channels + channel : channel * CELLS + cell);
    UNROLL for (uint lane = 0; lane < BLOCK; lane++)
        if (lane < count) STORE_FEATURE(sums[lane], output, pooling->channels_last ? lane : lane * CELLS);
}

#ifdef MAX_TAPS
INLINE bool fits_tables(const Pooling *pooling, const Region *region) {
    return 2 * POOL_HEIGHT * samples_of(pooling, &region->rows) <= MAX_TAPS &&
           2 * POOL_WIDTH * samples_of(pooling, &region->columns) <= MAX_TAPS;
}

// What a tuned kernel does with a box whose taps overflow its tables, shared among the work-group.
INLINE void pool_untabled(const Pooling *pooling, const Region *region, __global FEATURE *output, uint number,
                          uint channel, uint end_channel) {
    const uint items = CELLS * ((end_channel - channel + BLOCK - 1) / BLOCK);
    for (uint item = get_local_id(0); item < items; item += GROUP_SIZE)
        pool_cell(pooling, region, output, number, item % CELLS, channel + item / CELLS * BLOCK, end_channel);
}
#endif
