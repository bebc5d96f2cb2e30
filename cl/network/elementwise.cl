// elementwise: a chain of functions, each of the value so far and perhaps of another tensor or a number.
// The chain is an argument, so one build serves every chain. The functions' numbers are those of functions.py.
// PLAIN says that none of them needs a built-in function, which a CPU's widest vectors may not have.

#if GROUP_SIZE > 1
#define LANES 4
#elif PLAIN
#define WIDEST_LANES
#endif
#include "network/rows.cl"

#define MAX_LINKS 5

enum { NEGATE = ACTIVATIONS, ABSOLUTE, EXP, LOG, SQRT, ERF, SINE, COSINE, FLOOR, CEILING, ROUND, SOFTPLUS, ELU,
       QUANTISE, ADDITION, SUBTRACTION, PRODUCT, DIVISION, POWER, MAXIMUM, MINIMUM, PRELU, FLOORED_REST, TRUNCATED_REST };

typedef struct {
    // With no tensor, the other operand is `alpha`.
    uint function, has_tensor, is_reversed;
    float alpha, beta;
    Access operand;
} Link;

typedef struct {
    // A piece is `height` rows by `width`. The innermost outer axis counts those, and has `side` rows.
    // A CPU's work item takes a piece, and a GPU's one row of it. There, `height` is a power of two.
    Outer outer;
    Divisor pieces_in_row;
    uint pieces, length, links, height, width, side;
    Access source, target;
    Link chain[MAX_LINKS];
    // A bit for each buffer. `quads` says that it can be read in whole vectors of four.
    uint halves, quads;
} Chain;

#define IS_HALF(buffer) (arguments.halves >> (buffer) & 1)

INLINE Floats nearest_whole(Floats values) {
#if ALONE
    // From 2^23 on, a float has no bits for a fraction.
    const Integers bits = __builtin_astype(values, Integers), unsigned_bits = bits & 0x7FFFFFFF;
    const Floats size = __builtin_astype(unsigned_bits, Floats), whole = size + 8388608.0f - 8388608.0f;
    return size < 8388608.0f ? __builtin_astype(__builtin_astype(whole, Integers) | (bits ^ unsigned_bits), Floats) : values;
#else
    return rint(values);
#endif
}

INLINE Floats of_one(Floats values, uint function, float alpha, float beta) {
    switch (function) {
        case NEGATE: return -values;
        case ROUND: return nearest_whole(values);
#if !PLAIN
        case ABSOLUTE: return fabs(values);
        case EXP: return exp(values);
        case LOG: return log(values);
        case SQRT: return sqrt(values);
        case ERF: return erf(values);
        case SINE: return sin(values);
        case COSINE: return cos(values);
        case FLOOR: return floor(values);
        case CEILING: return ceil(values);
        case SOFTPLUS: return (values > 0.0f ? values : (Floats)0.0f) + log1p(bounded_exp(values > 0.0f ? -values : values));
#endif
        case ELU: return values < 0.0f ? alpha * (bounded_exp(values) - 1.0f) : values;
        case QUANTISE: return (nearest_whole(clamped(values / alpha, beta, beta + 255.0f)) + 0.0f) * alpha;
        default: return activated(values, function, alpha, beta);
    }
}

INLINE Floats of_two(Floats left, Floats right, uint function) {
    switch (function) {
        case ADDITION: return left + right;
        case SUBTRACTION: return left - right;
        case PRODUCT: return left * right;
        case DIVISION: return left / right;
        case MAXIMUM: return left > right || left != left ? left : right;
        case MINIMUM: return left < right || left != left ? left : right;
        case PRELU: return left < 0.0f ? left * right : left;
    }
#if PLAIN
    return left;
#else
    if (function == POWER) return pow(left, right);
    const Floats rest = fmod(left, right);
    if (function == TRUNCATED_REST) return rest;
    return rest == 0.0f ? (right < 0.0f ? (Floats)-0.0f : (Floats)0.0f) : (rest < 0.0f) != (right < 0.0f) ? rest + right : rest;
#endif
}

INLINE Floats of_any(Floats own, Floats other, uint function, float alpha, float beta, bool is_reversed) {
    if (function < ADDITION) return of_one(own, function, alpha, beta);
    return of_two(is_reversed ? other : own, is_reversed ? own : other, function);
}

