// Bilinear sampling with pixel centres at halves, as PyTorch and OpenCV resize.

// How an output axis lies on a source axis. Only the pixels from `first` up to `end` are sampled.
typedef struct {
    int first, end;
    float origin, step, bias;
} Span;

typedef struct {
    uint low, high;
    float low_weight, high_weight;
} Taps;

INLINE Taps taps_around(float position, uint length) {
    position = within(position, 0.0f, length - 1);
    const uint low = position;
    return (Taps){low, LEAST(low + 1, length - 1), 1.0f - (position - low), position - low};
}

INLINE Taps taps_at(Span span, int pixel, uint length) {
    return taps_around((pixel - span.origin + 0.5f) * span.step + span.bias, length);
}

#define BLEND(taps, low, high) ((taps).low_weight * (low) + (taps).high_weight * (high))
