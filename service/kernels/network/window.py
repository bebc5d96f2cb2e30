"""Windows that slide over images, which here are always [images, height, width, channels]."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, Shape
from ..launch import Grid, ceiling, divisor
from .functions import CODES, IDENTITY, Function
from .strided import Strided

Pair = tuple[int, int]

# What is done with a residual, before or after the activation. A PReLU's slopes take its place.
NO_RESIDUAL, ADDED_BEFORE, ADDED_AFTER, AS_SLOPES = range(4)


class Window(NamedTuple):
    """Each pair is down, and across."""

    size: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    before: Pair = (0, 0)
    after: Pair = (0, 0)

    @property
    def taps(self) -> int:
        return self.size[0] * self.size[1]

    def reach(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilations[axis] + 1

    def sides(self, source: Shape) -> Pair:
        """How many whole windows fit."""
        return self._side(source, 0), self._side(source, 1)

    def _side(self, source: Shape, axis: int) -> int:
        return (source[axis] + self.before[axis] + self.after[axis] - self.reach(axis)) // self.strides[axis] + 1

    def overlaps(self, source: Shape, target: Shape) -> Iterator[tuple[int, int, tuple[slice, ...], tuple[slice, ...]]]:
        """For each tap that ever lies on the source: its row and column, those targets, and what they read."""

        def along(axis: int) -> Iterator[tuple[int, slice, slice]]:
            stride = self.strides[axis]
            for tap in range(self.size[axis]):
                shift = tap * self.dilations[axis] - self.before[axis]
                first, end = max(ceiling(-shift, stride), 0), min(ceiling(source[axis] - shift, stride), target[axis])
                if first < end:
                    yield tap, slice(first, end), slice(first * stride + shift, (end - 1) * stride + shift + 1, stride)

        for row, rows, source_rows in along(0):
            for column, columns, source_columns in along(1):
                yield row, column, (slice(None), rows, columns), (slice(None), source_rows, source_columns)


class Epilogue(NamedTuple):
    """What follows a convolution's bias in the same launch."""

    activation: Function = IDENTITY
    adds: int = NO_RESIDUAL

    def apply(self, sums: Array, residual: Array | float = 0.0) -> Array:
        if self.adds == AS_SLOPES:
            sums = np.where(sums < 0, sums * residual, sums)
        activated = self.activation.apply(sums + residual if self.adds == ADDED_BEFORE else sums)
        return activated + residual if self.adds == ADDED_AFTER else activated


NO_EPILOGUE = Epilogue()


def window_arguments(
    source: Strided,
    target: Strided,
    window: Window,
    own: Mapping[str, int],
    groups: int = 1,
    epilogue: Epilogue = NO_EPILOGUE,
    residual: Strided | None = None,
) -> bytes:
    """The fields of `Window` in window.cl. `own` is the kernel's `OWN_ARGUMENTS`, in their order."""
    images, height, width, channels = target.shape
    depth, activation = source.shape[3] // groups, epilogue.activation
    tensors = source, target, residual or target
    # Most launches have these fields, and a layout that is stated packs several times faster than `pack` finds one.
    return struct.pack(
        f"<12i28I2f3Ii{len(own)}I",
        *[field for each in tensors for field in (each.start, *each.steps[:3])],
        images * height * width,
        *divisor(height),
        *divisor(width),
        *source.shape[1:3],
        *window.before,
        *divisor(depth),
        *divisor(window.size[1]),
        groups,
        depth,
        channels // groups,
        *window.size,
        *window.strides,
        *window.dilations,
        epilogue.adds,
        CODES[activation.name],
        np.float32(activation.alpha),
        np.float32(activation.beta),
        *[each.is_half for each in tensors],
        source.steps[3],
        *own.values(),
    )


def grid_of_vectors(target: Strided, taps: int, lanes: int = 1) -> Grid:
    """For a kernel that uses `EACH_VECTOR`, with this many lanes on a GPU."""
    return Grid(ceiling(target.size * taps, 2**16), ceiling(target.size, 256 * lanes))


def dispatch_by_vectors(
    file: str,
    device: DeviceTraits,
    arguments: bytes,
    taps: int,
    tensors: Sequence[Strided | None],
    strip: int = 1,
    **constants: int,
) -> Dispatch:
    """For such a kernel that also takes halves, and four lanes. The first of the tensors is its target.

    A work item takes a `strip` of pixels.
    """
    target, *_ = given = [each for each in tensors if each]
    if device.kind == "gpu" and target.shape[3] % 4 == 0 and all(each.is_aligned(4) for each in given):
        constants["LANES"] = 4
    if any(each.is_half for each in given):
        constants["HALVES"] = 1
    count, height, width, channels = target.shape
    target = target._replace(shape=(count, height, strip * ceiling(width, strip), channels))
    return grid_of_vectors(target, taps, strip * constants.get("LANES", 1)).dispatch(
        file, device, arguments, **constants
    )
