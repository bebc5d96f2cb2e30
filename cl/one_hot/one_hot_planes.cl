// one_hot_planes, for GPUs: `inner` is a multiple of LANES. A work item reads LANES indices once,
// and writes them into each plane of one band of classes.

#include "one_hot/one_hot.cl"

#if LANES == 1
typedef ELEMENT Vector;
#else
typedef JOIN(ELEMENT, LANES) Vector;
#endif

typedef struct {
    Encoding encoding;
    Divisor bands;
    uint band_depth;
} Planes;

KERNEL one_hot_planes(__global const void *restrict indices, __global ELEMENT *restrict target, const Planes planes,
                      BYTE_OFFSETS) {
    PLACE(0, indices); PLACE(1, target);
    const Encoding *encoding = &planes.encoding;
    const uint inner = encoding->inner.value, depth = encoding->depth.value;
    const uint block = divide(get_group_id(0), planes.bands), band = get_group_id(0) - block * planes.bands.value;
    const uint position = (block * GROUP_SIZE + get_local_id(0)) * LANES;
    if (position >= encoding->outer * inner) return;

    int classes[LANES];
    UNROLL for (uint lane = 0; lane < LANES; lane++) classes[lane] = class_at(indices, encoding, position + lane);
    target += position + divide(position, encoding->inner) * (depth - 1) * inner;
    const int last = min((band + 1) * planes.band_depth, depth);
    for (int class = band * planes.band_depth; class < last; class++) {
        union {
            Vector vector;
            ELEMENT lanes[LANES];
        } values;
        UNROLL for (uint lane = 0; lane < LANES; lane++)
            values.lanes[lane] = classes[lane] == class ? on_value(encoding) : off_value(encoding);
        *(__global Vector *)(target + class * inner) = values.vector;
    }
}
