// A window that slides over images whose channels lie side by side. Positions and steps count elements.
// A kernel that takes more integers than `Window` has lists their names as OWN_ARGUMENTS.

#include "network/activation.cl"

// What is done with the residual, as in window.py.
enum { NO_RESIDUAL, ADDED_BEFORE, ADDED_AFTER, AS_SLOPES };

typedef struct {
    int start, image_step, row_step, column_step;
} Images;

typedef struct {
    Images source, target, residual;
    // Of the target: its pixels in all, and its sides.
    uint pixels;
    Divisor height, width;
    int source_height, source_width, top, left;
    // In each group.
    Divisor depth, window_columns;
    int groups, source_channels, channels;
    int window_height, window_width, stride_y, stride_x, dilation_y, dilation_x;
    int adds, activation;
    float alpha, beta;
    int half_source, half_target, half_residual;
    // Only a convolution takes a source whose channels lie apart.
    int channel_step;
#ifdef OWN_ARGUMENTS
    int OWN_ARGUMENTS;
#endif
} Window;

#define BEFORE_ACTIVATION(sums, residuals) with_residuals(sums, residuals, SHAPE(adds) == ADDED_AFTER ? NO_RESIDUAL : SHAPE(adds))
#define AFTER_ACTIVATION(values, residuals) with_residuals(values, residuals, SHAPE(adds) == ADDED_AFTER)
#define WITH_EPILOGUE(activate, sums, residuals) \
    AFTER_ACTIVATION(activate(BEFORE_ACTIVATION(sums, residuals), SHAPE(activation), arguments.alpha, arguments.beta), residuals)

INLINE Floats with_residuals(Floats values, Floats residuals, int use) {
    if (use == AS_SLOPES) return values < 0.0f ? values * residuals : values;
    return use == NO_RESIDUAL ? values : values + residuals;
}

// Around an epilogue. A general kernel has every activation there, which would take long to compile many times.
#if ALONE && !defined(SPECIALISED)
#define PLACES_LOOP _Pragma("nounroll")
#else
#define PLACES_LOOP UNROLL
#endif

#define READ(tensor, index, count) load_at(tensor, index, 1, count, 0.0f, SHAPE(half_##tensor))
#define WRITE(values, index, count) store_at(values, target, index, 1, count, SHAPE(half_target))

typedef struct {
    int image, y, x;
} Pixel;

INLINE Pixel pixel_at(uint number, Divisor height, Divisor width) {
    const uint row = divide(number, width), image = divide(row, height);
    return (Pixel){image, row - image * height.value, number - row * width.value};
}

#define POSITION(images, image, y, x) \
    ((images).start + (image) * (images).image_step + (y) * (images).row_step + (x) * (images).column_step)
#define AT(images, pixel) POSITION(images, (pixel).image, (pixel).y, (pixel).x)
#define ON_SOURCE(y, x) ((uint)(y) < (uint)arguments.source_height && (uint)(x) < (uint)arguments.source_width)

// Gives `channel`. The last vector overlaps the one before, since only a whole one is quick.
#define EACH_CHANNEL(first, end, channels) \
    for (int next = (first), channel; channel = GREATEST(LEAST(next, (channels) - LANES), 0), next < (end); next += LANES)

// Gives `pixel` and `channel`, for LANES channels at a time. A CPU finds each pixel once.
#if ALONE
#define EACH_VECTOR(pixels, channels) \
    EACH_ITEM(number, pixels) { \
        const Pixel pixel = pixel_at(number, arguments.height, arguments.width); \
        EACH_CHANNEL(0, channels, channels)
#else
#define EACH_VECTOR(pixels, channels) \
    EACH_ITEM(item, (pixels) * ((channels) / LANES)) { \
        const uint number = item / (uint)((channels) / LANES); \
        const Pixel pixel = pixel_at(number, arguments.height, arguments.width); \
        const int channel = item * LANES - number * (channels);
#endif
#define END_OF_EACH_VECTOR }
