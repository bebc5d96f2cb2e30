// one_hot_runs, for CPUs: any request. A work item takes a share of the indices, fills their outputs, and marks them.

#include "one_hot/one_hot.cl"

// Few enough that what was filled is usually still in the cache when it is marked.
#define RUN 1024

typedef struct {
    Encoding encoding;
    uint share;
} Runs;

INLINE void fill(__global ELEMENT *target, ulong count, ELEMENT value) {
    for (ulong index = 0; index < count; index++) target[index] = value;
}

KERNEL one_hot_runs(__global const void *restrict indices, __global ELEMENT *restrict target, const Runs runs,
                    BYTE_OFFSETS) {
    PLACE(0, indices); PLACE(1, target);
    const Encoding *encoding = &runs.encoding;
    const uint inner = encoding->inner.value, depth = encoding->depth.value;
    uint position = get_global_id(0) * runs.share;
    const uint end = LEAST(position + runs.share, encoding->outer * inner);
    while (position < end) {
        const uint outer = divide(position, encoding->inner), column = position - outer * inner;
        uint count = LEAST(end - position, RUN);
        if (column == 0 && count >= inner) {
            count -= count % inner;
            fill(target + position * depth, count * depth, off_value(encoding));
        } else {
            count = LEAST(count, inner - column);
            for (uint class = 0; class < depth; class++)
                fill(target + (outer * depth + class) * inner + column, count, off_value(encoding));
        }
        for (; count; count--, position++) {
            const int class = class_at(indices, encoding, position);
            const uint first = position + divide(position, encoding->inner) * (depth - 1) * inner;
            if (class >= 0) target[first + class * inner] = on_value(encoding);
        }
    }
}
