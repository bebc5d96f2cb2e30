// pad_rows: copies the rows in use, and fills the rest of the capacity with NaN.

#include "group.cl"

typedef struct {
    uint capacity, width;
} Rows;

KERNEL pad_rows(__global const float *restrict data, COUNT_INPUT(count), __global float *restrict output,
                const Rows rows, BYTE_OFFSETS) {
    PLACE(0, data); PLACE(1, count); PLACE(2, output);
    const uint used = rows_in_use(count, rows.capacity) * rows.width;
    EACH_ITEM(item, rows.capacity * rows.width) output[item] = item < used ? data[item] : NAN;
}
