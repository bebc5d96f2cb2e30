// top_k: where the best of each row lie, best first, with ties to the earlier. A work-group takes a row.
// A radix selection finds the key that the best reach. They are listed, and each is then ranked against the others.

#include "network/typed.cl"

typedef struct {
    Outer outer;
    // `listed` is `wanted`, or for a short row all of it.
    uint rows, length, wanted, listed, takes_least;
    Type type;
    Access source, target;
} Ranking;

#define KEY(place) (order_key(load_typed(source, from + (place) * arguments.source.step, type), type) ^ turn)

KERNEL top_k(__global const void *restrict source, __global long *restrict target, __global ulong2 *lists,
             const Ranking arguments, BYTE_OFFSETS) {
    PLACE(0, source); PLACE(1, target); PLACE(2, lists);
    __local uint histogram[256], sixteens[16];
    __local Tally tally;
    const Type type = arguments.type;
    const int length = arguments.length;
    const ulong turn = arguments.takes_least ? ~0UL >> (64 - 8 * type.width) : 0;
    __global ulong2 *list = lists + GROUP * arguments.listed;
    for (uint row = GROUP; row < arguments.rows; row += GROUPS) {
        const Indices indices = indices_of(row, arguments.outer);
        const int from = row_start(arguments.source, indices), to = row_start(arguments.target, indices);
        // Those with a greater key are listed, and the first `ties` of those with this one.
        ulong cut = 0;
        uint ties = arguments.listed;
        for (int shift = arguments.listed < length ? 8 * type.width - 8 : -1; shift >= 0; shift -= 8) {
            EACH_LANE(digit, 0, 256) histogram[digit] = 0;
            MEET();
#if ALONE
            // PoCL 7 miscompiles a CPU's form of the loop below.
            for (int start = 0; start < length; start++) {
                const ulong rest = (KEY(start) ^ cut) >> shift;
                if (rest < 256) histogram[rest]++;
            }
#else
            // Every work item goes round as often, since the bundled driver miscompiles this loop where some skip it.
            // Scores share their first digits, and additions to one count take turns, so a run of those is added once.
            uint last = 0, repeats = 0;
            for (int start = 0; start < length; start += GROUP_SIZE) {
                const ulong rest = (KEY(LEAST(start + (int)LANE, length - 1)) ^ cut) >> shift;
                if (start + LANE >= length || rest >= 256) continue;
                if (rest != last && repeats) ADD(&histogram[last], repeats), repeats = 0;
                last = rest, repeats++;
            }
            if (repeats) ADD(&histogram[last], repeats);
#endif
            MEET();
            EACH_LANE(part, 0, 16) {
                uint sum = 0;
                for (uint digit = 0; digit < 16; digit++) sum += histogram[16 * part + digit];
                sixteens[part] = sum;
            }
            MEET();
            ulong digit = 255;
            for (; sixteens[digit / 16] < ties; digit -= 16) ties -= sixteens[digit / 16];
            for (; histogram[digit] < ties; digit--) ties -= histogram[digit];
            cut |= digit << shift;
            MEET();
        }

        // Each work item has a run of the row, so the ties are counted in order.
        const int run = (length + GROUP_SIZE - 1) / GROUP_SIZE, first = LANE * run, end = LEAST(first + run, length);
        uint greater = 0, equal = 0, total;
        for (int place = first; place < end; place++) greater += KEY(place) > cut, equal += KEY(place) == cut;
        const uint earlier = sum_before(&tally, equal, &total);
        ties = LEAST(equal, ties - LEAST(earlier, ties));
        uint slot = sum_before(&tally, greater + ties, &total);
        for (int place = first; place < end; place++) {
            const ulong key = KEY(place);
            if (key < cut || (key == cut && !ties)) continue;
            ties -= key == cut;
            list[slot++] = (ulong2)(key, (ulong)place);
        }
        MEET();
        EACH_LANE(entry, 0, arguments.listed) {
            const ulong2 own = list[entry];
            uint rank = 0;
#if ALONE
            // PoCL 7 miscompiles a CPU's form of the single loop below.
            for (uint other = 0; other < entry; other++) rank += list[other].x >= own.x;
            for (uint other = entry; other < arguments.listed; other++) rank += list[other].x > own.x;
#else
            _Pragma("unroll 8") for (uint other = 0; other < arguments.listed; other++)
                rank += list[other].x > own.x | (list[other].x == own.x & other < entry);
#endif
            if (rank < arguments.wanted) target[to + (int)rank * arguments.target.step] = own.y;
        }
        MEET();
    }
}
