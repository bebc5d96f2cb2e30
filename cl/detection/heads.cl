// Reading a detector's raw outputs where they lie: up to six levels, in any layout, quantised or not.

#include "group.cl"

#define MAX_LEVELS 6
#define LEVEL(name) __global const void *restrict name
#define HEAD_INPUTS LEVEL(level0), LEVEL(level1), LEVEL(level2), LEVEL(level3), LEVEL(level4), LEVEL(level5)
#define PLACE_HEAD_INPUTS \
    PLACE(0, level0); PLACE(1, level1); PLACE(2, level2); PLACE(3, level3); PLACE(4, level4); PLACE(5, level5)
#define PASS_HEAD_INPUTS level0, level1, level2, level3, level4, level5

// An anchor's number within its level is its kind times `cells`, plus its cell. Unused levels start at UINT_MAX.
typedef struct {
    uint first_anchor, cells, width, image_step, kind_step, cell_step, channel_step;
    float scale, zero_point;
} Level;

typedef struct {
    Level levels[MAX_LEVELS];
    uint images, anchors, kinds;
    int type;
} Head;

// The channels of one anchor.
typedef struct {
    __global const void *values;
    Level level;
    uint start, position, kind, cell;
} Place;

// Runs CODE with `type` a constant, so that its loops hold no switch.
#define FOR_TYPE(given, CODE) \
    switch (given) { \
        case FLOAT32: { const int type = FLOAT32; CODE; } break; \
        case FLOAT16: { const int type = FLOAT16; CODE; } break; \
        case INT8: { const int type = INT8; CODE; } break; \
        default: { const int type = UINT8; CODE; } \
    }

INLINE float load_raw(__global const void *values, uint index, int type) {
    if (type == FLOAT32) return ((__global const float *)values)[index];
    if (type == FLOAT16) return LOAD_HALF((__global const half *)values + index);
    return type == INT8 ? ((__global const char *)values)[index] : ((__global const uchar *)values)[index];
}

#if ALONE
typedef float8 __attribute__((aligned(4), may_alias)) LooseFloats;
typedef char8 __attribute__((aligned(1), may_alias)) LooseChars;
typedef uchar8 __attribute__((aligned(1), may_alias)) LooseBytes;

INLINE float8 load_raw8(__global const void *values, size_t index, int type) {
    if (type == FLOAT32) return *(__global const LooseFloats *)((__global const float *)values + index);
    if (type == FLOAT16) return LOAD_HALVES((__global const half *)values + index);
    __global const uchar *bytes = (__global const uchar *)values + index;
    if (type == INT8) return __builtin_convertvector(*(__global const LooseChars *)bytes, float8);
    return __builtin_convertvector(*(__global const LooseBytes *)bytes, float8);
}
#endif

INLINE Place place_in_level(const Head *head, uint image, uint position, uint kind, uint cell, HEAD_INPUTS) {
    __global const void *levels[MAX_LEVELS] = {PASS_HEAD_INPUTS};
    Place place;
    PICK(place.values, levels, MAX_LEVELS, position);
    PICK(place.level, head->levels, MAX_LEVELS, position);
    place.start = image * place.level.image_step + kind * place.level.kind_step + cell * place.level.cell_step;
    place.position = position;
    place.kind = kind;
    place.cell = cell;
    return place;
}

// `number` counts anchors through the whole batch.
INLINE Place place_of(const Head *head, uint number, HEAD_INPUTS) {
    const uint image = number / head->anchors, anchor = number - image * head->anchors;
    uint position = 0, cell = anchor, cells = head->levels[0].cells;
    UNROLL for (uint next = 1; next < MAX_LEVELS; next++) {
        if (anchor < head->levels[next].first_anchor) continue;
        position = next;
        cell = anchor - head->levels[next].first_anchor;
        cells = head->levels[next].cells;
    }
    return place_in_level(head, image, position, cell / cells, cell % cells, PASS_HEAD_INPUTS);
}

INLINE float raw_channel(const Place *place, uint channel, int type) {
    return load_raw(place->values, place->start + channel * place->level.channel_step, type);
}

INLINE float dequantised(const Place *place, float raw) { return (raw - place->level.zero_point) * place->level.scale; }

INLINE float read_channel(const Place *place, uint channel, int type) {
    return dequantised(place, raw_channel(place, channel, type));
}
