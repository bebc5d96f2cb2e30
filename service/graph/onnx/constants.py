"""Operators that have no kernel. Exporters use them on shapes, masks and anchors, which are known when compiling."""

from collections.abc import Callable, Sequence
from math import ceil

import numpy as np

from ...tensor import Array, TensorSpec
from ..expressions import axis_of, broadcast
from ..layers import require
from ..values import Value, constant
from .operator import ANY, OnnxNode, integers, operator

# Their results are constants, whatever their inputs are.
SHAPE_OPERATORS = ("Shape", "Size")

_PLAIN: dict[str, Callable[..., Array]] = {
    "And": np.logical_and,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Round": np.rint,
    "Sign": np.sign,
    "Where": np.where,
}


def _require_room(like: Value, shape: Sequence[int]) -> None:
    TensorSpec(like.spec.dtype, tuple(shape)).require_within_limits("Its result")


@operator(*_PLAIN, variables=0)
def plain(node: OnnxNode, *values: Value) -> Value:
    require(len(values) == getattr(_PLAIN[node.operator], "nin", 3), f"it cannot have {len(values)} inputs")
    _require_room(values[-1], np.broadcast_shapes(*(each.shape for each in values)))
    return constant(_PLAIN[node.operator](*(each.known for each in values)))


@operator("Mod", variables=0)
def remainder(node: OnnxNode, dividend: Value, divisor: Value, *, fmod: int = 0) -> Value:
    _require_room(dividend, np.broadcast_shapes(dividend.shape, divisor.shape))
    return constant((np.fmod if fmod else np.mod)(dividend.known, divisor.known))


@operator("Shape", variables=ANY)
def shape_of(node: OnnxNode, value: Value, *, start: int = 0, end: int | None = None) -> Value:
    return constant(np.array(value.shape[start:end], np.int64))


@operator("Size", variables=ANY)
def size_of(node: OnnxNode, value: Value) -> Value:
    return constant(np.int64(value.spec.size))


@operator("Constant")
def literal(
    node: OnnxNode,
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
def constant_of_shape(node: OnnxNode, shape: Value, *, value: Value | None = None) -> Value:
    return broadcast(constant(value.known.reshape(()) if value else np.float32(0)), integers(shape) or ())


@operator("Range", variables=0)
def arange(node: OnnxNode, start: Value, limit: Value, delta: Value) -> Value:
    first, end, step = (each.known.item() for each in (start, limit, delta))
    _require_room(start, [count := max(ceil((end - first) / step), 0)])
    return constant((first + step * np.arange(count)).astype(start.known.dtype))


@operator("CumSum", variables=0)
def cumulative_sum(node: OnnxNode, value: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    values = np.moveaxis(value.known, along := axis_of(int(axis.known.item()), value.rank), 0)[:: -1 if reverse else 1]
    sums = np.cumsum(values, 0, values.dtype)
    if exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return constant(np.moveaxis(sums[:: -1 if reverse else 1], 0, along))


@operator("ReduceProd", variables=0, noop_with_empty_axes=(0,))
def reduce_product(
    node: OnnxNode,
    value: Value,
    given: Value | None = None,
    *,
    axes: Sequence[int] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    along = tuple(integers(given, axes) or range(value.rank))
    return constant(np.prod(value.known, along, value.known.dtype, keepdims=bool(keepdims)))


@operator("GatherND", variables=0, batch_dims=(0,))
def gather_nd(node: OnnxNode, value: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    _require_room(value, indices.shape[:-1] + value.shape[indices.shape[-1] :])
    return constant(value.known[tuple(np.moveaxis(indices.known, -1, 0))])


@operator("ScatterND", variables=0, reduction=("none",))
def scatter_nd(node: OnnxNode, value: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    scattered = value.known.copy()
    scattered[tuple(np.moveaxis(indices.known, -1, 0))] = updates.known
    return constant(scattered)
