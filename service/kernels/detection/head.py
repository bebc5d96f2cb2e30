"""A detector's raw output: one tensor for each level, holding some channels for each anchor."""

from itertools import accumulate
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from ...errors import invalid
from ...fields import Positive
from ...tensor import FLOAT_TYPES, Array, Shape, TensorSpec
from ..launch import pack, padded, type_code
from ..primitive import Arrays, Input, Layout, Parameters, Specs, port_of, wrong_shape
from .values import IndexSpec, PositiveReal, Real, disagreement, listed, require_bound

MAX_LEVELS = 6
HEAD_TYPES = (*FLOAT_TYPES, "int8", "uint8", "int16", "uint16")
KERNEL_TYPES = ("float32", "float16", "int8", "uint8")

_Scales = Annotated[tuple[PositiveReal, ...], Field(min_length=1, max_length=MAX_LEVELS)]
_ZeroPoints = Annotated[tuple[Real, ...], Field(min_length=1, max_length=MAX_LEVELS)]


class HeadParameters(Parameters):
    layout: Layout = Field("nchw", description="Whether channels come before the cells, or after them.")
    anchors_per_cell: Positive | None = Field(None, description="By default 1, or what a tensor of rank 5 has.")
    scale: Annotated[_Scales, listed(1, PositiveReal | _Scales)] | None = Field(
        None, description="Integer heads need it: a value is `(stored - zero_point) * scale`. It may differ by level."
    )
    zero_point: Annotated[_ZeroPoints, listed(1, Real | _ZeroPoints)] = Field(
        (0.0,), description="The stored integer that stands for 0. It may differ by level."
    )


def lone_level(layout: str, scale: float | None, zero_point: float) -> HeadParameters:
    """For an input that is read as a head is, but has parameters of its own."""
    return HeadParameters.model_validate({"layout": layout, "scale": scale, "zero_point": zero_point})


def head_input(name: str, holds: str) -> Input:
    return Input(name, f"A list of up to {MAX_LEVELS} levels that hold {holds}.", HEAD_TYPES, variadic=True)


class Level(NamedTuple):
    name: str
    height: int
    width: int
    scale: float
    zero_point: float

    @property
    def cells(self) -> int:
        return self.height * self.width


