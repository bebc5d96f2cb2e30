"""The boxes that HEIC, AVIF and JPEG 2000 files are made of, and the numbers in them."""

from collections.abc import Iterator

from .refusals import require_at_most

_MAX_BOXES = 2**14


def places_in(data: memoryview) -> Iterator[tuple[bytes, int, int]]:
    """Each box's type, and the start and end of its contents."""
    place, count = 0, 0
    while place + 8 <= len(data):
        require_at_most(count := count + 1, _MAX_BOXES, "boxes in its container")
        size, header = int.from_bytes(data[place : place + 4]) or len(data), 8
        if size == 1:
            size, header = int.from_bytes(data[place + 8 : place + 16]), 16
        yield bytes(data[place + 4 : place + 8]), place + header, place + size
        place += max(size, header)


def boxes_in(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    return ((kind, data[start:end]) for kind, start, end in places_in(data))


def box_at(data: memoryview, *path: bytes) -> memoryview:
    """Empty if there is none."""
    for wanted in path:
        data = next((contents for kind, contents in boxes_in(data) if kind == wanted), data[:0])
    return data


class Bits:
    def __init__(self, data: memoryview) -> None:
        self._data, self._place = data, 0

    def take(self, count: int) -> int:
        first, self._place = self._place // 8, self._place + count
        if (end := -(-self._place // 8)) > len(self._data):
            raise ValueError("a header ends early")
        return int.from_bytes(self._data[first:end]) >> -self._place % 8 & (1 << count) - 1
