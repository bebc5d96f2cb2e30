// Where an image lies in a network's input, as letterbox.py has it. Pairs have x first.

enum { CENTER, TOP_LEFT, STRETCH, CROP, STRETCH_CROP };

// The padding is negative for a crop.
typedef struct {
    int2 padding, content;
} Fit;

// side * numerator / denominator, rounded half to even, and at least 1.
INLINE uint scaled_side(uint side, uint numerator, uint denominator) {
    const ulong product = (ulong)side * numerator, whole = product / denominator;
    const ulong twice_rest = 2 * (product - whole * denominator);
    return GREATEST(whole + (twice_rest + (whole & 1) > denominator), 1);
}

INLINE Fit letterboxed(int2 size, int2 frame, uint letterbox) {
    Fit fit = {(int2)0, frame};
    if (letterbox == STRETCH) return fit;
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
