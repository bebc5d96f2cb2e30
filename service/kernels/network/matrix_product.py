"""Batches of products of two matrices, neither of which is a constant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array
from ..launch import Grid, ceiling, pack
from ..variant import WorstCase
from .operation import SingleKernel
from .strided import Strided, access_fields, merged, outer_fields, require_outer_axes


@dataclass(frozen=True)
class MatrixProduct(SingleKernel):
    """All three have the same leading axes. The right side runs along its last."""

    name = "matrix_product"
    source: Strided
    right: Strided
    target: Strided

    @property
    def reads(self) -> Sequence[Strided]:
        return self.source, self.right

    @property
    def arithmetic(self) -> int:
        return 2 * self.target.size * self.source.shape[-1]

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(0.04 * self.arithmetic + 20 * self.target.leading().size)

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        tensors = self.source, self.right, self.target
        batches = merged([each.leading(-2) for each in tensors])
        require_outer_axes(len(batches[0].shape))
        rows, columns = self.target.shape[-2:]
        fields = [*outer_fields(batches[0].shape), batches[0].size, rows, columns, self.source.shape[-1]]
        for batch, tensor in zip(batches, tensors, strict=True):
            fields += access_fields(batch.start, batch.steps, tensor.steps[-2])
        grid = Grid(ceiling(self.arithmetic, 2**20), batches[0].size * ceiling(rows, 32) * ceiling(columns, 32), 64)
        return grid.dispatch(
            "network/matrix_product.cl", device, pack(*fields, self.source.steps[-1], self.target.steps[-1])
        )

    def small_cases(self) -> Iterator["MatrixProduct"]:
        return iter(PRODUCTS)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        return [self.source.random(random), self.right.random(random) / np.float32(self.source.shape[-1] ** 0.5)]

    def define(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] @ arrays[1])


PRODUCTS = (
    MatrixProduct(Strided.dense((2, 35, 19)), Strided.among_others((2, 19, 43), 1, 1), Strided.dense((2, 35, 43))),
    MatrixProduct(
        Strided.dense((2, 3, 4, 5), (0, 3, 1, 2)),
        Strided.dense((3, 5, 6)).broadcast((2, 3, 5, 6)),
        Strided.dense((2, 3, 4, 6), (3, 2, 1, 0)),
    ),
)
