"""Plans memory by lifetime: buffers that are never in use together may share bytes."""

from collections.abc import Collection, Mapping, Sequence

from ..plan import MAX_RESULT_BYTES, RESULTS, Launch, Place

# The widest vector that a kernel loads is 128 bytes. Twice that is what GPUs align their own buffers to.
ALIGNMENT = 256
# Offsets are 32 bits.
_MAX_ARENA_BYTES = 2**31


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def place_results(sizes: Mapping[str, int], counts: Collection[str]) -> tuple[dict[str, Place], int]:
    """The counts, and as many of the smallest other results as fit, for one download. Also gives its bytes."""
    places, end = {}, 0
    for name in sorted(sizes, key=lambda name: (name not in counts, sizes[name])):
        if _aligned(end) + sizes[name] <= MAX_RESULT_BYTES:
            places[name], end = Place(RESULTS, _aligned(end)), _aligned(end) + sizes[name]
    return (places, end) if counts or len(places) > 1 else ({}, 0)


def place_intermediates(
    sizes: Mapping[str, int], launches: Sequence[Launch], max_buffer_bytes: int
) -> tuple[dict[str, Place], dict[int, int]]:
    """The largest first, each in the lowest gap that those alive with it leave. Also gives each arena's bytes."""
    first: dict[str | None, int] = {}
    last: dict[str | None, int] = {}
    for number, launch in enumerate(launches):
        for argument in launch.buffers:
            first.setdefault(argument, number)
            last[argument] = number
    limit = min(max_buffer_bytes, _MAX_ARENA_BYTES)
    # For each launch, where the buffers that are alive during it start and end.
    alive: list[list[tuple[Place, int]]] = [[] for _ in launches]
    places: dict[str, Place] = {}
    arenas: dict[int, int] = {}
    for name in sorted(sizes.keys() & first.keys(), key=lambda name: (-sizes[name], first[name], name)):
        size, during = sizes[name], alive[first[name] : last[name] + 1]
        place = Place(RESULTS + 1, 0)
        for start, end in sorted(set().union(*during)):
            if start.arena > place.arena or (start.arena == place.arena and start.offset >= place.offset + size):
                break
            if start.arena == place.arena:
                place = Place(place.arena, max(place.offset, _aligned(end)))
                if place.offset + size > limit:
                    place = Place(place.arena + 1, 0)
        places[name] = place
        arenas[place.arena] = max(arenas.get(place.arena, 0), place.offset + size)
        for others in during:
            others.append((place, place.offset + size))
    return places, arenas
