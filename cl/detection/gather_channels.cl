// gather_channels: a run of channels of each chosen anchor, dequantised. An anchor that does not exist gives zeros.

#include "detection/heads.cl"

typedef struct {
    Head head;
    uint capacity, first_channel, channels;
} Channels;

KERNEL gather_channels(HEAD_INPUTS, __global const long *restrict indices, COUNT_INPUT(count),
                       __global float *restrict output, const Channels arguments, BYTE_OFFSETS) {
    PLACE_HEAD_INPUTS; PLACE(6, indices); PLACE(7, count); PLACE(8, output);
    const Head *head = &arguments.head;
    EACH_ITEM(item, rows_in_use(count, arguments.capacity) * arguments.channels) {
        const uint row = item / arguments.channels, channel = arguments.first_channel + item % arguments.channels;
        const ulong number = indices[row];
        float value = 0.0f;
        if (number < head->images * head->anchors) {
            const Place place = place_of(head, number, PASS_HEAD_INPUTS);
            value = read_channel(&place, channel, head->type);
        }
        output[item] = value;
    }
}
