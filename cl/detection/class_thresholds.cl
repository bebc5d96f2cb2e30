// class_thresholds: a score that is not above its class's threshold becomes NaN, which nms leaves out.

#include "group.cl"

typedef struct {
    // The last threshold is for every class from there on.
    uint capacity, last;
} Thresholds;

KERNEL class_thresholds(__global const float *restrict scores, __global const long *restrict classes,
                        __global const float *restrict thresholds, COUNT_INPUT(count), __global float *restrict output,
                        const Thresholds arguments, BYTE_OFFSETS) {
    PLACE(0, scores); PLACE(1, classes); PLACE(2, thresholds); PLACE(3, count); PLACE(4, output);
    const uint rows = rows_in_use(count, arguments.capacity);
    EACH_ITEM(row, rows) {
        const ulong number = classes[row];
        output[row] = scores[row] > thresholds[LEAST(number, arguments.last)] ? scores[row] : NAN;
    }
}
