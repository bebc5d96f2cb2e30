"""Short ways to write layers, which leave out those that would do nothing."""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from math import inf, prod
from typing import Literal

import numpy as np

from ..kernels.network.functions import Function
from ..kernels.network.reduction import Mode
from ..kernels.network.resize import neighbours
from ..kernels.network.window import Window
from ..scalars import integer_range
from ..tensor import DTYPES, Array, TensorSpec
from . import layers
from .budget import spend
from .layers import require, spliced
from .typed_layers import Combining, Gathering, Scanning
from .values import Value, apply, constant

_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "power": 1}


@lru_cache(256)
def _repeated(element: bytes, spec: TensorSpec) -> tuple[Array, bytes]:
    """With its key. It takes the memory of one element."""
    spec.require_within_limits("Its result")
    array = np.broadcast_to(np.frombuffer(element, DTYPES[spec.dtype]).reshape(()), spec.shape)
    return array, sha256(f"{TensorSpec.of(array)} of ".encode() + element).digest()


def filled(shape: Sequence[int], number: float, dtype: str = "float32") -> Value:
    array, key = _repeated(np.array(number, DTYPES[dtype]).tobytes(), TensorSpec(dtype, tuple(shape)))
    spend(array.size)
    return constant(array, key)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"it names axis {axis} of a tensor that has {rank}")
    return axis % rank


