"""Each scan of a JPEG goes over the whole picture, however few bytes it has."""

import re
from collections.abc import Iterator

from ..jpeg_header import START_OF_SCAN, JpegHeader
from .refusals import require_at_most

SIGNATURE = b"\xff\xd8\xff"
# libjpeg writes 10 for colour, and 18 for CMYK.
MAX_SCANS = 32
_MAX_SEGMENTS = 4096
_END = 0xD9
_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
# The end, and those with a length. libjpeg passes over the others, or stops at them.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")


def _segments(content: bytes) -> Iterator[tuple[int, int]]:
    """Each one's marker and where its data starts, to the first picture's end. Previews or a video may follow that."""
    place, count, has_scan = 0, 0, False
    while found := _MARKER.search(content, place):
        require_at_most(count := count + 1, _MAX_SEGMENTS, "JPEG segments")
        marker, place = found[0][1], found.end()
        if marker != _END:
            yield marker, place + 2
            has_scan |= marker == START_OF_SCAN
            place += int.from_bytes(content[place : place + 2])
        elif has_scan:
            return


def check(content: bytes) -> None:
    # libjpeg itself refuses a further scan after one that has everything.
    if not ((header := JpegHeader.of(content)) and header.has_one_scan):
        require_at_most(sum(marker == START_OF_SCAN for marker, _ in _segments(content)), MAX_SCANS, "JPEG scans")


def stated_pixels(content: bytes) -> int:
    start = next((start for marker, start in _segments(content) if marker in _FRAMES), len(content))
    return int.from_bytes(content[start + 1 : start + 3]) * int.from_bytes(content[start + 3 : start + 5])
