"""Lengths that depend on the data, and the arithmetic that a network does on its shapes with them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..tensor import Array
from .expressions import binary, filled, join, reshape
from .values import Value, constant


class Count(NamedTuple):
    """A number that only the device has, from 0 to its capacity."""

    # An int64 scalar.
    value: Value
    capacity: int
    # Whether the capacity was chosen for this very number, and so wastes little.
    is_fitted: bool = False


@dataclass(frozen=True)
class Length:
    """`factor * count + offset`. That of an axis has a positive factor and no offset."""

    count: Count
    factor: int = 1
    offset: int = 0

    @property
    def capacity(self) -> int:
        return self.factor * self.count.capacity + self.offset

    @property
    def least(self) -> int:
        return min(self.offset, self.capacity)


# An element of a shape.
Entry = int | Length
# For each axis of a value. None is an axis that is in use to its end.
Lengths = tuple[Length | None, ...]


def capacity_of(entry: Entry) -> int:
    return entry.capacity if isinstance(entry, Length) else entry


def as_scalar(entry: Entry) -> Value:
    if not isinstance(entry, Length):
        return filled((), entry, "int64")
    value = entry.count.value
    value = value if entry.factor == 1 else binary("multiply", value, as_scalar(entry.factor))
    return binary("add", value, as_scalar(entry.offset)) if entry.offset else value


def as_entries(entries: Iterable[object], shape: tuple[int, ...]) -> Array:
    return np.array(list(entries), object).reshape(shape)


def as_tensor(entries: Array) -> Value:
    """In int64."""
    if not any(isinstance(each, Length) for each in entries.flat):
        return constant(entries.astype(np.int64))
    return reshape(join([reshape(as_scalar(each), (1,)) for each in entries.flat], 0), entries.shape)


def _linear(count: Count, factor: int, offset: int) -> Entry:
    return Length(count, factor, offset) if factor else offset


class Arithmetic:
    """It gives the same count for the same sum or minimum, so that equal lengths are known to be equal."""

    def __init__(self) -> None:
        self._made: dict[tuple[str, frozenset[Entry]], Length] = {}

    def _new(self, function: str, capacity: int, *operands: Entry) -> Length:
        if (key := (function, frozenset(operands))) not in self._made:
            value = reduce(lambda one, other: binary(function, one, other), map(as_scalar, operands))
            self._made[key] = Length(Count(value, capacity))
        return self._made[key]

    def is_at_most(self, one: Entry, other: Entry) -> bool:
        """Where that is proven."""
        if one == other or (isinstance(other, int) and _most(one) <= other):
            return True
        lesser = (operands for (name, operands), own in self._made.items() if name == "minimum" and own == one)
        return any(self.is_at_most(each, other) for each in next(lesser, ()))

    def least(self, one: Entry, other: Entry) -> Entry | None:
        for first, second in ((one, other), (other, one)):
            if self.is_at_most(first, second) or _most(first) <= _least(second):
                return first
        if min(_least(one), _least(other)) < 0:
            return None
        return self._new("minimum", min(_most(one), _most(other)), one, other)

    def sum(self, one: Entry, other: Entry) -> Entry | None:
        if not isinstance(other, Length):
            return replace(one, offset=one.offset + other) if isinstance(one, Length) else one + other
        if not isinstance(one, Length):
            return self.sum(other, one)
        if one.count == other.count:
            return _linear(one.count, one.factor + other.factor, one.offset + other.offset)
        return self._new("add", _most(one) + _most(other), one, other) if min(one.least, other.least) >= 0 else None

    def of_axis(self, entry: Entry) -> Entry | None:
        """In the form that an axis has. None if it might be negative."""
        if not isinstance(entry, Length) or (entry.factor > 0 and not entry.offset):
            return entry
        return self._new("add", _most(entry), entry) if entry.least >= 0 else None

    def applied(self, function: str, one: Entry, other: Entry) -> Entry | None:
        """One of `Combining`'s functions. None where the result is no entry, and so is left to the device."""
        if function in ("add", "subtract"):
            return self.sum(one, other if function == "add" else _times(other, -1))
        if function == "minimum":
            return self.least(one, other)
        if function == "multiply":
            return (
                _times(one, other) if isinstance(other, int) else _times(other, one) if isinstance(one, int) else None
            )
        if function == "divide" and isinstance(other, int) and other > 0 and _least(one) >= 0:
            if isinstance(one, int):
                return one // other
            is_whole = not (one.factor % other or one.offset % other)
            return Length(one.count, one.factor // other, one.offset // other) if is_whole else None
        if function == "maximum":
            return one if _least(one) >= _most(other) else other if _least(other) >= _most(one) else None
        if function == "equal":
            return 1 if one == other else 0 if _most(one) < _least(other) or _most(other) < _least(one) else None
        return None


def _times(entry: Entry, number: int) -> Entry:
    if isinstance(entry, Length):
        return _linear(entry.count, entry.factor * number, entry.offset * number)
    return entry * number


def _least(entry: Entry) -> int:
    return entry.least if isinstance(entry, Length) else entry


def _most(entry: Entry) -> int:
    return max(entry.offset, entry.capacity) if isinstance(entry, Length) else entry
