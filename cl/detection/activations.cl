// The exponential from additions and multiplications alone: the same bits on every device, and no call on PoCL.

enum { NO_ACTIVATION, SIGMOID, SOFTMAX };

// Within 2 units in the last place from -87 to 88, and 0 or infinity beyond.
INLINE float exponential(float value) {
    if (!(value > -87.0f)) return value != value ? value : 0.0f;
    if (value > 88.0f) return INFINITY;
    const int doublings = (int)(value * 1.44269504f + 128.5f) - 128;
    // ln 2 in two parts, of which the first multiplies exactly.
    const float rest = value - doublings * 0.693359375f + doublings * 2.12194440e-4f;
    float series = 1.0f / 720 + rest * (1.0f / 5040);
    series = 1.0f / 120 + rest * series;
    series = 1.0f / 24 + rest * series;
    series = 1.0f / 6 + rest * series;
    series = 0.5f + rest * series;
    return (1.0f + (rest + rest * rest * series)) * as_float((doublings + 127) << 23);
}

INLINE float sigmoid(float value) { return 1.0f / (1.0f + exponential(-value)); }
