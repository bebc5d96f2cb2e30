"""Reducing along one axis, or normalising along it by what that gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, Shape
from ..grid import Grid
from ..variant import ceiling, pack
from .operation import SingleKernel
from .strided import Strided, access_fields, merged, outer_fields, require_outer_axes

# In the order of reduce_rows.cl.
Mode = Literal["sum", "mean", "max", "min", "softmax", "layer_norm"]
NORMALISATIONS = ("softmax", "layer_norm")
_CPU_LANES = 8


def reduce(values: Array, mode: Mode, axes: Shape, number: float = 0.0) -> Array:
    """Keeps the axes. `number` multiplies a softmax's input, and must be positive, or is added to a variance."""
    with np.errstate(all="ignore"):
        if mode == "softmax":
            weights = np.exp(number * (values - values.max(axes, keepdims=True)))
            found = weights / weights.sum(axes, keepdims=True, dtype=np.float64)
        elif mode == "layer_norm":
            apart = values - values.mean(axes, keepdims=True, dtype=np.float64)
            found = apart / np.sqrt((apart**2).mean(axes, keepdims=True) + number)
        else:
            found = getattr(values.astype(np.float64) if values.dtype.kind == "f" else values, mode)(
                axes, keepdims=True
            )
    return np.asarray(found, values.dtype)


@dataclass(frozen=True)
class Reduction(SingleKernel):
    """Along the last axis. Its inputs are the source, and a layer normalisation's scales and biases."""

    name = "reduction"
    source: Strided
    target: Strided
    mode: Mode
    number: float = 0.0

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        length, step = self.source.shape[-1], self.source.steps[-1]
        source, target = merged([self.source.leading(), self.target.leading()])
        require_outer_axes(len(source.shape))
        *outer, side = source.shape
        across = side > 1 and (abs(source.steps[-1]) < abs(step) or length < 4)
        if device.kind == "cpu":
            team, shape = 1, (*outer, ceiling(side, _CPU_LANES) if across else side)
        else:
            # A few elements for each work item, unless that would leave the GPU idle.
            wanted = ceiling(length, 2 if source.size < 256 * device.compute_units else 4)
            team, shape = (
                min(1 << (wanted - 1).bit_length(), min(256, device.max_group_size) // (8 if across else 1)),
                source.shape,
            )
        rows = int(np.prod(shape))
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
        )
        grid = Grid(ceiling(self.source.size, 2**14), ceiling(rows * team, min(256, device.max_group_size)))
        return grid.dispatch("network/reduce_rows.cl", device, arguments)

    def miniatures(self) -> Iterator["Reduction"]:
        return iter(REDUCTIONS)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        factors = (
            random.standard_normal((2, self.source.shape[-1]), np.float32)
            if self.mode == "layer_norm"
            else (None, None)
        )
        return [self.source.random(random), *factors]

    def evaluate(self, inputs: Sequence[Array | None]) -> Array:
        source, scales, biases = inputs
        assert source is not None
        found = reduce(self.source.within(source), self.mode, (-1,), self.number)
        return self.target.laid_out(found if scales is None else found * scales + biases)


REDUCTIONS = tuple(
    Reduction(source, Strided.among_others(source.shape if mode in NORMALISATIONS else (2, 11, 1), 1, 0), mode, 0.7)
    for mode in get_args(Mode)
    for source in (Strided.among_others((2, 11, 21), 2, 0), Strided.dense((2, 11, 13), (0, 2, 1)))
)
