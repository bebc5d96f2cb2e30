"""Recognises the rotary embeddings of attention's queries and keys, however their products and sums are spelled."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from ...graph.budget import can_spare
from ...graph.expressions import binary, broadcast, filled, join, reshape, scaled, take
from ...graph.fused_layers import Rotating
from ...graph.layers import Attending, Joining, Reshaping, Slicing, ViewLayer, spliced
from ...graph.values import LayerGraph, Readers, Value, apply
from .patterns import is_function, only_function

# The usual spellings nest three deep.
_MAX_NESTING = 5


class _Rotary(NamedTuple):
    source: Value
    span: int
    # Constants of the source's rank, which broadcast to its shape.
    cosines: Value
    sines: Value


def _terms(value: Value, factor: Value, nesting: int = _MAX_NESTING) -> Iterator[tuple[Value, Value]]:
    """Values and their constant factors, which add up to this value times its factor."""
    function = only_function(value) if nesting else None
    first, *others = value.inputs or (value,)
    if not function or first.shape != value.shape or first.is_constant:
        yield value, factor
    elif function.name == "negate":
        yield from _terms(first, scaled(factor, -1), nesting - 1)
    elif is_function(value, "multiply", True) and others[0].is_constant:
        yield from _terms(first, binary("multiply", factor, others[0]), nesting - 1)
    elif is_function(value, "multiply"):
        yield from _terms(first, scaled(factor, function.alpha), nesting - 1)
    elif (is_function(value, "add", True) or is_function(value, "subtract", True)) and others[0].shape == value.shape:
        yield from _terms(first, factor, nesting - 1)
        yield from _terms(others[0], factor if function.name == "add" else scaled(factor, -1), nesting - 1)
    else:
        yield value, factor


def _sides(depth: int, span: int) -> tuple[range, range]:
    return (range(0, depth, 2), range(1, depth, 2)) if span == 1 else (range(span), range(span, depth))


def _paired(value: Value) -> tuple[int, list[Value]] | None:
    """The span, and the two sides that the value's last axis is made of: its halves, or every other channel."""
    half = (*value.shape[:-1], value.shape[-1] / 2)
    if value.layer == Joining(value.rank - 1) and [each.shape for each in value.inputs] == [half, half]:
        return value.shape[-1] // 2, list(value.inputs)
    if isinstance(value.layer, Reshaping) and (pairs := value.inputs[0]).layer == Joining(value.rank):
        sides = [each.inputs[0] for each in pairs.inputs if isinstance(each.layer, Reshaping)]
        if pairs.shape == (*half, 2) and [each.shape for each in sides] == [half, half]:
            return 1, sides
    return None


def _sliced_along(value: Value, axis: int) -> range | None:
    """What it takes of its source, if it is a slice along that axis alone."""
    if not isinstance(layer := value.layer, Slicing):
        return None
    whole = tuple(map(range, value.inputs[0].shape))
    return layer.ranges[axis] if spliced(layer.ranges, axis, whole[axis]) == whole else None


def _widened(table: Value, rank: int, axis: int, length: int) -> Value:
    """Of this rank, and with all of its entries along one axis."""
    table = reshape(table, (*[1] * (rank - table.rank), *table.shape))
    return broadcast(table, spliced(table.shape, axis, length))


def _joined(tables: list[Value], axis: int) -> Value:
    shape = tuple(map(max, zip(*(each.shape for each in tables), strict=True)))
    return join([broadcast(each, spliced(shape, axis, each.shape[axis])) for each in tables], axis)


