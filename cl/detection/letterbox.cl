// Where an image lies in a network's input, as letterbox.py has it. Pairs have x first.

enum { CENTER, TOP_LEFT, STRETCH, LINE, CROP, STRETCH_CROP };

// The padding is negative for a crop.
typedef struct {
    int2 padding, content;
} Fit;

INLINE int binary_exponent(ulong numerator, ulong denominator) {
    int exponent = 0;
    for (; numerator >= 2 * denominator; exponent++) denominator *= 2;
    for (; numerator < denominator; exponent--) numerator *= 2;
    return exponent;
}

// Ultralytics multiplies the side by numerator / denominator in doubles, which not every device has. That only matters
// where the exact product is half way between two integers. This says if the doubles' product is above (1) or below (-1).
INLINE int error_in_doubles(uint side, uint numerator, uint denominator) {
    const int exponent = binary_exponent(numerator, denominator);
    uint rest = numerator % denominator;
    for (int digit = exponent; digit < 52; digit++) rest = 2 * rest % denominator;
    // The quotient is wrong by `error / denominator` of its last digit. The product keeps that if it is over half of its own.
    const ulong error = LEAST(rest, denominator - rest);
    const int shift = binary_exponent((ulong)side * numerator, denominator) - exponent;
    return 2 * error * side <= (ulong)denominator << shift ? 0 : error == rest ? -1 : 1;
}

// side * numerator / denominator, rounded as Python rounds it, and at least 1.
INLINE uint scaled_side(uint side, uint numerator, uint denominator) {
    const ulong product = (ulong)side * numerator, whole = product / denominator;
    const ulong twice_rest = 2 * (product - whole * denominator);
    if (twice_rest != denominator) return GREATEST(whole + (twice_rest > denominator), 1);
    const int error = error_in_doubles(side, numerator, denominator);
    return GREATEST(whole + (error ? error > 0 : whole & 1), 1);
}

INLINE Fit letterboxed(int2 size, int2 frame, uint letterbox) {
    Fit fit = {(int2)0, frame};
    if (letterbox == LINE) fit.content.x = LEAST(((long)frame.y * size.x + size.y - 1) / size.y, frame.x);
    if (letterbox >= STRETCH) return fit;
    if ((long)frame.y * size.x <= (long)frame.x * size.y) fit.content.x = scaled_side(size.x, frame.y, size.y);
    else fit.content.y = scaled_side(size.y, frame.x, size.x);
    if (letterbox == CENTER) fit.padding = (frame - fit.content) >> 1;
    return fit;
}

// The image is resized to cover `least`, or is stretched to it, and the frame is cut from its middle.
INLINE Fit cropped(int2 size, int2 frame, int2 least, uint letterbox) {
    int2 content = least;
    if (letterbox == CROP) {
        if ((long)least.y * size.x >= (long)least.x * size.y) content.x = LEAST((long)least.y * size.x / size.y, 1 << 24);
        else content.y = LEAST((long)least.x * size.y / size.x, 1 << 24);
    }
    const int2 spare = content - frame;
    return (Fit){-((spare >> 1) + (spare & (spare >> 1) & 1)), content};
}
