"""A network's map of its input, and where a photograph's pixels lie on it.

The photograph's size is data and not a shape, so that one plan and one batch serve many sizes.
"""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from ...fields import Flag
from ...tensor import Array, Shape
from ..launch import pack
from ..primitive import Input, Layout, Parameters, Specs, wrong_shape
from .values import MAX_SIDE

# As in maps.cl.
PARTS = 256
MAX_PICTURE_PIXELS = 2**26
GEOMETRY = Input("geometry", "[B, 2, 4]: what `geometry_of` gives for each image.", ("float32",))


class Planes(NamedTuple):
    """Of one image."""

    channels: int
    height: int
    width: int
    channel_stride: int
    cell_stride: int

    @classmethod
    def of(cls, shape: Shape, layout: str) -> "Planes":
        """A tensor of rank 2 or 3 has one channel."""
        if len(shape) == 4 and layout == "nhwc":
            return cls(shape[3], shape[1], shape[2], 1, shape[3])
        return cls(shape[1] if len(shape) == 4 else 1, shape[-2], shape[-1], shape[-2] * shape[-1], 1)

    def of_each_image(self, tensor: Array) -> Array:
        """In NumPy: [B, C, h, w]."""
        if self.cell_stride == 1:
            return tensor.reshape(-1, *self[:3])
        return tensor.reshape(-1, self.height, self.width, self.channels).transpose(0, 3, 1, 2)


def planes_of(specs: Specs, name: str, layout: str, images: int) -> Planes:
    spec = specs[name]
    planes = Planes.of(spec.shape, layout) if 2 <= len(spec.shape) <= 4 and spec.size else None
    if planes is None or spec.size != images * planes.channels * planes.height * planes.width:
        raise wrong_shape(name, spec.shape, "it must have one map for each image")
    return planes


class MapParameters(Parameters):
    capacity: int = Field(ge=1, le=MAX_PICTURE_PIXELS, description="The pixels that each image's output has room for.")
    layout: Layout = "nchw"
    align_corners: Flag = Field(False, description="As in PyTorch's `interpolate`.")

    def packed(self, images: int, planes: Planes) -> bytes:
        """The fields of `Map` in maps.cl."""
        return pack(images, *planes, self.capacity, self.align_corners)

    def axes(self, geometry: Array, planes: Planes) -> tuple["Axis", "Axis"]:
        """In NumPy: down and across, for one image."""
        across = Axis.of(geometry[1], planes.width, self.capacity, self.align_corners)
        return Axis.of(geometry[0], planes.height, self.capacity // len(across.positions), self.align_corners), across


def geometry_of(sides: Shape, spans: list[tuple[float, float]], align_corners: bool) -> Array:
    """`spans` has where the photograph starts and ends along each side of the input, as shares of that side."""
    rows = [
        (side, start, end, 1 / max(side - 1, 1) if align_corners else (end - start) / side)
        for side, (start, end) in zip(sides, spans, strict=True)
    ]
    return np.array([rows], np.float32)


def within(values: Array | np.float32, low: float, high: float) -> Array:
    """NaN gives `low`."""
    kept: Array = np.fmin(np.fmax(values, low), high)
    return kept


class Axis(NamedTuple):
    # Of each pixel, in cells.
    positions: Array
    # The cells that are not padding.
    first: int
    last: int

    @classmethod
    def of(cls, geometry: Array, cells: int, most_pixels: int, align_corners: bool) -> "Axis":
        pixels = np.arange(min(int(within(geometry[0], 1, MAX_SIDE)), most_pixels), dtype=np.float32)
        start, end = within(geometry[1:3], 0, 1) * cells
        first = int(within(start + 0.01, 0, cells - 1))
        last = int(within(end - 0.01, first, cells - 1))
        if align_corners:
            return cls(pixels * (geometry[3] * (last - first)) + first, first, last)
        return cls((pixels + 0.5) * (geometry[3] * cells) + (start - 0.5), first, last)

    def neighbours(self, is_cubic: bool = False) -> list[tuple[Array, Array]]:
        """Each tap's cells and weights."""
        positions = within(self.positions, self.first - is_cubic, self.last + is_cubic)
        low = np.floor(positions)
        past, before = positions - low, 1 - (positions - low)
        weights = [_far(past + 1), _near(past), _near(before), _far(before + 1)] if is_cubic else [before, past]
        return [
            ((low.astype(np.int64) + tap).clip(self.first, self.last), weight)
            for tap, weight in enumerate(weights, -is_cubic)
        ]


def _near(distance: Array) -> Array:
    weight: Array = (1.25 * distance - 2.25) * distance * distance + 1
    return weight


def _far(distance: Array) -> Array:
    weight: Array = ((-0.75 * distance + 3.75) * distance - 6) * distance + 3
    return weight


def resized(cells: Array, down: Axis, across: Axis, is_cubic: bool = False) -> Array:
    """In NumPy: the last two axes, across and then down."""
    lines = np.asarray(sum(weights * cells[..., taps] for taps, weights in across.neighbours(is_cubic)))
    return np.asarray(sum(weights[:, None] * lines[..., taps, :] for taps, weights in down.neighbours(is_cubic)))


def sample_geometry(align_corners: bool = False) -> Array:
    """A wide image that fills the input, and a tall one with padding on both sides."""
    wide, tall = ((5, 270), [(0.0, 1.0), (0.0, 1.0)]), ((263, 4), [(0.0, 0.9), (0.25, 0.7)])
    return np.concatenate([geometry_of(sides, spans, align_corners) for sides, spans in (wide, tall)])
