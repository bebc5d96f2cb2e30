"""Converting elements from one type to another, with a result for every value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...scalars import integer_range
from ...tensor import DTYPES, FLOAT_TYPES, Array, TensorSpec, random_bits
from ..variant import Operation


@dataclass(frozen=True)
class Conversion(Operation):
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
        (values,) = inputs
        assert values is not None
        return convert(values, self.target)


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
        values = np.where(
            np.abs(values.astype(np.float64)) >= 2**53, (values | (values & 2047) + 2047) >> 11 << 11, values
        )
    doubles = values.astype(np.float64)
    singles = doubles.astype(np.float32)
    inexact = (singles != doubles) & ~np.isnan(doubles)
    odd: Array = (singles.view(np.uint32) - (np.abs(singles) > np.abs(doubles))) | inexact
    return odd.view(np.float32)
