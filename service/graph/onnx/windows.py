"""Convolutions and pools."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from operator import index

from ...kernels.launch import ceiling
from ...kernels.network.pool import PoolMode
from ...kernels.network.window import Window
from ...tensor import TensorSpec
from ..expressions import (
    backwards,
    binary,
    broadcast,
    cast,
    convolution,
    join,
    padded,
    product,
    reshape,
    take,
    transpose,
)
from ..layers import CHANNELS_FIRST, Convolving, Pooling, require
from ..values import Value, apply
from .operator import Lengths, OnnxNode, operator

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
# The attributes that `_window` and `_size_of` read from the node.
WINDOW_ATTRIBUTES = ("dilations", "kernel_shape", "pads", "strides")
# Kernels find positions with 32 bits.
_MAX_REACH = 2**15


def _as_images(value: Value) -> Value:
    if value.rank == 4:
        return value
    require(value.rank == 3, f"it needs one or two spatial axes, and has {value.spec}")
    return reshape(value, (*value.shape[:2], 1, value.shape[2]))


def _like(source: Value, images: Value) -> Value:
    return images if source.rank == 4 else reshape(images, (*images.shape[:2], images.shape[3]))


@lru_cache(256)
def _stated_window(count: int, size: Lengths, strides: Lengths, dilations: Lengths, pads: Lengths) -> Window:
    """Along this many axes."""

    def pair(given: Lengths, least: int, what: str) -> tuple[int, int]:
        given = [least] * count if given is None else given
        fits = len(given) == count and all(least <= each < _MAX_REACH for each in given)
        require(fits, f"its {what}, {list(given)[:8]}, must be {count} numbers from {least} to {_MAX_REACH - 1}")
        return (given[0] if count == 2 else least), given[-1]

    window = Window(pair(size, 1, "window's sides"), pair(strides, 1, "strides"), pair(dilations, 1, "dilations"))
    require(max(map(window.reach, (0, 1))) < _MAX_REACH, f"its window must reach under {_MAX_REACH} pixels")
    if pads is None:
        return window
    return window._replace(before=pair(pads[:count], 0, "pads"), after=pair(pads[count:], 0, "pads"))


def _window(node: OnnxNode, source: Value, size: Sequence[int]) -> Window:
    """With no padding but what the node states."""
    given, auto_pad = node.attributes, node.attributes.get("auto_pad", "NOTSET")
    stated = size, given.get("strides"), given.get("dilations"), given.get("pads") if auto_pad == "NOTSET" else None
    # A float must be refused here, since the cache would take it for the equal integer.
    return _stated_window(source.rank - 2, *[None if each is None else tuple(map(index, each)) for each in stated])


def _auto_padded(node: OnnxNode, window: Window, images: Value) -> Window:
    if (auto_pad := node.attributes.get("auto_pad")) not in ("SAME_UPPER", "SAME_LOWER"):
        return window
    totals = [
        max((ceiling(side, window.strides[axis]) - 1) * window.strides[axis] + window.reach(axis) - side, 0)
        for axis, side in enumerate(images.shape[2:])
    ]
    less, more = (totals[0] // 2, totals[1] // 2), (ceiling(totals[0], 2), ceiling(totals[1], 2))
    before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    return window._replace(before=before, after=after)


def _size_of(node: OnnxNode, weights: Value) -> Sequence[int]:
    if (kernel_shape := node.attributes.get("kernel_shape")) and tuple(kernel_shape) != weights.shape[2:]:
        raise ValueError(f"its kernel_shape is not that of its weights, {weights.spec}")
    return weights.shape[2:]


def _convolved(images: Value, weights: Value, biases: Value | None, window: Window, groups: int) -> Value:
    if weights.is_constant and (biases is None or biases.is_constant):
        return convolution(images, weights, biases, window, groups)
    # Weights that the network works out cannot be packed beforehand, so they multiply a copy of each window.
    factors = TensorSpec(weights.spec.dtype, weights.shape[:1])
    count, channels, *sides = Convolving(window, groups).infer(images.spec, weights.spec, factors, factors).shape
    wide = padded(images, {2 + axis: (window.before[axis], window.after[axis]) for axis in (0, 1)})
    ranges = (
        [range(first, first + side * stride, stride) for first in range(0, size * dilation, dilation)]
        for side, size, stride, dilation in zip(sides, window.size, window.strides, window.dilations, strict=True)
    )
    taps = [take(wide, {2: rows, 3: columns}) for rows, columns in itertools.product(*ranges)]
    windows = join([reshape(tap, (count, images.shape[1], 1, prod(sides))) for tap in taps], 2)
    terms = prod(weights.shape[1:])
    rows = reshape(weights, (groups, channels // groups, terms))
    sums = reshape(product(rows, reshape(windows, (count, groups, terms, prod(sides)))), (count, channels, *sides))
    return binary("add", sums, reshape(biases, (channels, 1, 1))) if biases else sums


@operator("Conv", variables=3, auto_pad=AUTO_PADS, also=WINDOW_ATTRIBUTES)
def conv(node: OnnxNode, source: Value, weights: Value, biases: Value | None = None, *, group: int = 1) -> Value:
    images = _as_images(source)
    window = _auto_padded(node, _window(node, source, _size_of(node, weights)), images)
    return _like(source, _convolved(images, _as_images(weights), biases, window, group))


def _by_phase(weights: Value, window: Window, groups: int) -> Value:
    """A transposed convolution's weights, as those of a plain one that has channels for each place within a stride."""
    for axis, (size, stride, dilation) in enumerate(zip(window.size, window.strides, window.dilations, strict=True), 2):
        before, after = weights.shape[:axis], weights.shape[axis + 1 :]
        apart = padded(reshape(weights, (*before, size, 1, *after)), {axis + 1: (0, dilation - 1)})
        reach = window.reach(axis - 2)
        weights = take(reshape(apart, (*before, size * dilation, *after)), {axis: range(reach)})
        weights = padded(weights, {axis: (0, -reach % stride)})
    (depth, channels, height, width), (down, across) = weights.shape, window.strides
    taps = reshape(weights, (groups, depth // groups, channels, height // down, down, width // across, across))
    turned = transpose(backwards(taps, 3, 5), (0, 4, 6, 2, 1, 3, 5))
    return reshape(turned, (prod(turned.shape[:4]), *turned.shape[4:]))


@operator("ConvTranspose", variables=3, auto_pad=AUTO_PADS, also=WINDOW_ATTRIBUTES)
def conv_transpose(
    node: OnnxNode,
    source: Value,
    weights: Value,
    biases: Value | None = None,
    *,
    group: int = 1,
    output_padding: Lengths = None,
    output_shape: Lengths = None,
) -> Value:
    images, spatial, auto_pad = _as_images(source), source.rank - 2, node.attributes.get("auto_pad", "NOTSET")
    window = _window(node, source, _size_of(node, weights))
    extras, wanted = [0, 0, *(output_padding or ())][-2:], [1, *(output_shape or ())[-spatial:]][-2:]
    phases, kept, before, after = _by_phase(_as_images(weights), window, group), {}, [], []
    for axis, (side, stride) in enumerate(zip(images.shape[2:], window.strides, strict=True)):
        whole = (side - 1) * stride + window.reach(axis) + extras[axis]
        first, length = window.before[axis], whole - window.before[axis] - window.after[axis]
        if output_shape or auto_pad.startswith("SAME"):
            length = wanted[axis] if output_shape else side * stride
            first = (max(whole - length, 0) + (auto_pad != "SAME_UPPER")) // 2
        require(length > 0, f"its pads leave nothing of {source.spec}")
        skipped = min(first // stride, phases.shape[2 + axis] - 1)
        before.append(phases.shape[2 + axis] - 1 - skipped)
        after.append(max(ceiling(first + length, stride) - side, 0))
        kept[2 + axis] = range(first - skipped * stride, first - skipped * stride + length)
    channels, strided = weights.shape[1], window.strides
    if biases:
        copies = broadcast(reshape(biases, (group, 1, channels)), (group, prod(strided), channels))
        biases = reshape(copies, phases.shape[:1])
    plain = Window((phases.shape[2], phases.shape[3]), before=(before[0], before[1]), after=(after[0], after[1]))
    count, _, height, width = (sums := _convolved(images, phases, biases, plain, group)).shape
    pixels = transpose(reshape(sums, (count, group, *strided, channels, height, width)), (0, 5, 2, 6, 3, 1, 4))
    pixels = reshape(pixels, (count, height * strided[0], width * strided[1], group * channels))
    return _like(source, take(transpose(pixels, CHANNELS_FIRST), kept))


@operator("MaxPool", "AveragePool", auto_pad=AUTO_PADS, also=(*WINDOW_ATTRIBUTES, "storage_order"))
def pool(
    node: OnnxNode, source: Value, *, kernel_shape: Sequence[int], ceil_mode: int = 0, count_include_pad: int = 0
) -> Value:
    """`storage_order` is of the indices, a second output that is refused."""
    images = cast(_as_images(source), "float32" if source.spec.width == 1 else source.spec.dtype)
    window = _auto_padded(node, _window(node, source, kernel_shape), images)
    sides = list(window.sides(images.shape[2:]))
    for axis, side in enumerate(images.shape[2:] if ceil_mode else ()):
        stride, covered = window.strides[axis], side + window.before[axis]
        # A window may hang over the end, but may not start in the padding there.
        overhanging = ceiling(covered + window.after[axis] - window.reach(axis), stride) + 1
        sides[axis] = overhanging - ((overhanging - 1) * stride >= covered)
    mode: PoolMode = "max" if node.operator == "MaxPool" else "mean with padding" if count_include_pad else "mean"
    return _like(source, cast(apply(Pooling(window, tuple(sides), mode), images), source.spec.dtype, mode == "max"))
