// scan_rows: a work item goes along a row of any type, and gives each result so far, the last, or where the best lies.

#include "network/typed.cl"

enum { EACH_RESULT, LAST_RESULT, PLACE_OF_BEST };

typedef struct {
    Outer outer;
    uint rows, length, function, gives;
    Type type;
    Access source, target;
} Scan;

KERNEL scan_rows(__global const void *restrict source, __global void *restrict target, const Scan arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
    const Type type = arguments.type;
    EACH_ITEM(row, arguments.rows) {
        const Indices indices = indices_of(row, arguments.outer);
        const int from = row_start(arguments.source, indices), to = row_start(arguments.target, indices);
        long result = load_typed(source, from, type);
        if (arguments.gives == PLACE_OF_BEST) {
            const ulong turn = arguments.function == LESSER_ONE ? ~0UL : 0;
            ulong best = order_key(result, type) ^ turn;
            result = 0;
            for (int place = 1; place < arguments.length; place++) {
                const ulong key = order_key(load_typed(source, from + place * arguments.source.step, type), type) ^ turn;
                if (key > best) best = key, result = place;
            }
            store_typed(result, target, to, 8);
            continue;
        }
        int written = to;
        for (int place = 1; place < arguments.length; place++) {
            if (arguments.gives == EACH_RESULT) {
                store_typed(result, target, written, type.width);
                written += arguments.target.step;
            }
            const long next = load_typed(source, from + place * arguments.source.step, type);
            result = combined(result, next, arguments.function, type.kind);
        }
        store_typed(result, target, written, type.width);
    }
}
