"""The functions of single elements, in the order of activation.cl's and elementwise.cl's numbers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...tensor import Array


def _erf(values: Array) -> Array:
    """NumPy has none. A table of Python's is within 1e-8."""
    points = np.linspace(0, 4.5, 2**14)
    return np.asarray(np.copysign(np.interp(np.abs(values), points, list(map(math.erf, points))), values))


def _logistic(values: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-values)))


def _quotient(left: Array, right: Array) -> Array:
    """Integers are truncated, as in C."""
    return np.asarray(left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right)


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.asarray(np.power(base, exponent))
    return np.where(exponent < 0, (np.abs(base) == 1) * base ** (exponent % 2), base ** np.maximum(exponent, 0))


_Unary = Callable[[Array, float, float], Array]

# Those that a convolution can end with.
ACTIVATIONS: dict[str, _Unary] = {
    "identity": lambda x, alpha, beta: x,
    "relu": lambda x, alpha, beta: np.maximum(x, 0),
    "clip": lambda x, alpha, beta: np.clip(x, alpha, beta),
    "leaky_relu": lambda x, alpha, beta: np.where(x < 0, alpha * x, x),
    "sigmoid": lambda x, alpha, beta: _logistic(x),
    "silu": lambda x, alpha, beta: x * _logistic(x),
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "hard_swish": lambda x, alpha, beta: x * np.clip(x / 6 + 0.5, 0, 1),
    "gelu": lambda x, alpha, beta: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x, alpha, beta: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "mish": lambda x, alpha, beta: x * np.tanh(np.logaddexp(0, x)),
}
_OTHERS: dict[str, Callable[[Array], Array]] = {
    "negate": np.negative,
    "absolute": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "erf": _erf,
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "softplus": lambda x: np.logaddexp(0, x),
}
_TUNED: dict[str, _Unary] = {
    "elu": lambda x, alpha, beta: np.where(x < 0, alpha * np.expm1(x), x),
    # To the nearest of 256 multiples of alpha, from beta times it upwards. Adding 0 takes the sign from a zero.
    # No convolution may end with it: its sums would round otherwise than NumPy's, and fail its check.
    "quantise": lambda x, alpha, beta: (np.rint(np.clip(x / alpha, beta, beta + 255)) + 0.0) * alpha,
}
_WITH_NUMBERS = ACTIVATIONS | _TUNED
BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _quotient,
    "power": _power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "modulo": np.mod,
    "remainder": np.fmod,
}
CODES = {name: code for code, name in enumerate((*ACTIVATIONS, *_OTHERS, *_TUNED, *BINARY))}
_SLOW = {"sin": 8, "cos": 8, "softplus": 4, "log": 4, "power": 25, "modulo": 70, "remainder": 70}


def worst_nanoseconds(name: str) -> float:
    """For one element on one core."""
    return _SLOW.get(name, 1)


class Function(NamedTuple):
    name: str = "identity"
    alpha: float = 0.0
    beta: float = 0.0
    # A binary one's other operand is a tensor, or else `alpha`. It comes second, unless the function is reversed.
    has_tensor: bool = False
    is_reversed: bool = False

    def apply(self, values: Array, other: Array | None = None) -> Array:
        with np.errstate(all="ignore"):
            if self.name in BINARY:
                other = np.array(self.alpha, values.dtype) if other is None else other
                left, right = (other, values) if self.is_reversed else (values, other)
                return np.asarray(BINARY[self.name](left, right), left.dtype)
            if self.name in _OTHERS:
                return np.asarray(_OTHERS[self.name](values), values.dtype)
            return np.asarray(_WITH_NUMBERS[self.name](values, self.alpha, self.beta), values.dtype)


IDENTITY = Function()
