// cast_vector, for GPUs. A work item converts ITEMS vectors, each 16 bytes of the wider type.

#include "cast/cast.cl"

#define LANES (16 / GREATEST(FROM_BYTES, TO_BYTES))

// The alignment lets the compiler move each in one access.
typedef struct {
    Source lanes[LANES];
} __attribute__((aligned(LANES * FROM_BYTES))) Sources;

typedef struct {
    Target lanes[LANES];
} __attribute__((aligned(LANES * TO_BYTES))) Targets;

KERNEL cast_vector(__global const Source *restrict source, __global Target *restrict target,
                   const Conversion conversion, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
    const uint first = get_group_id(0) * (GROUP_SIZE * ITEMS) + get_local_id(0), whole = conversion.count / LANES;
    if (first < whole) {
        Sources loaded[ITEMS];
        UNROLL for (uint item = 0; item < ITEMS; item++)
            loaded[item] = ((__global const Sources *)source)[min(first + item * GROUP_SIZE, whole - 1)];
        UNROLL for (uint item = 0; item < ITEMS; item++) {
            Targets converted;
            UNROLL for (uint lane = 0; lane < LANES; lane++)
                converted.lanes[lane] = convert(loaded[item].lanes[lane], FROM, TO);
            if (first + item * GROUP_SIZE < whole) ((__global Targets *)target)[first + item * GROUP_SIZE] = converted;
        }
    }
    if (first < conversion.count % LANES)
        target[whole * LANES + first] = convert(source[whole * LANES + first], FROM, TO);
}
