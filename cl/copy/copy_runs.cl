// copy_runs, for CPUs: any view. A work item takes a contiguous share of the output, a row at a time.

#include "common.cl"
#include "stream.cl"
#include "copy/view.cl"

typedef struct {
    View view;
    uint count, share;
} Runs;

KERNEL copy_runs(__global const ELEMENT *restrict source, __global ELEMENT *restrict target, const Runs runs,
                 BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
    const Axis inner = runs.view.axes[0], next = runs.view.axes[1];
    const uint length = inner.length.value;
    uint index = get_global_id(0) * runs.share;
    const uint end = LEAST(index + runs.share, runs.count);
    while (index < end) {
        const uint number = divide(index, inner.length);
        uint column = index - number * length;
        long row = locate(&runs.view, index - column);
        for (uint left = next.length.value - number % next.length.value; left && index < end; left--) {
            const long count = LEAST(length - column, end - index);
            __global const ELEMENT *from = source + row + (long)column * inner.step;
            __global ELEMENT *to = target + index;
            PREFETCH_LINE((size_t)from + 16L * WIDTH * next.step);
            for (long done = 0; done < count; done++) to[done] = from[done * inner.step];
            index += count;
            row += next.step;
            column = 0;
        }
    }
}
