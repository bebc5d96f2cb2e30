"""Rotary embeddings, of attention's queries and keys in one launch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, Shape
from ..launch import Grid, ceiling, divisor, pack
from ..variant import WorstCase
from .operation import SingleKernel, in_halves
from .strided import Strided, row_fields


def rotate(values: Array, cosines: Array, sines: Array, span: int) -> Array:
    """Along the last axis, runs of `span` channels come in pairs, and each is the other's partner."""
    partners = values.reshape(*values.shape[:-1], -1, 2, span)[..., ::-1, :].reshape(values.shape)
    return np.asarray(values * cosines + partners * sines)


@dataclass(frozen=True)
class Rotation(SingleKernel):
    """All run along their last axis. The target has a first axis for the one or two sources, and then their shape."""

    name = "rotation"
    second: Strided | None
    cosines: Strided
    sines: Strided
    span: int

    @property
    def reads(self) -> Sequence[Strided | None]:
        return self.source, self.second, self.cosines, self.sines

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        return self.source, self.second, None, None

    def with_types(self, reads: Sequence[str], target: str) -> Self:
        return replace(super().with_types(reads, target), second=self.second and self.second.of_type(reads[1]))

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(3 * self.target.size + 20 * self.source.leading().size)

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        count, depth = self.target.shape[0], self.target.shape[-1]
        target = self.target._replace(shape=self.target.shape[1:], steps=self.target.steps[1:])
        tensors = self.source, self.second or self.source, self.cosines, self.sines, target
        rows, accesses = row_fields(tensors, -1)
        is_in_quads = depth % 4 == 0 and all(each.is_aligned(4) for each in (*tensors, self.target))
        fields = [*rows, *divisor(quads := ceiling(depth, 4)), *divisor(self.span), depth, count, self.target.steps[0]]
        fields += is_in_quads, self.source.is_half, tensors[1].is_half, target.is_half
        grid = Grid(ceiling(self.target.size, 2**15), ceiling(self.source.leading().size * quads, 256))
        arguments = pack(*fields, *(field for access in accesses for field in access))
        return grid.dispatch("network/rotation.cl", device, arguments, **self.constants)

    def define(self, *arrays: Array) -> Array:
        return rotate(np.stack(arrays[:-2]), arrays[-2], arrays[-1], self.span)


def _sample(shape: Shape, count: int, span: int, margin: int) -> Rotation:
    source, table = Strided.among_others(shape, margin, 0), Strided.dense(shape[1:]).broadcast(shape)
    second = Strided.dense(shape, (1, 0, 2)) if count == 2 else None
    return Rotation(source, Strided.dense((count, *shape)), second, table, table, span)


Rotation.samples = (
    _sample((2, 5, 32), 2, 16, 4),
    _sample((3, 2, 20), 2, 1, 0),
    _sample((2, 3, 18), 1, 3, 1),
    _sample((2, 3, 10), 2, 1, 1),
    _sample((1, 3, 12), 2, 6, 0),
)
Rotation.half_samples = in_halves(Rotation.samples)
