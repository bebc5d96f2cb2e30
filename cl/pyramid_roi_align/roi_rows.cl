// roi_rows, for CPUs. A work item takes a slice of the channels and a share of the boxes, in order of their place
// on the maps, so that overlapping boxes find each other's pixels in the cache. For each bin it sums the rows once
// for every column that has a tap, and then the columns, in vectors of eight channels.
// With nchw maps the rows are summed along the map, eight columns at a time, and turned into such vectors.

#include "pyramid_roi_align/roi_geometry.cl"
#include "stream.cl"

typedef float8 __attribute__((aligned(1), may_alias)) LooseFloats;

#if HALF
typedef ushort Stored;
#define LOAD_EIGHT(address) LOAD_HALVES(address)
#define STAGE_EIGHT(value, address) STAGE_HALVES(value, address)
#else
typedef float Stored;
#define LOAD_EIGHT(address) (float8)(*(__global const LooseFloats *)(address))
#define STAGE_EIGHT(value, address) *(LooseFloats *)(address) = (value)
#endif

// Pixels in a run of columns, and channels pooled at once.
#define RUN (CHANNELS_LAST ? 1 : 8)
#define DEPTH (CHANNELS_LAST ? 64 : 8)
#define SLICE_LIMIT 256

typedef struct {
    Pooling pooling;
    uint slice_channels, share, streams;
} Shares;

typedef struct {
    int place;
    float weight;
} Tap;

// The taps that have weight. A row tap's place is its offset in the map, and a column tap's its slot among the sums.
typedef struct {
    Tap rows[MAX_TAPS], columns[MAX_TAPS];
    int row_ends[POOL_HEIGHT], column_ends[POOL_WIDTH], runs[MAX_TAPS], run_count;
} Tables;

INLINE int table_axis(Tap *table, int *ends, const Pooling *pooling, const Ruler *ruler, int bins, int step) {
    int count = 0;
    for (int bin = 0; bin < bins; bin++) {
        for (int sample = 0; sample < samples_of(pooling, ruler); sample++) {
            const Taps taps = taps_of(pooling, ruler, bin, sample);
            table[count] = (Tap){taps.low * step, taps.low_weight};
            count += taps.low_weight != 0.0f;
            table[count] = (Tap){taps.high * step, taps.high_weight};
            count += taps.high_weight != 0.0f;
        }
        ends[bin] = count;
    }
    return count;
}

INLINE void fill_tables(Tables *tables, const Pooling *pooling, const Region *region) {
    const int width = region->columns.length, pixel_step = CHANNELS_LAST ? pooling->channels : 1;
    table_axis(tables->rows, tables->row_ends, pooling, &region->rows, POOL_HEIGHT, width * pixel_step);
    const int taps = table_axis(tables->columns, tables->column_ends, pooling, &region->columns, POOL_WIDTH, 1);
    int count = 0;
    for (int index = 0; index < taps; index++) {
        // A tap is at most one pixel behind the one before, so only the last two runs can hold it.
        const int pixel = tables->columns[index].place;
        int run = count - 1;
        if (run > 0 && (uint)(pixel - tables->runs[run]) >= RUN) run--;
        if (run < 0 || (uint)(pixel - tables->runs[run]) >= RUN)
            tables->runs[run = count++] = LEAST(pixel, width - RUN);
        tables->columns[index].place = run * RUN + pixel - tables->runs[run];
    }
    tables->run_count = count;
}

INLINE void clear(float8 *sums) { UNROLL for (int lane = 0; lane < 8; lane++) sums[lane] = 0.0f; }

// Sums a bin's rows for eight vectors that lie at `offsets` from `features`.
INLINE void sum_rows(float8 *sums, const Tables *tables, int bin, __global const FEATURE *features, const long *offsets,
                     long ahead) {
    clear(sums);
    for (int index = bin ? tables->row_ends[bin - 1] : 0; index < tables->row_ends[bin]; index++) {
        const Tap tap = tables->rows[index];
        UNROLL for (int lane = 0; lane < 8; lane++) {
            __global const FEATURE *address = features + tap.place + offsets[lane];
            if (PREFETCH && (!CHANNELS_LAST || lane % 2 == 0)) PREFETCH_LINE((size_t)address + ahead * sizeof(Stored));
            sums[lane] = add_product8(sums[lane], tap.weight, LOAD_EIGHT(address));
        }
    }
}

