// For CPUs. These build some STAGE_BYTES of output at a time in the first-level cache, and write it out in whole
// lines. one_hot_scatter suits short planes, and one_hot_compare long ones; each takes any request.
// one_hot_slide needs the classes on the last axis, in rows of at most HALF_LINES times 32 bytes.

#include "one_hot/one_hot.cl"
#include "stream.cl"

#define STAGE_SIZE (STAGE_BYTES / WIDTH)

typedef struct {
    Encoding encoding;
    uint pieces, share, streams;
} Rows;

// The stage stays filled with the off value: each piece marks its few hot elements, and clears them afterwards.
KERNEL one_hot_scatter(__global const void *restrict indices, __global ELEMENT *restrict target, const Rows rows,
                       BYTE_OFFSETS) {
    PLACE(0, indices); PLACE(1, target);
    const Encoding *encoding = &rows.encoding;
    const uint inner = encoding->inner.value, block_size = encoding->depth.value * inner;
    const ELEMENT on = on_value(encoding), off = off_value(encoding);
    // The last element takes the marks that fall outside the piece, which saves an unpredictable branch.
    ELEMENT stage[STAGE_SIZE + 1] LINE_ALIGNED;
    ushort marks[STAGE_SIZE + 1];
    for (uint index = 0; index < STAGE_SIZE; index++) stage[index] = off;

    const uint first = get_global_id(0) * rows.share, last = LEAST(first + rows.share, rows.pieces);
    for (uint piece = first; piece < last; piece++) {
        const uint begin = piece * STAGE_SIZE, count = LEAST(encoding->count - begin, STAGE_SIZE);
        const uint first_block = begin / block_size, end = ((begin + count - 1) / block_size + 1) * inner;
        uint marked = 0, column = 0, block_start = first_block * block_size - begin;
        for (uint position = first_block * inner; position < end; position++) {
            const int class = class_at(indices, encoding, position);
            const uint at = block_start + (uint)class * inner + column;
            const bool inside = (class >= 0) & (at < count);
            stage[marks[marked] = inside ? at : STAGE_SIZE] = on;
            marked += inside;
            if (++column == inner) {
                column = 0;
                block_start += block_size;
            }
        }
        write_out(target + begin, stage, count * WIDTH, rows.streams);
        while (marked) stage[marks[--marked]] = off;
    }
    finish_streaming();
}

// Narrow classes fill a vector with more comparisons. The type's last value stands for no class.
#if CLASS_BYTES == 1
typedef uchar Class;
#elif CLASS_BYTES == 2
typedef ushort Class;
#else
typedef uint Class;
#endif

KERNEL one_hot_compare(__global const void *restrict indices, __global ELEMENT *restrict target, const Rows rows,
                       BYTE_OFFSETS) {
    PLACE(0, indices); PLACE(1, target);
    const Encoding *encoding = &rows.encoding;
    const uint inner = encoding->inner.value, depth = encoding->depth.value;
    const uint pieces_per_plane = (inner + STAGE_SIZE - 1) / STAGE_SIZE;
    const ELEMENT on = on_value(encoding), off = off_value(encoding);
    ELEMENT stage[STAGE_SIZE] LINE_ALIGNED;
    Class classes[STAGE_SIZE] LINE_ALIGNED;

    const uint first = get_global_id(0) * rows.share, last = LEAST(first + rows.share, rows.pieces);
    for (uint piece = first; piece < last; piece++) {
        const uint outer = piece / pieces_per_plane, begin = piece % pieces_per_plane * STAGE_SIZE;
        const uint count = LEAST(inner - begin, STAGE_SIZE);
        __global const uchar *run = (__global const uchar *)indices + (outer * inner + begin) * INDEX_BYTES;
        _Pragma("clang loop vectorize(enable)") for (uint index = 0; index < count; index++)
            classes[index] = GREATEST(class_at(run, encoding, index), -1);
        for (int class = 0; class < (int)depth; class++) {
            _Pragma("clang loop vectorize(enable)") for (uint index = 0; index < count; index++)
                stage[index] = classes[index] == (Class)class ? on : off;
            write_out(target + (outer * depth + class) * inner + begin, stage, count * WIDTH, rows.streams);
        }
    }
    finish_streaming();
}

#ifdef HALF_LINES
#define ROW_SIZE (HALF_LINES * 32 / WIDTH)

// Every row is a window on one pattern, with the on value in its middle. The next row overwrites a window's excess.
KERNEL one_hot_slide(__global const void *restrict indices, __global ELEMENT *restrict target, const Rows rows,
                     BYTE_OFFSETS) {
    PLACE(0, indices); PLACE(1, target);
    const Encoding encoding = rows.encoding;
    const uint depth = encoding.depth.value;
    ELEMENT pattern[2 * ROW_SIZE + 1], stage[(LINE_BYTES + 1) * ROW_SIZE] LINE_ALIGNED;
    for (uint index = 0; index <= 2 * ROW_SIZE; index++)
        pattern[index] = index == ROW_SIZE ? on_value(&encoding) : off_value(&encoding);

    // A piece has as many rows as a line has bytes, and so is whole lines.
    const uint first = get_global_id(0) * rows.share, last = LEAST(first + rows.share, rows.pieces);
    for (uint piece = first; piece < last; piece++) {
        const uint begin = piece * LINE_BYTES, count = LEAST(encoding.outer - begin, LINE_BYTES);
        for (ulong row = 0; row < count; row++) {
            const uint class = class_at(indices, &encoding, begin + row);
            const LooseHalfLine *window = (const LooseHalfLine *)(pattern + ROW_SIZE - LEAST(class, ROW_SIZE));
            UNROLL for (int part = 0; part < HALF_LINES; part++)
                ((LooseHalfLine *)(stage + row * depth))[part] = window[part];
        }
        write_out(target + begin * depth, stage, count * depth * WIDTH, rows.streams);
    }
    finish_streaming();
}
#endif
