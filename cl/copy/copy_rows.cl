// copy_rows, for CPUs: any view, as rows of pixels PIXEL_STEP apart (0: the step is an argument), each of CHANNELS
// elements CHANNEL_STEP apart. Rows are shuffled into a small stage, a vector at a time, and the stage is written
// out in whole cache lines. A vector may run past the end of its row, since the next row overwrites the excess:
// short and odd rows need no scalar tail.

#include "common.cl"
#include "stream.cl"
#include "copy/view.cl"

// Byte shuffles cannot cross 16-byte lanes cheaply, so narrow elements take half a vector unless they stay in order.
#define IN_ORDER (PIXEL_STEP == 1 && CHANNELS == 1)
#define VECTOR_BYTES (WIDTH >= 4 || IN_ORDER ? 32 : 16)
#define LANES (VECTOR_BYTES / WIDTH)
#define CHANNEL_REACH ((CHANNELS - 1) * (CHANNEL_STEP))
#define PIXELS_IN_REACH ((4 * LANES - 1 - MAGNITUDE(CHANNEL_REACH)) / GREATEST(MAGNITUDE(PIXEL_STEP), 1) + 1)
#define PIXELS (PIXEL_STEP ? GREATEST(LEAST(LANES / CHANNELS, PIXELS_IN_REACH), 1) : 1)
#define PIXEL_REACH ((PIXELS - 1) * (PIXEL_STEP))
#define LOWEST (LEAST(PIXEL_REACH, 0) + LEAST(CHANNEL_REACH, 0))
#define SPAN (MAGNITUDE(PIXEL_REACH) + MAGNITUDE(CHANNEL_REACH) + 1)
#define WINDOW (SPAN <= LANES ? LANES : SPAN <= 2 * LANES ? 2 * LANES : 4 * LANES)
#define SHUFFLES (PIXELS * CHANNELS > 1 && CHANNELS <= LANES && SPAN <= 4 * LANES)
#define STAGE_SIZE (STAGE_BYTES / WIDTH)

typedef ELEMENT Window __attribute__((ext_vector_type(WINDOW)));
typedef ELEMENT Vector __attribute__((ext_vector_type(LANES)));
typedef Window __attribute__((aligned(1), may_alias)) LooseWindow;
typedef Vector __attribute__((aligned(1), may_alias)) LooseVector;

// The output is [outer, planes, plane_size]. Pieces that lie at the same place in interleaved planes are
// taken in turn, so that the source lines which they share are still in the cache.
typedef struct {
    View rows;
    uint pixels;
    // `ahead` is how many bytes from each load to prefetch.
    int pixel_step, ahead;
    uint source_size, planes, plane_size, piece_size, pieces_per_plane, pieces, share, streams;
} Rows;

// Stages `count` pixels from each of `height` rows.
INLINE void stage_pixels(ELEMENT *stage, __global const ELEMENT *source, const Rows *rows, long first, long count,
                         long height) {
    const long step = PIXEL_STEP ? PIXEL_STEP : rows->pixel_step, row_step = rows->rows.axes[0].step;
    __global const ELEMENT *from = source + first;
#if SHUFFLES
    const long across = (count - 1) * step, down = (height - 1) * row_step, ahead = rows->ahead;
    if (first + LEAST(across, 0) + LEAST(down, 0) + LOWEST >= 0 &&
        first + GREATEST(across, 0) + GREATEST(down, 0) + LOWEST + WINDOW <= rows->source_size) {
        _Pragma("nounroll") for (; height; height--, from += row_step, stage += count * CHANNELS) {
            _Pragma("nounroll") for (long pixel = 0; pixel < count; pixel += PIXELS) {
                PREFETCH_LINE((size_t)(from + pixel * step) + ahead);
                const Window window = *(__global const LooseWindow *)(from + pixel * step + LOWEST);
                Vector vector = 0;
                UNROLL for (int lane = 0; lane < PIXELS * CHANNELS; lane++)
                    vector[lane] = window[lane / CHANNELS * (PIXEL_STEP) + lane % CHANNELS * (CHANNEL_STEP) - LOWEST];
                *(LooseVector *)(stage + pixel * CHANNELS) = vector;
            }
        }
        return;
    }
#endif
    for (; height; height--, from += row_step, stage += count * CHANNELS)
        for (long pixel = 0; pixel < count; pixel++)
            UNROLL for (int channel = 0; channel < CHANNELS; channel++)
                stage[pixel * CHANNELS + channel] = from[pixel * step + channel * (CHANNEL_STEP)];
}

INLINE void copy_piece(__global const ELEMENT *source, __global ELEMENT *target, const Rows *rows, uint begin,
                       uint end) {
    ELEMENT stage[2 * STAGE_SIZE + 4 * LINE_BYTES / WIDTH] LINE_ALIGNED;
    const Axis next = rows->rows.axes[0];
    const long step = PIXEL_STEP ? PIXEL_STEP : rows->pixel_step;
    uint number = begin / CHANNELS / rows->pixels, pixel = begin / CHANNELS % rows->pixels;
    uint rows_left = next.length.value - number % next.length.value;
    long row = locate(&rows->rows, number);
    uint pixels_left = (end - begin) / CHANNELS, staged = 0;
    const uint room = STAGE_SIZE / CHANNELS / PIXELS * PIXELS, rows_at_once = room / rows->pixels;

    while (pixels_left) {
        // A row that fits the stage is never split.
        const uint count = LEAST(LEAST(rows->pixels - pixel, pixels_left), room);
        const uint height = count == rows->pixels && pixels_left >= room ? LEAST(rows_at_once, rows_left) : 1;
        stage_pixels(stage + staged, source, rows, row + pixel * step, count, height);
        staged += height * count * CHANNELS;
        pixels_left -= height * count;
        pixel += count;
        if (pixel == rows->pixels) {
            pixel = 0;
            number += height;
            row += (long)height * next.step;
            rows_left -= height;
            if (rows_left == 0) {
                rows_left = next.length.value;
                row = locate(&rows->rows, number);
            }
        }
        if (staged + LINE_BYTES / WIDTH > STAGE_SIZE) {
            const uint kept = (begin + staged) % (LINE_BYTES / WIDTH), ready = staged - kept;
            write_out(target + begin, stage, ready * WIDTH, rows->streams);
            ((LooseHalfLine *)stage)[0] = ((LooseHalfLine *)(stage + ready))[0];
            ((LooseHalfLine *)stage)[1] = ((LooseHalfLine *)(stage + ready))[1];
            begin += ready;
            staged = kept;
        }
    }
    write_out(target + begin, stage, staged * WIDTH, rows->streams);
}

KERNEL copy_rows(__global const ELEMENT *restrict source, __global ELEMENT *restrict target, const Rows rows,
                 BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
    const uint first = get_global_id(0) * rows.share, last = LEAST(first + rows.share, rows.pieces);
    for (uint piece = first; piece < last; piece++) {
        const uint plane = piece % rows.planes, place = piece / rows.planes;
        const uint plane_start = (place / rows.pieces_per_plane * rows.planes + plane) * rows.plane_size;
        const uint begin = place % rows.pieces_per_plane * rows.piece_size;
        copy_piece(source, target, &rows, plane_start + begin,
                   plane_start + LEAST(begin + rows.piece_size, rows.plane_size));
    }
    finish_streaming();
}
