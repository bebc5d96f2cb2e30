// range_check: for each part of a tensor of integers, the place and the value of its first that is not allowed.
// A work-group takes a part and always writes its finding, so nothing need be cleared between runs.

#include "network/typed.cl"

typedef struct {
    Outer elements;
    Access source;
    Type type;
    uint size, parts, part_size;
    // Row after row has `spacing` elements, and after `capacity` rows the first comes round again.
    Divisor spacing, capacity;
    // The elements are in tuples of `depth`, and each member of a tuple has a range of its own.
    Divisor depth;
    int starts[MAX_DEPTH], ends[MAX_DEPTH];
    uint excludes;
} RangeCheck;

#define ELEMENT_AT(place) \
    load_typed(source, row_start(arguments.source, indices_of(place, arguments.elements)), arguments.type)

INLINE uint modulo(uint dividend, Divisor divisor) { return dividend - divide(dividend, divisor) * divisor.value; }

KERNEL range_check(__global const void *restrict source, COUNT_INPUT(count), __global long *restrict findings,
                   const RangeCheck arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, count); PLACE(2, findings);
    __local uint earliest;
    const uint rows = rows_in_use(count, arguments.capacity.value), size = arguments.size;
    for (uint part = GROUP; part < arguments.parts; part += GROUPS) {
        if (LANE == 0) earliest = size;
        MEET();
        const uint first = part * arguments.part_size, end = LEAST(first + arguments.part_size, size);
        uint own = size;
        EACH_LANE(place, first, end) {
            if (modulo(divide(place, arguments.spacing), arguments.capacity) >= rows) continue;
            const uint member = modulo(place, arguments.depth);
            int start, stop;
            PICK(start, arguments.starts, MAX_DEPTH, member);
            PICK(stop, arguments.ends, MAX_DEPTH, member);
            const long value = ELEMENT_AT(place);
            if ((value >= start && value < stop) == arguments.excludes) own = LEAST(own, place);
        }
        if (own < size) LOWER(&earliest, own);
        MEET();
        if (LANE == 0) {
            const uint place = earliest;
            findings[2 * part] = place < size ? (long)place : -1;
            findings[2 * part + 1] = place < size ? ELEMENT_AT(place) : 0;
        }
    }
}
