"""Where a tensor's elements lie in a flat buffer. Layouts, slices, transposes and broadcasts are all just steps."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...errors import invalid
from ...plan import POISON
from ...tensor import DTYPES, FLOAT_TYPES, Array, Shape, TensorSpec
from ..copy.view import Axis, View
from ..launch import divisor

# As in rows.cl.
OUTER_AXES = 5


class Strided(NamedTuple):
    shape: Shape
    steps: Shape
    start: int
    # The elements in the whole buffer.
    extent: int
    dtype: str = "float32"

    @classmethod
    def dense(cls, shape: Shape, order: Sequence[int] | None = None, dtype: str = "float32") -> "Strided":
        """`order` is the axes from the outermost in memory to the innermost."""
        steps, size = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            steps[axis], size = size, size * shape[axis]
        return cls(shape, tuple(steps), 0, size, dtype)

    @classmethod
    def among_others(cls, shape: Shape, before: int, after: int) -> "Strided":
        """Row-major, with elements that are not its own on each side of its last axis."""
        wider = cls.dense((*shape[:-1], before + shape[-1] + after))
        return wider._replace(shape=shape, start=before)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * DTYPES[self.dtype].itemsize

    @property
    def buffer(self) -> TensorSpec:
        return TensorSpec(self.dtype, (self.extent,))

    @property
    def is_half(self) -> bool:
        return self.dtype == "float16"

    @property
    def order(self) -> tuple[int, ...]:
        """As `dense` takes it. An axis of length 1 has no say, and stays behind the one that it follows."""
        keys, last = [], float("inf")
        for length, step in zip(self.shape, self.steps, strict=True):
            keys.append(last := abs(step) if length > 1 else last)
        return tuple(sorted(range(len(keys)), key=lambda axis: -keys[axis]))

    @property
    def view(self) -> View:
        return View.of(self.start, map(Axis, self.shape, self.steps))

    def runs_along(self, axis: int) -> bool:
        return self.steps[axis] == 1 or self.shape[axis] == 1

    def is_aligned(self, count: int) -> bool:
        """Whether every run along its last axis starts at a multiple of this."""
        steps = [step for length, step in zip(self.shape[:-1], self.steps, strict=False) if length > 1]
        return not any(each % count for each in (self.start, *steps))

    def of_type(self, dtype: str) -> "Strided":
        return self._replace(dtype=dtype)

    def _on(self, shape: Shape, steps: Shape) -> "Strided":
        return Strided(shape, steps, self.start, self.extent, self.dtype)

    def transposed(self, order: Sequence[int]) -> "Strided":
        shape, steps = self.shape, self.steps
        return self._on(tuple([shape[axis] for axis in order]), tuple([steps[axis] for axis in order]))

    def leading(self, count: int = -1) -> "Strided":
        return self._on(self.shape[:count], self.steps[:count])

    def sliced(self, ranges: Sequence[range]) -> "Strided":
        start, steps = self.start, []
        for taken, step in zip(ranges, self.steps, strict=True):
            start += taken.start * step
            steps.append(taken.step * step if len(taken) > 1 else step)
        return Strided(tuple(map(len, ranges)), tuple(steps), start, self.extent, self.dtype)

    def broadcast(self, shape: Shape) -> "Strided":
        own = [step * (length > 1) for length, step in zip(self.shape, self.steps, strict=True)]
        return self._on(shape, (*[0] * (len(shape) - len(own)), *own))

    def reshaped(self, shape: Shape) -> "Strided | None":
        """None where no steps express it."""
        runs, steps = list(self.view.axes), []
        left, step = runs.pop()
        for length in reversed(shape):
            if left == 1 and length > 1:
                left, step = runs.pop()
            if left % length:
                return None
            steps.append(step)
            left, step = left // length, step * length
        return self._on(shape, tuple(reversed(steps)))

    def within(self, buffer: Array) -> Array:
        return as_strided(buffer[self.start :], self.shape, [step * buffer.itemsize for step in self.steps])

    def read(self, buffer: Array) -> Array:
        return self.within(buffer).astype(np.float32) if self.is_half else self.within(buffer)

    def laid_out(self, values: Array) -> Array:
        """The whole buffer. Elsewhere it has a check's untouched bytes."""
        buffer = np.full(self.buffer.nbytes, POISON, np.uint8).view(DTYPES[self.dtype])
        self.within(buffer)[...] = values
        return buffer

    def random(self, random: np.random.Generator) -> Array:
        """Integers are small, so that some are equal, with a few at the ends of their range."""
        if (dtype := self.dtype) in FLOAT_TYPES:
            return random.standard_normal(self.extent, np.float32).astype(DTYPES[dtype])
        small = random.integers(-4, 5, self.extent)
        if dtype == "bool":
            return small > 0
        ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        return np.where(random.random(self.extent) < 0.1, ends[small % 2], small.astype(dtype))


def merged(tensors: Sequence[Strided]) -> list[Strided]:
    """Tensors of one shape, on as few axes as they all allow and at least one, in the first one's order in memory."""
    axes: list[tuple[int, Shape]] = []
    for axis in tensors[0].order:
        length, steps = tensors[0].shape[axis], tuple(tensor.steps[axis] for tensor in tensors)
        if axes and axes[-1][1] == tuple(length * step for step in steps):
            axes[-1] = axes[-1][0] * length, steps
        elif length != 1:
            axes.append((length, steps))
    axes = axes or [(1, (0,) * len(tensors))]
    shape = tuple(length for length, _ in axes)
    return [
        each._replace(shape=shape, steps=tuple(steps[place] for _, steps in axes)) for place, each in enumerate(tensors)
    ]


def outer_fields(shape: Sequence[int]) -> list[int]:
    """The fields of `Outer` in rows.cl."""
    if (axes := len(shape) + 1) > OUTER_AXES + 1:
        raise invalid(None, f"It works along {axes} axes that cannot be merged, and the limit is {OUTER_AXES + 1}.")
    padded = [*reversed(shape), *[1] * (OUTER_AXES - len(shape))]
    return [*(field for length in padded for field in divisor(length)), len(shape)]


def access_fields(start: int, outer_steps: Shape, step: int) -> list[int]:
    """The fields of `Access` in rows.cl."""
    return [start, step, *reversed(outer_steps), *[0] * (OUTER_AXES - len(outer_steps))]


def row_fields(tensors: Sequence[Strided], axis: int) -> tuple[list[int], list[list[int]]]:
    """For tensors that share the axes before this one: their `Outer` and its size, and an `Access` to each along it."""
    outer = merged([each.leading(axis) for each in tensors])
    accesses = [access_fields(own.start, own.steps, each.steps[axis]) for own, each in zip(outer, tensors, strict=True)]
    return [*outer_fields(outer[0].shape), outer[0].size], accesses
