// The baseline that a first request must beat: one work item for each output element, shapes in the arguments.
// Each takes the arguments of its family's general GPU kernel.

#if FAMILY == 0
typedef struct { View view; uint count; } Arguments;

KERNEL plain(__global const ELEMENT *source, __global ELEMENT *target, const Arguments arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target);
    uint rest = get_global_id(0);
    if (rest >= arguments.count) return;
    int position = arguments.view.start;
    UNROLL for (uint axis = 0; axis < 8; axis++) {
        if (axis >= arguments.view.rank) break;
        position += (int)(rest % arguments.view.axes[axis].length.value) * arguments.view.axes[axis].step;
        rest /= arguments.view.axes[axis].length.value;
    }
    target[get_global_id(0)] = source[position];
}
#elif FAMILY == 1
KERNEL plain(__global const void *indices, __global ELEMENT *target, const Encoding encoding, BYTE_OFFSETS) {
    PLACE(0, indices); PLACE(1, target);
    const uint index = get_global_id(0), inner = encoding.inner.value, depth = encoding.depth.value;
    if (index >= encoding.count) return;
    const int class = class_at(indices, &encoding, index / inner / depth * inner + index % inner);
    target[index] = class == (int)(index / inner % depth) ? on_value(&encoding) : off_value(&encoding);
}
#else
KERNEL plain(ROI_INPUTS, __global FEATURE *output, const Pooling arguments, BYTE_OFFSETS) {
    PLACE_ROI_INPUTS; PLACE(12, output);
    const Pooling *pooling = &arguments;
    const uint index = get_global_id(0), channels = pooling->channels, number = index / CELLS / channels;
    if (number >= pooling->boxes) return;
    const uint cell = (pooling->channels_last ? index / channels : index) % CELLS;
    const uint channel = (pooling->channels_last ? index : index / CELLS) % channels;
    const Region region = find_region(pooling, number, PASS_ROI_INPUTS);
    const uint width = region.columns.length, step = pooling->channels_last ? channels : 1;
    __global const FEATURE *plane =
        region.features + (pooling->channels_last ? channel : channel * region.rows.length * width);
    float sum = 0.0f;
    for (int down = 0; down < region.rows.samples; down++) {
        const Taps y = taps_of(pooling, &region.rows, cell / POOL_WIDTH, down);
        for (int across = 0; across < region.columns.samples; across++) {
            const Taps x = taps_of(pooling, &region.columns, cell % POOL_WIDTH, across);
            sum += y.low_weight * (x.low_weight * LOAD_FEATURE(plane, (y.low * width + x.low) * step) +
                                   x.high_weight * LOAD_FEATURE(plane, (y.low * width + x.high) * step)) +
                   y.high_weight * (x.low_weight * LOAD_FEATURE(plane, (y.high * width + x.low) * step) +
                                    x.high_weight * LOAD_FEATURE(plane, (y.high * width + x.high) * step));
        }
    }
    STORE_FEATURE(sum, output, index);
}
#endif
