// For kernels whose work items take a vector of channels on any device: four on a GPU, which may be halves.

#if GROUP_SIZE > 1
#define LANES 4
#endif
#include "network/rows.cl"

// Up to `count` values, `step` apart. With `is_whole`, a GPU finds four, side by side and aligned.
#if ALONE
#define read_vector(base, index, step, count, is_whole, is_half) load_some((base) + (index), step, count, 0.0f)
#define write_vector(values, base, index, step, count, is_whole, is_half) store_some(values, (base) + (index), step, count)
#else
#define read_vector load_quad
#define write_vector store_quad
#endif

// Gives a `row`, and the first and the end of a work item's channels: all of them on a CPU, and a vector on a GPU.
#define EACH_ROW(rows, quads, channels) \
    EACH_ITEM(item, (rows) * (ALONE ? 1 : (quads).value)) \
        for (int row = ALONE ? item : divide(item, quads), least = ALONE ? 0 : 4 * (item - row * (quads).value), \
                 end = ALONE ? (channels) : least + 1, once = 1; once; once = 0)
