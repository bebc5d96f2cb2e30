"""Resizing images by nearest neighbours or bilinearly. A table says which neighbours, so any rule for them serves."""

from collections.abc import Sequence

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array
from ..variant import WorstCase
from .operation import SingleKernel, in_halves
from .strided import Strided
from .window import Window, dispatch_by_vectors, window_arguments


def neighbours(positions: Array, length: int) -> Array:
    """Rows of `Neighbours` in resize.cl, for positions along an axis of the source."""
    inside = np.clip(positions, 0, length - 1)
    low = inside.astype(np.int32)
    weights = (inside - low).astype(np.float32).view(np.int32)
    return np.stack([low, np.minimum(low + 1, length - 1), weights], axis=1, dtype=np.int32)


def resize_along(values: Array, table: Array, axis: int) -> Array:
    low, high = (values.take(table[:, column], axis) for column in (0, 1))
    weights = np.ascontiguousarray(table[:, 2]).view(np.float32).reshape(-1, *[1] * (values.ndim - 1 - axis))
    if not weights.any():
        return low
    with np.errstate(invalid="ignore"):
        return np.where(weights == 0, low, (1 - weights) * low + weights * high).astype(values.dtype)


class Resize(SingleKernel):
    """Its inputs are the source and the table, which has the target's rows and then its columns."""

    name = "resize"

    @property
    def reads(self) -> Sequence[Strided]:
        return self.source, Strided.dense((sum(self.target.shape[1:3]), 3), dtype="int32")

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        return self.source, None

    @property
    def worst_case(self) -> WorstCase:
        return self.reading_pixels(4)

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        arguments = window_arguments(self.source, self.target, Window(), {})
        return dispatch_by_vectors("network/resize.cl", device, arguments, 2, (self.target, self.source))

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        sides = zip(self.source.shape[1:3], self.target.shape[1:3], strict=True)
        tables = [neighbours(random.integers(-1, 3 * side, count) / 3, side) for side, count in sides]
        return [self.source.random(random), np.concatenate(tables).reshape(-1)]

    def define(self, source: Array, table: Array) -> Array:
        rows, columns = np.split(table, [self.target.shape[1]])
        return resize_along(resize_along(source, columns, 2), rows, 1)


Resize.samples = tuple(
    Resize(
        Strided.among_others((2, 4, 5, channels), margin, 2 * margin),
        Strided.among_others((2, 7, 9, channels), 3 * margin, 0),
    )
    for channels, margin in ((11, 1), (12, 4))
)
Resize.half_samples = in_halves(Resize.samples)
