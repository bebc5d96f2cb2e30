"""Element types, and tensors described without their values."""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .errors import Code, ServiceError, invalid

Array = NDArray[Any]
Shape = tuple[int, ...]

MAX_RANK = 8
# Kernels index with 32 bits, which is markedly faster on GPUs; the margin keeps rounded-up grids in range.
MAX_TENSOR_BYTES = 2**31 - 2**20

INTEGER_TYPES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")
NUMBER_TYPES = INTEGER_TYPES + FLOAT_TYPES
DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in ("bool", *NUMBER_TYPES)
}
DTYPE_ALIASES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
# NumPy computes `dtype.name` in Python, at several microseconds a time.
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class TensorSpec(NamedTuple):
    dtype: str
    shape: Shape

    @classmethod
    def of(cls, array: Array) -> "TensorSpec":
        return cls(_DTYPE_NAMES[array.dtype], array.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def width(self) -> int:
        return DTYPES[self.dtype].itemsize

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * DTYPES[self.dtype].itemsize

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"

    def with_rows(self, rows: int) -> "TensorSpec":
        return TensorSpec(self.dtype, (rows, *self.shape[1:]))

    def require_within_limits(self, what: str, field: str | None = None) -> None:
        if len(self.shape) > MAX_RANK:
            raise invalid(field, f"{what} has rank {len(self.shape)}, and the limit is {MAX_RANK}.")
        if self.nbytes > MAX_TENSOR_BYTES:
            message = f"{what}, {self}, takes {self.nbytes} bytes, and the limit for one tensor is {MAX_TENSOR_BYTES}."
            raise ServiceError(Code.TOO_LARGE, message, field)
        if 0 in self.shape and prod(length or 1 for length in self.shape) >= 2**60:
            raise invalid(field, f"{what}, {self}, is empty, but its other dimensions must multiply to under 2^60.")


@dataclass(frozen=True, slots=True)
class Handle:
    """A tensor on the device, by its name."""

    dtype: str
    shape: Shape
    ref: str


def viewed_as(array: Array, spec: TensorSpec) -> Array:
    return array if TensorSpec.of(array) == spec else as_bytes(array).view(DTYPES[spec.dtype]).reshape(spec.shape)


def as_bytes(array: Array) -> Array:
    """A contiguous array's memory, without a copy."""
    return array.reshape(-1).view(np.uint8)


def random_bits(spec: TensorSpec, random: np.random.Generator) -> Array:
    """Any bit pattern, NaN payloads included, so that a copy through a float register would show."""
    values = random.integers(0, 2 if spec.dtype == "bool" else 256, spec.nbytes, dtype=np.uint8)
    return values.view(DTYPES[spec.dtype]).reshape(spec.shape)