#if ALONE
#define PIECE_VECTORS 128
// Gives `part`, which is a vector of the piece, and its `index` in a tensor.
#define EACH_VALUE(access) \
    for (int line = 0, start = row_start(access, indices) + first * (access).step, part = 0; line < lines; \
         line++, start += (access).outer_steps[0]) \
        for (int lane = 0, index = start; lane < count; lane += LANES, index += LANES * (access).step, part++)
#define READ(tensor, access, buffer) load_some(tensor + index, (access).step, count - lane, 1.0f)
#define WRITE(access) store_some(values[part], target + index, (access).step, count - lane)
#define of_any_apart of_any
#else
#define PIECE_VECTORS 1
#define EACH_VALUE(access) \
    for (int index = row_start(access, indices) + first * (access).step, part = 0; part < 1; part++)
#define IS_WHOLE(buffer) (arguments.quads >> (buffer) & 1)
#define READ(tensor, access, buffer) load_quad(tensor, index, (access).step, count, IS_WHOLE(buffer), IS_HALF(buffer))
#define WRITE(access) store_quad(values[0], target, index, (access).step, count, IS_WHOLE(6), IS_HALF(6))
// Every function for every link would take a compiler seconds.
static __attribute__((noinline)) Floats of_any_apart(Floats own, Floats other, uint function, float alpha, float beta, bool is_reversed) {
    return of_any(own, other, function, alpha, beta, is_reversed);
}
#endif

#define APPLY(compute, function) \
    EACH_VALUE(link.operand) { \
        const Floats other = (function) >= ADDITION && link.has_tensor ? READ(operands[number], link.operand, 1 + number) \
                                                                       : (Floats)link.alpha; \
        values[part] = compute(values[part], other, function, link.alpha, link.beta, link.is_reversed); \
    }
#define OPERAND(name) __global const float *restrict name

KERNEL elementwise(OPERAND(source), OPERAND(operand0), OPERAND(operand1), OPERAND(operand2), OPERAND(operand3),
                   OPERAND(operand4), __global float *restrict target, const Chain arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, operand0); PLACE(2, operand1); PLACE(3, operand2); PLACE(4, operand3);
    PLACE(5, operand4); PLACE(6, target);
    __global const float *operands[MAX_LINKS] = {operand0, operand1, operand2, operand3, operand4};
    EACH_ITEM(item, arguments.pieces * (ALONE ? 1 : arguments.height)) {
        const uint piece = ALONE ? item : item >> (31 - clz(arguments.height));
        const uint row = divide(piece, arguments.pieces_in_row);
        const int first = (piece - row * arguments.pieces_in_row.value) * arguments.width;
        const int count = LEAST(arguments.length - first, arguments.width);
        Indices indices = indices_of(row, arguments.outer);
        indices.along[0] = indices.along[0] * arguments.height + (ALONE ? 0 : item & (arguments.height - 1));
        const int lines = LEAST((int)arguments.side - indices.along[0], (int)arguments.height);
        if (lines < 1) continue;
        Floats values[PIECE_VECTORS];
        EACH_VALUE(arguments.source) values[part] = READ(source, arguments.source, 0);
        // Indexing a table in the arguments would make a GPU copy them all to private memory.
#if !ALONE
        UNROLL
#endif
        for (uint number = 0; number < MAX_LINKS; number++) {
            if (number >= arguments.links) break;
            const Link link = arguments.chain[number];
            // The commonest get loops of their own.
#if ALONE
            // And so do whole vectors that lie side by side.
            if (link.has_tensor && link.operand.step == 1 && count % LANES == 0 && link.function == ADDITION)
                EACH_VALUE(link.operand) values[part] += LOAD(operands[number] + index);
            else if (link.has_tensor && link.operand.step == 1 && count % LANES == 0 && link.function == PRODUCT)
                EACH_VALUE(link.operand) values[part] *= LOAD(operands[number] + index);
            else
#endif
            if (link.function == ADDITION) APPLY(of_any, ADDITION)
            else if (link.function == PRODUCT) APPLY(of_any, PRODUCT)
            else if (link.function == RELU) APPLY(of_any, RELU)
            else if (link.function == LOGISTIC) APPLY(of_any, LOGISTIC)
#if ALONE
            else if (link.function == QUANTISE) APPLY(of_any, QUANTISE)
#endif
            else APPLY(of_any_apart, link.function)
        }
        EACH_VALUE(arguments.target) WRITE(arguments.target);
    }
}
