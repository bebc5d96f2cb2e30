// decode_boxes: a work item turns one anchor's channels into a box and its keypoints.

#include "detection/heads.cl"
#include "detection/activations.cl"

#define MAX_ANCHOR_SIZES 48
// ln(1000 / 16), where R-CNN stops a box from growing.
#define MAX_GROWTH 4.13516656f

enum { CORNERS, CENTER, DISTANCES, YOLOV5, YOLOV3, YOLOV2, DELTAS, OFFSETS, YOLOX };

typedef struct {
    float x, y;
} Pair;

typedef struct {
    Head head;
    Pair strides[MAX_LEVELS], anchor_sizes[MAX_ANCHOR_SIZES], centre_weights, size_weights, frame, input_size;
    uint capacity, encoding, first_channel, channels, bins, keypoints, activation, y_first, anchor_corners;
} Decoding;

INLINE float2 vector_of(Pair pair) { return (float2)(pair.x, pair.y); }

INLINE float2 read_pair(const Decoding *decoding, const Place *place, uint channel) {
    const int type = decoding->head.type;
    const float2 pair = (float2)(read_channel(place, channel, type), read_channel(place, channel + 1, type));
    return decoding->y_first ? pair.yx : pair;
}

INLINE float2 activated(const Decoding *decoding, float2 pair) {
    return decoding->activation == SIGMOID ? (float2)(sigmoid(pair.x), sigmoid(pair.y)) : pair;
}

INLINE float2 grown(float2 logarithms, float most) {
    return (float2)(exponential(logarithms.x > most ? most : logarithms.x),
                    exponential(logarithms.y > most ? most : logarithms.y));
}

// The mean bin, under a softmax over the bins.
INLINE float expected_distance(const Decoding *decoding, const Place *place, uint first) {
    const int type = decoding->head.type;
    float top = read_channel(place, first, type), sum = 0.0f, moment = 0.0f;
    if (decoding->bins == 1) return top;
    for (uint bin = 1; bin < decoding->bins; bin++) {
        const float value = read_channel(place, first + bin, type);
        top = GREATEST(value, top);
    }
    for (uint bin = 0; bin < decoding->bins; bin++) {
        const float weight = exponential(read_channel(place, first + bin, type) - top);
        sum += weight;
        moment += bin * weight;
    }
    return moment / sum;
}

KERNEL decode_boxes(HEAD_INPUTS, __global const long *restrict indices, __global const long *restrict classes,
                    __global const float4 *restrict anchors, COUNT_INPUT(count), __global float4 *restrict boxes,
                    __global float2 *restrict keypoints, const Decoding arguments, BYTE_OFFSETS) {
    PLACE_HEAD_INPUTS; PLACE(6, indices); PLACE(7, classes); PLACE(8, anchors); PLACE(9, count); PLACE(10, boxes);
    PLACE(11, keypoints);
    const Decoding *decoding = &arguments;
    const uint rows = rows_in_use(count, decoding->capacity), encoding = decoding->encoding;
    const float2 frame = vector_of(decoding->frame);
    EACH_ITEM(row, rows) {
        const ulong number = indices ? indices[row] : row, label = classes ? classes[row] : 0;
        if (number >= decoding->head.images * decoding->head.anchors ||
            label >= (decoding->channels - decoding->first_channel) / 4) {
            boxes[row] = 0.0f;
            for (uint point = 0; point < decoding->keypoints; point++)
                keypoints[row * decoding->keypoints + point] = 0.0f;
            continue;
        }
        const Place place = place_of(&decoding->head, number, PASS_HEAD_INPUTS);
        const uint channel = decoding->first_channel + 4 * (uint)label;
        uint position = place.position, rest = place.cell, width = place.level.width;
        // Its levels lie one after another in one tensor.
        if (encoding == YOLOX) {
            UNROLL for (uint level = 0; level < MAX_LEVELS; level++) {
                if (position != level) continue;
                width = decoding->input_size.x / decoding->strides[level].x + 0.5f;
                const uint cells = width * (uint)(decoding->input_size.y / decoding->strides[level].y + 0.5f);
                if (rest >= cells) rest -= cells, position++;
            }
        }
        const float2 cell = (float2)((float)(rest % width), (float)(rest / width));
        Pair picked;
        PICK(picked, decoding->strides, MAX_LEVELS, position);
        const float2 stride = vector_of(picked);

        // Offsets are from the anchor's centre, in units of its size.
        float2 origin = 0.0f, unit = 1.0f;
        if (anchors) {
            const float4 stored = anchors[(uint)number % decoding->head.anchors];
            const float4 anchor = decoding->y_first ? stored.yxwz : stored;
            unit = decoding->anchor_corners ? anchor.zw - anchor.xy : anchor.zw;
            origin = decoding->anchor_corners ? anchor.xy + 0.5f * unit : anchor.xy;
        } else if (encoding >= YOLOV5 && encoding != YOLOX) {
            const uint kind = place.position * decoding->head.kinds + place.kind;
            PICK(picked, decoding->anchor_sizes, MAX_ANCHOR_SIZES, kind);
            unit = vector_of(picked);
            origin = cell * stride;
        }

        float2 low, high;
        if (encoding == DISTANCES) {
            float4 sides = 0.0f;
            for (uint side = 0; side < 4; side++)
                sides = (float4)(sides.yzw, expected_distance(decoding, &place, channel + side * decoding->bins));
            if (decoding->y_first) sides = sides.yxwz;
            low = (cell + 0.5f - sides.xy) * stride;
            high = (cell + 0.5f + sides.zw) * stride;
        } else {
            float2 centre = activated(decoding, read_pair(decoding, &place, channel));
            float2 size = read_pair(decoding, &place, channel + 2);
            if (encoding <= YOLOV5) size = activated(decoding, size);
            if (encoding == YOLOV5) {
                centre = (2.0f * centre - 0.5f + cell) * stride;
                size = 4.0f * size * size * unit;
            } else if (encoding == YOLOV3 || encoding == YOLOV2 || encoding == YOLOX) {
                centre = (centre + cell) * stride;
                size = grown(size, INFINITY) * (encoding == YOLOV3 ? unit : unit * stride);
            } else if (encoding >= DELTAS) {
                centre = centre / vector_of(decoding->centre_weights) * unit + origin;
                size = size / vector_of(decoding->size_weights);
                size = (encoding == DELTAS ? grown(size, MAX_GROWTH) : size) * unit;
            }
            low = encoding == CORNERS ? centre : centre - 0.5f * size;
            high = encoding == CORNERS ? size : centre + 0.5f * size;
        }
        boxes[row] = (float4)(low * frame, high * frame);

        for (uint point = 0; point < decoding->keypoints; point++) {
            const float2 offset = activated(decoding, read_pair(decoding, &place, channel + 4 + 2 * point));
            const float2 position = offset / vector_of(decoding->centre_weights) * unit + origin;
            keypoints[row * decoding->keypoints + point] = position * frame;
        }
    }
}
