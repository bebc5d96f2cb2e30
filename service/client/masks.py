"""Masks in COCO's run-length form."""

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
    dense = (np.unpackbits(mask, axis=1, count=width).view(bool) if packed else mask for mask in masks)
    return [{"size": list(mask.shape), "counts": _text(_runs(mask))} for mask in dense]


def _runs(mask: Array) -> Array:
    """Down the columns, starting with a run of zeros, which may be empty."""
    edges = np.flatnonzero(np.diff(mask.ravel(order="F"), prepend=False))
    return np.diff(edges, prepend=0, append=mask.size)


def _text(runs: Array) -> str:
    """From the fourth on, a run is written as its change from the last of its colour, in signed groups of five bits."""
    numbers = runs.copy()
    numbers[3:] -= runs[1:-2]
    rests = numbers[:, None] >> np.arange(0, 35, 5)
    continues = (rests < -16) | (rests > 15)
    used = np.arange(7) <= continues.sum(axis=1, keepdims=True)
    letters: Array = ord("0") + (rests & 31) + 32 * continues
    return str(letters[used].astype(np.uint8).tobytes(), "ascii")
