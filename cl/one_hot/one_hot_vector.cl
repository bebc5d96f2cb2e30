// one_hot_vector, for GPUs: a work item makes ITEMS aligned 16-byte stores.
// ROWS > 0 needs the classes on the last axis, and is the most indices that one vector can touch. 0 takes any axis.
// -1 needs planes of whole vectors, and indices of uint8, int32 or int64, which INDEX_BYTES tells apart.

#include "one_hot/one_hot.cl"
#include "cache_hints.cl"

#define LANES (16 / WIDTH)

#if ROWS < 0
#if INDEX_BYTES == 1
typedef uchar Index;
#elif INDEX_BYTES == 4
typedef int Index;
#else
typedef long Index;
#endif

// The alignment lets the compiler load a vector's indices in a few wide loads.
typedef struct {
    Index indices[LANES];
} __attribute__((aligned(LEAST(INDEX_BYTES * LANES, 16)))) Run;
#endif

// One bit for each lane that is on.
INLINE uint hot_lanes(__global const void *indices, const Encoding *encoding, uint index) {
    uint lanes = 0;
#if ROWS < 0
    const uint row = divide(index, encoding->inner), outer = divide(row, encoding->depth);
    const uint position = index - (row - outer) * encoding->inner.value;
    const Run run = ((__global const Run *)indices)[position / LANES];
    const int class = row - outer * encoding->depth.value, negative = class - encoding->added_to_negatives;
    UNROLL for (uint lane = 0; lane < LANES; lane++)
        lanes |= run.indices[lane] == class || run.indices[lane] == negative ? 1u << lane : 0;
#elif ROWS
    const uint first = divide(index, encoding->depth);
    UNROLL for (uint row = 0; row < ROWS; row++) {
        // Clamping only marks the last row's lane twice.
        const uint number = min(first + row, encoding->outer - 1);
        const int class = class_at(indices, encoding, number);
        const uint lane = number * encoding->depth.value + class - index;
        lanes |= class >= 0 && lane < LANES ? 1u << lane : 0;
    }
#else
    UNROLL for (uint lane = 0; lane < LANES; lane++) lanes |= (uint)is_hot(indices, encoding, index + lane) << lane;
#endif
    return lanes;
}

INLINE uint word_of(const Encoding *encoding, uint lanes, uint word) {
#if WIDTH == 8
    if (word % 2) return lanes >> word / 2 & 1 ? encoding->on_high : encoding->off_high;
    return lanes >> word / 2 & 1 ? encoding->on_low : encoding->off_low;
#elif WIDTH == 4
    return lanes >> word & 1 ? encoding->on_low : encoding->off_low;
#else
    // The first product moves each lane's bit to the bottom of its element.
    const uint ones = WIDTH == 2 ? 0x00010001 : 0x01010101;
    const uint hot = (WIDTH == 2 ? (lanes >> 2 * word & 3) * 0x8001 : (lanes >> 4 * word & 15) * 0x204081) & ones;
    return encoding->off_low * ones ^ hot * (encoding->on_low ^ encoding->off_low);
#endif
}

typedef struct {
    Encoding encoding;
    Divisor burst_groups;
    uint burst_bytes;
} Vectors;

// Memory loses time whenever it turns from writing to reading, and a trickle of indices makes it turn constantly.
// So the first work-groups of each stretch fetch all of the next stretch's indices at once.
INLINE void fetch_next_burst(__global const uchar *indices, const Vectors *vectors) {
#if ROWS > 0
    const uint burst = divide(get_group_id(0), vectors->burst_groups);
    const uint offset = ((get_group_id(0) - burst * vectors->burst_groups.value) * GROUP_SIZE + get_local_id(0)) * 32;
    const uint byte = (burst + 1) * vectors->burst_bytes + offset;
    if (offset < vectors->burst_bytes && byte < vectors->encoding.outer * INDEX_BYTES) fetch_into_cache(indices + byte);
#endif
}

KERNEL one_hot_vector(__global const void *restrict indices, __global ELEMENT *restrict target, const Vectors vectors,
                      BYTE_OFFSETS) {
    PLACE(0, indices); PLACE(1, target);
    const Encoding encoding = vectors.encoding;
    fetch_next_burst(indices, &vectors);
    const uint first = get_group_id(0) * (GROUP_SIZE * ITEMS) + get_local_id(0), whole = encoding.count / LANES;
    if (first < whole) {
        uint lanes[ITEMS];
        UNROLL for (uint item = 0; item < ITEMS; item++)
            lanes[item] = hot_lanes(indices, &encoding, min(first + item * GROUP_SIZE, whole - 1) * LANES);
        UNROLL for (uint item = 0; item < ITEMS; item++) {
            if (first + item * GROUP_SIZE >= whole) break;
            write_once((__global uint4 *)target + first + item * GROUP_SIZE,
                       (uint4)(word_of(&encoding, lanes[item], 0), word_of(&encoding, lanes[item], 1),
                               word_of(&encoding, lanes[item], 2), word_of(&encoding, lanes[item], 3)));
        }
    }
    if (first == 0)
        for (uint index = whole * LANES; index < encoding.count; index++)
            target[index] = is_hot(indices, &encoding, index) ? on_value(&encoding) : off_value(&encoding);
}
