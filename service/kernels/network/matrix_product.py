"""Batches of products of two matrices, neither of which is a constant."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array
from ..launch import Grid, ceiling, pack
from ..variant import WorstCase
from .operation import SingleKernel
from .strided import Strided, row_fields


@dataclass(frozen=True)
class MatrixProduct(SingleKernel):
    """All three have the same leading axes. The right side runs along its last."""

    name = "matrix_product"
    right: Strided

    @property
    def reads(self) -> Sequence[Strided]:
        return self.source, self.right

    @property
    def arithmetic(self) -> int:
        return 2 * self.target.size * self.source.shape[-1]

    @property
    def worst_case(self) -> WorstCase:
        """A GPU's work-group multiplies whole tiles of 32 by 32 by 16, one after another down the depth."""
        *leading, rows, columns = self.target.shape
        tiles, rounds = prod(leading) * ceiling(rows, 32) * ceiling(columns, 32), ceiling(self.source.shape[-1], 16)
        return self.traffic_and(0.04 * self.arithmetic + 20 * self.target.leading().size)._replace(
            gpu_core_nanoseconds=0.04 * 2 * 32 * 32 * 16 * tiles * rounds, gpu_serial_nanoseconds=1700 * rounds
        )

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        batch, (left, right, target) = row_fields((self.source, self.right, self.target), -2)
        *leading, rows, columns = self.target.shape
        sizes, steps = (rows, columns, self.source.shape[-1]), (self.source.steps[-1], self.target.steps[-1])
        grid = Grid(ceiling(self.arithmetic, 2**20), prod(leading) * ceiling(rows, 32) * ceiling(columns, 32), 64)
        return grid.dispatch("network/matrix_product.cl", device, pack(*batch, *sizes, *left, *right, *target, *steps))

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        return [self.source.random(random), self.right.random(random) / np.float32(self.source.shape[-1] ** 0.5)]

    def define(self, left: Array, right: Array) -> Array:
        return np.asarray(left @ right)


MatrixProduct.samples = (
    MatrixProduct(Strided.dense((2, 35, 19)), Strided.dense((2, 35, 43)), Strided.among_others((2, 19, 43), 1, 1)),
    MatrixProduct(
        Strided.dense((2, 3, 4, 5), (0, 3, 1, 2)),
        Strided.dense((2, 3, 4, 6), (3, 2, 1, 0)),
        Strided.dense((3, 5, 6)).broadcast((2, 3, 5, 6)),
    ),
)
