"""Joining tensors row by row, bit for bit, and the kernels that do it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import gcd

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, TensorSpec, random_bits
from ..variant import (
    GeneralVariant,
    Operation,
    Tuning,
    ceiling,
    divisor,
    kernel,
    pack,
    resized,
    share_among_cores,
    streams,
)

MAX_PARTS = 8


@dataclass(frozen=True)
class Join(Operation):
    """Each row of the output is a run of bytes from each part in turn. No run is empty."""

    rows: int
    runs: tuple[int, ...]

    @property
    def outputs(self) -> tuple[TensorSpec]:
        return (TensorSpec("uint8", (self.rows, sum(self.runs))),)

    @property
    def traffic(self) -> int:
        return 2 * self.output.nbytes

    @property
    def shape_class(self) -> str:
        return "join"

    @property
    def width(self) -> int:
        """The widest elements that all the runs are made of."""
        return gcd(16, *self.runs)

    def small_cases(self) -> Iterator["Join"]:
        runs = tuple(resized(self.runs[part % len(self.runs)], 1 + part**4) for part in range(MAX_PARTS))
        yield replace(self, rows=41, runs=runs)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        parts = [random_bits(TensorSpec("uint8", (self.rows, run)), random) for run in self.runs]
        return [*parts, *[None] * (MAX_PARTS - len(parts))]

    def evaluate(self, inputs: Sequence[Array | None]) -> Array:
        return np.concatenate([part for part in inputs if part is not None], axis=1)


class General(GeneralVariant[Join]):
    summary = "Any parts: in elements as wide as their runs allow on a GPU, and a run at a time on a CPU."
    usual_efficiency = 0.8

    def dispatch(self, operation: Join, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        width = 1 if device.kind == "cpu" else operation.width
        starts = [0, *accumulate(run // width for run in operation.runs)]
        starts += starts[-1:] * (MAX_PARTS - len(operation.runs))
        count = operation.rows * starts[-1]
        if device.kind == "cpu":
            groups, share = share_among_cores(count, 8192, device)
            spec = kernel("concat/join_runs.cl", 1)
        else:
            group_size, items = min(256, device.max_group_size), min(32 // width, 8)
            groups, share = ceiling(count, group_size * items), 0
            spec = kernel("concat/join_elements.cl", group_size, WIDTH=width, ITEMS=items)
        arguments = pack(*starts, *divisor(starts[-1]), count, share, streams(operation.output, tuning))
        return Dispatch(spec, groups, arguments)


JOIN_VARIANTS = (General(),)
