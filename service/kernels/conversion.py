"""cast: converts a tensor to another type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from ..fields import DType
from ..plan import DeviceTraits, Dispatch
from ..scalars import integer_range
from ..tensor import DTYPES, FLOAT_TYPES, Array, TensorSpec, random_bits
from .launch import ceiling, kernel, pack, share_among_cores, streams, type_code
from .primitive import OUTPUT, Arrays, Input, Parameters, Primitive, Sample, Specs, Step, Types, Views
from .variant import GeneralVariant, Operation, RowsVariant, Tuning, Variant


@dataclass(frozen=True)
class Conversion(Operation):
    """Every value has a result in every type."""

    source: str
    target: str
    count: int

    @property
    def outputs(self) -> tuple[TensorSpec]:
        return (TensorSpec(self.target, (self.count,)),)

    @property
    def traffic(self) -> int:
        return self.count * (DTYPES[self.source].itemsize + DTYPES[self.target].itemsize)

    @property
    def shape_class(self) -> str:
        return f"cast {self.source} to {self.target}"

    def small_cases(self) -> Iterator["Conversion"]:
        yield replace(self, count=40_003)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        values = random_bits(TensorSpec(self.source, (self.count,)), random)
        # Random bits are mostly huge or tiny. These have every size that matters to some type, and land on ties.
        size = min(self.count // 2, 20_000)
        moderate = np.ldexp(random.integers(-4096, 4096, size), random.integers(-36, 54, size))
        moderate[:4] = [np.nan, np.inf, -np.inf, -0.0][:size]
        values[:size] = convert(moderate, self.source)
        return [values]

    def evaluate(self, inputs: Sequence[Array | None]) -> Array:
        return convert(np.asarray(inputs[0]), self.target)


def convert(values: Array, target: str) -> Array:
    """NumPy's `astype`, made definite where that depends on the machine, and rounding only once."""
    source = TensorSpec.of(values).dtype
    if source == target:
        return values
    flat = values.reshape(-1).view(np.uint8) != 0 if source == "bool" else values.reshape(-1)
    with np.errstate(all="ignore"):
        if source in FLOAT_TYPES:
            negative = flat.view(f"i{flat.itemsize}") < 0
            flat = flat.astype(np.float64)
            flat = np.where(np.isnan(flat), np.where(negative, -np.nan, np.nan), flat)
        if target == "bfloat16":
            flat = _rounded_to_odd(flat)
        elif source in FLOAT_TYPES and target not in (*FLOAT_TYPES, "bool"):
            flat = _saturated(flat, target)
        return flat.astype(DTYPES[target]).reshape(values.shape)


def _saturated(doubles: Array, target: str) -> Array:
    low, high = integer_range(target)
    inside = np.where((doubles > low) & (doubles < high), doubles, 0).astype(target)
    return np.where(doubles >= high, np.array(high, target), np.where(doubles <= low, np.array(low, target), inside))


def _rounded_to_odd(values: Array) -> Array:
    """As float32, with the last bit set wherever digits were lost, so that a second rounding is as good as one."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        is_long = np.abs(values.astype(np.float64)) >= 2**53
        values = np.where(is_long, (values | (values & 2047) + 2047) >> 11 << 11, values)
    doubles = values.astype(np.float64)
    singles = doubles.astype(np.float32)
    inexact = (singles != doubles) & ~np.isnan(doubles)
    odd: Array = (singles.view(np.uint32) - (np.abs(singles) > np.abs(doubles))) | inexact
    return odd.view(np.float32)


def _arguments(conversion: Conversion, share: int, streaming: bool = False) -> bytes:
    """The fields of `Conversion` in cast.cl."""
    return pack(type_code(conversion.source), type_code(conversion.target), conversion.count, share, streaming)


def _types(conversion: Conversion) -> dict[str, int]:
    return {
        "FROM": type_code(conversion.source),
        "TO": type_code(conversion.target),
        "FROM_BYTES": DTYPES[conversion.source].itemsize,
        "TO_BYTES": DTYPES[conversion.target].itemsize,
    }


class General(GeneralVariant[Conversion]):
    summary = "Any two types, with both in the arguments."
    usual_efficiency = 0.1

    def dispatch(self, operation: Conversion, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        if device.kind == "cpu":
            group_size, (groups, share) = 1, share_among_cores(operation.count, 4096, device)
        else:
            group_size = min(256, device.max_group_size)
            groups, share = ceiling(operation.count, 4 * group_size), 4 * group_size
        return Dispatch(kernel("cast/cast_general.cl", group_size), groups, _arguments(operation, share))


class Vector(Variant[Conversion]):
    name = "vector"
    summary = "Each work item converts vectors of 16 bytes."
    usual_efficiency = 0.9

    def dispatch(self, operation: Conversion, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        types, group_size, items = _types(operation), min(256, device.max_group_size), 2
        groups = ceiling(operation.count * max(types["FROM_BYTES"], types["TO_BYTES"]), 16 * group_size * items)
        spec = kernel("cast/cast_vector.cl", group_size, **types, ITEMS=items)
        return Dispatch(spec, groups, _arguments(operation, 0))


class RowLoops(RowsVariant[Conversion]):
    summary = "Each core converts in vectors into a small buffer, and streams that past the caches."
    usual_efficiency = 0.9

    def dispatch(self, operation: Conversion, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        items, share = share_among_cores(operation.count, 4096, device)
        spec = kernel("cast/cast_rows.cl", 1, **_types(operation))
        return Dispatch(spec, items, _arguments(operation, share, streams(operation.output, tuning)))


CAST_VARIANTS = (General(), Vector(), RowLoops())


class CastParameters(Parameters):
    dtype: DType = Field(description="The output's type.")


class Cast(Primitive[CastParameters]):
    name = "cast"
    summary = "Converts a tensor to another type."
    inputs = (Input("data", "A tensor of any type."),)
    row_ports = ("data",)
    size_field = "params.dtype"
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