#if CHANNELS_LAST

// Pools `count` channels. The last vectors of a short block overlap, and agree where they do.
INLINE void pool_bin(Stored *stage, uint pitch, const Tables *tables, int bin, __global const FEATURE *features,
                     uint channels, int count) {
    float8 columns[MAX_TAPS][8];
    long offsets[8];
    UNROLL for (int lane = 0; lane < 8; lane++) offsets[lane] = LEAST(8 * lane, count - 8);
    for (int run = 0; run < tables->run_count; run++) {
        float8 sums[8];
        sum_rows(sums, tables, bin, features + tables->runs[run] * channels, offsets, DEPTH);
        UNROLL for (int lane = 0; lane < 8; lane++) columns[run][lane] = sums[lane];
    }
    for (int cell = 0, index = 0; cell < POOL_WIDTH; cell++) {
        float8 sums[8];
        clear(sums);
        for (; index < tables->column_ends[cell]; index++) {
            const Tap tap = tables->columns[index];
            UNROLL for (int lane = 0; lane < 8; lane++)
                sums[lane] = add_product8(sums[lane], tap.weight, columns[tap.place][lane]);
        }
        UNROLL for (int lane = 0; lane < 8; lane++) STAGE_EIGHT(sums[lane], stage + cell * pitch + offsets[lane]);
    }
}

INLINE void pool_box(const Shares *shares, const Region *region, const Tables *tables, __global FEATURE *output,
                     uint first_channel, uint end_channel) {
    // A slice too thin for one vector borrows channels from before it, and stages them where they are not written out.
    Stored stage[8 + POOL_WIDTH * (SLICE_LIMIT + 8)] LINE_ALIGNED;
    const uint channels = shares->pooling.channels, count = end_channel - first_channel;
    const uint pitch = count == channels ? count : count + 8;
    for (int bin = 0; bin < POOL_HEIGHT; bin++) {
        for (int done = 0; done < count; done += DEPTH) {
            Stored *to = stage + 8 + done;
            __global const FEATURE *from = region->features + first_channel + done;
            if (done + DEPTH <= count) pool_bin(to, pitch, tables, bin, from, channels, DEPTH);
            else pool_bin(to, pitch, tables, bin, from, channels, count - done);
        }
        __global FEATURE *row = output + bin * POOL_WIDTH * channels + first_channel;
        if (count == channels) write_out(row, stage + 8, POOL_WIDTH * count * sizeof(Stored), shares->streams);
        else
            for (int cell = 0; cell < POOL_WIDTH; cell++)
                write_out(row + cell * channels, stage + 8 + cell * pitch, count * sizeof(Stored), shares->streams);
    }
}

#else

#define SHUFFLE __builtin_shufflevector

