// What the two kernels of squeeze-and-excitation share. A piece is WIDTH channels of a run of one image's pixels.

#include "network/vectors.cl"

#define WIDTH 32
#define VECTORS (WIDTH / LANES)
#define MAX_HIDDEN 1024

typedef struct {
    int start, image_step, step, is_half;
} Pixels;

typedef struct {
    uint function;
    float alpha, beta;
} Activation;

typedef struct {
    // An image has `pieces`, of which `across` share their pixels. `hidden` is a multiple of 8.
    int images, pixels, channels, hidden, run, across, pieces, is_in_quads;
    // Where the first layer's biases, and the second's weights and biases, start among the weights.
    int first_biases, second_weights, second_biases;
    Pixels source, target;
    Activation first, second;
} Gate;

#define EACH_PIECE \
    for (int piece = ALONE ? SHARE_OF(GROUP) : GROUP; piece < (ALONE ? SHARE_OF(GROUP + 1) : arguments.images * arguments.pieces); \
         piece += ALONE ? 1 : GROUPS)
#define SHARE_OF(group) (int)((long)arguments.images * arguments.pieces * (group) / GROUPS)
// Gives the piece's `image`, its channels from `left`, and its pixels from `top` to before `bottom`.
#define FIND_PIECE \
    const int image = piece / arguments.pieces, left = piece % arguments.across * WIDTH; \
    const int top = piece % arguments.pieces / arguments.across * arguments.run, bottom = LEAST(top + arguments.run, arguments.pixels)
#define INDEX(tensor, pixel, channel) \
    (arguments.tensor.start + image * arguments.tensor.image_step + (pixel) * arguments.tensor.step + (channel))
#define READ_PIXEL(pixel, channel) \
    read_vector(source, INDEX(source, pixel, channel), 1, arguments.channels - (channel), arguments.is_in_quads, arguments.source.is_half)
#define ACTIVATED(values, which) activated(values, arguments.which.function, arguments.which.alpha, arguments.which.beta)
// On a GPU, this many teams of VECTORS work items share a sum.
#define TEAMS (GROUP_SIZE / VECTORS)

#if !ALONE
// The sum over the teams, for the first team. The whole group must call it.
INLINE float4 sum_of_teams(__local float4 *shared, float4 own) {
    shared[LANE] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    float4 sum = 0.0f;
    if (LANE < VECTORS) _Pragma("unroll 8") for (int team = 0; team < TEAMS; team++) sum += shared[team * VECTORS + LANE];
    return sum;
}
#endif
