// gather_rows: the same rows of up to six tensors. An index that names no row gives zeros.

#include "group.cl"

#define PARTS 6

// A row is `units` words of `width` bytes.
typedef struct {
    Divisor units;
    uint width, length;
} Part;

typedef struct {
    Part parts[PARTS];
    uint capacity;
} Gathering;

#if ALONE
#define COPY_ROWS(Word) \
    EACH_ITEM(row, rows) { \
        const ulong index = row_named(indices[row], length); \
        __global Word *to = (__global Word *)target + row * units; \
        __global const Word *from = (__global const Word *)source + (index < length ? index * units : 0); \
        for (uint unit = 0; unit < units; unit++) to[unit] = index < length ? from[unit] : (Word)0; \
    }
#else
#define COPY_ROWS(Word) \
    EACH_ITEM(item, rows * units) { \
        const uint row = divide(item, part.units); \
        const ulong index = row_named(indices[row], length); \
        const uint from = (uint)index * units + item - row * units; \
        ((__global Word *)target)[item] = index < length ? ((__global const Word *)source)[from] : (Word)0; \
    }
#endif

INLINE ulong row_named(long index, uint length) { return index < 0 ? index + length : index; }

#define SOURCE(name) __global const void *restrict name
#define TARGET(name) __global void *restrict name

KERNEL gather_rows(__global const long *restrict indices, COUNT_INPUT(count), COUNT_INPUT(source_count),
                   SOURCE(source0), SOURCE(source1), SOURCE(source2), SOURCE(source3), SOURCE(source4),
                   SOURCE(source5), TARGET(target0), TARGET(target1), TARGET(target2), TARGET(target3),
                   TARGET(target4), TARGET(target5), const Gathering gathering, BYTE_OFFSETS) {
    PLACE(0, indices); PLACE(1, count); PLACE(2, source_count); PLACE(3, source0); PLACE(4, source1);
    PLACE(5, source2); PLACE(6, source3); PLACE(7, source4); PLACE(8, source5); PLACE(9, target0); PLACE(10, target1);
    PLACE(11, target2); PLACE(12, target3); PLACE(13, target4); PLACE(14, target5);
    __global const void *sources[PARTS] = {source0, source1, source2, source3, source4, source5};
    __global void *targets[PARTS] = {target0, target1, target2, target3, target4, target5};
    const uint rows = rows_in_use(count, gathering.capacity);
    for (uint number = 0; number < PARTS; number++) {
        __global const void *source;
        __global void *target;
        Part part;
        PICK(source, sources, PARTS, number);
        PICK(target, targets, PARTS, number);
        PICK(part, gathering.parts, PARTS, number);
        if (!target) break;
        const uint length = rows_in_use(source_count, part.length), units = part.units.value;
        if (part.width == 16) COPY_ROWS(uint4)
        else if (part.width == 4) COPY_ROWS(uint)
        else COPY_ROWS(uchar)
    }
}
