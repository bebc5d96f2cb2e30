// elementwise: a chain of functions, each of the value so far and perhaps of another tensor or a number.
// The chain is an argument, so one build serves every chain. The functions' numbers are those of functions.py.

#include "network/rows.cl"

#define MAX_LINKS 5
// The vectors of a row that a work item takes.
#define PARTS (ALONE ? 8 : 1)

enum { NEGATE = ACTIVATIONS, ABSOLUTE, EXP, LOG, SQRT, ERF, SINE, COSINE, FLOOR, CEILING, ROUND, SOFTPLUS, ELU,
       ADDITION, SUBTRACTION, PRODUCT, DIVISION, POWER, MAXIMUM, MINIMUM, PRELU, FLOORED_REST, TRUNCATED_REST };

typedef struct {
    // With no tensor, the other operand is `alpha`.
    uint function, has_tensor, is_reversed;
    float alpha, beta;
    Access operand;
} Link;

typedef struct {
    Outer outer;
    Divisor pieces_in_row;
    uint pieces, length, links;
    Access source, target;
    Link chain[MAX_LINKS];
    // A bit for each buffer.
    uint halves;
} Chain;

#define IS_HALF(buffer) (arguments.halves >> (buffer) & 1)

INLINE Floats of_one(Floats values, uint function, float alpha, float beta) {
    switch (function) {
        case NEGATE: return -values;
        case ABSOLUTE: return fabs(values);
        case EXP: return exp(values);
        case LOG: return log(values);
        case SQRT: return sqrt(values);
        case ERF: return erf(values);
        case SINE: return sin(values);
        case COSINE: return cos(values);
        case FLOOR: return floor(values);
        case CEILING: return ceil(values);
        case ROUND: return rint(values);
        case SOFTPLUS: return (values > 0.0f ? values : (Floats)0.0f) + log1p(bounded_exp(values > 0.0f ? -values : values));
        case ELU: return values < 0.0f ? alpha * (bounded_exp(values) - 1.0f) : values;
        default: return activated(values, function, alpha, beta);
    }
}

INLINE Floats of_two(Floats left, Floats right, uint function) {
    switch (function) {
        case ADDITION: return left + right;
        case SUBTRACTION: return left - right;
        case PRODUCT: return left * right;
        case DIVISION: return left / right;
        case POWER: return pow(left, right);
        case MAXIMUM: return left > right || left != left ? left : right;
        case MINIMUM: return left < right || left != left ? left : right;
        case PRELU: return left < 0.0f ? left * right : left;
    }
    const Floats rest = fmod(left, right);
    if (function == TRUNCATED_REST) return rest;
    return rest == 0.0f ? (right < 0.0f ? (Floats)-0.0f : (Floats)0.0f) : (rest < 0.0f) != (right < 0.0f) ? rest + right : rest;
}

#define OPERAND(name) __global const float *restrict name

KERNEL elementwise(OPERAND(source), OPERAND(operand0), OPERAND(operand1), OPERAND(operand2), OPERAND(operand3),
                   OPERAND(operand4), __global float *restrict target, const Chain arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, operand0); PLACE(2, operand1); PLACE(3, operand2); PLACE(4, operand3);
    PLACE(5, operand4); PLACE(6, target);
    __global const float *operands[MAX_LINKS] = {operand0, operand1, operand2, operand3, operand4};
    EACH_ITEM(piece, arguments.pieces) {
        const uint row = divide(piece, arguments.pieces_in_row);
        const int first = (piece - row * arguments.pieces_in_row.value) * (PARTS * LANES);
        const int count = ALONE ? LEAST((int)arguments.length - first, PARTS * LANES) : 1;
        const Indices indices = indices_of(row, arguments.outer);
        Floats values[PARTS];
        const int along = arguments.source.step, from = row_start(arguments.source, indices) + first * along;
        for (int lane = 0; lane < count; lane += LANES)
            values[lane / LANES] = load_at(source, from + lane * along, along, count - lane, 1.0f, IS_HALF(0));
        // Indexing a table in the arguments would make a GPU copy them all to private memory.
#if !ALONE
        UNROLL
#endif
        for (uint number = 0; number < MAX_LINKS; number++) {
            if (number >= arguments.links) break;
            const Link link = arguments.chain[number];
            const int step = link.operand.step, start = row_start(link.operand, indices) + first * step;
            for (int lane = 0; lane < count; lane += LANES) {
                const Floats own = values[lane / LANES];
                if (link.function < ADDITION) {
                    values[lane / LANES] = of_one(own, link.function, link.alpha, link.beta);
                } else {
                    Floats other = link.alpha;
                    if (link.has_tensor)
                        other = load_at(operands[number], start + lane * step, step, count - lane, 1.0f, IS_HALF(1 + number));
                    values[lane / LANES] =
                        of_two(link.is_reversed ? other : own, link.is_reversed ? own : other, link.function);
                }
            }
        }
        const int apart = arguments.target.step, to = row_start(arguments.target, indices) + first * apart;
        for (int lane = 0; lane < count; lane += LANES)
            store_at(values[lane / LANES], target, to + lane * apart, apart, count - lane, IS_HALF(1 + MAX_LINKS));
    }
}
