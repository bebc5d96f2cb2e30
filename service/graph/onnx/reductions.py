"""Reductions, normalisations, and other operators that go along an axis."""

from math import prod
from typing import Literal

from ...kernels.network.window import Window
from ..expressions import (
    axis_of,
    backwards,
    binary,
    cast,
    elements_along,
    filled,
    number_like,
    padded,
    reduction,
    reshape,
    scaled,
    take,
    transpose,
    unary,
    without,
)
from ..layers import Pooling, Reducing, require
from ..typed_layers import Ranking, Scanning
from ..values import Value, apply
from .operator import Lengths, OnnxNode, integers, operator

_REDUCTIONS: dict[str, Literal["max", "mean", "min", "product", "sum"]] = {
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceProd": "product",
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare"), "sum"),
}


def _squared(value: Value) -> Value:
    return binary("multiply", value, value)


@operator(*_REDUCTIONS)
def reduce_axes(
    node: OnnxNode,
    value: Value,
    given: Value | None = None,
    *,
    axes: Lengths = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    named = integers(given, axes) or ([] if noop_with_empty_axes else range(value.rank))
    reduced = sorted({axis_of(axis, value.rank) for axis in named})
    if node.operator == "ReduceL1":
        value = binary("maximum", value, binary("subtract", number_like(value, 0), value))
    if node.operator in ("ReduceL2", "ReduceSumSquare"):
        value = _squared(value)
    kept = reduction(_REDUCTIONS[node.operator], value, reduced) if reduced else value
    if node.operator == "ReduceL2":
        kept = cast(unary("sqrt", kept if "float" in kept.spec.dtype else cast(kept, "float32")), kept.spec.dtype)
    return kept if keepdims else without(kept, reduced)


@operator("ArgMax", "ArgMin")
def place_of_best(
    node: OnnxNode, value: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = axis_of(axis, value.rank)
    layer = Scanning(axis, "maximum" if node.operator == "ArgMax" else "minimum", "place")
    found = apply(layer, backwards(value, axis) if select_last_index else value)
    if select_last_index:
        found = binary("subtract", number_like(found, value.shape[axis] - 1), found)
    return found if keepdims else without(found, [axis])


@operator("TopK", outputs=2, also=("sorted",))
def top_k(value: Value, count: Value, *, axis: int = -1, largest: int = 1) -> list[Value]:
    """Unsorted means in any order."""
    indices = apply(Ranking(axis := axis_of(axis, value.rank), int(count.known.item()), not largest), value)
    return [elements_along(value, indices, axis), indices]


@operator("CumSum")
def cumulative_sum(value: Value, along: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    axis = axis_of(int(along.known.item()), value.rank)
    turned = [axis] if reverse else []
    sums = apply(Scanning(axis, "add", "each"), backwards(value, *turned))
    if exclusive:
        sums = take(padded(sums, {axis: (1, 0)}), {axis: range(value.shape[axis])})
    return backwards(sums, *turned)


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: OnnxNode, value: Value) -> Value:
    require(value.rank > 2, f"{value.spec} has no spatial axes")
    return reduction("mean" if node.operator == "GlobalAveragePool" else "max", value, range(2, value.rank))


def _rows(value: Value, axis: int) -> Value:
    """With the axes from this one on made one."""
    return reshape(value, (*value.shape[:axis], prod(value.shape[axis:])))


def _normalised_rows(value: Value, axis: int, epsilon: float) -> Value:
    rows = _rows(value, axis)
    ones, zeros = (filled(rows.shape[-1:], number) for number in (1, 0))
    return reshape(apply(Reducing("layer_norm", axis, epsilon), rows, ones, zeros), value.shape)


@operator("Softmax", "LogSoftmax")
def softmax(node: OnnxNode, value: Value, *, axis: int | None = None) -> Value:
    flattens = node.opset < 13
    axis = axis_of((1 if flattens else -1) if axis is None else axis, value.rank)
    rows = _rows(value, axis) if flattens else value
    layer = Reducing("softmax" if node.operator == "Softmax" else "log_softmax", axis, 1.0)
    return reshape(apply(layer, rows), value.shape)


@operator("LayerNormalization", variables=3, outputs=3, stash_type=(1,))
def layer_normalisation(
    node: OnnxNode, value: Value, scales: Value, biases: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Value]:
    result = binary("multiply", _normalised_rows(value, axis := axis_of(axis, value.rank), epsilon), scales)
    results = [binary("add", result, biases) if biases else result]
    if any(node.outputs[1:]):
        mean = reduction("mean", value, range(axis, value.rank))
        deviation = _root_mean_square(binary("subtract", value, mean), axis, epsilon)
        results += [mean, binary("divide", number_like(value, 1), deviation)]
    return results


def _root_mean_square(value: Value, axis: int, epsilon: float) -> Value:
    mean = reduction("mean", _squared(value), range(axis, value.rank))
    return unary("sqrt", binary("add", mean, number_like(value, epsilon)))


@operator("RMSNormalization", variables=2, stash_type=(1,))
def rms_normalisation(value: Value, scales: Value, *, axis: int = -1, epsilon: float = 1e-5) -> Value:
    normalised = binary("divide", value, _root_mean_square(value, axis_of(axis, value.rank), epsilon))
    return binary("multiply", normalised, scales)


def _by_channel(value: Value, gains: Value, shifts: Value) -> Value:
    shape = (value.shape[1], *[1] * (value.rank - 2))
    return binary("add", binary("multiply", value, reshape(gains, shape)), reshape(shifts, shape))


@operator("InstanceNormalization", variables=3)
def instance_normalisation(value: Value, scales: Value, biases: Value, *, epsilon: float = 1e-5) -> Value:
    return _by_channel(_normalised_rows(value, 2, epsilon), scales, biases)


@operator("GroupNormalization", variables=3, stash_type=(1,))
def group_normalisation(
    node: OnnxNode, value: Value, scales: Value, biases: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    """Before opset 21, a whole group has one scale and one bias."""
    grouped = reshape(value, (value.shape[0], num_groups, value.shape[1] // num_groups, *value.shape[2:]))
    normalised = _normalised_rows(grouped, 2, epsilon)
    if node.opset < 21:
        return reshape(_by_channel(normalised, scales, biases), value.shape)
    return _by_channel(reshape(normalised, value.shape), scales, biases)


@operator("BatchNormalization", variables=5, training_mode=(0,), also=("momentum",))
def batch_normalisation(
    value: Value, scales: Value, biases: Value, means: Value, variances: Value, *, epsilon: float = 1e-5
) -> Value:
    gains = binary("divide", scales, unary("sqrt", binary("add", variances, filled((), epsilon))))
    return _by_channel(value, gains, binary("subtract", biases, binary("multiply", means, gains)))


@operator("LRN")
def local_response_normalisation(
    value: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    """The channels become the columns of an image, for a pool to average along."""
    require(0 < size < 2**15, f"its size, {size}, must be from 1 to {2**15 - 1}")
    pixels = transpose(_rows(_squared(value), 2), (0, 2, 1))
    squares = reshape(pixels, (*pixels.shape[:2], 1, value.shape[1]))
    window = Window((1, size), before=(0, (size - 1) // 2), after=(0, size // 2))
    means = apply(Pooling(window, squares.shape[2:], "mean with padding"), squares)
    base = binary("add", scaled(reshape(transpose(means, (0, 3, 1, 2)), value.shape), alpha), number_like(value, bias))
    return binary("divide", value, binary("power", base, number_like(value, beta)))
