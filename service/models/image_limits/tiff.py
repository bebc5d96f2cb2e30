"""A TIFF's strips or tiles may be far larger than its picture, may share their bytes, and may each be a JPEG."""

import struct
from math import ceil
from typing import Any

from PIL import TiffImagePlugin as Tiff

from . import jpeg
from .refusals import require_at_most, require_in_proportion

SIGNATURES = tuple(Tiff.PREFIXES)
MAX_NUMBERS = 2**19
_MAX_TAGS = 4096
# BYTE, ASCII and UNDEFINED, which Pillow keeps as they are.
_TYPES_OF_BYTES = 1, 2, 7
_OFFSETS, _LENGTHS = (Tiff.STRIPOFFSETS, Tiff.TILEOFFSETS), (Tiff.STRIPBYTECOUNTS, Tiff.TILEBYTECOUNTS)
_SIDES = Tiff.IMAGEWIDTH, Tiff.IMAGELENGTH, Tiff.ROWSPERSTRIP, Tiff.TILEWIDTH, Tiff.TILELENGTH
_JPEG = 6, 7


def check_directory(content: bytes) -> None:
    order, is_big = "<" if content.startswith(b"II") else ">", 43 in content[2:4]
    offset, count, entry = (order + each for each in (("8xQ", "Q", "HHQQ") if is_big else ("4xI", "H", "HHII")))
    (start,) = struct.unpack_from(offset, content)
    (tags,) = struct.unpack_from(count, content, start)
    require_at_most(tags, _MAX_TAGS, "TIFF tags")
    start, size = start + struct.calcsize(count), struct.calcsize(entry)
    tags = min(tags, (len(content) - start) // size)
    entries = list(struct.iter_unpack(entry, content[start : start + tags * size]))
    lists = _OFFSETS + _LENGTHS
    numbers = sum(length for tag, kind, length, _ in entries if kind not in _TYPES_OF_BYTES or tag in lists)
    require_at_most(numbers, MAX_NUMBERS, "numbers in its TIFF tags, which take two for each strip or tile")
    # libtiff might follow another of them than the one that is checked here.
    for same in (_OFFSETS, _LENGTHS, (Tiff.COMPRESSION,), *zip(_SIDES)):
        if len({each[1:] for each in entries if each[0] in same}) > 1:
            raise ValueError(f"it gives TIFF tag {same[0]} twice")


def piece_sides(image: Any) -> tuple[int, int]:
    """The width and height of a strip or a tile."""
    width, height, rows, tile_width, tile_height = map(image.tag_v2.get, _SIDES)
    return tile_width or width, tile_height or min(rows or height, height)


def check_pieces(image: Any, content: bytes) -> None:
    tags, pixels, (width, height) = image.tag_v2, image.width * image.height, piece_sides(image)
    planes = tags.get(Tiff.SAMPLESPERPIXEL, 1) if tags.get(Tiff.PLANAR_CONFIGURATION) == 2 else 1
    offsets, lengths = (tags.get(strips) or tags.get(tiles) or () for strips, tiles in (_OFFSETS, _LENGTHS))
    pieces = ceil(tags[Tiff.IMAGEWIDTH] / width) * ceil(tags[Tiff.IMAGELENGTH] / height)
    if not image.use_load_libtiff:
        # Pillow starts again from the top for those that are left over.
        pieces = max(pieces, len(image.tile) // planes)
    require_in_proportion(pieces * width * height, pixels)
    if not image.use_load_libtiff:
        return
    # libtiff takes a missing length to be the rest of the file.
    lengths = [each or len(content) for each in (*lengths, *[0] * (len(offsets) - len(lengths)))]
    used = [(start, length) for start, length in zip(offsets, lengths, strict=False) if start]
    require_at_most(sum(length for _, length in used), 8 * len(content) + 8 * pixels, "bytes in its strips or tiles")
    for start, length in set(used) if tags.get(Tiff.COMPRESSION) in _JPEG else ():
        if (piece := content[start : start + length]).count(b"\xff\xda") > 1:
            jpeg.check(piece)
            require_in_proportion(jpeg.stated_pixels(piece) * pieces, pixels)
