"""An annotation's mask, checked and made into compressed run lengths."""

from typing import Any

import numpy as np
from pycocotools import mask
from pydantic import BaseModel, FiniteFloat, NonNegativeInt, TypeAdapter, ValidationError


class _RunLengths(BaseModel):
    size: tuple[int, int]
    counts: str | list[NonNegativeInt]


_SEGMENTATION: TypeAdapter[_RunLengths | list[list[FiniteFloat]]] = TypeAdapter(_RunLengths | list[list[FiniteFloat]])


def run_lengths(segmentation: object, scale: tuple[int, int], width: int, height: int) -> Any:
    """`scale` makes a polygon's x and y into pixels. pycocotools would give a mask of the wrong size no overlap."""
    try:
        given = _SEGMENTATION.validate_python(segmentation)
    except ValidationError:
        raise ValueError("its segmentation is neither a list of polygons nor run lengths.") from None
    if isinstance(given, list):
        if any(len(each) % 2 for each in given):
            raise ValueError("its polygon has an odd number of coordinates.")
        # Fewer than three points cover nothing, and pycocotools would take two for a box.
        polygons = [(np.reshape(each, (-1, 2)) * scale).ravel().tolist() for each in given if len(each) >= 6]
        if polygons:
            return mask.merge(mask.frPyObjects(polygons, height, width))
        given = _RunLengths(size=(height, width), counts=[height * width])
    if given.size != (height, width) or (isinstance(given.counts, list) and sum(given.counts) != height * width):
        raise ValueError(f"its mask does not have the image's size, {width}x{height}.")
    encoded: Any = {"size": [height, width], "counts": given.counts}
    return encoded if isinstance(given.counts, str) else mask.frPyObjects(encoded, height, width)
