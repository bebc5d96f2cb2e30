"""concat: joins tensors along an axis."""

from collections.abc import Collection, Iterator
from math import prod
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from ...errors import invalid
from ...fields import Integer
from ...tensor import Array, TensorSpec, random_bits
from ..primitive import OUTPUT, Arrays, Input, Parameters, Primitive, Sample, Specs, Step, Types, Views
from .operation import JOIN_VARIANTS, MAX_PARTS, Join


class ConcatParameters(Parameters):
    axis: Integer = Field(0, description="The axis to join along; a negative one counts from the end.")


class Concat(Primitive[ConcatParameters]):
    name = "concat"
    summary = "Joins tensors along an axis."
    inputs = (Input("data", "A list of tensors that agree in type and in all other axes.", variadic=True),)
    size_field = "inputs.data"
    parameters = ConcatParameters
    variants = JOIN_VARIANTS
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
            steps.append(Step(Join(rows, runs), self.variants, (*names, *[None] * (MAX_PARTS - len(names))), (result,)))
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
