"""Convolutions, pools, resizing and matrix products."""

from collections.abc import Callable, Sequence

import numpy as np

from ...kernels.network.pool import PoolMode
from ...kernels.network.resize import neighbours
from ...kernels.network.window import Window
from ...kernels.variant import ceiling
from ...tensor import Array
from ..expressions import axis_of, binary, convolution, product, reshape, scaled, transpose
from ..layers import Pooling, Resizing, require
from ..values import Value, apply, constant
from .operator import OnnxNode, integers, operator

Lengths = Sequence[int] | None

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
# Kernels find positions with 32 bits.
_MAX_REACH = 2**15
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - np.float32(0.5)),
    "round_prefer_ceil": lambda positions: np.floor(positions + np.float32(0.5)),
    "floor": np.floor,
    "ceil": np.ceil,
}
_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
)


def _as_images(value: Value) -> Value:
    require(value.rank in (3, 4), f"it needs one or two spatial axes, and has {value.spec}")
    return reshape(value, (*value.shape[:2], *[1] * (4 - value.rank), *value.shape[2:]))


def _like(source: Value, images: Value) -> Value:
    return images if source.rank == 4 else reshape(images, (*images.shape[:2], images.shape[3]))


def _window(
    source: Value, size: Sequence[int], strides: Lengths, dilations: Lengths, pads: Lengths, auto_pad: str
) -> Window:
    count = source.rank - 2

    def pair(given: Lengths, least: int, what: str) -> tuple[int, int]:
        given = [least] * count if given is None else given
        fits = len(given) == count and all(least <= each < _MAX_REACH for each in given)
        require(fits, f"its {what}, {list(given)[:8]}, must be {count} numbers from {least} to {_MAX_REACH - 1}")
        return (given[0] if count == 2 else least), given[-1]

    window = Window(pair(size, 1, "window's sides"), pair(strides, 1, "strides"), pair(dilations, 1, "dilations"))
    require(max(map(window.reach, (0, 1))) < _MAX_REACH, f"its window must reach under {_MAX_REACH} pixels")
    if auto_pad == "VALID" or (auto_pad == "NOTSET" and pads is None):
        return window
    if auto_pad == "NOTSET" and pads is not None:
        return window._replace(before=pair(pads[:count], 0, "pads"), after=pair(pads[count:], 0, "pads"))
    totals = [
        max((ceiling(side, window.strides[axis]) - 1) * window.strides[axis] + window.reach(axis) - side, 0)
        for axis, side in enumerate(_as_images(source).shape[2:])
    ]
    less, more = (totals[0] // 2, totals[1] // 2), (ceiling(totals[0], 2), ceiling(totals[1], 2))
    return (
        window._replace(before=less, after=more)
        if auto_pad == "SAME_UPPER"
        else window._replace(before=more, after=less)
    )


@operator("Conv", auto_pad=_AUTO_PADS)
def conv(
    node: OnnxNode,
    source: Value,
    weights: Value,
    biases: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Lengths = None,
    group: int = 1,
    kernel_shape: Lengths = None,
    pads: Lengths = None,
    strides: Lengths = None,
) -> Value:
    images, size = _as_images(source), weights.shape[2:]
    require(tuple(kernel_shape or size) == size, f"its kernel_shape is not that of its weights, {weights.spec}")
    window = _window(source, size, strides, dilations, pads, auto_pad)
    return _like(source, convolution(images, _as_images(weights), biases, window, group))


@operator("MaxPool", "AveragePool", auto_pad=_AUTO_PADS)
def pool(
    node: OnnxNode,
    source: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Lengths = None,
    pads: Lengths = None,
    storage_order: int = 0,
    strides: Lengths = None,
) -> Value:
    """`storage_order` is of the indices, a second output that is refused."""
    images = _as_images(source)
    window = _window(source, kernel_shape, strides, dilations, pads, auto_pad)
    sides = list(window.sides(images.shape[2:]))
    for axis, side in enumerate(images.shape[2:] if ceil_mode else ()):
        stride, covered = window.strides[axis], side + window.before[axis]
        # A window may hang over the end, but may not start in the padding there.
        overhanging = ceiling(covered + window.after[axis] - window.reach(axis), stride) + 1
        sides[axis] = overhanging - ((overhanging - 1) * stride >= covered)
    mode: PoolMode = "max" if node.operator == "MaxPool" else "mean with padding" if count_include_pad else "mean"
    return _like(source, apply(Pooling(window, tuple(sides), mode), images))


def _positions(rule: str, length: int, count: int, scale: np.float32) -> Array:
    """In float32, as other runtimes have them, so that positions on a tie fall the same way."""
    places, half = np.arange(count, dtype=np.float32), np.float32(0.5)
    positions: Array = places / scale if rule == "asymmetric" else (places + half) / scale
    if rule == "align_corners":
        return places * np.float32(length - 1) / np.float32(max(count - 1, 1))
    if rule == "pytorch_half_pixel" and count == 1:
        return places
    if rule == "half_pixel_symmetric":
        positions += np.float32(length / 2 * (1 - count / (float(scale) * length)))
    return positions if rule in ("asymmetric", "tf_half_pixel_for_nn") else positions - half


@operator(
    "Resize",
    antialias=(0,),
    coordinate_transformation_mode=_COORDINATES,
    keep_aspect_ratio_policy=("stretch",),
    mode=("nearest", "linear"),
    nearest_mode=_ROUNDINGS,
)
def resize(
    node: OnnxNode,
    source: Value,
    region: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Lengths = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    """The region and the three attributes that are not used have no effect in these modes."""
    images, shape = _as_images(source), np.array(source.shape)
    named = [axis_of(axis, source.rank) for axis in axes or range(source.rank)]
    counts, gains = shape.copy(), np.ones(source.rank, np.float32)
    if sizes and sizes.spec.size:
        counts[named] = integers(sizes)
        gains[:] = counts.astype(np.float32) / shape.astype(np.float32)
    else:
        require(scales, "it needs scales or sizes")
        gains[named] = scales.known if scales else 1
        counts = (shape.astype(np.float32) * gains).astype(np.int64)
    require((gains[:2] == 1).all(), "only spatial axes can be resized")
    require(((counts > 0) & (counts < 2**24)).all(), f"it cannot resize {source.spec} to {counts.tolist()}")
    tables = [neighbours(np.zeros(1), 1)] * (4 - source.rank)
    for length, count, gain in zip(source.shape[2:], counts[2:].tolist(), gains[2:], strict=True):
        positions = np.arange(count) if gain == 1 else _positions(coordinate_transformation_mode, length, count, gain)
        tables.append(neighbours(_ROUNDINGS[nearest_mode](positions) if mode == "nearest" else positions, length))
    return _like(source, apply(Resizing(len(tables[0])), images, constant(np.concatenate(tables))))


@operator("MatMul", variables=2)
def matmul(node: OnnxNode, left: Value, right: Value) -> Value:
    return product(left, right)


@operator("Gemm", variables=3)
def gemm(
    node: OnnxNode,
    left: Value,
    right: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    left, right = (transpose(each, (1, 0) if turned else (0, 1)) for each, turned in ((left, transA), (right, transB)))
    result = scaled(product(left, right), alpha)
    return binary("add", result, scaled(addend, beta)) if addend and beta else result
