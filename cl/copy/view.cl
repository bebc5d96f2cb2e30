// A strided view, innermost axis first. RANK, where defined, fixes the number of axes.

typedef struct {
    Divisor length;
    int step;
} Axis;

typedef struct {
    Axis axes[8];
    int start;
    uint rank;
} View;

// The source position of the view's element `index`.
INLINE int locate(const View *view, uint index) {
#ifdef RANK
    const uint rank = RANK;
#else
    const uint rank = view->rank;
#endif
    int position = view->start;
    UNROLL for (uint axis = 0; axis < 8; axis++) {
        // An unused axis has step 0, which makes this right for rank 0 too.
        if (axis + 1 >= rank) return position + (int)index * view->axes[axis].step;
        const uint rest = divide(index, view->axes[axis].length);
        position += (int)(index - rest * view->axes[axis].length.value) * view->axes[axis].step;
        index = rest;
    }
    return position;
}
