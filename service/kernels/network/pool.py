"""The maximum or the mean of each window."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, Shape
from ..variant import WorstCase
from .operation import SingleKernel, in_halves
from .strided import Strided
from .window import Window, dispatch_by_vectors, window_arguments

PoolMode = Literal["max", "mean", "mean with padding"]


def pool(images: Array, window: Window, sides: Shape, mode: PoolMode) -> Array:
    """`sides` may count windows that hang over the padding's end."""
    source = images.shape[1:3]
    result = np.full((len(images), *sides, images.shape[3]), -np.inf if mode == "max" else 0, np.float32)
    for _, _, targets, sources in window.overlaps(source, sides):
        (np.fmax if mode == "max" else np.add)(result[targets], images[sources], out=result[targets])
    if mode == "max":
        return result
    if mode == "mean with padding":
        source = tuple(map(sum, zip(source, window.before, window.after, strict=True)))
        window = window._replace(before=(0, 0))
    counts = np.zeros((1, *sides, 1), np.float32)
    for _, _, targets, _ in window.overlaps(source, sides):
        counts[targets] += 1
    return np.asarray(result / np.maximum(counts, 1))


@dataclass(frozen=True)
class Pool(SingleKernel):
    name = "pool"
    window: Window
    mode: PoolMode

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        return (self.source,)

    @property
    def worst_case(self) -> WorstCase:
        return self.reading_pixels(self.window.taps)

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        bottom, right = self.window.after
        own = {"averages": self.mode != "max", "counts_padding": self.mode == "mean with padding"}
        arguments = window_arguments(self.source, self.target, self.window, own | {"bottom": bottom, "right": right})
        return dispatch_by_vectors("network/pool.cl", device, arguments, self.window.taps, (self.target, self.source))

    def define(self, source: Array) -> Array:
        return pool(source, self.window, self.target.shape[1:3], self.mode)


Pool.samples = tuple(
    Pool(
        Strided.among_others((2, 6, 7, channels), margin, 2 * margin),
        Strided.among_others((2, 4, 3, channels), 3 * margin, 0),
        Window((3, 2), (2, 3), (1, 2), (1, 1), (1, 0)),
        mode,
    )
    for mode in get_args(PoolMode)
    for channels, margin in ((11, 1), (12, 4))
)
Pool.half_samples = in_halves(Pool.samples)
