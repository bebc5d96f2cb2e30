"""Looking for an index that is out of range, or a divisor that is zero, among integers that only the device has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...plan import COUNT_SPEC, DeviceTraits, Dispatch
from ...tensor import Array, Shape, TensorSpec
from ..launch import Grid, ceiling, divisor, pack
from ..variant import CACHE_MISS_NANOSECONDS, WorstCase
from .indexing import padded_to_depth
from .strided import Strided, access_fields, outer_fields
from .typed import TypedOperation, type_fields

# The host reads a finding for each part, so there are no more of those than it takes to keep a device busy.
_PART_SIZE, _MAX_PARTS = 2**12, 256


class Domain(NamedTuple):
    """The integers that are allowed. With several ranges, each is for one place along the last axis."""

    ranges: tuple[range, ...]
    # Whether it is all the others that are allowed.
    excludes: bool = False

    @classmethod
    def of_indices(cls, lengths: Shape) -> "Domain":
        """A negative index counts from the end."""
        return cls(tuple(range(-length, length) for length in lengths))

    def allows(self, low: Array, high: Array) -> Array:
        """For each element, whether every integer from the one to the other is allowed."""
        starts, ends = np.array([(each.start, each.stop) for each in self.ranges]).T
        return np.asarray((high < starts) | (low >= ends) if self.excludes else (low >= starts) & (high < ends))

    def fault(self, place: int, value: int) -> str:
        """In words, for an element that is not allowed."""
        if self.excludes:
            return f"an integer is divided by {value}"
        allowed = self.ranges[place % len(self.ranges)]
        rule = f"is outside the range from {allowed[0]} to {allowed[-1]}" if allowed else "has nothing to choose from"
        return f"the index {value} {rule}"


NOT_ZERO = Domain((range(1),), excludes=True)


class RowLayout(NamedTuple):
    """Where rows that have a count lie among a tensor's elements, taken in row-major order."""

    # The elements from one row to the next. After the last row, the first comes round again.
    spacing: int
    capacity: int


def findings_for(size: int) -> TensorSpec:
    return TensorSpec("int64", (min(ceiling(size, _PART_SIZE), _MAX_PARTS), 2))


def first_finding(findings: Array) -> tuple[int, int] | None:
    """The place and the value of the first element that is not allowed."""
    return next(((place, value) for place, value in findings.reshape(-1, 2).tolist() if place >= 0), None)


@dataclass(frozen=True)
class RangeCheck(TypedOperation):
    """Its inputs are the integers and, if they have `rows`, the count of those in use. The others are not looked at.

    For each part of the source, the target has the place and the value of the first that is not allowed, or -1 and 0.
    """

    name = "range_check"
    domain: Domain
    rows: RowLayout | None = None

    @property
    def reads(self) -> Sequence[Strided | None]:
        return self.source, self.rows and Strided.dense(COUNT_SPEC.shape, dtype=COUNT_SPEC.dtype)

    @property
    def _parts(self) -> int:
        return self.target.shape[0]

    @property
    def worst_case(self) -> WorstCase:
        nanoseconds = 10 if self.source.view.axes[-1].step == 1 else CACHE_MISS_NANOSECONDS
        return self.traffic_and(nanoseconds * self.source.size)._replace(max_units=self._parts)

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        (start, axes), size, (ranges, excludes) = self.source.view, self.source.size, self.domain
        arguments = pack(
            *outer_fields(tuple(axis.length for axis in axes)),
            *access_fields(start, tuple(axis.step for axis in axes), 0),
            *type_fields(self.source.dtype),
            *(size, self._parts, ceiling(size, self._parts)),
            *(field for number in (*(self.rows or (1, 1)), len(ranges)) for field in divisor(number)),
            *padded_to_depth([each.start for each in ranges]),
            *padded_to_depth([each.stop for each in ranges]),
            excludes,
        )
        return Grid(self._parts, self._parts).dispatch("network/range_check.cl", device, arguments)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        """About one in each part is wild, so that some parts have no fault and some have several."""
        extent = self.source.extent
        is_wild = random.random(extent) < self._parts / self.source.size
        values = np.where(is_wild, self.source.random(random), np.array(self.domain.excludes, self.source.dtype))
        values[is_wild & (random.random(extent) < 0.5)] = 0 if self.domain.excludes else self.domain.ranges[0].stop
        return [values, np.array([2 * self.rows.capacity // 3, 0], np.uint32) if self.rows else None]

    def define(self, values: Array, count: Array | None = None) -> Array:
        places = np.flatnonzero(~self.domain.allows(values, values))
        if self.rows and count is not None:
            places = places[places // self.rows.spacing % self.rows.capacity < count[0]]
        parts, firsts = np.unique(places // ceiling(values.size, self._parts), return_index=True)
        findings = np.tile(np.array([-1, 0], np.int64), (self._parts, 1))
        findings[parts, 0], findings[parts, 1] = places[firsts], values.flat[places[firsts]].astype(np.int64)
        return findings


RangeCheck.samples = tuple(
    RangeCheck(source, Strided.dense((parts, 2), dtype="int64"), domain, rows)
    for source, parts, domain, rows in (
        (Strided.dense((2500,), dtype="int64"), 7, Domain.of_indices((3,)), None),
        (Strided.dense((4, 6, 9, 3), (3, 1, 0, 2), "int32"), 16, Domain.of_indices((2, 5, 1)), RowLayout(27, 6)),
        (Strided.among_others((5, 70), 1, 2).of_type("uint8"), 9, NOT_ZERO, None),
    )
)
