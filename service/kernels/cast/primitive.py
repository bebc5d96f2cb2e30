"""cast: converts a tensor to another type."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from ...fields import DType
from ...tensor import Array, TensorSpec, random_bits
from ..primitive import OUTPUT, Arrays, Input, Parameters, Primitive, Sample, Specs, Step, Types, Views
from .operation import Conversion, convert
from .variants import CAST_VARIANTS


class CastParameters(Parameters):
    dtype: DType = Field(description="The output's type.")


class Cast(Primitive[CastParameters]):
    name = "cast"
    summary = "Converts a tensor to another type."
    inputs = (Input("data", "A tensor of any type."),)
    row_ports = ("data",)
    size_field = "params.dtype"
    parameters = CastParameters
    variants = CAST_VARIANTS
    example: ClassVar[dict[str, Any]] = {"inputs": {"data": [-1.5, 0.9, 127.2, 300]}, "params": {"dtype": "uint8"}}

    def check(self, params: CastParameters, dtypes: Types) -> str:
        return params.dtype

    def infer(self, params: CastParameters, specs: Specs) -> TensorSpec:
        return TensorSpec(params.dtype, specs["data"].shape)

    def lower(self, params: CastParameters, specs: Specs) -> list[Step] | Views:
        data = specs["data"]
        if data.dtype == params.dtype:
            return Views("data")
        return [Step(Conversion(data.dtype, params.dtype, data.size), self.variants, ("data",), (OUTPUT,))]

    def define(self, params: CastParameters, inputs: Arrays) -> Array:
        return convert(inputs["data"], params.dtype)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        for source, target in (
            ("uint8", "float32"),
            ("float32", "float16"),
            ("float16", "int8"),
            ("int64", "bfloat16"),
            ("float64", "float32"),
            ("float32", "uint64"),
        ):
            yield Sample({"dtype": target}, {"data": random_bits(TensorSpec(source, (7, 33)), random)})
