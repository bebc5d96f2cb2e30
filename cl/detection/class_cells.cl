// class_map, first launch: the best class of each of the network's cells, and that class's probability.

#include "detection/maps.cl"
#include "detection/activations.cl"

typedef struct {
    Map map;
    uint are_logits;
} Cells;

KERNEL class_cells(__global const float *restrict logits, __global uint *restrict winners,
                   __global float *restrict probabilities, const Cells arguments, BYTE_OFFSETS) {
    PLACE(0, logits); PLACE(1, winners); PLACE(2, probabilities);
    const Map map = arguments.map;
    const uint cells = map.height * map.width;
    EACH_ITEM(item, map.images * cells) {
        __global const float *own = logits + item / cells * cells * map.channels + item % cells * map.cell_stride;
        uint winner = 0;
        float best = -INFINITY, sum = 0.0f;
        for (uint channel = 0; channel < map.channels; channel++) {
            const float value = own[channel * map.channel_stride];
            if (value > best) best = value, winner = channel;
        }
        for (uint channel = 0; channel < map.channels && arguments.are_logits; channel++) {
            sum += exponential(own[channel * map.channel_stride] - best);
        }
        winners[item] = winner;
        probabilities[item] = arguments.are_logits ? 1.0f / sum : best;
    }
}
