"""Rows in the order of a constant table, which is what any run of pads, rolls, crops and windows comes to."""

from collections.abc import Sequence

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array
from ..launch import Grid, ceiling, divisor, pack
from ..variant import CACHE_MISS_NANOSECONDS, WorstCase
from .operation import SingleKernel, in_halves
from .strided import Strided


def rearrange(rows: Array, table: Array) -> Array:
    """-1 gives a row of zeros."""
    return np.where(table[:, None] < 0, 0, rows[table])


class Rearrangement(SingleKernel):
    """Its inputs are the source and the table. The source and the target are matrices that run along their rows."""

    name = "rearrangement"

    @property
    def reads(self) -> Sequence[Strided]:
        return self.source, Strided.dense(self.target.shape[:1], dtype="int32")

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        return self.source, None

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(CACHE_MISS_NANOSECONDS * self.target.shape[0])

    def joins_sequences(self, device: DeviceTraits) -> bool:
        return True

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        (rows, channels), source, target = self.target.shape, self.source, self.target
        fields = [*divisor(quads := ceiling(channels, 4)), rows, channels]
        fields += source.start, source.steps[0], target.start, target.steps[0]
        fields += channels % 4 == 0 and source.is_aligned(4) and target.is_aligned(4), source.is_half, target.is_half
        grid = Grid(ceiling(target.size, 2**15), ceiling(rows * quads, 256))
        return grid.dispatch("network/rearrangement.cl", device, pack(*fields), **self.constants)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        return [self.source.random(random), random.integers(-1, self.source.shape[0], self.target.shape[0], np.int32)]

    def define(self, rows: Array, table: Array) -> Array:
        return rearrange(rows, table)


Rearrangement.samples = (
    Rearrangement(Strided.among_others((3, 20), 4, 0), Strided.dense((21, 20))),
    Rearrangement(Strided.dense((4, 11)), Strided.among_others((13, 11), 1, 2)),
)
Rearrangement.half_samples = in_halves(Rearrangement.samples)
