"""Reducing along one axis, or normalising along it by what that gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, get_args

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, Shape
from ..launch import Grid, ceiling, pack
from ..variant import WorstCase
from .operation import SingleKernel, in_halves
from .strided import Strided, access_fields, merged, outer_fields

# In the order of reduce_rows.cl.
Mode = Literal["sum", "mean", "max", "min", "softmax", "layer_norm", "expectation", "log_softmax"]
NORMALISATIONS = ("softmax", "layer_norm", "log_softmax")
_CPU_LANES = 8


def reduce(values: Array, mode: Mode, axes: Shape, number: float = 0.0, *factors: Array) -> Array:
    """Keeps the axes. `number` multiplies a softmax's input, and must be positive, or is added to a variance.

    `factors` are a layer normalisation's scales and biases, or the worths that an expectation weighs by a softmax.
    """
    with np.errstate(all="ignore"):
        if mode in ("softmax", "expectation"):
            weights = np.exp(number * (values - values.max(axes, keepdims=True)))
            found = weights / weights.sum(axes, keepdims=True, dtype=np.float64)
            found = found if mode == "softmax" else (found * factors[0]).sum(axes, keepdims=True)
        elif mode == "log_softmax":
            apart = number * (values - values.max(axes, keepdims=True))
            found = apart - np.log(np.exp(apart).sum(axes, keepdims=True, dtype=np.float64))
        elif mode == "layer_norm":
            apart = values - values.mean(axes, keepdims=True, dtype=np.float64)
            found = apart / np.sqrt((apart**2).mean(axes, keepdims=True) + number) * factors[0] + factors[1]
        else:
            wide = values.astype(np.float64) if values.dtype.kind == "f" else values
            found = getattr(wide, mode)(axes, keepdims=True)
    return np.asarray(found, values.dtype)


@dataclass(frozen=True)
class Reduction(SingleKernel):
    """Along the last axis. Its inputs are the source, and the factors that `reduce` takes."""

    name = "reduction"
    mode: Mode
    number: float = 0.0

    @property
    def reads(self) -> Sequence[Strided | None]:
        factors, count = Strided.dense(self.source.shape[-1:]), {"layer_norm": 2, "expectation": 1}.get(self.mode, 0)
        return self.source, *[factors] * count, *[None] * (2 - count)

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        """Sums can outgrow a half, and so can the running sums that a transformer's normalisations read."""
        if self.mode in ("sum", "softmax", "expectation", "log_softmax"):
            return ()
        return None if self.mode == "layer_norm" else self.source, None, None

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(20 * self.source.leading().size)

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        length, step = self.source.shape[-1], self.source.steps[-1]
        source, target = merged([self.source.leading(), self.target.leading()])
        *outer, side = source.shape
        across = side > 1 and (abs(source.steps[-1]) < abs(step) or length < 4)
        if device.kind == "cpu":
            team, shape = 1, (*outer, ceiling(side, _CPU_LANES) if across else side)
        else:
            # A few elements for each work item, unless that would leave the GPU idle.
            wanted = ceiling(length, min(max(source.size * length // (1024 * device.compute_units), 2), 16))
            # Neighbouring work items share cache lines when taken across, but a few long rows need more groups.
            sharing = 8 if across and (length < 2048 or source.size >= 8 * device.compute_units) else 1
            team, shape = min(1 << (wanted - 1).bit_length(), min(256, device.max_group_size) // sharing), source.shape
        rows = prod(shape)
        arguments = pack(
            *outer_fields(shape),
            rows,
            length,
            get_args(Mode).index(self.mode),
            across,
            side,
            team,
            float(self.number),
            *access_fields(source.start, source.steps, step),
            *access_fields(target.start, target.steps, self.target.steps[-1]),
            self.source.is_half,
            self.target.is_half,
        )
        grid = Grid(ceiling(self.source.size, 2**14), ceiling(rows * team, min(256, device.max_group_size)))
        return grid.dispatch("network/reduce_rows.cl", device, arguments, **self.constants)

    def define(self, source: Array, *factors: Array) -> Array:
        return reduce(source, self.mode, (-1,), self.number, *factors)


Reduction.samples = tuple(
    Reduction(source, Strided.among_others(source.shape if mode in NORMALISATIONS else (2, 11, 1), 1, 0), mode, 0.7)
    for mode in get_args(Mode)
    for source in (Strided.among_others((2, 11, 21), 2, 0), Strided.dense((2, 11, 13), (0, 2, 1)))
) + tuple(
    Reduction(Strided.among_others(shape, 4, 0), Strided.among_others(shape, 0, 8), "layer_norm", 0.7)
    for shape in ((2, 11, 40), (5, 200), (5, 500), (3, 1100), (2, 3100), (2, 6301))
)
Reduction.half_samples = in_halves([each for each in Reduction.samples if each.mode in ("mean", "layer_norm")])
