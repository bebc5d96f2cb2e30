"""Operators that only move elements."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from ...kernels.variant import ceiling
from ...tensor import TensorSpec
from ..expressions import axis_of, broadcast, join, reshape, take, transpose
from ..layers import Padding, require
from ..values import Value, apply, constant
from .operator import ANY, OnnxNode, integers, operator

Lengths = Sequence[int] | None


@operator("Identity")
def identity(node: OnnxNode, value: Value) -> Value:
    return value


@operator("Dropout")
def dropout(
    node: OnnxNode,
    value: Value,
    share: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> Value:
    require(not (training and training.known.any()), "it is in training mode")
    return value


@operator("Reshape")
def reshape_to(node: OnnxNode, value: Value, shape: Value, *, allowzero: int = 0) -> Value:
    lengths = [
        value.shape[axis] if each == 0 and not allowzero else each for axis, each in enumerate(integers(shape) or ())
    ]
    if lengths.count(-1) == 1 and (others := -prod(lengths)) > 0:
        lengths[lengths.index(-1)] = value.spec.size // others
    return reshape(value, lengths)


@operator("Flatten")
def flatten(node: OnnxNode, value: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == value.rank else axis_of(axis, value.rank)
    return reshape(value, (prod(value.shape[:axis]), prod(value.shape[axis:])))


@operator("Squeeze")
def squeeze(node: OnnxNode, value: Value, given: Value | None = None, *, axes: Lengths = None) -> Value:
    named = integers(given, axes) or [axis for axis, length in enumerate(value.shape) if length == 1]
    gone = {axis_of(axis, value.rank) for axis in named}
    return reshape(value, (length for axis, length in enumerate(value.shape) if axis not in gone))


@operator("Unsqueeze")
def unsqueeze(node: OnnxNode, value: Value, given: Value | None = None, *, axes: Lengths = None) -> Value:
    named, shape = integers(given, axes) or [], list(value.shape)
    for axis in sorted(axis_of(axis, value.rank + len(named)) for axis in named):
        shape.insert(axis, 1)
    return reshape(value, shape)


@operator("Transpose")
def transpose_axes(node: OnnxNode, value: Value, *, perm: Lengths = None) -> Value:
    return transpose(value, reversed(range(value.rank)) if perm is None else perm)


@operator("Concat", variables=ANY)
def concat(node: OnnxNode, *parts: Value, axis: int) -> Value:
    return join(parts, axis_of(axis, parts[0].rank))


@operator("Split", outputs=ANY)
def split_axis(
    node: OnnxNode,
    value: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: Lengths = None,
    num_outputs: int = 0,
) -> list[Value]:
    length, count = value.shape[axis := axis_of(axis, value.rank)], len(node.outputs)
    lengths = integers(given, split)
    ends = (
        [min(ceiling(length, count) * (part + 1), length) for part in range(count)]
        if not lengths
        else list(accumulate(lengths))
    )
    require(
        len(ends) == count and ends[-1] == length and ends == sorted(ends), f"its parts do not make up {value.spec}"
    )
    return [take(value, {axis: range(first, end)}) for first, end in pairwise((0, *ends))]


@operator("Slice")
def slice_axes(
    node: OnnxNode, value: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    firsts, ranges = integers(starts) or [], {}
    columns = integers(axes) or range(len(firsts)), firsts, integers(ends) or [], integers(steps) or [1] * len(firsts)
    for axis, first, end, step in zip(*columns, strict=True):
        length = value.shape[axis]
        # Unlike Python, ONNX starts a backward slice no lower than the first element.
        ranges[axis_of(axis, value.rank)] = range(length)[max(first, -length) : end : step]
    return take(value, ranges)


@operator("Gather")
def gather(node: OnnxNode, value: Value, indices: Value, *, axis: int = 0) -> Value:
    length, places = value.shape[axis := axis_of(axis, value.rank)], indices.known.reshape(-1).astype(np.int64)
    require(((places >= -length) & (places < length)).all(), f"an index is outside axis {axis} of {value.spec}")
    shape = (*value.shape[:axis], *indices.shape, *value.shape[axis + 1 :])
    if value.array is not None:
        TensorSpec(value.spec.dtype, shape).require_within_limits("Its result")
        return constant(value.array.take(places, axis).reshape(shape))
    places %= length
    step = int(places[1] - places[0]) if len(places) > 1 else 1
    require(len(places) and step and (np.diff(places) == step).all(), "its indices must be evenly spaced")
    return reshape(take(value, {axis: range(int(places[0]), int(places[-1]) + step, step)}), shape)


@operator("Expand")
def expand(node: OnnxNode, value: Value, shape: Value) -> Value:
    return broadcast(value, np.broadcast_shapes(value.shape, tuple(integers(shape) or ())))


@operator("Tile")
def tile(node: OnnxNode, value: Value, repeats: Value) -> Value:
    for axis, (length, times) in enumerate(zip(value.shape, integers(repeats) or (), strict=True)):
        if times != 1:
            before, after = prod(value.shape[:axis]), prod(value.shape[axis:])
            copies = broadcast(reshape(value, (before, 1, after)), (before, times, after))
            value = reshape(copies, (*value.shape[:axis], times * length, *value.shape[axis + 1 :]))
    return value


@operator("Pad", mode=("constant",))
def pad(
    node: OnnxNode,
    value: Value,
    pads: Value,
    filler: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    named, given = integers(axes) or range(value.rank), integers(pads) or []
    before, after = [0] * value.rank, [0] * value.rank
    for axis, first, last in zip(named, given[: len(named)], given[len(named) :], strict=True):
        before[axis], after[axis] = first, last
    # A negative pad crops.
    value = take(
        value,
        {axis: range(max(-before[axis], 0), length + min(after[axis], 0)) for axis, length in enumerate(value.shape)},
    )
    margins = [tuple(max(each, 0) for each in side) for side in (before, after)]
    number = filler.known.item() if filler and filler.spec.size else 0
    return apply(Padding(margins[0], margins[1], number), value) if any(map(any, margins)) else value


@operator("DepthToSpace", mode=("DCR", "CRD"))
def depth_to_space(node: OnnxNode, value: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    images, depth, height, width = value.shape
    channels, block = depth // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        moved = transpose(reshape(value, (images, *block, channels, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        moved = transpose(reshape(value, (images, channels, *block, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(moved, (images, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(node: OnnxNode, value: Value, *, blocksize: int) -> Value:
    images, channels, height, width = value.shape
    rows, columns = height // blocksize, width // blocksize
    moved = transpose(reshape(value, (images, channels, rows, blocksize, columns, blocksize)), (0, 3, 5, 1, 2, 4))
    return reshape(moved, (images, channels * blocksize**2, rows, columns))
