"""one_hot: a new axis on which each index marks its class."""

import json
from collections.abc import Collection, Iterator
from math import prod
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PlainValidator

from ...errors import invalid
from ...fields import Count, DType, Integer, one_of
from ...scalars import parse_scalar
from ...tensor import DTYPES, FLOAT_TYPES, MAX_RANK, NUMBER_TYPES, Array, TensorSpec
from ..primitive import OUTPUT, Arrays, Input, Parameters, Primitive, Sample, Specs, Step, Types, Workload
from .operation import Encoding, classes_of
from .variants import ONE_HOT_VARIANTS


def _scalar(value: object) -> object:
    if not isinstance(value, int | float | str):
        raise ValueError("should be a number")
    return value


Scalar = Annotated[int | float | bool | str, PlainValidator(_scalar, json_schema_input_type=float | bool | str)]
NegativeRule = Annotated[Literal["ignore", "wrap"], one_of("rule", ("ignore", "wrap"))]


class OneHotParameters(Parameters):
    depth: Count = Field(description="The number of classes.")
    axis: Integer = Field(-1, description="Where the new axis goes in the output; a negative one counts from the end.")
    on_value: Scalar = Field(1, description="The value at an index's class, which `dtype` must hold.")
    off_value: Scalar = Field(0, description="The value everywhere else.")
    dtype: DType = Field("float32", description="The output's type.")
    negative_indices: NegativeRule = Field("ignore", description="`wrap` adds `depth` to a negative index, once.")

    def value(self, name: Literal["on_value", "off_value"]) -> Array:
        given = getattr(self, name)
        if isinstance(given, float) and abs(given) >= 2**53 and self.dtype not in FLOAT_TYPES:
            raise invalid(f"params.{name}", f"{name} is {given}, which must be spelled as an integer to be exact.")
        try:
            return np.array(parse_scalar(json.dumps(given), self.dtype), DTYPES[self.dtype])
        except ValueError as fault:
            raise invalid(f"params.{name}", f"{name} is {fault}.") from None

    def position(self, rank: int) -> int:
        if not -rank - 1 <= self.axis <= rank:
            message = f"axis is {self.axis}, but for indices of rank {rank} it must be from {-rank - 1} to {rank}."
            raise invalid("params.axis", message)
        return self.axis % (rank + 1)


class OneHot(Primitive[OneHotParameters]):
    name = "one_hot"
    summary = "Expands class indices along a new axis."
    inputs = (Input("indices", "Class numbers; floats are truncated.", NUMBER_TYPES, bare_dtype="int64"),)
    size_field = "params.depth"
    scalars = frozenset({"on_value", "off_value"})
    variants = ONE_HOT_VARIANTS
    example: ClassVar[dict[str, Any]] = {
        "inputs": {"indices": {"dtype": "int32", "shape": [3], "data": [0, 2, 1]}},
        "params": {"depth": 3},
    }

    def check(self, params: OneHotParameters, dtypes: Types) -> str:
        params.value("on_value")
        params.value("off_value")
        return params.dtype

    def infer(self, params: OneHotParameters, specs: Specs) -> TensorSpec:
        shape = specs["indices"].shape
        if len(shape) == MAX_RANK:
            message = f"indices has rank {MAX_RANK}, which leaves the output no room for an axis."
            raise invalid("inputs.indices", message)
        position = params.position(len(shape))
        return TensorSpec(params.dtype, (*shape[:position], params.depth, *shape[position:]))

    def lower(self, params: OneHotParameters, specs: Specs) -> list[Step]:
        dtype, shape = specs["indices"]
        position = params.position(len(shape))
        encoding = Encoding(
            outer=prod(shape[:position]),
            depth=params.depth,
            inner=prod(shape[position:]),
            index_dtype=dtype,
            wrap=params.negative_indices == "wrap",
            width=DTYPES[params.dtype].itemsize,
            on_bits=int.from_bytes(params.value("on_value").tobytes(), "little"),
            off_bits=int.from_bytes(params.value("off_value").tobytes(), "little"),
        )
        return [Step(encoding, self.variants, ("indices",), (OUTPUT,))]

    def row_inputs(self, params: OneHotParameters, specs: Specs) -> Collection[str]:
        return specs if params.position(len(specs["indices"].shape)) else ()

    def define(self, params: OneHotParameters, inputs: Arrays) -> Array:
        classes = classes_of(inputs["indices"], params.depth, params.negative_indices == "wrap")
        hot = np.moveaxis(classes[..., None] == np.arange(params.depth), -1, params.axis)
        return np.where(hot, params.value("on_value"), params.value("off_value"))

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        for index_dtype, shape, params in (
            ("int64", (2, 12, 20), {"depth": 21, "axis": 1}),
            ("int32", (301,), {"depth": 21, "dtype": "uint8", "on_value": 255, "negative_indices": "wrap"}),
            ("int64", (301,), {"depth": 80}),
            ("float32", (9, 5), {"depth": 7, "axis": -2, "dtype": "float16", "off_value": 0.1}),
            ("uint8", (3, 131), {"depth": 4, "axis": 0, "dtype": "int64", "on_value": -(2**62)}),
        ):
            yield Sample(params, {"indices": random.integers(-3, 23, shape).astype(index_dtype)})

    def workloads(self, batch: int) -> Iterator[Workload]:
        for shape, depth, axis in (((512, 512), 21, 1), ((512, 512), 21, -1), ((4096,), 1000, -1), ((513, 513), 21, 1)):
            for dtype, index_dtype, images in (("float32", "int64", 2), ("uint8", "int32", 8), ("float16", "int32", 4)):
                params = {"depth": depth, "axis": axis, "dtype": dtype}
                yield Workload(params, {"indices": TensorSpec(index_dtype, (images * batch, *shape))})
