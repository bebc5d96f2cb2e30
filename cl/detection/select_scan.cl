// select_scan: scores every anchor, and lists the candidates of each tile of 64 cells at the start of the tile's slots.
// Activations rise with their input, so they are computed only for values above a bound that the host derives.
// After the tiles' counts come their signs: whether they hold scores outside 0 to 1, and what sizes of box.

#include "detection/heads.cl"
#include "detection/activations.cl"

#define TILE 64

typedef struct {
    // How many of a tile's scores are looked at, besides its candidates'.
    uint probes;
    float margin, most_score, least_size, most_size, largest_undecoded;
} Check;

typedef struct {
    Head head;
    uint first_tiles[MAX_LEVELS], tiles, slots;
    // The softmax runs over the channels, and candidates come from the classes, which leave out any background.
    uint first_channel, end_channel, first_class, end_class;
    int objectness;
    uint activation, every_class, threshold_key;
    float least_class, least_objectness;
    Check check;
} Scan;

// The first of the greatest, passing over NaN.
INLINE uint best_class(const Place *place, uint first, uint end, int type) {
    float peak = -INFINITY;
    uint best = first;
    _Pragma("unroll 16") for (uint channel = first; channel < end; channel++) {
        const float raw = raw_channel(place, channel, type);
        best = raw > peak ? channel : best;
        peak = raw > peak ? raw : peak;
    }
    return best;
}

INLINE bool may_hold_object(const Scan *scan, const Place *place, int type) {
    return scan->objectness < 0 || read_channel(place, scan->objectness, type) >= scan->least_objectness;
}

INLINE uint sign_of_size(const Scan *scan, const Place *place) {
    if (scan->check.most_size == INFINITY) return 0;
    const float width = read_channel(place, 2, scan->head.type), height = read_channel(place, 3, scan->head.type);
    const bool is_unlikely = LEAST(width, height) < scan->check.least_size || GREATEST(width, height) > scan->check.most_size;
    const float x = read_channel(place, 0, scan->head.type), y = read_channel(place, 1, scan->head.type);
    const float largest = GREATEST(GREATEST(x, y), GREATEST(width, height));
    // Fractions of the input are boxes too, and their centres stay near the image.
    const bool is_no_fraction = GREATEST(x, y) > 1.25f || LEAST(x, y) < -0.25f;
    const uint scale = largest > scan->check.largest_undecoded ? LARGE_BOXES : is_no_fraction ? SMALL_BOXES : 0;
    return (is_unlikely ? WRONG_SIZES : 0) | scale;
}

// Counts an anchor's candidates, and lists them unless `found` is null: the score, then the anchor and class as one.
INLINE uint report(const Scan *scan, const Place *place, uint best, __global uint2 *found, uint *signs) {
    const int type = scan->head.type;
    float weight = 1.0f, top = 0.0f, sum = 0.0f;
    if (scan->objectness >= 0) {
        weight = read_channel(place, scan->objectness, type);
        if (scan->activation != NO_ACTIVATION) weight = sigmoid(weight);
        if (score_key(weight) <= scan->threshold_key) return 0;
    }
    if (scan->activation == SOFTMAX) {
        top = -INFINITY;
        for (uint channel = scan->first_channel; channel < scan->end_channel; channel++) {
            const float value = read_channel(place, channel, type);
            top = GREATEST(value, top);
        }
        for (uint channel = scan->first_channel; channel < scan->end_channel; channel++)
            sum += exponential(read_channel(place, channel, type) - top);
    }
    const uint anchor = place->level.first_anchor + place->kind * place->level.cells + place->cell;
    const uint end = scan->every_class ? scan->end_class : best + 1;
    uint count = 0;
    for (uint channel = scan->every_class ? scan->first_class : best; channel < end; channel++) {
        float score = read_channel(place, channel, type) - top;
        if (score < scan->least_class) continue;
        if (scan->activation != NO_ACTIVATION)
            score = scan->activation == SIGMOID ? sigmoid(score) : exponential(score) / sum;
        score *= weight;
        if (score_key(score) <= scan->threshold_key) continue;
        const uint item = anchor * (scan->end_channel - scan->first_channel) + channel - scan->first_channel;
        if (found) found[count] = (uint2)(as_uint(score), item);
        count++;
        *signs |= score > scan->check.most_score ? WRONG_SCORES : 0;
    }
    if (count) *signs |= sign_of_size(scan, place);
    return count;
}

