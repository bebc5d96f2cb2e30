"""A file in QDQ form runs in floats: each value is rounded to its level, and scaled back."""

from ...scalars import integer_range
from ...tensor import INTEGER_TYPES
from ..expressions import axis_of, binary, broadcast, cast, reshape, take, unary
from ..layers import Casting, require
from ..values import Value, apply
from .operator import operator
from .types import STORED_TYPES


def _spread(numbers: Value, like: Value, axis: int, block_size: int) -> Value:
    """Scales or zero points as floats that broadcast: one for all, for each place along the axis, or for each block."""
    numbers = cast(numbers, "float32")
    if numbers.spec.size == 1:
        return reshape(numbers, ())
    axis = axis_of(axis, like.rank)
    if not block_size:
        return reshape(numbers, (like.shape[axis], *[1] * (like.rank - axis - 1)))
    before, after = numbers.shape[: axis + 1], numbers.shape[axis + 1 :]
    repeated = broadcast(reshape(numbers, (*before, 1, *after)), (*before, block_size, *after))
    return take(reshape(repeated, (*before[:-1], before[-1] * block_size, *after)), {axis: range(like.shape[axis])})


@operator("QuantizeLinear", variables=3, output_dtype=(0, 2, 3, 4, 5), precision=(0, 1), also=("saturate",))
def quantise(
    value: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """`saturate` is for 8-bit floats."""
    dtype = zero_point.spec.dtype if zero_point else STORED_TYPES[output_dtype or 2]
    require(dtype in ("int8", "uint8", "int16", "uint16"), f"it cannot quantise to {dtype}")
    levels = unary("round", binary("divide", cast(value, "float32"), _spread(scale, value, axis, block_size)))
    if zero_point:
        levels = binary("add", levels, _spread(zero_point, value, axis, block_size))
    return apply(Casting(dtype, is_exact=True), unary("clip", levels, *integer_range(dtype)))


@operator("DequantizeLinear", variables=3, output_dtype=(0, 1, 10))
def dequantise(
    value: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1, block_size: int = 0
) -> Value:
    require(value.spec.dtype in INTEGER_TYPES, f"it takes integers, and has {value.spec}")
    levels = cast(value, "float32")
    if zero_point:
        levels = binary("subtract", levels, _spread(zero_point, value, axis, block_size))
    return binary("multiply", levels, _spread(scale, value, axis, block_size))
