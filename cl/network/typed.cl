// Elements whose type is an argument. Each is held as a long: an integer's value, or a float's bits.

#include "network/rows.cl"

enum { SIGNED, UNSIGNED, TRUTH, REAL };
// The numbers are those of typed.py.
enum { COPY, WHERE, PLUS, MINUS, TIMES, OVER, GREATER_ONE, LESSER_ONE, MODULO, REMAINDER, RAISED, EQUAL, BELOW, UP_TO };

typedef struct {
    uint width, kind;
} Type;

INLINE long load_typed(__global const void *values, int index, Type type) {
    if (type.width == 8) return ((__global const long *)values)[index];
    if (type.width == 4) {
        const uint bits = ((__global const uint *)values)[index];
        return type.kind == SIGNED ? (long)(int)bits : (long)bits;
    }
    if (type.width == 2) {
        const ushort bits = ((__global const ushort *)values)[index];
        return type.kind == SIGNED ? (long)(short)bits : (long)bits;
    }
    const uchar bits = ((__global const uchar *)values)[index];
    return type.kind == SIGNED ? (long)(char)bits : type.kind == TRUTH ? (long)(bits != 0) : (long)bits;
}

INLINE void store_typed(long value, __global void *values, int index, uint width) {
    if (width == 8) ((__global long *)values)[index] = value;
    else if (width == 4) ((__global uint *)values)[index] = value;
    else if (width == 2) ((__global ushort *)values)[index] = value;
    else ((__global uchar *)values)[index] = value;
}

// Orders as the values do, in as many bytes as they have. Both zeros are alike, and NaN is above everything.
INLINE ulong order_key(long value, Type type) {
    if (type.kind == REAL) {
        const float real = as_float((uint)value);
        return real != real ? UINT_MAX : score_key(real);
    }
    return (ulong)value + (type.kind == SIGNED ? 1UL << (8 * type.width - 1) : 0);
}

INLINE long of_reals(float left, float right, uint function) {
    switch (function) {
        case PLUS: return as_uint(left + right);
        case TIMES: return as_uint(left * right);
        case GREATER_ONE: return as_uint(left > right || left != left ? left : right);
        case LESSER_ONE: return as_uint(left < right || left != left ? left : right);
        case EQUAL: return left == right;
        case BELOW: return left < right;
        default: return left <= right;
    }
}

// Integers wrap round, and dividing by 0 gives 0.
INLINE long combined(long left, long right, uint function, uint kind) {
    if (function == COPY) return right;
    if (kind == REAL) return of_reals(as_float((uint)left), as_float((uint)right), function);
    const bool is_signed = kind == SIGNED, is_below = is_signed ? left < right : (ulong)left < (ulong)right;
    switch (function) {
        case PLUS: return (ulong)left + (ulong)right;
        case MINUS: return (ulong)left - (ulong)right;
        case TIMES: return (ulong)left * (ulong)right;
        case GREATER_ONE: return is_below ? right : left;
        case LESSER_ONE: return is_below ? left : right;
        case EQUAL: return left == right;
        case BELOW: return is_below;
        case UP_TO: return is_below || left == right;
    }
    const bool is_left_negative = is_signed && left < 0, is_right_negative = is_signed && right < 0;
    const ulong size = is_left_negative ? -(ulong)left : left, other_size = is_right_negative ? -(ulong)right : right;
    if (function == RAISED) {
        ulong power = !is_right_negative || size == 1, base = left;
        for (ulong rest = other_size; rest; rest /= 2, base *= base) power *= rest % 2 ? base : 1;
        return power;
    }
    if (!other_size) return 0;
    const ulong times = size / other_size, quotient = is_left_negative != is_right_negative ? -times : times;
    const ulong rest = (ulong)left - quotient * (ulong)right;
    if (function == OVER) return quotient;
    return function == MODULO && rest && is_left_negative != is_right_negative ? rest + (ulong)right : rest;
}

#define MAX_DEPTH 6

// Indices in tuples, whose parts are `step` apart and each choose along one axis.
typedef struct {
    Type type;
    int depth, step, lengths[MAX_DEPTH], steps[MAX_DEPTH];
} Tuples;

// Whether the tuple is inside its axes, where a negative index counts from the end. If so, this adds to `position`.
INLINE bool follow(const Tuples tuples, __global const void *indices, int start, int *position) {
    bool inside = true;
    UNROLL for (int axis = 0; axis < MAX_DEPTH; axis++) {
        if (axis >= tuples.depth) break;
        long index = load_typed(indices, start + axis * tuples.step, tuples.type);
        if (index < 0) index += tuples.lengths[axis];
        inside &= (ulong)index < (ulong)tuples.lengths[axis];
        if (inside) *position += (int)index * tuples.steps[axis];
    }
    return inside;
}

// Rows in pieces: of many elements on a CPU, and of one on a GPU.
typedef struct {
    Outer outer;
    Divisor in_row;
    uint count, length;
} Pieces;

#define PIECE (ALONE ? 64 : 1)
// Gives `indices` of the row, and the elements from `first` up to `end`.
#define FIND_PIECE(piece, pieces) \
    const uint row = divide(piece, (pieces).in_row); \
    const int first = (piece - row * (pieces).in_row.value) * PIECE, end = LEAST(first + PIECE, (int)(pieces).length); \
    const Indices indices = indices_of(row, (pieces).outer)
