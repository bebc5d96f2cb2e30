"""Operators whose results are known when compiling: shapes, and what is made from them."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from ..budget import spend
from ..expressions import broadcast
from ..values import Value, constant
from .operator import ANY, integers, operator


@operator("Shape", variables=ANY)
def shape_of(value: Value, *, start: int = 0, end: int | None = None) -> Value:
    return constant(np.array(value.shape[start:end], np.int64))


@operator("Size", variables=ANY)
def size_of(value: Value) -> Value:
    return constant(np.int64(value.spec.size))


@operator("Constant")
def literal(
    *,
    value: Value | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    floats, whole = value_floats if value_float is None else value_float, value_ints if value_int is None else value_int
    return value or constant(np.array(whole, np.int64) if floats is None else np.array(floats, np.float32))


@operator("ConstantOfShape", variables=0)
def constant_of_shape(shape: Value, *, value: Value | None = None) -> Value:
    return broadcast(constant(value.known.reshape(()) if value else np.float32(0)), integers(shape))


@operator("Range", variables=0, stash_type=(1,))
def arange(start: Value, limit: Value, delta: Value) -> Value:
    first, end, step = (each.known.item() for each in (start, limit, delta))
    spend(16 * (count := max(ceil((end - first) / step), 0)))
    return constant((first + step * np.arange(count)).astype(start.known.dtype))
