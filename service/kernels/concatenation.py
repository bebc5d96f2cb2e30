"""concat: joins tensors along an axis."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import gcd, prod
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from ..errors import invalid
from ..fields import Integer
from ..plan import DeviceTraits, Dispatch
from ..tensor import Array, TensorSpec, random_bits
from .launch import ceiling, divisor, kernel, pack, padded, share_among_cores, streams
from .primitive import OUTPUT, Arrays, Input, Parameters, Primitive, Sample, Specs, Step, Types, Views
from .variant import GeneralVariant, Operation, Tuning, resized

MAX_PARTS = 8


@dataclass(frozen=True)
class Join(Operation):
    """Each row of the output is a run of bytes from each part in turn. No run is empty."""

    shape_class = "join"
    rows: int
    runs: tuple[int, ...]

    @property
    def outputs(self) -> tuple[TensorSpec]:
        return (TensorSpec("uint8", (self.rows, sum(self.runs))),)

    @property
    def traffic(self) -> int:
        return 2 * self.output.nbytes

    @property
    def width(self) -> int:
        """The widest elements that all the runs are made of."""
        return gcd(16, *self.runs)

    def small_cases(self) -> Iterator["Join"]:
        runs = tuple(resized(self.runs[part % len(self.runs)], 1 + part**4) for part in range(MAX_PARTS))
        yield replace(self, rows=41, runs=runs)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        parts = [random_bits(TensorSpec("uint8", (self.rows, run)), random) for run in self.runs]
        return padded(parts, MAX_PARTS, None)

    def evaluate(self, inputs: Sequence[Array | None]) -> Array:
        return np.concatenate([part for part in inputs if part is not None], axis=1)


class General(GeneralVariant[Join]):
    summary = "Any parts: in elements as wide as their runs allow on a GPU, and a run at a time on a CPU."
    usual_efficiency = 0.8

    def dispatch(self, operation: Join, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        width = 1 if device.kind == "cpu" else operation.width
        starts = [0, *accumulate(run // width for run in operation.runs)]
        starts = padded(starts, MAX_PARTS + 1, starts[-1])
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


class ConcatParameters(Parameters):
    axis: Integer = Field(0, description="The axis to join along; a negative one counts from the end.")


class Concat(Primitive[ConcatParameters]):
    name = "concat"
    summary = "Joins tensors along an axis."
    inputs = (Input("data", "A list of tensors that agree in type and in all other axes.", variadic=True),)
    variants = (General(),)
    example: ClassVar[dict[str, Any]] = {"inputs": {"data": [[[1, 2], [4, 5]], [[3], [6]]]}, "params": {"axis": 1}}

    def check(self, params: ConcatParameters, dtypes: Types) -> str | None:
        known = [(name, dtype) for name, dtype in dtypes.items() if dtype]
        for name, dtype in known[1:]:
            if dtype != known[0][1]:
                message = f"{name} is {dtype} and {known[0][0]} is {known[0][1]}, but they must have one type."
                raise invalid(f"inputs.{name}", message)
        return known[0][1] if known else None

    def infer(self, params: ConcatParameters, specs: Specs) -> TensorSpec:
        first_name, (dtype, first) = next(iter(specs.items()))
        if not -len(first) <= params.axis < len(first):
            raise invalid("params.axis", f"axis is {params.axis}, but {first_name} has {len(first)} axes.")
        axis = params.axis % len(first)
        for name, (_, shape) in specs.items():
            if len(shape) != len(first) or shape[:axis] + shape[axis + 1 :] != first[:axis] + first[axis + 1 :]:
                message = f"{name} has shape {list(shape)} and {first_name} {list(first)}; only axis {axis} may differ."
                raise invalid(f"inputs.{name}", message)
        return TensorSpec(dtype, (*first[:axis], sum(shape[axis] for _, shape in specs.values()), *first[axis + 1 :]))

    def lower(self, params: ConcatParameters, specs: Specs) -> list[Step] | Views:
        rows = prod(next(iter(specs.values())).shape[: params.axis])
        parts = [(name, spec.nbytes // rows) for name, spec in specs.items() if spec.size]
        if len(parts) == 1:
            return Views(parts[0][0])
        steps: list[Step] = []

        def join(group: list[tuple[str, int]], result: str) -> tuple[str, int]:
            names, runs = zip(*group, strict=True)
            steps.append(Step(Join(rows, runs), self.variants, tuple(padded(names, MAX_PARTS, None)), (result,)))
            return result, sum(runs)

        # Each early launch copies its parts twice, so it takes no more of them than it must.
        while len(parts) > MAX_PARTS:
            place = len(steps) % MAX_PARTS
            group = slice(place, place + min(len(parts) - MAX_PARTS + 1, MAX_PARTS))
            parts[group] = [join(parts[group], f"stage {len(steps)}")]
        join(parts, OUTPUT)
        return steps

    def row_inputs(self, params: ConcatParameters, specs: Specs) -> Collection[str]:
        return specs if params.axis % len(next(iter(specs.values())).shape) else ()

    def define(self, params: ConcatParameters, inputs: Arrays) -> Array:
        return np.concatenate(list(inputs.values()), params.axis)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        for dtype, lengths in (
            ("uint8", (3, 1)),
            ("float16", (5, 70, 2)),
            ("float32", (4, 1, 80)),
            ("int64", (1, 2)),
            ("float32", (64, 256)),
        ):
            parts = [random_bits(TensorSpec(dtype, (2, 9, length)), random) for length in lengths]
            yield Sample({"axis": -1}, {f"data.{position}": part for position, part in enumerate(parts)})
