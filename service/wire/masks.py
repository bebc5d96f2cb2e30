"""Masks in COCO's run-length form."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..tensor import Array


def coco_run_lengths(masks: ArrayLike, width: int | None = None) -> list[dict[str, Any]]:
    """The `segmentation` of each of [K, H, W] masks, as COCO's result files have it. Packed masks need their width."""
    masks = np.asarray(masks)
    if masks.ndim != 3 or masks.dtype.name not in ("bool", "uint8"):
        raise ValueError(f"masks is {masks.dtype} {list(masks.shape)}, but it must be bool or packed uint8 of rank 3.")
    packed = masks.dtype == np.uint8
    if packed and width is None:
        raise ValueError("uint8 masks are taken as packed, and so need their width in pixels.")
    if width is not None and masks.shape[2] != (-(-width // 8) if packed else width):
        raise ValueError(f"masks is {masks.dtype} {list(masks.shape)}, which does not hold rows of {width} pixels.")
    height, width = masks.shape[1], masks.shape[2] if width is None else width
    return [{"size": [height, width], "counts": _text(_runs(mask, width))} for mask in masks]


def placed_run_lengths(mask: Array, top: int, left: int, sides: Sequence[int]) -> dict[str, Any]:
    """The `segmentation` of an image of these sides that has the bool mask at this corner, and nothing else."""
    return {"size": list(sides), "counts": _text(_runs(mask, mask.shape[1], (top, left), sides))}


def run_lengths_by_class(classes: Array, wanted: Iterable[int]) -> dict[int, dict[str, Any]]:
    """The `segmentation` of each wanted class that an [H, W] map has. It is quickest on a map in Fortran's order."""
    pixels, masks = classes.ravel("F"), {}
    edges = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1, [pixels.size]])
    labels = pixels[edges[:-1]]
    for number in sorted(set(wanted).intersection(np.unique(labels).tolist())):
        own = np.flatnonzero(labels == number)
        places = np.stack([edges[own], edges[own + 1]], axis=1).ravel()
        runs = np.diff(places[places < pixels.size], prepend=0, append=pixels.size)
        masks[number] = {"size": list(classes.shape), "counts": _text(runs)}
    return masks


def _runs(mask: Array, width: int, corner: Sequence[int] = (0, 0), sides: Sequence[int] = ()) -> Array:
    """Down the columns, starting with a run of zeros, which may be empty. Most of a mask is, and is passed over."""
    height = sides[0] if sides else len(mask)
    rows, size = np.flatnonzero(mask.any(axis=1)), height * (sides[1] if sides else width)
    if not len(rows):
        return np.array([size])
    band = mask[rows[0] : rows[-1] + 1]
    columns = np.flatnonzero(band.any(axis=0))
    part, left = band[:, columns[0] : columns[-1] + 1], columns[0]
    if mask.dtype == np.uint8:
        left *= 8
        part = np.unpackbits(part, axis=1)[:, : width - left].view(bool)
    down, across = np.nonzero(np.diff(part, axis=0, prepend=False, append=False))
    places, counts = np.unique((corner[1] + left + across) * height + corner[0] + rows[0] + down, return_counts=True)
    # A run that ends one column and starts the next goes on.
    runs: Array = np.diff(places[(counts == 1) & (places < size)], prepend=0, append=size)
    return runs


def _text(runs: Array) -> str:
    """From the fourth on, a run is written as its change from the last of its colour, in signed groups of five bits."""
    numbers = runs.copy()
    numbers[3:] -= runs[1:-2]
    rests = numbers[:, None] >> np.arange(0, 35, 5)
    continues = (rests < -16) | (rests > 15)
    used = np.arange(7) <= continues.sum(axis=1, keepdims=True)
    letters: Array = ord("0") + (rests & 31) + 32 * continues
    return str(letters[used].astype(np.uint8).tobytes(), "ascii")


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
