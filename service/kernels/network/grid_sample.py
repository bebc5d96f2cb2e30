"""Sampling images where a grid says."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple, get_args

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array
from ..variant import CACHE_MISS_NANOSECONDS, WorstCase
from .operation import SingleKernel
from .strided import Strided
from .window import Window, grid_of_vectors, window_arguments

# In the order of grid_sample.cl.
Outside = Literal["zeros", "border", "reflection"]


def cubic_weights(apart: Array, slope: float = -0.75) -> Array:
    """Keys' kernel, of distances that are not negative."""
    near, far = ((slope + 2) * apart - slope - 3) * apart**2 + 1, slope * (((apart - 5) * apart + 8) * apart - 4)
    return np.where(apart <= 1, near, np.where(apart < 2, far, 0))


class Sampler(NamedTuple):
    # Along each axis: 1 is the nearest, 2 is linear and 4 is cubic.
    taps: int
    outside: Outside
    aligns_corners: bool

    def _along(self, shares: Array, length: int) -> Iterator[tuple[Array, Array]]:
        """Each tap's places and weights."""
        aligned = int(self.aligns_corners)
        positions = np.fmin(np.fmax(((shares + 1) * (length - aligned) - (1 - aligned)) / 2, -1e9), 1e9)
        low, period = np.rint(positions) if self.taps == 1 else np.floor(positions), max(2 * (length - aligned), 1)
        for offset in range(-(self.taps == 4), self.taps - (self.taps == 4)):
            places, apart = low.astype(np.int64) + offset, np.abs(positions - low - offset)
            weights = cubic_weights(apart) if self.taps == 4 else 1 - apart * (self.taps - 1)
            if self.outside == "reflection":
                places = np.minimum(places % period, period - (1 - aligned) - places % period)
            inside = places.clip(0, length - 1)
            yield inside, weights * (places == inside) if self.outside == "zeros" else weights

    def sample(self, images: Array, grid: Array) -> Array:
        """The images have their channels last, and the grid has x and then y."""
        numbers = np.arange(len(images))[:, None, None]
        sums = np.zeros((*grid.shape[:3], images.shape[3]), images.dtype)
        taps = self._along(grid[..., 1], images.shape[1]), self._along(grid[..., 0], images.shape[2])
        for (rows, down), (columns, across) in product(*taps):
            sums += (down * across)[..., None] * images[numbers, rows, columns]
        return sums


@dataclass(frozen=True)
class GridSample(SingleKernel):
    """Its inputs are the source and the grid, which is dense."""

    name = "grid_sample"
    sampler: Sampler

    @property
    def reads(self) -> Sequence[Strided]:
        return self.source, Strided.dense((*self.target.shape[:3], 2))

    @property
    def worst_case(self) -> WorstCase:
        return self.reading_pixels(self.sampler.taps**2, 4 * CACHE_MISS_NANOSECONDS)

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        taps, outside, aligns_corners = self.sampler
        own = {"taps": taps, "outside": get_args(Outside).index(outside), "aligns_corners": aligns_corners}
        arguments = window_arguments(self.source, self.target, Window(), own)
        return grid_of_vectors(self.target, taps**2).dispatch("network/grid_sample.cl", device, arguments)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        """Sixteenths, which every device rounds alike."""
        grid = random.integers(-50, 50, 2 * self.target.leading().size) / 16
        return [self.source.random(random), grid.astype(np.float32)]

    def define(self, *arrays: Array) -> Array:
        return self.sampler.sample(*arrays)


GridSample.samples = tuple(
    GridSample(Strided.among_others((2, 4, 5, 9), 1, 2), Strided.among_others((2, 3, 4, 9), 3, 0), sampler)
    for sampler in (Sampler(1, "reflection", True), Sampler(2, "zeros", False), Sampler(4, "border", False))
)