def reshape(value: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    if isinstance(value.layer, layers.Reshaping):
        value = value.inputs[0]
    return value if shape == value.shape else apply(layers.Reshaping(shape), value)


def without(value: Value, axes: Container[int]) -> Value:
    """Of axes whose length is 1."""
    return reshape(value, (length for axis, length in enumerate(value.shape) if axis not in axes))


def transpose(value: Value, order: Iterable[int]) -> Value:
    order = tuple(order)
    return value if order == tuple(range(value.rank)) else apply(layers.Transposing(order), value)


def broadcast(value: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return value if shape == value.shape else apply(layers.Broadcasting(shape), value)


def take(value: Value, ranges: dict[int, range]) -> Value:
    whole = tuple(map(range, value.shape))
    taken = tuple(ranges.get(axis, each) for axis, each in enumerate(whole))
    return value if taken == whole else apply(layers.Slicing(taken), value)


def join(parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if part.shape[axis]] or parts
    return parts[0] if len(parts) == 1 else apply(layers.Joining(axis), *parts)


def cast(value: Value, dtype: str, is_exact: bool = False) -> Value:
    if isinstance(value.layer, layers.Casting) and value.layer.is_exact and value.inputs[0].spec.dtype == dtype:
        return value.inputs[0]
    return value if dtype == value.spec.dtype else apply(layers.Casting(dtype, is_exact), value)


def moved_last(value: Value, *axes: int) -> Value:
    return transpose(value, (*(axis for axis in range(value.rank) if axis not in axes), *axes))


def backwards(value: Value, *axes: int) -> Value:
    return take(value, {axis: range(value.shape[axis])[::-1] for axis in axes})


def padded(value: Value, margins: dict[int, tuple[int, int]], filler: float = 0) -> Value:
    before, after = (tuple(margins.get(axis, (0, 0))[side] for axis in range(value.rank)) for side in (0, 1))
    return apply(layers.Padding(before, after, filler), value) if any(before + after) else value


def places(length: int, axis: int = 0, rank: int = 1) -> Value:
    """0, 1, 2 and so on, along one axis."""
    spend(8 * length)
    return constant(np.arange(length).reshape([length if each == axis else 1 for each in range(rank)]))


def gathered(source: Value, tuples: Value) -> Value:
    return apply(Gathering(), source, tuples)


def chosen_along(value: Value, indices: Value, axis: int) -> Value:
    """As NumPy's `take`."""
    before, length, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
    if not axis and isinstance(value.layer, layers.Reshaping) and value.inputs[0].shape == (1, *value.shape):
        # PyTorch flattens a batch to choose one token of each row. With its axis kept, requests can run as a batch.
        source = moved_last(value.inputs[0], 1)
    else:
        source = reshape(moved_last(value, axis), (*before, 1, *after, length))
    found = gathered(source, reshape(indices, (*[1] * axis, indices.spec.size, *[1] * len(after), 1)))
    return reshape(found, (*before, *indices.shape, *after))


def elements_along(value: Value, indices: Value, axis: int) -> Value:
    """As NumPy's `take_along_axis`, where the indices may be shorter along the other axes."""
    require(indices.rank == value.rank, f"its indices, {indices.spec}, must have the rank of {value.spec}")
    value = take(value, {other: range(length) for other, length in enumerate(indices.shape) if other != axis})
    shape = (*spliced(value.shape, axis, 1), value.shape[axis])
    return gathered(reshape(moved_last(value, axis), shape), reshape(indices, (*indices.shape, 1)))


def resized(images: Value, positions: Mapping[int, Array]) -> Value:
    """Bilinearly, from where the rows (axis 2) or the columns (axis 3) are to be read."""
    sides = {axis: images.shape[axis] for axis in (2, 3)}
    rows, columns = (neighbours(positions.get(axis, np.arange(side)), side) for axis, side in sides.items())
    return apply(layers.Resizing(len(rows)), images, constant(np.concatenate([rows, columns])))


def compared(function: str, left: Value, right: Value) -> Value:
    return apply(Combining(function), left, right)


def where(condition: Value, chosen: Value, other: Value) -> Value:
    if condition.array is not None and (chosen.layer or other.layer):
        shape = Combining("where").infer(chosen.spec, other.spec, condition.spec).shape
        spend(condition.spec.size)
        # Exporters mask attention even where the mask hides nothing.
        if condition.array.all() or not condition.array.any():
            return broadcast(chosen if condition.array.any() else other, shape)
    return apply(Combining("where"), chosen, other, condition)


def number_like(value: Value, number: float) -> Value:
    return filled((), number, value.spec.dtype)


def unary(name: str, value: Value, alpha: float = 0.0, beta: float = 0.0) -> Value:
    return apply(layers.Chain((Function(name, float(alpha), float(beta)),)), value)


def binary(name: str, left: Value, right: Value) -> Value:
    """The operand that has the result's shape comes first in the chain, and one number becomes an argument."""
    shape = layers.Chain(()).infer(left.spec, right.spec).shape
    if "float" not in left.spec.dtype:
        return apply(Combining(name), left, right)
    is_reversed = not right.is_constant and (left.is_constant or left.shape != shape)
    own, other = (right, left) if is_reversed else (left, right)
    is_reversed &= name not in ("add", "multiply", "maximum", "minimum")
    if other.array is not None and not own.is_constant and own.shape == shape and other.spec.size:
        spend(other.spec.size)
        if not is_reversed and name in _NEUTRAL and (other.array == _NEUTRAL[name]).all():
            return own
        if other.spec.size == 1 and own.spec.dtype == "float32":
            if (name, other.array.item(), is_reversed) == ("power", 2, False):
                return binary("multiply", own, own)
            return apply(layers.Chain((Function(name, other.array.item(), is_reversed=is_reversed),)), own)
    return apply(layers.Chain((Function(name, has_tensor=True, is_reversed=is_reversed),)), own, other)


def scaled(value: Value, number: float) -> Value:
    return value if number == 1 else binary("multiply", value, filled((), number, value.spec.dtype))


def convolution(source: Value, weights: Value, biases: Value | None, window: Window | None, groups: int = 1) -> Value:
    """For constant weights and biases."""
    channels = weights.shape[:1]
    return apply(layers.Convolving(window, groups), source, weights, filled(channels, 1), biases or filled(channels, 0))


def product(left: Value, right: Value) -> Value:
    """As NumPy's `matmul`."""
    require(left.rank and right.rank, "a scalar is not a matrix")
    if right.rank == 1:
        return reshape(product(left, reshape(right, (*right.shape, 1))), left.shape[:-1])
    if left.rank == 1:
        return reshape(product(reshape(left, (1, *left.shape)), right), (*right.shape[:-2], right.shape[-1]))
    if not left.shape[-1]:
        return filled(layers.Multiplying().infer(left.spec, right.spec).shape, 0, left.spec.dtype)
    if right.is_constant and not left.is_constant and right.rank == 2 and right.spec.size:
        return convolution(left, reshape(transpose(right, (1, 0)), (*right.shape[::-1], 1, 1)), None, None)
    return apply(layers.Multiplying(), left, right)


def reduction(mode: Mode | Literal["product"], value: Value, axes: Sequence[int]) -> Value:
    """It keeps its axes."""
    dtype, count = value.spec.dtype, prod(value.shape[axis] for axis in axes)
    kept = [1 if axis in axes else length for axis, length in enumerate(value.shape)]
    if not count:
        least, most = (-inf, inf) if "float" in dtype else integer_range(dtype)
        return filled(kept, {"max": least, "min": most, "product": 1}.get(mode, 0), dtype)
    if len(axes) != 1:
        others = (length for axis, length in enumerate(value.shape) if axis not in axes)
        rows = reshape(moved_last(value, *sorted(axes)), (*others, count))
        return reshape(reduction(mode, rows, [rows.rank - 1]), kept)
    if "float" in dtype and mode != "product":
        return apply(layers.Reducing(mode, axes[0]), value)
    function = {"max": "maximum", "min": "minimum", "product": "multiply"}.get(mode, "add")
    found = apply(Scanning(axes[0], function, "last"), value)
    return binary("divide", found, number_like(found, count)) if mode == "mean" else found