// In three rounds of the shuffles that AVX does in one instruction.
INLINE void transpose(float8 *to, const float8 *from) {
    float8 pairs[8], quads[8];
    UNROLL for (int row = 0; row < 8; row += 2) {
        pairs[row] = SHUFFLE(from[row], from[row + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[row + 1] = SHUFFLE(from[row], from[row + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    UNROLL for (int row = 0; row < 8; row += 2) {
        const int first = row / 4 * 4 + row / 2 % 2;
        quads[row] = SHUFFLE(pairs[first], pairs[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        quads[row + 1] = SHUFFLE(pairs[first], pairs[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    UNROLL for (int row = 0; row < 4; row++) {
        to[row] = SHUFFLE(quads[row], quads[row + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        to[row + 4] = SHUFFLE(quads[row], quads[row + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

INLINE void pool_box(const Shares *shares, const Region *region, const Tables *tables, __global FEATURE *output,
                     uint first_channel, uint end_channel) {
    float8 columns[MAX_TAPS * RUN], cells[CELLS + 8];
    Stored stage[DEPTH * CELLS + 8] LINE_ALIGNED;
    const long plane_size = region->rows.length * region->columns.length;
    clear(cells + CELLS);
    for (uint channel = first_channel; channel < end_channel; channel += DEPTH) {
        const int count = LEAST(end_channel - channel, DEPTH);
        long offsets[8];
        UNROLL for (int lane = 0; lane < 8; lane++) offsets[lane] = LEAST(lane, count - 1) * plane_size;
        for (int bin = 0; bin < POOL_HEIGHT; bin++) {
            for (int run = 0; run < tables->run_count; run++) {
                float8 sums[8];
                sum_rows(sums, tables, bin, region->features + channel * plane_size + tables->runs[run], offsets,
                         DEPTH * plane_size + 4);
                transpose(columns + run * RUN, sums);
            }
            for (int cell = 0, index = 0; cell < POOL_WIDTH; cell++) {
                float8 sum = 0.0f;
                for (; index < tables->column_ends[cell]; index++)
                    sum = add_product8(sum, tables->columns[index].weight, columns[tables->columns[index].place]);
                cells[bin * POOL_WIDTH + cell] = sum;
            }
        }
        // Backwards, so that what the last, partial vector spills into the next channel is overwritten.
        for (int cell = (CELLS - 1) / 8 * 8; cell >= 0; cell -= 8) {
            float8 planes[8];
            transpose(planes, cells + cell);
            UNROLL for (int lane = 0; lane < 8; lane++) STAGE_EIGHT(planes[lane], stage + lane * CELLS + cell);
        }
        write_out(output + channel * CELLS, stage, count * CELLS * sizeof(Stored), shares->streams);
    }
}

#endif

#define BANDS 16
#define PLACES (8 * BANDS * BANDS)

INLINE uint band_of(const Ruler *ruler, int bins) {
    const float band = (ruler->start + 0.5f * bins * ruler->bin_size) * BANDS / ruler->length;
    return band > 0.0f ? (uint)LEAST(band, BANDS - 1.0f) : 0;
}

// A counting sort of one window's boxes by level, then band of rows, then of columns, snaking back and forth.
INLINE void order_boxes(ushort *order, const Pooling *pooling, uint first, uint count, ROI_INPUTS) {
    ushort places[WINDOW], starts[PLACES + 1];
    for (uint place = 0; place <= PLACES; place++) starts[place] = 0;
    for (uint index = 0; index < count; index++) {
        const Region region = find_region(pooling, first + index, PASS_ROI_INPUTS);
        const uint row = band_of(&region.rows, POOL_HEIGHT), column = band_of(&region.columns, POOL_WIDTH);
        const uint map = (region.image * pooling->level_count + region.level) % 8;
        places[index] = (map * BANDS + row) * BANDS + (row % 2 ? BANDS - 1 - column : column);
        starts[places[index] + 1]++;
    }
    for (uint place = 0; place < PLACES; place++) starts[place + 1] += starts[place];
    for (uint index = 0; index < count; index++) order[starts[places[index]]++] = index;
}

KERNEL roi_rows(ROI_INPUTS, __global FEATURE *restrict output, const Shares shares, BYTE_OFFSETS) {
    PLACE_ROI_INPUTS; PLACE(12, output);
    const Pooling *pooling = &shares.pooling;
    const uint parts = (pooling->boxes + shares.share - 1) / shares.share;
    const uint tasks = parts * ((pooling->channels + shares.slice_channels - 1) / shares.slice_channels);
    ushort order[WINDOW];
    Tables tables;
    for (uint task = get_global_id(0); task < tasks; task += get_global_size(0)) {
        const uint first_channel = task / parts * shares.slice_channels;
        const uint end_channel = LEAST(first_channel + shares.slice_channels, pooling->channels);
        const uint first = task % parts * shares.share, end = LEAST(first + shares.share, pooling->boxes);
        for (uint rank = first; rank < end; rank++) {
            const uint window = rank / WINDOW * WINDOW;
            if (rank == first || rank == window)
                order_boxes(order, pooling, window, LEAST(pooling->boxes - window, WINDOW), PASS_ROI_INPUTS);
            const uint number = window + order[rank - window];
            const Region region = find_region(pooling, number, PASS_ROI_INPUTS);
            if (fits_tables(pooling, &region) && (CHANNELS_LAST ? pooling->channels : region.columns.length) >= 8) {
                fill_tables(&tables, pooling, &region);
                pool_box(&shares, &region, &tables, output + number * pooling->channels * CELLS, first_channel,
                         end_channel);
            } else {
                pool_untabled(pooling, &region, output, number, first_channel, end_channel);
            }
        }
    }
    finish_streaming();
}
