"""Copying a view into a contiguous buffer, bit for bit, and the regularities that kernels exploit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...tensor import Array, TensorSpec, random_bits
from ..variant import Operation, WorstCase, resized, shrunk
from .view import Axis, View

CACHE_LINE = 64
MAX_FAN = 16
MAX_PIXEL_CHANNELS = 4
# Steps up to this many bytes are compiled in; beyond it a wide load would fetch mostly unwanted bytes.
MAX_SMALL_STEP_BYTES = 32


class Rows(NamedTuple):
    """A view as rows of pixels of channels. A view whose last axis is long has one channel."""

    outer: tuple[Axis, ...]
    pixels: Axis
    channels: Axis

    @property
    def length(self) -> int:
        return self.pixels.length * self.channels.length


class Fan(NamedTuple):
    """Output planes whose sources interleave, such as a reorg's, and so are best read together."""

    offsets: tuple[int, ...]
    plane_size: int
    other_axes: tuple[Axis, ...]


@dataclass(frozen=True)
class Copy(Operation):
    view: View
    width: int
    source_size: int

    @property
    def outputs(self) -> tuple[TensorSpec]:
        return (TensorSpec("uint8", (self.view.size * self.width,)),)

    @property
    def traffic(self) -> int:
        nearest = min(abs(axis.step) for axis in self.view.axes)
        return self.view.size * (self.width + min(nearest * self.width, CACHE_LINE))

    @property
    def worst_case(self) -> WorstCase:
        last = self.view.axes[-1]
        jumps = self.view.size // (1 if abs(last.step) * self.width >= CACHE_LINE else last.length)
        return self.traffic_and(12 * jumps)

    @property
    def shape_class(self) -> str:
        rows, planes = self.rows(), len(self.fan().offsets)
        step = abs(rows.pixels.step) / rows.channels.length
        spacing = "far" if not self.is_small(rows.pixels.step) else "dense" if step <= 1 else "spaced"
        reads = "sparse" if self.is_sparse else spacing
        row_bytes = rows.length * self.width
        length = "long" if row_bytes > 1024 else "tiny" if row_bytes < 16 else "odd" if row_bytes % 16 else "whole"
        pixels = " pixels" if rows.channels.length > 1 else ""
        fan = " fanned" if planes > 1 else ""
        return f"copy {self.width}-byte {reads}{pixels}{fan}, {length} rows, as {self.widened(16).width}-byte"

    def widened(self, limit: int) -> "Copy":
        """The same copy in elements of up to `limit` bytes, as far as runs and alignment allow."""
        copy = self
        while copy.width < limit:
            *outer, inner = copy.view.axes
            if inner.step != 1 or any(n % 2 for n in (copy.view.start, inner.length, *(axis.step for axis in outer))):
                break
            axes = [*(Axis(length, step // 2) for length, step in outer), Axis(inner.length // 2, 1)]
            copy = Copy(View.of(copy.view.start // 2, axes), copy.width * 2, copy.source_size // 2)
        return copy

    @property
    def is_sparse(self) -> bool:
        """Whether it takes a few bytes from each of many cache lines, as a detector's box columns are."""
        *outer, inner = self.view.axes
        gaps = [abs(axis.step) * self.width >= 2 * CACHE_LINE for axis in outer]
        return bool(gaps) and all(gaps) and self.is_small(inner.length * inner.step)

    def is_small(self, step: int) -> bool:
        return abs(step) * self.width <= MAX_SMALL_STEP_BYTES

    def rows(self) -> Rows:
        *outer, inner = self.view.axes
        if outer and inner.length <= MAX_PIXEL_CHANNELS and self.is_small(inner.step * inner.length):
            return Rows(tuple(outer[:-1]), outer[-1], inner)
        return Rows(tuple(outer), inner, Axis(1, 0))

    def fan(self) -> Fan:
        axes = self.view.axes
        nearest = min(range(len(axes)), key=lambda position: abs(axes[position].step))
        first = last = nearest
        if nearest == len(axes) - 1 or axes[nearest].length > MAX_FAN:
            return Fan((0,), self.view.size, axes)
        # A reorg's row offset lies beside its column offset, on one side or the other.
        for beside in (nearest - 1, nearest + 1):
            if 0 <= beside < len(axes) - 1 and axes[beside].length == axes[nearest].length <= MAX_FAN**0.5:
                first, last = min(nearest, beside), max(nearest, beside)
        choices = [range(0, length * step, step) for length, step in axes[first : last + 1]]
        offsets = tuple(map(sum, product(*choices)))
        return Fan(offsets, prod(axis.length for axis in axes[last + 1 :]), axes[:first] + axes[last + 1 :])

    def small_cases(self) -> Iterator["Copy"]:
        small = self._shrunk()
        axes, position = list(small.view.axes), len(small.rows().outer)
        length, step = axes[position]
        axes[position] = Axis(resized(length, max(150, 40_000 * length // small.output.nbytes)), step)
        yield self._around(axes)
        yield small

    def _around(self, axes: list[Axis]) -> "Copy":
        """A copy of these axes that starts at the same alignment, from a source that just holds them."""
        reaches = [(length - 1) * step for length, step in axes]
        lowest = sum(reach for reach in reaches if reach < 0)
        margin = (self.view.start + lowest) % 16
        return Copy(View(margin - lowest, tuple(axes)), self.width, margin + sum(map(abs, reaches)) + 1)

    def _shrunk(self) -> "Copy":
        axes = list(self.view.axes)
        extent = 1
        by_step = sorted(range(len(axes)), key=lambda position: abs(axes[position].step))
        for rank, position in enumerate(by_step):
            length, step = axes[position]
            is_row = rank == 0 or position >= len(axes) - 2
            length = shrunk(length, 150) if is_row and extent < 2000 else shrunk(length, MAX_FAN + 1, 1)
            # One more than the extent leaves a gap, so that axes which were apart do not merge.
            distance = shrunk(abs(step), max(extent + 1, CACHE_LINE))
            axes[position] = Axis(length, distance if step > 0 else -distance)
            extent += (length - 1) * distance
        return self._around(axes)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        return [random_bits(TensorSpec("uint8", (self.source_size * self.width,)), random)]

    def evaluate(self, inputs: Sequence[Array | None]) -> Array:
        elements = np.asarray(inputs[0]).view(f"u{self.width}")[self.view.start :]
        lengths, steps = zip(*self.view.axes, strict=True)
        return as_strided(elements, lengths, [step * self.width for step in steps]).flatten().view(np.uint8)
