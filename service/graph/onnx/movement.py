"""Operators that only move elements."""

from itertools import accumulate, pairwise
from math import prod

import numpy as np

from ...kernels.launch import ceiling
from ..budget import spend
from ..expressions import (
    axis_of,
    binary,
    broadcast,
    chosen_along,
    compared,
    filled,
    join,
    number_like,
    padded,
    places,
    reshape,
    resized,
    take,
    transpose,
    where,
    without,
)
from ..layers import require, spliced
from ..values import Value, constant
from .operator import ANY, Lengths, OnnxNode, integers, operator


@operator("Identity")
def identity(value: Value) -> Value:
    return value


@operator("Dropout", variables=2, outputs=2, also=("ratio", "seed"))
def dropout(value: Value, share: Value | None = None, training: Value | None = None) -> list[Value]:
    drops = training and training.known.any() and (share is None or share.known.any())
    require(not drops, "it is in training mode")
    return [value, filled(value.shape, True, "bool")]


@operator("Reshape")
def reshape_to(value: Value, shape: Value, *, allowzero: int = 0) -> Value:
    lengths = [value.shape[axis] if each == 0 and not allowzero else each for axis, each in enumerate(integers(shape))]
    if lengths.count(-1) == 1 and (others := -prod(lengths)) > 0:
        lengths[lengths.index(-1)] = value.spec.size // others
    elif lengths.count(-1) == 1 and not value.spec.size:
        # As in ONNX Runtime, the empty axes are left out on both sides.
        lengths[lengths.index(-1)] = prod(filter(None, value.shape)) // -prod(filter(None, lengths))
    return reshape(value, lengths)


@operator("Flatten")
def flatten(value: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == value.rank else axis_of(axis, value.rank)
    return reshape(value, (prod(value.shape[:axis]), prod(value.shape[axis:])))


@operator("Squeeze")
def squeeze(value: Value, given: Value | None = None, *, axes: Lengths = None) -> Value:
    named = integers(given, axes) or [axis for axis, length in enumerate(value.shape) if length == 1]
    return without(value, {axis_of(axis, value.rank) for axis in named})


@operator("Unsqueeze")
def unsqueeze(value: Value, given: Value | None = None, *, axes: Lengths = None) -> Value:
    named, shape = integers(given, axes), list(value.shape)
    for axis in sorted(axis_of(axis, value.rank + len(named)) for axis in named):
        shape.insert(axis, 1)
    return reshape(value, shape)


@operator("Transpose")
def transpose_axes(value: Value, *, perm: Lengths = None) -> Value:
    return transpose(value, reversed(range(value.rank)) if perm is None else perm)


@operator("Concat", variables=ANY)
def concat(*parts: Value, axis: int) -> Value:
    return join(parts, axis_of(axis, parts[0].rank))


@operator("Split", outputs=ANY, also=("num_outputs",))
def split_axis(
    node: OnnxNode, value: Value, given: Value | None = None, *, axis: int = 0, split: Lengths = None
) -> list[Value]:
    length, count = value.shape[axis := axis_of(axis, value.rank)], len(node.outputs)
    even = [min(ceiling(length, count) * (part + 1), length) for part in range(count)]
    ends = list(accumulate(integers(given, split))) or even
    fits = len(ends) == count and ends[-1] == length and ends == sorted(ends)
    require(fits, f"its parts do not make up {value.spec}")
    return [take(value, {axis: range(first, end)}) for first, end in pairwise((0, *ends))]


@operator("Slice")
def slice_axes(
    value: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    firsts, ranges = integers(starts), {}
    columns = integers(axes) or range(len(firsts)), firsts, integers(ends), integers(steps) or [1] * len(firsts)
    for axis, first, end, step in zip(*columns, strict=True):
        length = value.shape[axis_of(axis, value.rank)]
        # Unlike Python, ONNX starts a backward slice no lower than the first element.
        ranges[axis_of(axis, value.rank)] = range(length)[max(first, -length) : end : step]
    return take(value, ranges)


@operator("Expand")
def expand(value: Value, shape: Value) -> Value:
    return broadcast(value, np.broadcast_shapes(value.shape, tuple(integers(shape))))


@operator("Tile")
def tile(value: Value, repeats: Value) -> Value:
    for axis, (length, times) in enumerate(zip(value.shape, integers(repeats), strict=True)):
        if times != 1:
            before, after = prod(value.shape[:axis]), prod(value.shape[axis:])
            copies = broadcast(reshape(value, (before, 1, after)), (before, times, after))
            value = reshape(copies, spliced(value.shape, axis, times * length))
    return value


def _added(margins: dict[int, tuple[int, int]]) -> dict[int, tuple[int, int]]:
    return {axis: (max(first, 0), max(last, 0)) for axis, (first, last) in margins.items() if max(first, last) > 0}


@operator("Pad", mode=("constant", "edge", "reflect", "wrap"))
def pad(
    value: Value, pads: Value, filler: Value | None = None, axes: Value | None = None, *, mode: str = "constant"
) -> Value:
    named, given = integers(axes) or range(value.rank), integers(pads)
    ends = zip(named, given[: len(named)], given[len(named) :], strict=True)
    margins = {axis_of(axis, value.rank): (first, last) for axis, first, last in ends}
    if mode == "constant":
        value = padded(value, _added(margins), filler.known.item() if filler and filler.spec.size else 0)
    # A negative pad crops.
    kept = {axis: range(max(-first, 0), value.shape[axis] + min(last, 0)) for axis, (first, last) in margins.items()}
    require(all(each.start <= each.stop for each in kept.values()), f"it crops more than {value.spec} has")
    value = take(value, kept)
    sources = {}
    for axis, margin in _added(margins).items() if mode != "constant" else ():
        spend(32 * sum(margin))
        sources[axis] = np.pad(places(value.shape[axis]).known, margin, mode)  # type: ignore[call-overload]
    if value.rank == 4 and value.spec.dtype == "float32" and min(sources, default=0) > 1:
        return resized(value, sources)
    for axis, chosen in sources.items():
        value = chosen_along(value, constant(chosen), axis)
    return value


@operator("Trilu")
def triangle(value: Value, diagonal: Value | None = None, *, upper: int = 1) -> Value:
    rows = binary("add", places(value.shape[-2], 0, 2), reshape(diagonal, ()) if diagonal else filled((), 0, "int64"))
    columns = places(value.shape[-1], 1, 2)
    return where(compared("less_equal", *((rows, columns) if upper else (columns, rows))), value, number_like(value, 0))


@operator("DepthToSpace", mode=("DCR", "CRD"))
def depth_to_space(value: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    images, depth, height, width = value.shape
    channels, block = depth // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        moved = transpose(reshape(value, (images, *block, channels, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        moved = transpose(reshape(value, (images, channels, *block, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(moved, (images, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth", mode=("DCR", "CRD"))
def space_to_depth(value: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    images, channels, height, width = value.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = reshape(value, (images, channels, rows, blocksize, columns, blocksize))
    moved = transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return reshape(moved, (images, channels * blocksize**2, rows, columns))
