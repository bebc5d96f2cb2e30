// nms_suppress: a work-group finds an image's rows, sorts them, and walks them greedily. Memory is linear in the rows.
// For each image the summary gets the number kept and where their list starts, so that of a lone image is a count.
// That start is shifted up past the notices. A walk looks for one box more than `most`, to tell whether that cut any.

#include "detection/nms_index.cl"
#include "detection/sorting.cl"

typedef struct {
    uint capacity, images, most, threshold_key;
    float iou_threshold, min_size;
} Suppression;

// A round's work grows as its square, so it is shorter when few boxes are still wanted.
INLINE uint round_length(uint wanted) { return LEAST(GREATEST(4 * LEAST(wanted, GROUP_SIZE), 256u), GROUP_SIZE); }

#if ALONE
INLINE uint walk(const Kept *kept, __global const ulong *keys, uint candidates, uint most, __global const float4 *boxes,
                 __global const long *classes, __global long *list) {
    uint count = 0;
    for (uint rank = 0; rank < candidates && count <= most; rank++) {
        const uint row = keys[rank];
        const long label = classes ? classes[row] : 0;
        if (is_suppressed(kept, count, boxes[row], label)) continue;
        if (count == most) return most + 1;
        store_box(kept, count, boxes[row], label);
        index_boxes(kept, count, count + 1);
        list[count++] = row;
    }
    return count;
}
#else
#define WORDS (GROUP_SIZE / 32)

// The candidates of one round that no earlier round's box suppresses, and bits for those whose fate is settled.
// For each 32 entrants, `rivals` has their masks of the first 32, then of the next, and so on up to their own.
typedef struct {
    float4 boxes[GROUP_SIZE];
    long classes[GROUP_SIZE];
    uint rivals[WORDS * (WORDS + 1) / 2 * 32], winners[WORDS], losers[WORDS];
} Contest;

// Which of `count` entrants from `first` on would suppress this one. With no branch and no division, as a product
// decides every overlap that is not within rounding of the threshold.
INLINE uint rivals_among(__local const Contest *contest, uint entrant, uint first, uint count, float threshold) {
    const float4 box = contest->boxes[entrant];
    const long label = contest->classes[entrant];
    const float area = (box.z - box.x) * (box.w - box.y);
    uint rivals = 0, doubtful = 0;
    _Pragma("unroll 8") for (uint bit = 0; bit < count; bit++) {
        const float4 other = contest->boxes[first + bit];
        const float width = fmin(other.z, box.z) - fmax(other.x, box.x);
        const float height = fmin(other.w, box.w) - fmax(other.y, box.y), shared = width * height;
        const float joint = (other.z - other.x) * (other.w - other.y) + area - shared;
        const float excess = fma(-threshold, joint, shared);
        const bool meets = (width > 0.0f) & (height > 0.0f) & (contest->classes[first + bit] == label);
        rivals |= (uint)(meets & (excess > 0.0f)) << bit;
        doubtful |= (uint)(meets & !(fabs(excess) > fma(1e-6f, joint, 1e-30f))) << bit;
    }
    for (rivals &= ~doubtful; doubtful; doubtful &= doubtful - 1) {
        const uint bit = lowest_bit(doubtful);
        rivals |= (uint)overlaps(contest->boxes[first + bit], box, threshold) << bit;
    }
    return rivals;
}

// A box loses once a better one that overlaps it has won, and wins once all such have lost. That is the greedy result,
// in as many turns as the longest chain of overlaps. Returns the number of winners.
INLINE uint settle(__local Contest *contest, uint entrants, float threshold) {
    const uint words = (entrants + 31) / 32, own_word = LANE / 32;
    uint block = 0, word = own_word;
    EACH_LANE(mask, 0, words * (words + 1) / 2 * 32) {
        while (word > block) word -= ++block;
        const uint entrant = 32 * block + LANE % 32;
        const uint better = LEAST(entrant - 32 * word, 32u);
        if (entrant < entrants) contest->rivals[mask] = rivals_among(contest, entrant, 32 * word, better, threshold);
        word += WORDS;
    }
    MEET();
    __local const uint *rivals = contest->rivals + own_word * (own_word + 1) / 2 * 32 + LANE % 32;
    bool open = LANE < entrants;
    uint winners, settled;
    do {
        uint beaten = 0, waiting = 0;
        winners = settled = 0;
        UNROLL for (uint word = 0; word < WORDS; word++) {
            const uint mask = open && word <= own_word ? rivals[32 * word] : 0;
            beaten |= mask & contest->winners[word];
            waiting |= mask & ~contest->losers[word];
            winners += popcount(contest->winners[word]);
            settled += popcount(contest->winners[word] | contest->losers[word]);
        }
        MEET();
        if (open && (beaten || !waiting)) {
            atomic_or(beaten ? &contest->losers[own_word] : &contest->winners[own_word], 1u << LANE % 32);
            open = false;
        }
        MEET();
    } while (settled < entrants);
    return winners;
}

