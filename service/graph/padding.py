"""Follows lengths that depend on the data through layers.

A value with such a length has room for the most that it could be, and holds anything past its end. That is right for as
long as each layer keeps those places apart from the ones in use.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from ..tensor import Array, Shape
from . import layers, typed_layers
from .expressions import binary, cast, compared, filled, join, places, reshape, take, where
from .lengths import Arithmetic, Count, Entry, Length, Lengths, as_entries, as_scalar, as_tensor, capacity_of
from .questions import UnansweredError
from .values import Value, apply, constant

# A layer that would do more than this at its capacity is worth a wait for the count.
_MANY_ELEMENTS, _MANY_PRODUCTS = 2**21, 2**26
_MOST_ENTRIES = 64


class MixedPlacesError(ValueError):
    """A layer would mix places that are in use with those that are not."""


def require_apart(condition: object) -> None:
    if not condition:
        raise MixedPlacesError


def in_use(lengths: Lengths) -> Value:
    """Truth values that broadcast to a value with these lengths, of which it must have some."""
    along = (
        compared("less", places(each.capacity, axis, len(lengths)), as_scalar(each))
        for axis, each in enumerate(lengths)
        if each
    )
    return reduce(lambda one, other: binary("minimum", one, other), along)


def _reshaped(lengths: Lengths, source: Shape, shape: Shape) -> Lengths:
    """Each must stay the outermost part of its axis."""
    found: list[Length | None] = [None] * len(shape)
    for axis, length in enumerate(lengths):
        if length:
            outer = prod(source[:axis])
            target = next((each for each in range(len(shape)) if prod(shape[:each]) == outer and shape[each] > 1), -1)
            require_apart(target >= 0 and shape[target] % length.count.capacity == 0)
            found[target] = Length(length.count, shape[target] // length.count.capacity)
    return tuple(found)


def _broadcast(shape: Shape, operands: Iterable[tuple[Shape, Lengths]]) -> Lengths:
    along: list[set[Length | None]] = [set() for _ in shape]
    for own, lengths in operands:
        for axis, size, length in zip(range(len(shape) - len(own), len(shape)), own, lengths, strict=True):
            along[axis].update([length] * (size > 1))
    require_apart(all(len(each) < 2 for each in along))
    return tuple(next(iter(each), None) for each in along)


def _is_costly(value: Value) -> bool:
    if isinstance(value.layer, layers.ViewLayer):
        return False
    terms = prod(value.inputs[1].shape[1:]) if isinstance(value.layer, layers.Convolving) else 1
    terms = value.inputs[0].shape[-1] if isinstance(value.layer, layers.Multiplying) else terms
    return value.spec.size > _MANY_ELEMENTS or value.spec.size * terms > _MANY_PRODUCTS


class Padding:
    """What is known of one graph's values."""

    def __init__(self) -> None:
        self.lengths: dict[Value, Lengths] = {}
        # The elements of shapes that have such lengths in them.
        self.entries: dict[Value, Array] = {}
        # For indices that are known to be at least 0, and below a length.
        self.limits: dict[Value, Length] = {}
        self.arithmetic = Arithmetic()
        # What several nodes would each make, and must share for their lengths to be the same.
        self.shared: dict[object, Value] = {}
        self._followed: set[Value] = set()

    def involves(self, values: Iterable[Value]) -> bool:
        return bool(self.lengths or self.entries) and any(
            each in self.lengths or each in self.entries for each in values
        )

    def of(self, value: Value) -> Lengths:
        return self.lengths.get(value) or (None,) * value.rank

    def shape_of(self, value: Value) -> list[Entry]:
        return [length or size for length, size in zip(self.of(value), value.shape, strict=True)]

    def counts_in(self, values: Iterable[Value]) -> Iterator[Count]:
        for value in values:
            entries = self.entries[value].flat if value in self.entries else self.of(value)
            yield from (each.count for each in entries if isinstance(each, Length))

    def entries_of(self, value: Value) -> Array | None:
        if value.array is not None and value.spec.size <= _MOST_ENTRIES and "float" not in value.spec.dtype:
            return as_entries(map(int, value.array.flat), value.shape)
        return self.entries.get(value)

    def tensor(self, entries: Array, dtype: str = "int64") -> Value:
        """A constant, unless some of them are lengths."""
        if not (value := cast(as_tensor(entries), dtype)).is_constant:
            value = self.marked(value, ())
            self.entries[value] = entries
        return value

    def marked(self, value: Value, shape: Sequence[Entry | None], limit: Length | None = None) -> Value:
        """The same elements, as a value that has the lengths among these."""
        own = Value(value.spec, layers.Padded(), (value,)) if value.spec.size else constant(value.known)
        if any(lengths := tuple(each if isinstance(each, Length) else None for each in shape)):
            assert all(not each or each.capacity == size for each, size in zip(lengths, value.shape, strict=True))
            self.lengths[own] = lengths
        if limit:
            self.limits[own] = limit
        self._followed.add(own)
        return own

    def counted(self, rows: Value, limit: Length | None = None) -> Value:
        """The result of a primitive that writes a count."""
        count = cast(reshape(take(apply(typed_layers.Counting(), rows), {0: range(1)}), ()), "int64")
        return self.marked(rows, [Length(Count(count, rows.shape[0])), *rows.shape[1:]], limit)

    def joined(self, parts: Sequence[Value], axis: int) -> Value:
        """Of a count that is still being made, for which nothing can wait. The parts have the same lengths."""
        if (whole := join(parts, axis)).layer and parts[0] in self.lengths:
            self.lengths[whole] = self.lengths[parts[0]]
            self._followed.add(whole)
        return whole

    def filled_past(self, value: Value, axes: Iterable[int], number: float) -> Value:
        """With a number in the places past the end of these axes, which are then in use to their capacity."""
        chosen, own = set(axes), self.of(value)
        if not any(ends := tuple(each if axis in chosen else None for axis, each in enumerate(own))):
            return value
        whole = where(in_use(ends), value, filled((), number, value.spec.dtype))
        return self.marked(whole, [None if end else each for end, each in zip(ends, own, strict=True)])

    def require_fitted(self, lengths: Iterable[Length | None]) -> None:
        if loose := [each.count for each in lengths if each and not each.count.is_fitted]:
            raise UnansweredError.for_counts("capacity", loose)

    def followed(self, value: Value, given: Iterable[Value]) -> Value:
        """Notes what follows from the `given` values, through the layers that a node has put after them."""
        self._followed.update(given)
        self._follow(value)
        entries = self.entries.get(value)
        if entries is None or any(isinstance(each, Length) for each in entries.flat):
            return value
        return self.tensor(entries, value.spec.dtype)

    def _follow(self, value: Value) -> None:
        if value.layer is None or value in self._followed:
            return
        for each in value.inputs:
            self._follow(each)
        if any(each in self.lengths for each in value.inputs):
            lengths = self._carried(value)
            if _is_costly(value):
                self.require_fitted(lengths)
            self.lengths[value] = lengths
        elif any(each in self.entries for each in value.inputs) and (entries := self._computed(value)) is not None:
            self.entries[value] = entries
        if limit := self.limit_of(value):
            self.limits[value] = limit
        self._followed.add(value)

    def limit_of(self, value: Value) -> Length | None:
        layer, source = value.layer, value.inputs[0]
        if isinstance(layer, layers.Slicing) and isinstance(source.layer, layers.Joining):
            # One column of a table of indices.
            axis, taken = source.layer.axis, layer.ranges[source.layer.axis]
            if len(taken) == 1 and source.shape[axis] == len(source.inputs):
                source = source.inputs[taken[0]]
        is_moved = isinstance(layer, layers.ViewLayer | typed_layers.Gathering | layers.Casting)
        return self.limits.get(source) if is_moved and value.spec.dtype in ("int32", "int64") else None

    def _carried(self, value: Value) -> Lengths:
        source, own = value.inputs[0], self.of(value.inputs[0])
        operands = [(each.shape, self.of(each)) for each in value.inputs]
        mixed: Iterable[int] = ()
        match layer := value.layer:
            case layers.Reshaping():
                return _reshaped(own, source.shape, value.shape)
            case layers.Transposing():
                return tuple(own[axis] for axis in layer.order)
            case layers.Chain() | layers.Casting() | layers.Broadcasting() | typed_layers.Combining():
                return _broadcast(value.shape, operands)
            case typed_layers.Gathering():
                rank, tuples = value.rank, self.of(value.inputs[1])
                require_apart(not any(own[rank:]) and not tuples[-1])
                return _broadcast(value.shape, [(shape[:rank], lengths[:rank]) for shape, lengths in operands])
            case layers.Multiplying():
                require_apart(not (own[-1] or operands[1][1][-2]))
                batch = _broadcast(value.shape[:-2], [(shape[:-2], lengths[:-2]) for shape, lengths in operands])
                return *batch, own[-2], operands[1][1][-1]
            case layers.Joining():
                require_apart(all(lengths == own for _, lengths in operands))
                require_apart(not own[layer.axis])
                return own
            case layers.Slicing():
                mixed = (axis for axis, taken in enumerate(layer.ranges) if taken != range(source.shape[axis]))
            case layers.Padding():
                mixed = (axis for axis in range(value.rank) if layer.before[axis] or layer.after[axis])
            case layers.Reducing() | typed_layers.Scanning() | typed_layers.Ranking():
                mixed = [layer.axis]
            case layers.Convolving() if layer.window is None:
                mixed = [value.rank - 1]
            case layers.Convolving() | layers.Pooling() | layers.Resizing():
                mixed = range(1, 4)
            case _:
                raise MixedPlacesError
        require_apart(not any(own[axis] for axis in mixed) and not any(any(lengths) for _, lengths in operands[1:]))
        return own

    def _computed(self, value: Value) -> Array | None:
        operands = [entries for each in value.inputs if (entries := self.entries_of(each)) is not None]
        if len(operands) < len(value.inputs) or value.spec.size > _MOST_ENTRIES:
            return None
        found: list[Entry | None]
        match layer := value.layer:
            case layers.ViewLayer() | layers.Joining():
                return np.asarray(layer.define(*operands), object)
            case layers.Casting("int32" | "int64"):
                return operands[0]
            case typed_layers.Gathering() if value.inputs[1].is_constant:
                return np.asarray(layer.define(operands[0], value.inputs[1].known), object)
            case typed_layers.Combining("where") if value.inputs[2].is_constant:
                return np.where(value.inputs[2].known, *operands[:2])
            case typed_layers.Combining(function) if function != "where":
                pairs = zip(*(each.flat for each in np.broadcast_arrays(*operands)), strict=True)
                found = [self.arithmetic.applied(function, *pair) for pair in pairs]
            case typed_layers.Scanning(_, function, "last") if value.spec.size == 1:
                first, *others = operands[0].flat
                for each in others:
                    first = None if first is None else self.arithmetic.applied(function, first, each)
                found = [first]
            case _:
                return None
        return None if None in found else as_entries(found, value.shape)

    def adopted(self, other: "Padding", value: Value, stand_in: Value, counts: Mapping[Count, Count | int]) -> Value:
        """One of another graph's values, with these in place of its counts. `stand_in` has its elements."""

        def changed(entry: Entry) -> Entry:
            if not isinstance(entry, Length):
                return entry
            count = counts.get(entry.count, entry.count)
            return entry.factor * count + entry.offset if isinstance(count, int) else replace(entry, count=count)

        if (entries := other.entries.get(value)) is not None:
            return self.tensor(as_entries(map(changed, entries.flat), value.shape), value.spec.dtype)
        if value not in other.lengths:
            return stand_in
        shape = list(map(changed, other.shape_of(value)))
        kept = take(stand_in, {axis: range(capacity_of(each)) for axis, each in enumerate(shape)})
        limit = changed(other.limits[value]) if value in other.limits else None
        if not any(isinstance(each, Length) for each in shape):
            return kept
        return self.marked(kept, shape, limit if isinstance(limit, Length) else None)
