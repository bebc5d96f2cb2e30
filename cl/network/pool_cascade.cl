// pool_cascade: a maximum over a centred window, the same of that result, and so on, each into the next channels.
// A whole image of one vector of channels stays in local memory, or on a CPU in its own, and each pool is two passes.

#include "network/vectors.cl"

#define MAX_PIXELS 960

typedef struct {
    int start, image_step, row_step, step, is_half;
} Images;

typedef struct {
    Divisor vectors, width;
    int images, height, channels, stages, radius, is_in_quads;
    Images source, target;
} Cascade;

#if ALONE
#define PLANE Floats
#define SETTLE()
#define EACH_PLANE(index, count) EACH_ITEM(index, count)
#define EACH_PIXEL for (int y = 0, pixel = 0; y < height; y++) for (int x = 0; x < width; x++, pixel++)
#else
#define PLANE __local Floats
#define LOCAL_BYTES (2 * 16 * MAX_PIXELS)
#define SETTLE() barrier(CLK_LOCAL_MEM_FENCE)
#define EACH_PLANE(index, count) for (uint index = GROUP; index < (count); index += GROUPS)
#define EACH_PIXEL \
    for (int pixel = LANE; pixel < height * width; pixel += GROUP_SIZE) \
        for (int y = divide(pixel, arguments.width), x = pixel - y * width, once = 1; once; once = 0)
#endif
#define INDEX(tensor) \
    (arguments.tensor.start + image * arguments.tensor.image_step + y * arguments.tensor.row_step + x * arguments.tensor.step + channel)

// Along a line, around the pixel that is `place` of its `length`. NaN never wins.
INLINE Floats largest_near(PLANE const *centre, int step, int place, int length, int radius) {
    Floats most = -INFINITY;
    for (int offset = -LEAST(radius, place); offset <= LEAST(radius, length - 1 - place); offset++)
        most = centre[offset * step] > most ? centre[offset * step] : most;
    return most;
}

KERNEL pool_cascade(__global const float *restrict source, __global float *restrict target, const Cascade arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
#if ALONE
    Floats pooled[MAX_PIXELS], across[MAX_PIXELS];
#else
    LOCAL_MEMORY(memory, LOCAL_BYTES);
    __local Floats *pooled = (__local Floats *)memory, *across = pooled + MAX_PIXELS;
#endif
    const int height = arguments.height, width = arguments.width.value;
    EACH_PLANE(plane, arguments.images * arguments.vectors.value) {
        const int image = divide(plane, arguments.vectors), channel = (plane - image * arguments.vectors.value) * LANES;
        const int left = arguments.channels - channel;
        EACH_PIXEL pooled[pixel] = read_vector(source, INDEX(source), 1, left, arguments.is_in_quads, arguments.source.is_half);
        for (int stage = 0; stage < arguments.stages; stage++) {
            SETTLE();
            EACH_PIXEL across[pixel] = largest_near(pooled + pixel, 1, x, width, arguments.radius);
            SETTLE();
            EACH_PIXEL {
                pooled[pixel] = largest_near(across + pixel, width, y, height, arguments.radius);
                write_vector(pooled[pixel], target, INDEX(target) + stage * arguments.channels, 1, left, arguments.is_in_quads, arguments.target.is_half);
            }
        }
    }
}
