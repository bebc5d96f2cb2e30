"""Resizing, and sampling by a grid."""

from collections.abc import Callable
from functools import partial
from math import ceil, floor
from typing import get_args

import numpy as np

from ...kernels.network.grid_sample import Outside, Sampler, cubic_weights
from ...tensor import Array
from ..budget import spend
from ..expressions import axis_of, binary, cast, chosen_along, reduction, reshape, resized, where
from ..layers import Sampling, require, spliced
from ..values import Value, apply, constant
from .operator import Lengths, integers, operator

_Filter = Callable[[Array], Array]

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
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
)
_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}


def _positions(rule: str, length: int, count: int, scale: np.float32, region: Array) -> Array:
    """In float32, as other runtimes have them, so that positions on a tie fall the same way."""
    spend(64 * count)
    places, half, last = np.arange(count, dtype=np.float32), np.float32(0.5), np.float32(length - 1)
    positions: Array = places / scale if rule == "asymmetric" else (places + half) / scale
    if rule == "tf_crop_and_resize":
        start, end = region
        positions = start * last + places * (end - start) * last / np.float32(count - 1)
        return positions if count > 1 else np.full(1, half * (start + end) * last)
    if rule == "align_corners":
        return places * last / np.float32(max(count - 1, 1))
    if rule == "pytorch_half_pixel" and count == 1:
        return places
    if rule == "half_pixel_symmetric":
        positions += np.float32(length / 2 * (1 - count / (float(scale) * length)))
    return positions if rule in ("asymmetric", "tf_half_pixel_for_nn") else positions - half


def _along(axis: int, rank: int, values: Array) -> Value:
    return constant(values.reshape(*values.shape, *[1] * (rank - axis - 1)))


def _linear_weights(apart: Array) -> Array:
    return np.asarray(np.maximum(1 - apart, 0))


def _filtered(
    value: Value, axis: int, positions: Array, weigh: _Filter, width: int, narrowing: float, excludes_outside: bool
) -> Value:
    """Each place along the axis becomes a weighted mean of those within reach of its position."""
    length, reach = value.shape[axis], width / 2 / narrowing
    spend(64 * ceil(reach) * len(positions))
    places = np.floor(positions)[:, None] + np.arange(1 - ceil(reach), 1 + ceil(reach))
    inside = np.nan_to_num(places).clip(0, length - 1)
    weights = weigh(np.abs(places - positions[:, None]) * narrowing) * ((places == inside) | (not excludes_outside))
    shares = (weights / weights.sum(axis=1, keepdims=True)).astype(value.spec.dtype)
    taps = chosen_along(value, constant(inside.astype(np.int64)), axis)
    weighted = binary("multiply", taps, _along(axis, value.rank, shares))
    return reshape(reduction("sum", weighted, [axis + 1]), spliced(value.shape, axis, len(positions)))


@operator(
    "Resize",
    coordinate_transformation_mode=_COORDINATES,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
    mode=("nearest", "linear", "cubic"),
    nearest_mode=_ROUNDINGS,
)
def resize(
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
    stored = source.spec.dtype
    if stored in ("int8", "uint8") and mode != "cubic" and not antialias:
        # The cast back truncates, as ONNX Runtime does with levels.
        source = cast(source, "float32")
    rule, shape, dtype = coordinate_transformation_mode, np.array(source.shape), source.spec.dtype
    require(mode == "nearest" or "float" in dtype, f"only floats can be resized in the mode {mode}, and it has {dtype}")
    named = [axis_of(axis, source.rank) for axis in axes or range(source.rank)]
    counts, gains = shape.copy(), np.ones(source.rank, np.float32)
    regions = np.array([[0, 1]] * source.rank, np.float32)
    if rule == "tf_crop_and_resize" and region:
        regions[named] = region.known.reshape(2, -1).T
    if sizes and sizes.spec.size:
        counts[named] = integers(sizes)
        gains[:] = counts.astype(np.float32) / shape.astype(np.float32)
        if keep_aspect_ratio_policy != "stretch":
            gains[named] = (min if keep_aspect_ratio_policy == "not_larger" else max)(gains[named])
            counts[named] = [floor(gains[axis] * np.float32(shape[axis]) + 0.5) for axis in named]
    else:
        require(scales, "it needs scales or sizes")
        gains[named] = scales.known if scales else 1
        counts = (shape.astype(np.float32) * gains).astype(np.int64)
    positions = {}
    for axis, (length, count) in enumerate(zip(source.shape, counts.tolist(), strict=True)):
        if count != length or (length and gains[axis] != 1) or (regions[axis] != (0, 1)).any():
            require(length and 0 < count < 2**24, f"it cannot resize {source.spec} to {counts.tolist()}")
            positions[axis] = _positions(rule, length, count, gains[axis], regions[axis])
    sources = {
        axis: np.nan_to_num(_ROUNDINGS[nearest_mode](each) if mode == "nearest" else each)
        for axis, each in positions.items()
    }
    narrowings = {axis: min(float(gains[axis]), 1) if antialias and mode != "nearest" else 1 for axis in positions}

    value = source
    is_of_pixels = dtype == "float32" and source.rank == 4 and min(positions, default=0) > 1
    if is_of_pixels and mode != "cubic" and min(narrowings.values()) == 1:
        value, sources = resized(source, sources), {}
    weigh = partial(cubic_weights, slope=cubic_coeff_a) if mode == "cubic" else _linear_weights
    for axis, each in sources.items():
        if mode == "nearest":
            value = chosen_along(value, constant(each.clip(0, shape[axis] - 1).astype(np.int64)), axis)
        else:
            value = _filtered(value, axis, each, weigh, _TAPS[mode], narrowings[axis], bool(exclude_outside))
    for axis, each in positions.items() if rule == "tf_crop_and_resize" else ():
        is_inside = _along(axis, source.rank, (each >= 0) & (each <= shape[axis] - 1))
        value = where(is_inside, value, cast(constant(np.float32(extrapolation_value)), dtype))
    return cast(value, stored, is_exact=mode == "nearest" and rule != "tf_crop_and_resize")


@operator("GridSample", variables=2, mode=_TAPS, padding_mode=get_args(Outside))
def grid_sample(
    images: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: Outside = "zeros"
) -> Value:
    return apply(Sampling(Sampler(_TAPS[mode], padding_mode, bool(align_corners))), images, grid)
