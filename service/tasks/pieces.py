"""How one side of a photograph is divided among overlapping pieces."""

from itertools import pairwise
from typing import NamedTuple


class Division(NamedTuple):
    """In the photograph's pixels."""

    # With any padding.
    length: int
    piece: int
    starts: list[int]
    # For each piece but the first, where it starts to fade in, from its own start.
    bands: list[int]

    def overlaps(self, number: int) -> bool:
        """Whether a piece shares any pixels with the one before it."""
        return number > 0 and self.starts[number] < self.starts[number - 1] + self.piece


def band_width(overlap: int) -> int:
    """The rest of an overlap is dropped, since a network sees too little round the pixels near a piece's edge."""
    return max(overlap // 4, 1)


def divided(length: int, piece: int, overlap: int, multiple: int) -> Division:
    """`length` and `piece` are multiples of `multiple`, and so is every start, so that strided layers keep their phase.

    The last piece ends where the photograph does, so the network meets that edge as it would in the whole.
    """
    stride = max((piece - overlap) // multiple, 1) * multiple
    starts = [*range(0, length - piece, stride), max(length - piece, 0)]
    bands = [max(earlier + piece - later - band_width(overlap), 0) // 2 for earlier, later in pairwise(starts)]
    return Division(max(length, piece), piece, starts, bands)