// The tile's first anchor. No tile spans two kinds of anchor, so its cells are evenly spaced.
INLINE Place place_of_tile(const Scan *scan, uint number, HEAD_INPUTS) {
    const uint image = number / scan->tiles, tile = number - image * scan->tiles;
    uint position = 0, rest = tile, cells = scan->head.levels[0].cells;
    UNROLL for (uint next = 1; next < MAX_LEVELS; next++) {
        if (tile < scan->first_tiles[next]) continue;
        position = next;
        rest = tile - scan->first_tiles[next];
        cells = scan->head.levels[next].cells;
    }
    const uint tiles = (cells + TILE - 1) / TILE;
    return place_in_level(&scan->head, image, position, rest / tiles, rest % tiles * TILE, PASS_HEAD_INPUTS);
}

INLINE Place moved(Place place, uint cells) {
    place.cell += cells;
    place.start += cells * place.level.cell_step;
    return place;
}

// Spread evenly over the classes and the tile's cells, and moved along from tile to tile.
INLINE uint probe(const Scan *scan, const Place *first, uint tile) {
    const uint classes = scan->end_channel - scan->first_channel, cells = LEAST(first->level.cells - first->cell, TILE);
    const uint probes = LEAST(scan->check.probes, cells * classes), spacing = cells * classes / GREATEST(probes, 1);
    uint signs = 0;
    EACH_LANE(number, 0, probes) {
        const uint position = number * spacing + tile * 67 % spacing;
        const Place place = moved(*first, position % cells);
        const float value = read_channel(&place, scan->first_channel + position / cells, scan->head.type);
        const float weight = scan->objectness < 0 ? 0.0f : read_channel(&place, scan->objectness, scan->head.type);
        const bool is_outside = LEAST(value, weight) < -scan->check.margin || GREATEST(value, weight) > 1.0f + scan->check.margin;
        // No softmax gives a probability of exactly 0.
        const bool is_logit = scan->activation == SOFTMAX && value == 0.0f;
        signs |= (is_outside || is_logit ? WRONG_SCORES : 0) | sign_of_size(scan, &place);
    }
    return signs;
}

#if ALONE
// Long enough for the processor to prefetch each channel's run, and short enough for the peaks to stay in its cache.
#define SPAN 2048
#define NONE (-1)
#define PASS 8

INLINE float least_raw_peak(const Scan *scan) { return scan->activation == SOFTMAX ? -INFINITY : scan->least_class; }

// Neighbouring anchors side by side, eight channels to a pass, noting only which pass held each one's peak.
// The last vector overlaps the one before.
INLINE void rank_planes(const Scan *scan, const Place *first, uint count, int *bests, int type) {
    float8 peaks[SPAN / 8];
    int8 passes[SPAN / 8];
    const uint vectors = (count + 7) / 8, end = scan->end_class;
    for (uint vector = 0; vector < vectors; vector++) {
        peaks[vector] = -INFINITY;
        passes[vector] = scan->first_class;
    }
    for (uint channel = scan->first_class; channel < end; channel += PASS) {
        size_t starts[PASS];
        UNROLL for (uint next = 0; next < PASS; next++)
            starts[next] = first->start + LEAST(channel + next, end - 1) * first->level.channel_step;
        for (size_t vector = 0; vector < vectors; vector++) {
            const size_t cell = LEAST(8 * vector, count - 8);
            float8 peak = peaks[vector];
            UNROLL for (uint next = 0; next < PASS; next++) {
                const float8 raw = load_raw8(first->values, starts[next] + cell, type);
                peak = raw > peak ? raw : peak;
            }
            passes[vector] = peak > peaks[vector] ? (int8)channel : passes[vector];
            peaks[vector] = peak;
        }
    }
    for (uint vector = 0; vector < vectors; vector++) {
        const uint start = LEAST(8 * vector, count - 8);
        const int8 hopeful = (peaks[vector] - first->level.zero_point) * first->level.scale >= least_raw_peak(scan);
        *(LooseFloats *)(bests + start) = __builtin_astype((int8)NONE, float8);
        if (!__builtin_astype(__builtin_convertvector(hopeful, char8), ulong)) continue;
        for (uint lane = 0; lane < 8; lane++) {
            const Place place = moved(*first, start + lane);
            const uint channel = ((int *)&passes[vector])[lane];
            if (hopeful[lane]) bests[start + lane] = best_class(&place, channel, LEAST(channel + PASS, end), type);
        }
    }
}

