"""Between floats and levels. A quantised file runs in floats: each value is rounded to its level, and scaled back."""

import numpy as np

from ...kernels.launch import ceiling
from ...scalars import integer_range
from ...tensor import INTEGER_TYPES, Array, TensorSpec
from ..expressions import axis_of, binary, broadcast, cast, filled, reduction, reshape, scaled, take, unary
from ..layers import broadcast_shapes, require, spliced
from ..values import Layer, Value, apply
from .operator import operator
from .types import FOUR_BIT_RANGES, STORED_TYPES


def _require_fitting(numbers: TensorSpec, like: TensorSpec, axis: int, block_size: int) -> None:
    length = like.shape[axis]
    shape = spliced(like.shape, axis, ceiling(length, block_size)) if block_size else (length,)
    fits = numbers.shape == shape if block_size else numbers.size == length
    require(fits and block_size >= 0, f"its scales or zero points, {numbers}, do not fit {like} along axis {axis}")


class _Dequantising(Layer):
    """Of constants. Step by step, large weights would cost more than the budget for folding allows."""

    kernel_dtypes = ()

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        return TensorSpec("float32", broadcast_shapes(*(each.shape for each in specs)))

    def define(self, levels: Array, scales: Array, zero_points: Array) -> Array:
        return np.asarray(np.subtract(levels, zero_points, dtype=np.float32) * scales)


class _DequantisingBlocks(Layer):
    """Likewise, with no need to repeat each block's numbers first."""

    kernel_dtypes = ()
    axis: int
    block_size: int

    def infer(self, levels: TensorSpec, scales: TensorSpec, zero_points: TensorSpec) -> TensorSpec:
        for each in (scales, zero_points):
            _require_fitting(each, levels, self.axis, self.block_size)
        return TensorSpec("float32", levels.shape)

    def define(self, levels: Array, scales: Array, zero_points: Array) -> Array:
        blocks, result = np.arange(levels.shape[self.axis]) // self.block_size, levels.astype(np.float32)
        result -= zero_points.take(blocks, self.axis)
        result *= scales.take(blocks, self.axis)
        return result


def spread(numbers: Value, like: Value, axis: int, block_size: int = 0) -> Value:
    """Scales or zero points as floats that broadcast: one for all, for each place along the axis, or for each block."""
    numbers = cast(numbers, "float32")
    if numbers.spec.size == 1:
        return reshape(numbers, ())
    _require_fitting(numbers.spec, like.spec, axis := axis_of(axis, like.rank), block_size)
    if not block_size:
        return reshape(numbers, (like.shape[axis], *[1] * (like.rank - axis - 1)))
    before, after = numbers.shape[: axis + 1], numbers.shape[axis + 1 :]
    repeated = broadcast(reshape(numbers, (*before, 1, *after)), (*before, block_size, *after))
    return take(reshape(repeated, (*before[:-1], before[-1] * block_size, *after)), {axis: range(like.shape[axis])})


def as_floats(levels: Value, scales: Value | None, zero_points: Value | None) -> Value:
    """The scales and the zero points are floats that broadcast."""
    require(levels.spec.dtype in INTEGER_TYPES, f"it takes integers, and has {levels.spec}")
    scales, zero_points = scales or filled((), 1), zero_points or filled((), 0)
    if levels.is_constant and scales.is_constant and zero_points.is_constant:
        return apply(_Dequantising(), levels, scales, zero_points)
    return binary("multiply", binary("subtract", cast(levels, "float32"), zero_points), scales)


def centred(levels: Value, zero_point: Value | None, axis: int = 1) -> Value:
    """As floats, less their zero point."""
    return as_floats(levels, None, zero_point and spread(zero_point, levels, axis))


def _stored(levels: Value, dtype: str, least: float, most: float) -> Value:
    return cast(unary("clip", levels, least, most), dtype, is_exact=True)


@operator(
    "QuantizeLinear",
    "com.microsoft.QuantizeLinear",
    variables=3,
    output_dtype=(0, 2, 3, 4, 5, *FOUR_BIT_RANGES),
    precision=(0, 1),
    also=("saturate",),
)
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
    levels = unary("round", binary("divide", cast(value, "float32"), spread(scale, value, axis, block_size)))
    if zero_point:
        levels = binary("add", levels, spread(zero_point, value, axis, block_size))
    if output_dtype in FOUR_BIT_RANGES:
        return _stored(levels, "int8", *FOUR_BIT_RANGES[output_dtype])
    dtype = zero_point.spec.dtype if zero_point else STORED_TYPES[output_dtype or 2]
    require(dtype in ("int8", "uint8", "int16", "uint16"), f"it cannot quantise to {dtype}")
    return _stored(levels, dtype, *integer_range(dtype))


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear", variables=3, output_dtype=(0, 1, 10))
def dequantise(
    value: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1, block_size: int = 0
) -> Value:
    if block_size and scale.spec.size > 1 and all(each.is_constant for each in (value, scale, zero_point) if each):
        require(value.spec.dtype in INTEGER_TYPES, f"it takes integers, and has {value.spec}")
        layer = _DequantisingBlocks(axis_of(axis, value.rank), block_size)
        return apply(layer, value, scale, zero_point or filled(scale.shape, 0, "int8"))
    return as_floats(value, *(each and spread(each, value, axis, block_size) for each in (scale, zero_point)))


@operator("DynamicQuantizeLinear", outputs=3)
def quantise_by_range(value: Value) -> list[Value]:
    """The levels, the scale and the zero point. The range is that of the whole tensor, widened to include 0."""
    # One reduction of everything would be left to a single work-group. Channels lie together in memory.
    first = [1 if value.rank == 4 else value.rank - 1] if value.rank else []
    least, most = (
        reshape(reduction(mode, reduction(mode, value, first), range(value.rank)), ()) for mode in ("min", "max")
    )
    zero = filled((), 0)
    below = binary("maximum", unary("negate", least), zero)
    span = binary("add", binary("maximum", most, zero), below)
    # A span of 0 has the scale 1. Arithmetic says so in one launch, where a comparison would take three.
    if_empty = scaled(binary("subtract", filled((), 1), unary("ceil", span)), 255)
    scale = binary("divide", binary("maximum", if_empty, span), filled((), 255))
    zero_point = _stored(unary("round", binary("divide", below, scale)), "uint8", 0, 255)
    return [quantise(value, scale, zero_point), scale, zero_point]
