// join_runs, for CPUs, in bytes. A work item gathers its share of the output into a small stage, and writes that
// out in whole cache lines. A vector may run past the end of its run, since the next run overwrites the excess.

#define WIDTH 1
#include "concat/join.cl"
#include "stream.cl"

#define STAGE_BYTES 1024

KERNEL join_runs(PARTS, __global uchar *restrict target, const Join join, BYTE_OFFSETS) {
    PLACE_PARTS; PLACE(8, target);
    __global const uchar *parts[8] = LIST_OF_PARTS;
    uchar stage[STAGE_BYTES + 32] LINE_ALIGNED;
    const uint first = get_global_id(0) * join.share, last = LEAST(first + join.share, join.count);
    const uint row_length = join.row_length.value, rows = join.count / row_length;
    uint row = first / row_length, column = first % row_length, part = 0;
    while (column >= join.starts[part + 1]) part++;

    for (uint begin = first; begin < last; begin += STAGE_BYTES) {
        const uint size = LEAST(last - begin, STAGE_BYTES);
        for (uint staged = 0; staged < size;) {
            const uint start = join.starts[part], end = join.starts[part + 1];
            const uint count = LEAST(end - column, size - staged), position = row * (end - start) + column - start;
            __global const uchar *source = parts[part] + position;
            if (position + count + 32 <= rows * (end - start)) {
                _Pragma("nounroll") for (ulong done = 0; done < count; done += 32) {
                    PREFETCH_LINE((size_t)source + done + 2048);
                    *(LooseHalfLine *)(stage + staged + done) = *(__global const LooseHalfLine *)(source + done);
                }
            } else {
                for (uint done = 0; done < count; done++) stage[staged + done] = source[done];
            }
            staged += count;
            column += count;
            part += column == end;
            if (column == row_length) {
                row++;
                column = part = 0;
            }
        }
        write_out(target + begin, stage, size, join.streams);
    }
    finish_streaming();
}
