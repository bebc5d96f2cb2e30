// Shared by the one_hot kernels. Indices [outer, inner] become [outer, depth, inner].
// INDEX_TYPE, where defined, fixes the type of the indices.

#include "common.cl"
#include "scalars.cl"

// Far enough below zero that adding any position leaves it negative.
#define NO_CLASS INT_MIN

typedef struct {
    Divisor depth, inner;
    uint outer, count;
    int index_type, added_to_negatives;
    uint on_low, on_high, off_low, off_high;
} Encoding;

INLINE ELEMENT on_value(const Encoding *encoding) {
    return (ELEMENT)((ulong)encoding->on_high << 32 | encoding->on_low);
}

INLINE ELEMENT off_value(const Encoding *encoding) {
    return (ELEMENT)((ulong)encoding->off_high << 32 | encoding->off_low);
}

INLINE int class_at(__global const void *indices, const Encoding *encoding, uint position) {
#ifdef INDEX_TYPE
    long index = load_integer(indices, position, INDEX_TYPE);
#else
    long index = load_integer(indices, position, encoding->index_type);
#endif
    if (index < 0) index += encoding->added_to_negatives;
    return (ulong)index < encoding->depth.value ? (int)index : NO_CLASS;
}

INLINE bool is_hot(__global const void *indices, const Encoding *encoding, uint index) {
    const uint row = divide(index, encoding->inner), outer = divide(row, encoding->depth);
    const uint position = index - (row - outer) * encoding->inner.value;
    return class_at(indices, encoding, position) == (int)(row - outer * encoding->depth.value);
}
