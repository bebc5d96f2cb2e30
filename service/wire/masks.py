"""Masks in COCO's run-length form."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from operator import index
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..tensor import Array

# Masks are encoded together, since one takes less time than NumPy's calls do. This many bytes of them fit in a cache.
_GROUP_BYTES = 2**19
# Each byte that differs from the one above can take a kilobyte to encode, so speckled masks go in smaller groups.
_GROUP_CHANGES = 2**14
# The least magnitudes that need two letters, three, and so on.
_LETTER_LIMITS = 16 << 5 * np.arange(11)


def coco_run_lengths(masks: ArrayLike, width: int | None = None) -> list[dict[str, Any]]:
    """The `segmentation` of each of [K, H, W] masks, as COCO's result files have it. Packed masks need their width."""
    masks = np.asarray(masks)
    if masks.ndim != 3 or masks.dtype.name not in ("bool", "uint8"):
        raise ValueError(f"masks is {masks.dtype} {list(masks.shape)}, but it must be bool or packed uint8 of rank 3.")
    packed, width = masks.dtype == np.uint8, None if width is None else index(width)
    if packed and width is None:
        raise ValueError("uint8 masks are taken as packed, and so need their width in pixels.")
    if width is not None and masks.shape[2] != (-(-width // 8) if packed else width):
        raise ValueError(f"masks is {masks.dtype} {list(masks.shape)}, which does not hold rows of {width} pixels.")
    height, width = masks.shape[1], masks.shape[2] if width is None else width
    count, texts = max(_GROUP_BYTES // max(height * -(-width // 8), 1), 1), []
    for first in range(0, len(masks), count):
        group = masks[first : first + count]
        texts += _encoded(group if packed else np.packbits(group, axis=2), width, (0, 0), (height, width))
    return [{"size": [height, width], "counts": text} for text in texts]


def placed_run_lengths(mask: Array, top: int, left: int, sides: Sequence[int]) -> dict[str, Any]:
    """The `segmentation` of an image of these sides that has the bool mask at this corner, and nothing else."""
    (text,) = _encoded(np.packbits(mask[None], axis=2), mask.shape[1], (top, left), sides)
    return {"size": list(sides), "counts": text}


def run_lengths_by_class(classes: Array, wanted: Iterable[int]) -> dict[int, dict[str, Any]]:
    """The `segmentation` of each wanted class that an [H, W] map has. It is quickest on a map in Fortran's order."""
    pixels = classes.ravel("F")
    edges = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1, [pixels.size]])
    labels, masks = pixels[edges[:-1]], {}
    for number in sorted(set(wanted).intersection(np.unique(labels).tolist())):
        own = np.flatnonzero(labels == number)
        places = np.stack([edges[own], edges[own + 1]], axis=1).ravel()
        (text,) = _texts(np.append(places[places < pixels.size], pixels.size), pixels.size)
        masks[number] = {"size": list(classes.shape), "counts": text}
    return masks


def _encoded(masks: Array, width: int, corner: Sequence[int], sides: Sequence[int]) -> list[str]:
    """Of packed masks that lie at this corner of an image. Runs go down the columns."""
    (count, height, row_bytes), size = masks.shape, sides[0] * sides[1]
    # A large mask comes alone, and its empty rows are passed over.
    rows = np.flatnonzero(masks.max(axis=(0, 2), initial=0)) if count == 1 else range(height)
    top, bottom = (rows[0], rows[-1] + 1) if len(rows) else (0, 0)
    changes = np.zeros((count, bottom - top + 1, row_bytes), np.uint8)
    changes[:, :-1] = masks[:, top:bottom]
    changes[:, 1:] ^= masks[:, top:bottom]
    changed = np.flatnonzero(changes != 0)
    if count > 1 and len(changed) > _GROUP_CHANGES:
        return [text for half in np.array_split(masks, 2) for text in _encoded(half, width, corner, sides)]
    number, down, across = np.unravel_index(changed, changes.shape)
    which, bit = np.divmod(np.flatnonzero(np.unpackbits(changes.ravel()[changed]).view(bool)), 8)
    places = ((corner[1] + 8 * across) * sides[0] + corner[0] + top + down)[which] + bit * sides[0]
    is_inside = (8 * across[which] + bit < width) & (places < size)
    ends = np.concatenate([(places + (size + 1) * number[which])[is_inside], (size + 1) * np.arange(count) + size])
    ends, repeats = np.unique(ends, return_counts=True)
    # A run that ends one column and starts the next goes on.
    return _texts(ends[repeats == 1] % (size + 1), size)


def _texts(ends: Array, size: int) -> list[str]:
    """From where the runs of one mask after another end. A mask's first run is of zeros, and its last ends at `size`.

    From the fourth on, a run is written as its change from the last of its colour, in signed groups of five bits.
    """
    lasts = np.flatnonzero(ends == size)
    firsts = np.append(0, lasts[:-1] + 1)
    runs = np.diff(ends, prepend=0)
    runs[firsts] = ends[firsts]
    is_change = np.arange(len(runs)) - np.repeat(firsts, lasts - firsts + 1) > 2
    numbers = runs - np.roll(runs, 2) * is_change
    lengths = np.searchsorted(_LETTER_LIMITS, np.maximum(numbers, ~numbers), "right") + 1
    stops = lengths.cumsum()
    shifts = 5 * (np.arange(stops[-1]) - np.repeat(stops - lengths, lengths))
    letters = (np.repeat(numbers, lengths) >> shifts & 31).astype(np.uint8) + (ord("0") + 32)
    letters[stops - 1] -= 32
    text = str(letters.tobytes(), "ascii")
    return [text[start:stop] for start, stop in pairwise([0, *stops[lasts].tolist()])]


def mask_of(encoded: Mapping[str, Any]) -> Array:
    """The bool [H, W] of one `segmentation`."""
    letters = np.frombuffer(encoded["counts"].encode(), np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(letters < 32)
    starts = np.append(0, ends[:-1] + 1)
    shifts = 5 * (np.arange(len(letters)) - np.repeat(starts, ends - starts + 1))
    runs = np.add.reduceat((letters & 31) << shifts, starts) - ((letters[ends] & 16) << shifts[ends] + 1)
    for first in (1, 2):
        runs[first::2] = runs[first::2].cumsum()
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(encoded["size"], order="F")
