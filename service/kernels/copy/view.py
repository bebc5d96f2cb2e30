"""Strided views of a flat buffer: the form that every data movement takes."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from ...tensor import MAX_RANK, Shape


class Axis(NamedTuple):
    length: int
    step: int


class View(NamedTuple):
    """Output element (i, j, ...) is source element start + i * step + j * step + ...; outermost axis first."""

    start: int
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, start: int, axes: Iterable[Axis]) -> "View":
        """The same elements in the same order, on as few axes as possible."""
        merged: list[Axis] = []
        for length, step in axes:
            if merged and merged[-1].step == length * step:
                merged[-1] = Axis(merged[-1].length * length, step)
            elif length != 1:
                merged.append(Axis(length, step))
        return cls(start, tuple(merged) or (Axis(1, 1),))

    @classmethod
    def whole(cls, size: int) -> "View":
        return cls.of(0, [Axis(size, 1)])

    @property
    def size(self) -> int:
        return prod(axis.length for axis in self.axes)

    @classmethod
    def transposing(cls, shape: Shape, order: Sequence[int]) -> "View":
        steps = row_major_steps(shape)
        return cls.of(0, (Axis(shape[position], steps[position]) for position in order))

    def then(self, later: "View") -> "View | None":
        """One view for `later` taken of a copy of this one, or None where no single view expresses that.

        A position in the copy is a number whose digits are this view's indices. The two compose if each of the later
        axes, split where it wraps round a digit, moves the digits by fixed amounts that never carry.
        """
        lengths = tuple(axis.length for axis in self.axes)
        places = row_major_steps(lengths)

        def digits_of(number: int) -> list[int]:
            sign = -1 if number < 0 else 1
            return [sign * (abs(number) // place % length) for place, length in zip(places, lengths, strict=True)]

        def distance(digits: list[int]) -> int:
            return sum(digit * axis.step for digit, axis in zip(digits, self.axes, strict=True))

        lowest, highest = digits_of(later.start), digits_of(later.start)
        start, axes, pending = self.start + distance(lowest), [], list(later.axes)
        while pending:
            length, step = pending.pop()
            moves = digits_of(step)
            lap = next((size // abs(move) for move, size in zip(moves[::-1], lengths[::-1], strict=True) if move), 0)
            if 1 < lap < length and length % lap == 0 and sum(map(bool, digits_of(step * lap))) == 1:
                pending.append(Axis(length // lap, step * lap))
                length = lap
            for position, move in enumerate(moves):
                (lowest if move < 0 else highest)[position] += (length - 1) * move
            axes.append(Axis(length, distance(moves)))
        if min(lowest) < 0 or any(digit >= length for digit, length in zip(highest, lengths, strict=True)):
            return None
        view = View.of(start, reversed(axes))
        return view if len(view.axes) <= MAX_RANK else None


def row_major_steps(shape: Shape) -> Shape:
    return tuple(prod(shape[position + 1 :]) for position in range(len(shape)))
