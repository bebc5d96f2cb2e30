// copy_vector, for GPUs: rows of at least 16 bytes, made of pixels PIXEL_STEP apart, each of CHANNELS elements
// CHANNEL_STEP apart. A work item makes ITEMS aligned 16-byte stores. Elements narrower than a word are loaded
// as whole words and shuffled into place, with the pattern known to the compiler.

#include "common.cl"
#include "copy/view.cl"

#define LANES (16 / WIDTH)
#define OFFSET(column) ((int)((column) / CHANNELS) * (PIXEL_STEP) + (int)((column) % CHANNELS) * (CHANNEL_STEP))

// The elements that a vector may need, counted from the first channel of its first pixel.
#define PIXEL_REACH ((LANES + CHANNELS - 2) / CHANNELS * (PIXEL_STEP))
#define CHANNEL_REACH ((CHANNELS - 1) * (CHANNEL_STEP))
#define LOWEST (LEAST(PIXEL_REACH, 0) + LEAST(CHANNEL_REACH, 0))
#define WORDS (((MAGNITUDE(PIXEL_REACH) + MAGNITUDE(CHANNEL_REACH) + 1) * WIDTH + 3) / 4)
#define SHUFFLES (WIDTH < 4 && WORDS <= 2 * LANES)

typedef struct {
    View rows;
    Divisor row_length;
    uint count, source_size;
} Vectors;

INLINE void put_lane(uint *words, uint lane, ELEMENT value) {
#if WIDTH == 8
    words[2 * lane] = (uint)value;
    words[2 * lane + 1] = (uint)(value >> 32);
#else
    words[lane * WIDTH / 4] |= (uint)value << lane * WIDTH % 4 * 8;
#endif
}

// Gathers the vector that starts at `column` and ends in the same row. False if its window leaves the buffer.
INLINE bool gather_within_row(uint *words, __global const ELEMENT *source, uint source_size, int row, uint column) {
#if SHUFFLES
    const int first_byte = (row + (int)(column / CHANNELS) * (PIXEL_STEP) + LOWEST) * WIDTH;
    if (first_byte < 0 || first_byte / 4 + WORDS >= source_size * WIDTH / 4) return false;
    __global const uint *aligned = (__global const uint *)source + first_byte / 4;
    uint window[WORDS + 1];
    UNROLL for (uint word = 0; word <= WORDS; word++) window[word] = aligned[word];
    UNROLL for (uint word = 0; word < WORDS; word++)
        window[word] = (uint)(upsample(window[word + 1], window[word]) >> (first_byte & 3) * 8);
    UNROLL for (uint phase = 0; phase < CHANNELS; phase++) {
        if (column % CHANNELS != phase) continue;
        UNROLL for (uint lane = 0; lane < LANES; lane++) {
            const uint byte = (OFFSET(phase + lane) - LOWEST) * WIDTH;
            put_lane(words, lane, (ELEMENT)(window[byte / 4] >> byte % 4 * 8));
        }
    }
#else
    UNROLL for (uint lane = 0; lane < LANES; lane++)
        put_lane(words, lane, source[row + (CHANNELS == 1 ? OFFSET(column) + OFFSET(lane) : OFFSET(column + lane))]);
#endif
    return true;
}

INLINE uint4 gather_vector(__global const ELEMENT *source, const Vectors *vectors, uint index) {
    const uint length = vectors->row_length.value;
    const uint number = divide(index, vectors->row_length), column = index - number * length;
    const int row = locate(&vectors->rows, number);
    uint words[4] = {0, 0, 0, 0};
    if (column + LANES > length || !gather_within_row(words, source, vectors->source_size, row, column)) {
        const int next_row = locate(&vectors->rows, number + 1);
        UNROLL for (uint lane = 0; lane < LANES; lane++) {
            const uint at = column + lane;
            put_lane(words, lane, source[at < length ? row + OFFSET(at) : next_row + OFFSET(at - length)]);
        }
    }
    return (uint4)(words[0], words[1], words[2], words[3]);
}

KERNEL copy_vector(__global const ELEMENT *restrict source, __global ELEMENT *restrict target, const Vectors vectors,
                   BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
    const uint first = get_group_id(0) * (GROUP_SIZE * ITEMS) + get_local_id(0), whole = vectors.count / LANES;
    uint4 values[ITEMS];
    UNROLL for (uint item = 0; item < ITEMS; item++)
        values[item] = gather_vector(source, &vectors, min(first + item * GROUP_SIZE, whole - 1) * LANES);
    UNROLL for (uint item = 0; item < ITEMS; item++)
        if (first + item * GROUP_SIZE < whole) ((__global uint4 *)target)[first + item * GROUP_SIZE] = values[item];

    if (first == 0) {
        const uint last_row = divide(vectors.count - 1, vectors.row_length);
        for (uint index = whole * LANES; index < vectors.count; index++)
            target[index] =
                source[locate(&vectors.rows, last_row) + OFFSET(index - last_row * vectors.row_length.value)];
    }
}