def _whole(value: Value) -> _Rotary | None:
    """One that turns all of its source."""
    last, depth = value.rank - 1, value.shape[-1]
    sources, spans = set[Value](), set[int]()
    # By whether they multiply a channel's partner, and by its side.
    factors: dict[tuple[bool, int], Value] = {}
    terms = [(term, factor, _paired(term)) for term, factor in _terms(value, filled((), 1))]
    spans.update(paired[0] for *_, paired in terms if paired)
    if len(spans) != 1:
        return None
    sides = _sides(depth, span := spans.pop())
    for term, factor, paired in terms:
        for side, channels in enumerate(sides):
            own = take(_widened(factor, value.rank, last, depth), {last: channels})
            for part, share in _terms(paired[1][side], own) if paired else [(term, own)]:
                if paired and _sliced_along(part, last) not in sides:
                    return None
                sources.add(part.inputs[0] if paired else part)
                key = bool(paired) and _sliced_along(part, last) != channels, side
                factors[key] = binary("add", factors[key], share) if key in factors else share
    if len(sources) > 1 or len(factors) < 4 or (source := sources.pop()).shape != value.shape or source.is_constant:
        return None

    def table(is_of_partners: bool) -> Value:
        halves = [factors[is_of_partners, side] for side in (0, 1)]
        both = _joined([reshape(each, (*each.shape[:-1], depth // (2 * span), 1, span)) for each in halves], last + 1)
        return reshape(both, (*both.shape[:last], depth))

    return _Rotary(source, span, table(False), table(True))


def _rotary(value: Value) -> _Rotary | None:
    """It may leave some tokens or channels as they are, such as a class token."""
    if (found := _whole(value)) or not isinstance(value.layer, Joining) or len(value.inputs) != 2:
        return found
    axis = value.layer.axis
    ranges = range(value.inputs[0].shape[axis]), range(value.inputs[0].shape[axis], value.shape[axis])
    for place in (0, 1):
        kept, found = value.inputs[1 - place], _whole(value.inputs[place])
        if not found or (_sliced_along(found.source, axis), _sliced_along(kept, axis)) != (
            ranges[place],
            ranges[1 - place],
        ):
            continue
        (source,), lengths = kept.inputs, [len(each) for each in ranges]
        is_in_pairs = axis < value.rank - 1 or not any(each % (2 * found.span) for each in lengths)
        if found.source.inputs == (source,) and source.shape == value.shape and is_in_pairs:
            tables = []
            for own, number in ((found.cosines, 1), (found.sines, 0)):
                parts = (own, filled((), number))[:: 1 - 2 * place]
                widened = [
                    _widened(each, value.rank, axis, length) for each, length in zip(parts, lengths, strict=True)
                ]
                tables.append(_joined(widened, axis))
            return _Rotary(source, found.span, *tables)
    return None


def _behind_views(value: Value) -> tuple[_Rotary, list[ViewLayer]] | None:
    views: list[ViewLayer] = []
    while not (found := _rotary(value) if value.layer and value.rank in range(1, 6) else None):
        if not isinstance(value.layer, ViewLayer):
            return None
        views.insert(0, value.layer)
        value = value.inputs[0]
    return found, views


def _are_alike(one: _Rotary, other: _Rotary) -> bool:
    """An exporter may store the same table twice."""
    tables = (one.cosines, other.cosines), (one.sines, other.sines)
    is_same_form = (one.source.shape, one.span) == (other.source.shape, other.span)
    return is_same_form and all(own.key == its.key or np.array_equal(own.known, its.known) for own, its in tables)


def _rotated(value: Value, readers: Readers) -> Value | None:
    if not can_spare(0):
        return None
    found = {place: each for place in (0, 1) if (each := _behind_views(value.inputs[place]))}
    inputs, are_alike = list(value.inputs), len(found) == 2 and _are_alike(found[0][0], found[1][0])
    for places in [[0, 1]] if are_alike else [[place] for place in found]:
        first, sources = found[places[0]][0], [found[place][0].source for place in places]
        rotated = apply(Rotating(first.span), first.cosines, first.sines, *sources)
        rotated.name = f"{value.name} (rotary)"
        for number, place in enumerate(places):
            own = reshape(take(rotated, {0: range(number, number + 1)}), first.source.shape)
            inputs[place] = reduce(lambda earlier, view: apply(view, earlier), found[place][1], own)
    return value.computed_by(value.layer, tuple(inputs)) if found else None


def recognise_rotations(graph: LayerGraph) -> LayerGraph:
    return graph.rewritten(Attending, _rotated) if graph.layers(Attending) else graph