INLINE uint walk(const Kept *kept, __global const ulong *keys, uint candidates, uint most, __global const float4 *boxes,
                 __global const long *classes, __global long *list, __local Contest *contest, __local Tally *tally) {
    uint count = 0;
    for (uint start = 0, length; start < candidates && count <= most; start += length) {
        length = LEAST(round_length(most - count), candidates - start);
        const uint row = keys[LEAST(start + LANE, candidates - 1)];
        const float4 box = boxes[row];
        const long label = classes ? classes[row] : 0;
        const bool enters = LANE < length && !is_suppressed(kept, count, box, label);
        uint entrants;
        const uint place = sum_before(tally, enters, &entrants);
        if (enters) {
            contest->boxes[place] = box;
            contest->classes[place] = label;
        }
        if (LANE < WORDS) contest->winners[LANE] = contest->losers[LANE] = 0;
        MEET();
        const uint winners = settle(contest, entrants, kept->threshold), end = LEAST(count + winners, most + 1);
        if (enters && contest->winners[place / 32] >> place % 32 & 1) {
            uint rank = count + popcount(contest->winners[place / 32] & ((1u << place % 32) - 1));
            for (uint word = 0; word < place / 32; word++) rank += popcount(contest->winners[word]);
            if (rank < most) {
                store_box(kept, rank, box, label);
                list[rank] = row;
            }
        }
        MEET();
        if (start + length < candidates && count < end && end <= most) index_boxes(kept, count, end);
        MEET();
        count = end;
    }
    return count;
}
#endif

KERNEL nms_suppress(__global const float4 *restrict boxes, __global const float *restrict scores,
                    __global const long *restrict classes, __global const long *restrict batch_indices,
                    COUNT_INPUT(count), __global long *lists, __global uint2 *summary, __global uint *workspace,
                    const Suppression suppression, BYTE_OFFSETS) {
    PLACE(0, boxes); PLACE(1, scores); PLACE(2, classes); PLACE(3, batch_indices); PLACE(4, count); PLACE(5, lists);
    PLACE(6, summary); PLACE(7, workspace);
    __local float4 samples[SAMPLES];
    __local uint listed, following;
    __local Tally tally;
#if !ALONE
    __local union {
        SortingRoom sorting;
        Contest contest;
    } room;
#endif
    const uint rows = rows_in_use(count, suppression.capacity), capacity = suppression.capacity, groups = GROUPS;
    for (uint image = GROUP + LANE * groups; image < suppression.images; image += GROUP_SIZE * groups)
        summary[image] = 0;

    // The group takes every image that equals its number modulo `groups`, and skips those that have no rows.
    for (uint image = GROUP; image < suppression.images;) {
        if (LANE == 0) listed = 0, following = suppression.images;
        uint earlier = 0, next = suppression.images;
        EACH_LANE(row, 0, batch_indices ? rows : 0) {
            const ulong other = batch_indices[row];
            earlier += other < image;
            if (other >= image + groups && other < next && ((uint)other - image) % groups == 0) next = other;
        }
        const uint offset = sum_of_group(&tally, earlier);
        if (next < suppression.images) LOWER(&following, next);

        Kept kept;
        kept.masks = workspace + (offset / 32 + image) * BLOCK_MASKS;
        __global uint *const rest = workspace + (capacity / 32 + suppression.images) * BLOCK_MASKS;
        kept.boxes = (__global float4 *)rest + offset;
        kept.classes = (__global long *)(rest + 4 * capacity) + offset;
        __global ulong *keys = (__global ulong *)(rest + 6 * capacity) + offset;
        kept.strips = rest + 10 * capacity + offset;
        kept.threshold = suppression.iou_threshold;

        EACH_LANE(row, 0, rows) {
            if (batch_indices && batch_indices[row] != image) continue;
            const uint key = score_key(scores[row]);
            if (key <= suppression.threshold_key) continue;
            if (suppression.min_size > -INFINITY) {
                const float2 size = boxes[row].zw - boxes[row].xy;
                if (!(size.x >= suppression.min_size && size.y >= suppression.min_size)) continue;
            }
            keys[ADD(&listed, 1)] = (ulong)~key << 32 | row;
        }
        MEET();
        const uint candidates = listed;
        next = following;
#if ALONE
        keys = sorted(keys, keys + capacity, candidates);
#else
        keys = sorted(keys, keys + capacity, candidates, &room.sorting);
#endif
        // The first round needs no index.
        const bool is_indexed = candidates > round_length(suppression.most);
        EACH_LANE(sample, 0, is_indexed ? SAMPLES : 0)
            samples[sample] = boxes[(uint)keys[sample * candidates / SAMPLES]];
        MEET();
        kept.origin = kept.strips_per_unit = 0.0f;
        if (is_indexed) lay_strips(&kept, samples);
#if ALONE
        const uint length = walk(&kept, keys, candidates, suppression.most, boxes, classes, lists + offset);
#else
        const uint length =
            walk(&kept, keys, candidates, suppression.most, boxes, classes, lists + offset, &room.contest, &tally);
#endif
        if (LANE == 0) summary[image] = (uint2)(LEAST(length, suppression.most), offset << 2 | (length > suppression.most ? LIMITED : 0));
        image = next;
    }
}
