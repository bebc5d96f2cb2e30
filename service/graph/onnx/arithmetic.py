"""Operators on single elements, reductions and normalisations."""

from collections.abc import Sequence
from functools import partial, reduce
from math import inf, prod

from ...kernels.network.reduction import Mode
from ..expressions import axis_of, binary, cast, filled, reduction, reshape, unary
from ..layers import Reducing, require
from ..values import Value, apply
from .operator import ANY, OnnxNode, integers, operator
from .types import COMPUTED_TYPES, STORED_TYPES

_UNARY = {
    "Abs": "absolute",
    "Ceil": "ceil",
    "Cos": "cos",
    "Erf": "erf",
    "Exp": "exp",
    "Floor": "floor",
    "HardSwish": "hard_swish",
    "Log": "log",
    "Neg": "negate",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Sin": "sin",
    "Sqrt": "sqrt",
    "Tanh": "tanh",
}
_BINARY = {
    "Add": "add",
    "Div": "divide",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "multiply",
    "PRelu": "prelu",
    "Sub": "subtract",
    "Sum": "add",
}
_REDUCTIONS: dict[str, Mode] = {"ReduceMax": "max", "ReduceMean": "mean", "ReduceMin": "min", "ReduceSum": "sum"}


@operator(*_UNARY)
def of_one(node: OnnxNode, value: Value) -> Value:
    return unary(_UNARY[node.operator], value)


@operator(*_BINARY, variables=ANY)
def of_several(node: OnnxNode, *values: Value) -> Value:
    return reduce(partial(binary, _BINARY[node.operator]), values)


@operator("Pow", variables=2)
def power(node: OnnxNode, base: Value, exponent: Value) -> Value:
    if base.spec.dtype != "float32" and exponent.spec.dtype == "float32":
        return cast(binary("power", cast(base, "float32"), exponent), base.spec.dtype)
    return binary("power", base, cast(exponent, base.spec.dtype))


@operator("Reciprocal")
def reciprocal(node: OnnxNode, value: Value) -> Value:
    return binary("divide", filled((), 1, value.spec.dtype), value)


@operator("LeakyRelu")
def leaky_relu(node: OnnxNode, value: Value, *, alpha: float = 0.01) -> Value:
    return unary("leaky_relu", value, alpha)


@operator("HardSigmoid")
def hard_sigmoid(node: OnnxNode, value: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return unary("hard_sigmoid", value, alpha, beta)


@operator("Gelu", approximate=("none", "tanh"))
def gelu(node: OnnxNode, value: Value, *, approximate: str = "none") -> Value:
    return unary("gelu" if approximate == "none" else "gelu_tanh", value)


@operator("Clip")
def clip(node: OnnxNode, value: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if value.spec.dtype != "float32":
        value = binary("maximum", value, low) if low else value
        return binary("minimum", value, high) if high else value
    least, most = low.known.item() if low else -inf, high.known.item() if high else inf
    return unary("clip", value, min(least, most), most)


@operator("Cast", to=STORED_TYPES)
def cast_to(node: OnnxNode, value: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two are for 8-bit floats."""
    return cast(value, COMPUTED_TYPES[STORED_TYPES[to]])


@operator("CastLike", variables=2)
def cast_like(node: OnnxNode, value: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(value, like.spec.dtype)


@operator(*_REDUCTIONS)
def reduce_axes(
    node: OnnxNode,
    value: Value,
    given: Value | None = None,
    *,
    axes: Sequence[int] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    named = integers(given, axes) or ([] if noop_with_empty_axes else range(value.rank))
    if not (reduced := sorted({axis_of(axis, value.rank) for axis in named})):
        return value
    kept = reduction(_REDUCTIONS[node.operator], value, reduced)
    return (
        kept if keepdims else reshape(kept, (length for axis, length in enumerate(value.shape) if axis not in reduced))
    )


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: OnnxNode, value: Value) -> Value:
    require(value.rank > 2, f"{value.spec} has no spatial axes")
    return reduction("mean" if node.operator == "GlobalAveragePool" else "max", value, range(2, value.rank))


def _rows(value: Value, axis: int) -> Value:
    """With the axes from this one on made one."""
    return reshape(value, (*value.shape[:axis], prod(value.shape[axis:])))


@operator("Softmax")
def softmax(node: OnnxNode, value: Value, *, axis: int | None = None) -> Value:
    flattens = node.opset < 13
    axis = axis_of((1 if flattens else -1) if axis is None else axis, value.rank)
    return reshape(apply(Reducing("softmax", axis, 1.0), _rows(value, axis) if flattens else value), value.shape)


@operator("LayerNormalization", variables=3, stash_type=(1,))
def layer_normalisation(
    node: OnnxNode,
    value: Value,
    scales: Value,
    biases: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    rows = _rows(value, axis := axis_of(axis, value.rank))
    normalised = apply(
        Reducing("layer_norm", axis, epsilon), rows, filled(rows.shape[-1:], 1), filled(rows.shape[-1:], 0)
    )
    result = binary("multiply", reshape(normalised, value.shape), scales)
    return binary("add", result, biases) if biases else result


@operator("BatchNormalization", training_mode=(0,))
def batch_normalisation(
    node: OnnxNode,
    value: Value,
    scales: Value,
    biases: Value,
    means: Value,
    variances: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Value:
    gains = binary("divide", scales, unary("sqrt", binary("add", variances, filled((), epsilon))))
    shifts = binary("subtract", biases, binary("multiply", means, gains))
    shape = (value.shape[1], *[1] * (value.rank - 2))
    return binary("add", binary("multiply", value, reshape(gains, shape)), reshape(shifts, shape))
