"""The QOperator form's operators other than products. Each is its float operator, between levels."""

from collections.abc import Sequence

from ..expressions import axis_of, binary, filled, join, padded, reduction, take, unary, where
from ..layers import require
from ..values import Value
from .operator import ANY, OnnxNode, operator
from .quantisation import dequantise, quantise
from .reductions import softmax
from .windows import AUTO_PADS, pool


def _quantised_like(levels: Value, result: Value, scale: Value, zero_point: Value | None) -> Value:
    return quantise(result, scale, zero_point or filled((), 0, levels.spec.dtype))


@operator("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul", variables=ANY)
def of_two(
    node: OnnxNode,
    left: Value,
    left_scale: Value,
    left_zero: Value | None,
    right: Value,
    right_scale: Value,
    right_zero: Value | None,
    scale: Value,
    zero_point: Value | None = None,
) -> Value:
    floats = dequantise(left, left_scale, left_zero), dequantise(right, right_scale, right_zero)
    result = binary("add" if node.operator.endswith("Add") else "multiply", *floats)
    return _quantised_like(left, result, scale, zero_point)


@operator("com.microsoft.QLinearSigmoid", variables=ANY)
def sigmoid(levels: Value, own_scale: Value, own_zero: Value | None, scale: Value, zero: Value | None = None) -> Value:
    return _quantised_like(levels, unary("sigmoid", dequantise(levels, own_scale, own_zero)), scale, zero)


@operator("com.microsoft.QLinearLeakyRelu", variables=ANY)
def leaky_relu(
    levels: Value,
    own_scale: Value,
    own_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    return _quantised_like(levels, unary("leaky_relu", dequantise(levels, own_scale, own_zero), alpha), scale, zero)


@operator("com.microsoft.QLinearSoftmax", variables=ANY)
def quantised_softmax(
    node: OnnxNode,
    levels: Value,
    own_scale: Value,
    own_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    opset: int,
    axis: int | None = None,
) -> Value:
    """ONNX Runtime counts a whole number of levels in a probability of 1. For the scale 1/255, that is 254."""
    floats = dequantise(levels, own_scale, own_zero)
    shares = softmax(node._replace(operator="Softmax", opset=opset), floats, axis=-1 if axis is None else axis)
    one = filled((), 1)
    step = binary("divide", one, unary("floor", binary("divide", one, scale)))
    return _quantised_like(levels, shares, step, zero)


@operator("com.microsoft.QLinearGlobalAveragePool", variables=ANY, channels_last=(0,))
def global_pool(levels: Value, own_scale: Value, own_zero: Value, scale: Value, zero: Value) -> Value:
    require(levels.rank > 2, f"{levels.spec} has no spatial axes")
    means = reduction("mean", dequantise(levels, own_scale, own_zero), range(2, levels.rank))
    return _quantised_like(levels, means, scale, zero)


@operator(
    "com.microsoft.QLinearAveragePool", variables=ANY, auto_pad=AUTO_PADS, channels_last=(0,), also=("pads", "strides")
)
def average_pool(
    node: OnnxNode,
    levels: Value,
    own_scale: Value,
    own_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Value:
    floats = dequantise(levels, own_scale, own_zero)
    means = pool(node, floats, kernel_shape=kernel_shape, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    if ceil_mode and count_include_pad and not node.attributes.get("auto_pad", "").startswith("SAME"):
        # Unlike AveragePool, it also counts the part of a window that hangs over the padding.
        wider = padded(floats, {axis: (0, side) for axis, side in enumerate(kernel_shape, 2)})
        whole = pool(node, wider, kernel_shape=kernel_shape, count_include_pad=1)
        means = take(whole, dict(enumerate(map(range, means.shape))))
    return _quantised_like(levels, means, scale, zero)


@operator("com.microsoft.QLinearConcat", variables=ANY)
def concat(scale: Value, zero_point: Value, *triples: Value, axis: int) -> Value:
    parts = [dequantise(*each) for each in zip(triples[::3], triples[1::3], triples[2::3], strict=True)]
    return quantise(join(parts, axis_of(axis, parts[0].rank)), scale, zero_point)


@operator("com.microsoft.QLinearWhere", variables=ANY)
def quantised_where(
    condition: Value,
    chosen: Value,
    chosen_scale: Value,
    chosen_zero: Value,
    other: Value,
    other_scale: Value,
    other_zero: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    floats = dequantise(chosen, chosen_scale, chosen_zero), dequantise(other, other_scale, other_zero)
    return quantise(where(condition, *floats), scale, zero_point)
