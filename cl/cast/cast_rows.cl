// cast_rows, for CPUs. A work item converts its share into a small stage, and writes that out in whole lines.

#include "cast/cast.cl"
#include "stream.cl"

#define STAGE_SIZE (512 / TO_BYTES)

KERNEL cast_rows(__global const Source *restrict source, __global Target *restrict target, const Conversion conversion,
                 BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
    Target stage[STAGE_SIZE] LINE_ALIGNED;
    const uint first = get_global_id(0) * conversion.share, end = LEAST(first + conversion.share, conversion.count);
    for (uint begin = first; begin < end; begin += STAGE_SIZE) {
        const ulong count = LEAST(end - begin, STAGE_SIZE);
        __global const Source *run = source + begin;
        _Pragma("clang loop vectorize(enable)") for (ulong index = 0; index < count; index++)
            stage[index] = convert(run[index], FROM, TO);
        write_out(target + begin, stage, count * TO_BYTES, conversion.streams);
    }
    finish_streaming();
}
