"""Short ways to write layers, which leave out those that would do nothing."""

from collections.abc import Iterable, Sequence
from math import prod

import numpy as np

from ..kernels.network.functions import Function
from ..kernels.network.reduction import Mode
from ..kernels.network.window import Window
from ..tensor import DTYPES
from .layers import (
    Broadcasting,
    Casting,
    Chain,
    Convolving,
    Joining,
    Multiplying,
    Reducing,
    Reshaping,
    Slicing,
    Transposing,
    require,
)
from .values import Value, apply, constant

_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "power": 1}


def filled(shape: Sequence[int], number: float, dtype: str = "float32") -> Value:
    return broadcast(constant(np.array(number, DTYPES[dtype])), shape)


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"it names axis {axis} of a tensor that has {rank}")
    return axis % rank


def reshape(value: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    if isinstance(value.layer, Reshaping):
        value = value.inputs[0]
    return value if shape == value.shape else apply(Reshaping(shape), value)


def transpose(value: Value, order: Iterable[int]) -> Value:
    order = tuple(order)
    return value if order == tuple(range(value.rank)) else apply(Transposing(order), value)


def broadcast(value: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return value if shape == value.shape else apply(Broadcasting(shape), value)


def take(value: Value, ranges: dict[int, range]) -> Value:
    whole = tuple(map(range, value.shape))
    taken = tuple(ranges.get(axis, each) for axis, each in enumerate(whole))
    return value if taken == whole else apply(Slicing(taken), value)


def join(parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if part.shape[axis]] or parts
    return parts[0] if len(parts) == 1 else apply(Joining(axis), *parts)


def cast(value: Value, dtype: str) -> Value:
    return value if dtype == value.spec.dtype else apply(Casting(dtype), value)


def unary(name: str, value: Value, alpha: float = 0.0, beta: float = 0.0) -> Value:
    return apply(Chain((Function(name, float(alpha), float(beta)),)), value)


def binary(name: str, left: Value, right: Value) -> Value:
    """The operand that has the result's shape comes first in the chain, and one number becomes an argument."""
    shape = Chain(()).infer(left.spec, right.spec).shape
    is_reversed = not right.is_constant and (left.is_constant or left.shape != shape)
    own, other = (right, left) if is_reversed else (left, right)
    is_reversed &= name not in ("add", "multiply", "maximum", "minimum")
    if other.array is not None and not own.is_constant and own.shape == shape and other.spec.size:
        if not is_reversed and name in _NEUTRAL and (other.array == _NEUTRAL[name]).all():
            return own
        if other.spec.size == 1 and own.spec.dtype == "float32":
            if (name, other.array.item(), is_reversed) == ("power", 2, False):
                return binary("multiply", own, own)
            return apply(Chain((Function(name, other.array.item(), is_reversed=is_reversed),)), own)
    return apply(Chain((Function(name, has_tensor=True, is_reversed=is_reversed),)), own, other)


def scaled(value: Value, number: float) -> Value:
    return value if number == 1 else binary("multiply", value, filled((), number, value.spec.dtype))


def convolution(source: Value, weights: Value, biases: Value | None, window: Window | None, groups: int = 1) -> Value:
    require(weights.is_constant and (biases is None or biases.is_constant), "its weights and biases must be constants")
    channels = weights.shape[:1]
    return apply(Convolving(window, groups), source, weights, filled(channels, 1), biases or filled(channels, 0))


def product(left: Value, right: Value) -> Value:
    """As NumPy's `matmul`."""
    require(left.rank and right.rank, "a scalar is not a matrix")
    if right.rank == 1:
        return reshape(product(left, reshape(right, (*right.shape, 1))), left.shape[:-1])
    if left.rank == 1:
        return reshape(product(reshape(left, (1, *left.shape)), right), (*right.shape[:-2], right.shape[-1]))
    if right.is_constant and not left.is_constant and right.rank == 2 and right.spec.size:
        return convolution(left, reshape(transpose(right, (1, 0)), (*right.shape[::-1], 1, 1)), None, None)
    return apply(Multiplying(), left, right)


def reduction(mode: Mode, value: Value, axes: Sequence[int]) -> Value:
    """It keeps its axes."""
    if len(axes) == 1:
        return apply(Reducing(mode, axes[0]), value)
    others = [axis for axis in range(value.rank) if axis not in axes]
    rows = (*(value.shape[axis] for axis in others), prod(value.shape[axis] for axis in axes))
    reduced = apply(Reducing(mode, len(others)), reshape(transpose(value, (*others, *sorted(axes))), rows))
    return reshape(reduced, (1 if axis in axes else length for axis, length in enumerate(value.shape)))