// One anchor's channels side by side.
INLINE bool row_may_pass(const Scan *scan, const Place *place, int type) {
    float8 peaks = -INFINITY;
    for (uint channel = scan->first_class; channel < scan->end_class; channel += 8) {
        const float8 raw = load_raw8(place->values, place->start + LEAST(channel, scan->end_class - 8), type);
        peaks = raw > peaks ? raw : peaks;
    }
    const float4 four = GREATEST(peaks.lo, peaks.hi);
    const float2 two = GREATEST(four.lo, four.hi);
    return dequantised(place, GREATEST(two.x, two.y)) >= least_raw_peak(scan);
}

// Each anchor's best class, or NONE where it surely has no candidate.
INLINE void rank_span(const Scan *scan, const Place *first, uint count, int *bests, int type) {
    if (first->level.cell_step == 1 && count >= 8) {
        uint hopeful = scan->objectness < 0 ? count : 0;
        for (uint cell = hopeful; cell < count; cell++) {
            const Place place = moved(*first, cell);
            hopeful += may_hold_object(scan, &place, type);
        }
        if (hopeful > count / 16) {
            rank_planes(scan, first, count, bests, type);
            return;
        }
    }
    const bool in_rows = first->level.channel_step == 1 && scan->end_class - scan->first_class >= 8;
    for (uint cell = 0; cell < count; cell++) {
        const Place place = moved(*first, cell);
        const bool hopeful = may_hold_object(scan, &place, type) && (!in_rows || row_may_pass(scan, &place, type));
        bests[cell] = hopeful ? best_class(&place, scan->first_class, scan->end_class, type) : NONE;
    }
}
#endif

KERNEL select_scan(HEAD_INPUTS, __global uint *restrict counts, __global uint2 *restrict found, const Scan arguments,
                   BYTE_OFFSETS) {
    PLACE_HEAD_INPUTS; PLACE(6, counts); PLACE(7, found);
    const Scan *scan = &arguments;
    const uint tiles = scan->head.images * scan->tiles;
#if ALONE
    int bests[SPAN];
    for (uint tile = SHARE(tiles, GROUP), end = SHARE(tiles, GROUP + 1); tile < end;) {
        const Place first = place_of_tile(scan, tile, PASS_HEAD_INPUTS);
        const uint cells = LEAST(first.level.cells - first.cell, LEAST(end - tile, SPAN / TILE) * TILE);
        FOR_TYPE(scan->head.type, rank_span(scan, &first, cells, bests, type));
        for (uint start = 0; start < cells; start += TILE, tile++) {
            const Place own = moved(first, start);
            uint count = 0, signs = probe(scan, &own, tile);
            for (uint cell = start; cell < LEAST(start + TILE, cells); cell++) {
                if (bests[cell] == NONE) continue;
                const Place place = moved(first, cell);
                count += report(scan, &place, bests[cell], found + tile * scan->slots + count, &signs);
            }
            counts[tile] = count;
            counts[tiles + tile] = signs;
        }
    }
#else
    __local Tally tally;
    for (uint tile = GROUP; tile < tiles; tile += GROUPS) {
        const Place first = place_of_tile(scan, tile, PASS_HEAD_INPUTS), place = moved(first, LANE);
        uint best = 0, count = 0, signs = probe(scan, &first, tile), total;
        if (LANE == 0) counts[tiles + tile] = 0;
        if (place.cell < place.level.cells && may_hold_object(scan, &place, scan->head.type)) {
            if (!scan->every_class)
                FOR_TYPE(scan->head.type, best = best_class(&place, scan->first_class, scan->end_class, type));
            count = report(scan, &place, best, 0, &signs);
        }
        const uint before = sum_before(&tally, count, &total);
        if (count) report(scan, &place, best, found + tile * scan->slots + before, &signs);
        if (signs) atomic_or(&counts[tiles + tile], signs);
        if (LANE == 0) counts[tile] = total;
    }
#endif
}