class Head(NamedTuple):
    """Anchors are numbered by image, level, kind of anchor, row and column."""

    levels: tuple[Level, ...]
    dtype: str
    channels_last: bool
    # Whether the kinds of anchor have an axis of their own before the cells.
    kinds_apart: bool
    has_grid: bool
    images: int
    kinds: int
    channels: int

    @classmethod
    def of(cls, params: HeadParameters, specs: Specs, port: str, scale_field: str = "scale") -> "Head":
        names = [name for name in specs if port_of(name) == port]
        if len(names) > MAX_LEVELS:
            raise invalid(f"inputs.{port}", f"{port} has {len(names)} levels, and the limit is {MAX_LEVELS}.")
        first = specs[names[0]]
        if params.scale is None and first.dtype not in FLOAT_TYPES:
            raise invalid(f"params.{scale_field}", f"{scale_field} is required for values of type {first.dtype}.")
        for field, values in (("scale", params.scale or (1.0,)), ("zero_point", params.zero_point)):
            if len(values) not in (1, len(names)):
                raise invalid(f"params.{field}", f"{field} has {len(values)} entries, for {len(names)} levels.")
        scales, zero_points = (values * len(names) for values in (params.scale or (1.0,), params.zero_point))
        levels, shared, rank = [], _axes(params, names[0], first)[:3], len(first.shape)
        for name, scale, zero_point in zip(names, scales, zero_points, strict=False):
            *leading, height, width = _axes(params, name, specs[name])
            dtype, shape = specs[name]
            if (tuple(leading), dtype, len(shape)) != (shared, first.dtype, rank):
                rule = f"as {params.layout} they must agree in type, rank, images and channels"
                raise disagreement(specs, name, names[0], rule)
            levels.append(Level(name, height, width, scale, zero_point))
        return cls(tuple(levels), first.dtype, params.layout == "nhwc" or rank == 2, rank == 5, rank >= 4, *shared)

    @property
    def anchors(self) -> int:
        """In each image."""
        return self.kinds * sum(level.cells for level in self.levels)

    @property
    def cells(self) -> tuple[int, ...]:
        return tuple(level.cells for level in self.levels)

    def require_source_of_indices(self, specs: Specs) -> None:
        """That `select` chose them from a head with the same anchors."""
        name, indices = self.levels[0].name, specs.get("indices")
        require_bound(specs, "indices", self.images * self.anchors, name, "anchors")
        if isinstance(indices, IndexSpec) and len(indices.cells) == len(self.cells) > 1 and indices.cells != self.cells:
            message = f"The levels have {list(self.cells)} cells, but those of the scores have {list(indices.cells)}."
            raise invalid(f"inputs.{name}", message)

    @property
    def reads(self) -> list[str | None]:
        return padded([level.name for level in self.levels], MAX_LEVELS, None)

    def packed(self) -> bytes:
        """The fields of `Head` in heads.cl."""
        fields = b""
        for level, first in zip(self.levels, accumulate((each.cells for each in self.levels), initial=0), strict=False):
            cells, channels = level.cells, self.channels
            if not self.channels_last:
                steps = channels * cells, 1, cells
            else:
                steps = (cells * channels, channels, 1) if self.kinds_apart else (channels, self.kinds * channels, 1)
            image_step = self.kinds * channels * cells
            fields += pack(first * self.kinds, cells, level.width, image_step, *steps, level.scale, level.zero_point)
        fields += pack(*[-1] * 9) * (MAX_LEVELS - len(self.levels))
        return fields + pack(self.images, self.anchors, self.kinds, type_code(self.dtype))

    def values(self, inputs: Arrays) -> Array:
        """Dequantised, as [images * anchors, channels]."""
        parts = []
        for level in self.levels:
            array, cells = inputs[level.name].astype(np.float32), level.cells
            if not self.channels_last:
                array = array.reshape(self.images, self.kinds, self.channels, cells).swapaxes(2, 3)
            elif not self.kinds_apart:
                array = array.reshape(self.images, cells, self.kinds, self.channels).swapaxes(1, 2)
            array = array.reshape(self.images, self.kinds * cells, self.channels)
            parts.append((array - np.float32(level.zero_point)) * np.float32(level.scale))
        return np.concatenate(parts, axis=1).reshape(self.images * self.anchors, self.channels)


def _axes(params: HeadParameters, name: str, spec: TensorSpec) -> tuple[int, int, int, int, int]:
    """Images, kinds of anchor, channels of each anchor, height and width."""
    shape, kinds = spec.shape, params.anchors_per_cell or 1
    if not 2 <= len(shape) <= 5:
        raise wrong_shape(name, shape, "it must have rank 2 to 5")
    images, *rest = (1, *shape) if len(shape) == 2 else shape
    apart = rest.pop(0) if len(shape) == 5 else None
    channels = rest.pop(-1 if params.layout == "nhwc" or len(shape) == 2 else 0)
    height, width = (1, *rest)[-2:]
    if apart is not None and params.anchors_per_cell in (None, apart):
        return images, apart, channels, height, width
    if apart is not None or channels % kinds:
        message = f"{name} has shape {list(shape)}, which as {params.layout} does not hold {kinds} anchors in a cell."
        raise invalid(f"inputs.{name}", message)
    return images, kinds, channels // kinds, height, width


def random_level(random: np.random.Generator, dtype: str, shape: Shape) -> Array:
    """For samples: floats around 0, or integers over their whole range."""
    return (random.normal(0, 2, shape) if dtype in FLOAT_TYPES else random.integers(0, 256, shape)).astype(dtype)


def random_levels(random: np.random.Generator, port: str, dtype: str, *shapes: Shape) -> dict[str, Array]:
    return {f"{port}.{place}": random_level(random, dtype, shape) for place, shape in enumerate(shapes)}
