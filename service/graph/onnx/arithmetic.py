"""Operators on single elements."""

from functools import partial, reduce
from math import inf, nan

from ..expressions import binary, cast, compared, filled, number_like, reshape, scaled, unary, where
from ..layers import require
from ..values import Value
from .operator import ANY, OnnxNode, operator
from .types import COMPUTED_TYPES, STORED_TYPES

_MATHEMATICAL = "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Round", "Sin", "Sqrt", "Tanh"
_UNARY = {name: name.lower() for name in (*_MATHEMATICAL, "Mish", "Relu", "Sigmoid", "Softplus")}
_UNARY |= {"Abs": "absolute", "HardSwish": "hard_swish", "Neg": "negate"}
_BINARY = {
    "Add": "add",
    "And": "minimum",
    "Div": "divide",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "multiply",
    "Or": "maximum",
    "Sub": "subtract",
    "Sum": "add",
}


@operator(*_UNARY)
def of_one(node: OnnxNode, value: Value) -> Value:
    if "float" in value.spec.dtype:
        return unary(_UNARY[node.operator], value)
    require(node.operator in ("Abs", "Neg", "Relu"), f"it takes floats, and has {value.spec}")
    zero = number_like(value, 0)
    if node.operator == "Relu" or value.spec.dtype[0] == "u":
        return binary("maximum", value, zero)
    negated = binary("subtract", zero, value)
    return negated if node.operator == "Neg" else binary("maximum", value, negated)


@operator(*_BINARY, variables=ANY)
def of_several(node: OnnxNode, *values: Value) -> Value:
    return reduce(partial(binary, _BINARY[node.operator]), values)


@operator("Mean", variables=ANY)
def mean(*values: Value) -> Value:
    return binary("divide", reduce(partial(binary, "add"), values), number_like(values[0], len(values)))


@operator("PRelu", variables=2)
def prelu(value: Value, slope: Value) -> Value:
    if "float" in value.spec.dtype:
        if slope.is_constant and slope.spec.size == 1 and slope.rank <= value.rank and value.spec.dtype == "float32":
            return unary("leaky_relu", value, slope.known.item())
        return binary("prelu", value, slope)
    return where(compared("less", value, number_like(value, 0)), binary("multiply", value, slope), value)


@operator("Mod", variables=2, fmod=(0, 1))
def remainder(dividend: Value, divisor: Value, *, fmod: int = 0) -> Value:
    return binary("remainder" if fmod else "modulo", dividend, divisor)


@operator("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", variables=2)
def comparison(node: OnnxNode, left: Value, right: Value) -> Value:
    function = "equal" if node.operator == "Equal" else "less_equal" if "Or" in node.operator else "less"
    return compared(function, right, left) if "Greater" in node.operator else compared(function, left, right)


@operator("Not")
def negation(value: Value) -> Value:
    return compared("equal", value, filled((), False, "bool"))


@operator("Xor", variables=2)
def either(left: Value, right: Value) -> Value:
    return negation(compared("equal", left, right))


@operator("IsNaN")
def is_nan(value: Value) -> Value:
    return either(value, value)


@operator("IsInf")
def is_infinite(value: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    low = number_like(value, -inf if detect_negative else nan)
    high = number_like(value, inf if detect_positive else nan)
    return binary("maximum", compared("equal", value, low), compared("equal", value, high))


operator("Where", variables=3)(where)


@operator("Sign")
def sign(value: Value) -> Value:
    zero = number_like(value, 0)
    signs = where(compared("less", zero, value), number_like(value, 1), value)
    return signs if value.spec.dtype[0] == "u" else where(compared("less", value, zero), number_like(value, -1), signs)


@operator("Elu")
def elu(value: Value, *, alpha: float = 1.0) -> Value:
    return unary("elu", value, alpha)


@operator("Selu")
def selu(value: Value, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Value:
    return scaled(unary("elu", value, alpha), gamma)


@operator("Swish")
def swish(value: Value, *, alpha: float = 1.0) -> Value:
    return binary("multiply", value, unary("sigmoid", scaled(value, alpha)))


@operator("Pow", variables=2)
def power(base: Value, exponent: Value) -> Value:
    if base.spec.dtype != "float32" and exponent.spec.dtype == "float32":
        return cast(binary("power", cast(base, "float32"), exponent), base.spec.dtype)
    return binary("power", base, cast(exponent, base.spec.dtype))


@operator("Reciprocal")
def reciprocal(value: Value) -> Value:
    return binary("divide", filled((), 1, value.spec.dtype), value)


@operator("LeakyRelu")
def leaky_relu(value: Value, *, alpha: float = 0.01) -> Value:
    return unary("leaky_relu", value, alpha)


@operator("HardSigmoid")
def hard_sigmoid(value: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return unary("hard_sigmoid", value, alpha, beta)


@operator("Gelu", approximate=("none", "tanh"))
def gelu(value: Value, *, approximate: str = "none") -> Value:
    return unary("gelu" if approximate == "none" else "gelu_tanh", value)


@operator("Clip", variables=3)
def clip(value: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if value.spec.dtype != "float32" or not all(each.is_constant for each in (low, high) if each):
        value = binary("maximum", value, reshape(low, ())) if low else value
        return binary("minimum", value, reshape(high, ())) if high else value
    least, most = low.known.item() if low else -inf, high.known.item() if high else inf
    return unary("clip", value, min(least, most), most)


@operator("Cast", to=STORED_TYPES, also=("saturate", "round_mode"))
def cast_to(value: Value, *, to: int) -> Value:
    """Its other attributes are for 8-bit floats."""
    return cast(value, COMPUTED_TYPES[STORED_TYPES[to]])


@operator("CastLike", variables=2, also=("saturate", "round_mode"))
def cast_like(value: Value, like: Value) -> Value:
    return cast(value, like.spec.dtype)
