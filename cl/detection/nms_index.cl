// The boxes kept so far, with an index that spares a candidate most comparisons.
//
// Each axis is cut into 32 strips. For every 32 kept boxes there are five tables of 32 masks: the boxes whose left edge
// is in or before each strip, whose right edge is in or after it, the same for top and bottom, and those of each class
// modulo 32. Five masks ANDed leave only boxes that overlap the candidate's core. Those get the exact test.

#include "group.cl"

#define STRIPS 32
#define BLOCK_MASKS (5 * STRIPS)
#define SAMPLES 32

typedef struct {
    __global float4 *boxes;
    __global long *classes;
    __global uint *strips, *masks;
    float4 origin, strips_per_unit;
    float threshold;
} Kept;

// A box that is not finite overlaps nothing, since its union is infinite or NaN.
INLINE bool overlaps(float4 one, float4 other, float threshold) {
    const float width = LEAST(one.z, other.z) - GREATEST(one.x, other.x);
    const float height = LEAST(one.w, other.w) - GREATEST(one.y, other.y);
    if (!(width > 0.0f && height > 0.0f)) return false;
    const float shared = width * height;
    const float areas = (one.z - one.x) * (one.w - one.y) + (other.z - other.x) * (other.w - other.y);
    return shared / (areas - shared) > threshold;
}

// The strips span all samples but the outermost, which may be wild. Boxes beyond share the end strips, which costs
// time and nothing else.
INLINE void lay_strips(Kept *kept, __local const float4 *samples) {
    float2 lowest = INFINITY, low = INFINITY, highest = -INFINITY, high = -INFINITY;
    for (uint sample = 0; sample < SAMPLES; sample++) {
        const float4 box = samples[sample];
        if (!(MAGNITUDE(box.x) + MAGNITUDE(box.y) + MAGNITUDE(box.z) + MAGNITUDE(box.w) < 1e9f)) continue;
        low = LEAST(GREATEST(box.xy, lowest), low);
        lowest = LEAST(box.xy, lowest);
        high = GREATEST(LEAST(box.zw, highest), high);
        highest = GREATEST(box.zw, highest);
    }
    const float2 density = (float)STRIPS / (high - low);
    kept->origin = low.xyxy;
    kept->strips_per_unit = (float2)(within(density.x, 0.0f, 1e9f), within(density.y, 0.0f, 1e9f)).xyxy;
}

// Five fields of five bits.
INLINE uint strips_of(const Kept *kept, float4 edges, long label) {
    const float4 places = (edges - kept->origin) * kept->strips_per_unit;
    return (uint)within(places.x, 0.0f, STRIPS - 1) | (uint)within(places.y, 0.0f, STRIPS - 1) << 5 |
           (uint)within(places.z, 0.0f, STRIPS - 1) << 10 | (uint)within(places.w, 0.0f, STRIPS - 1) << 15 |
           (uint)(label & 31) << 20;
}

INLINE bool is_in_mask(uint strips, uint table, uint strip) {
    const uint own = strips >> 5 * table & 31;
    return table < 2 ? own <= strip : table < 4 ? own >= strip : own == strip;
}

// By its exponent as a float, since PoCL would make a call of clz.
INLINE uint lowest_bit(uint bits) { return (as_uint((float)(bits & -bits)) >> 23) - 127; }

INLINE bool is_suppressed(const Kept *kept, uint count, float4 box, long label) {
    // To share more than a fraction of this box, another must reach that far in from each of its edges. The margin
    // covers rounding, except in areas so small that they lose digits.
    const float2 size = box.zw - box.xy, reach = size.x * size.y > 1e-20f ? 0.99f * kept->threshold * size : 0.0f;
    const uint strips = strips_of(kept, (float4)(box.zw - reach, box.xy + reach), label);
    for (uint first = 0; first < count; first += 32) {
        __global const uint *masks = kept->masks + first / 32 * BLOCK_MASKS;
        uint near = UINT_MAX;
        UNROLL for (uint table = 0; table < 5; table++) near &= masks[table * STRIPS + (strips >> 5 * table & 31)];
        for (; near; near &= near - 1) {
            const uint other = first + lowest_bit(near);
            if (overlaps(kept->boxes[other], box, kept->threshold) && kept->classes[other] == label) return true;
        }
    }
    return false;
}

INLINE void store_box(const Kept *kept, uint place, float4 box, long label) {
    kept->boxes[place] = box;
    kept->classes[place] = label;
    kept->strips[place] = strips_of(kept, box, label);
}

// Enters the stored boxes from `first` up to `end` in the masks.
INLINE void index_boxes(const Kept *kept, uint first, uint end) {
#if ALONE
    for (uint place = first; place < end; place++) {
        __global uint8 *masks = (__global uint8 *)(kept->masks + place / 32 * BLOCK_MASKS);
        UNROLL for (uint vector = 0; vector < BLOCK_MASKS / 8; vector++) {
            const uint table = vector / 4;
            const int8 own = (int)(kept->strips[place] >> 5 * table & 31);
            const int8 strip = (int8)(0, 1, 2, 3, 4, 5, 6, 7) + (int)(vector % 4 * 8);
            const int8 inside = table < 2 ? own <= strip : table < 4 ? own >= strip : own == strip;
            masks[vector] = (place % 32 ? masks[vector] : 0) | (__builtin_astype(inside, uint8) & 1u << place % 32);
        }
    }
#else
    EACH_LANE(entry, first / 32 * BLOCK_MASKS, (end + 31) / 32 * BLOCK_MASKS) {
        const uint start = entry / BLOCK_MASKS * 32, table = entry % BLOCK_MASKS / STRIPS;
        uint mask = 0;
        _Pragma("unroll 8") for (uint place = start; place < LEAST(start + 32, end); place++)
            mask |= (uint)is_in_mask(kept->strips[place], table, entry % STRIPS) << place % 32;
        kept->masks[entry] = mask;
    }
#endif
}
