"""reshape: the same elements under another shape, which moves nothing."""

from collections.abc import Collection, Iterator
from math import prod
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from ..errors import invalid
from ..fields import FreeLength
from ..tensor import MAX_RANK, Array, TensorSpec
from .primitive import Arrays, Input, Parameters, Primitive, Sample, Specs, Types, Views


class ReshapeParameters(Parameters):
    shape: Annotated[tuple[FreeLength, ...], Field(max_length=MAX_RANK)] = Field(
        description="The new shape. One length may be -1, which takes what is left."
    )


class Reshape(Primitive[ReshapeParameters]):
    name = "reshape"
    summary = "Gives a tensor another shape, with no launch."
    inputs = (Input("data", "A tensor of any type."),)
    size_field = "params.shape"
    variants = ()
    example: ClassVar[dict[str, Any]] = {"inputs": {"data": [1, 2, 3, 4, 5, 6]}, "params": {"shape": [-1, 2]}}

    def check(self, params: ReshapeParameters, dtypes: Types) -> str | None:
        if params.shape.count(-1) > 1:
            raise invalid("params.shape", f"shape is {list(params.shape)}, but only one length may be -1.")
        return dtypes["data"]

    def infer(self, params: ReshapeParameters, specs: Specs) -> TensorSpec:
        data, fixed = specs["data"], prod(length for length in params.shape if length != -1)
        if -1 in params.shape and not fixed:
            raise invalid("params.shape", f"shape is {list(params.shape)}, but beside a 0 a -1 could be anything.")
        shape = tuple(data.size // fixed if length == -1 else length for length in params.shape)
        if prod(shape) != data.size:
            message = f"shape is {list(params.shape)}, which cannot hold the {data.size} elements of {data}."
            raise invalid("params.shape", message)
        return TensorSpec(data.dtype, shape)

    def lower(self, params: ReshapeParameters, specs: Specs) -> Views:
        return Views("data")

    def row_inputs(self, params: ReshapeParameters, specs: Specs) -> Collection[str]:
        same_rows = params.shape[:1] == (-1,) and prod(params.shape[1:]) == prod(specs["data"].shape[1:])
        return specs if same_rows else ()

    def define(self, params: ReshapeParameters, inputs: Arrays) -> Array:
        return inputs["data"].reshape(params.shape)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        yield Sample({"shape": [3, -1]}, {"data": random.integers(0, 99, (2, 6))})
