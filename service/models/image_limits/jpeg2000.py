"""OpenJPEG sets up every tile, precinct and code-block that a header states, whether or not any data follows."""

import struct
from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from .boxes import places_in
from .refusals import require_at_most

MAX_TILES = 4096
_MAX_SEGMENTS = 2**17
_START = b"\xff\x4f\xff\x51"
_STYLE, _COMPONENT_STYLE, _PROGRESSION, _TILE_PART, _DATA, _END = 0xFF52, 0xFF53, 0xFF5F, 0xFF90, 0xFF93, 0xFFD9


class Tiling(NamedTuple):
    tiles: int
    width: int
    height: int
    components: int
    sample_bytes: int

    @classmethod
    def of(cls, content: bytes) -> "Tiling":
        right, bottom, _, _, width, height, left, top, components, bits = struct.unpack_from(
            ">8IHB", _codestream(content), 8
        )
        tiles = ceil((right - left) / width) * ceil((bottom - top) / height)
        return cls(tiles, min(width, right - left), min(height, bottom - top), components, (bits & 127) // 8 + 1)


def _codestream(content: bytes) -> memoryview:
    whole = memoryview(content)
    if content.startswith(_START):
        return whole
    # OpenJPEG reads on to the end of the file, whatever length the box states.
    return whole[next((start for kind, start, _ in places_in(whole) if kind == b"jp2c"), len(whole)) :]


def _segments(stream: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Of the main header, and of each tile's."""
    place, next_part, count = 2, 0, 0
    while place + 4 <= len(stream):
        require_at_most(count := count + 1, _MAX_SEGMENTS, "JPEG 2000 segments")
        marker, length = struct.unpack_from(">HH", stream, place)
        if marker == _END or (marker == _DATA and next_part <= place):
            return
        if marker == _DATA:
            place = next_part
            continue
        if marker < 0xFF00:
            raise ValueError("a JPEG 2000 marker is missing")
        if marker == _TILE_PART:
            next_part = place + int.from_bytes(stream[place + 6 : place + 10])
        yield marker, stream[place + 4 : place + 2 + length]
        place += 2 + length


def _precincts_and_blocks(style: memoryview, has_precincts: int, tiling: Tiling) -> tuple[int, int]:
    """In one component of one tile."""
    levels, precincts, blocks = style[0], 0, 0
    for resolution in range(levels + 1):
        width, height = (ceil(side / 2 ** (levels - resolution)) for side in (tiling.width, tiling.height))
        down, across = divmod(style[5 + resolution] if has_precincts else 255, 16)
        precincts += ceil(width / 2**across) * ceil(height / 2**down)
        # Above the lowest resolution there are three bands, each of half the sides.
        across, down = min(style[1] + 2, across - bool(resolution)), min(style[2] + 2, down - bool(resolution))
        half, bands = (2, 3) if resolution else (1, 1)
        blocks += bands * ceil(width / half / 2**across) * ceil(height / half / 2**down)
    return precincts, blocks


def check(content: bytes) -> None:
    tiling = Tiling.of(content)
    require_at_most(tiling.tiles, MAX_TILES, "JPEG 2000 tiles")
    pixels, layers, passes, styles = tiling.tiles * tiling.width * tiling.height, 1, 1, set()
    for marker, data in _segments(_codestream(content)):
        if marker == _STYLE:
            layers = max(layers, int.from_bytes(data[2:4]))
            styles.add((data[5:], data[0] & 1))
        elif marker == _COMPONENT_STYLE:
            styles.add((data[2:], data[1] & 1))
        elif marker == _PROGRESSION:
            passes = max(passes, len(data) // 7)
    require_at_most(len(styles), MAX_TILES, "JPEG 2000 coding styles")
    for style, has_precincts in styles:
        precincts, blocks = (tiling.tiles * each for each in _precincts_and_blocks(style, has_precincts, tiling))
        require_at_most(blocks, 2**14 + pixels // 128, "JPEG 2000 code-blocks")
        require_at_most(passes * layers * max(precincts, blocks // 16), 2**18 + pixels // 4, "JPEG 2000 packets")
