"""Operators that keep some of their input's elements, and so make a length that depends on the data."""

from math import prod

import numpy as np

from ..budget import spend
from ..expressions import (
    axis_of,
    binary,
    cast,
    chosen_along,
    compared,
    filled,
    join,
    moved_last,
    number_like,
    places,
    reduction,
    reshape,
    take,
    transpose,
    where,
)
from ..layers import require
from ..padding import Padding, in_use, require_apart
from ..typed_layers import Calling, Ranking, Scanning
from ..values import Value, apply, constant
from .operator import OnnxNode
from .padded_operator import source_operator

# `Unique` sorts once for each element of a slice.
_WIDEST_SLICE = 64


def _places_set(padding: Padding, value: Value) -> Value:
    """Among its elements, in row-major order."""
    if value.is_constant:
        spend(8 * value.spec.size)
        return constant(np.flatnonzero(value.known))
    if (key := ("set", value)) not in padding.shared:
        truths = reshape(cast(padding.filled_past(value, range(value.rank), 0), "bool"), (value.spec.size,))
        limit = padding.of(value)[0] if value.rank == 1 else None
        padding.shared[key] = padding.counted(
            apply(Calling.of("nonzero", {}, "truths", counts_rows=True), truths), limit
        )
    return padding.shared[key]


@source_operator("NonZero")
def nonzero(padding: Padding, node: OnnxNode, value: Value) -> Value:
    flat, lengths = _places_set(padding, value), padding.of(value)
    if not flat.spec.size:
        return filled((max(value.rank, 1), 0), 0, "int64")
    rows = []
    for axis, length in enumerate(value.shape or (1,)):
        step, row = prod(value.shape[axis + 1 :]), reshape(flat, (1, *flat.shape))
        row = binary("divide", row, number_like(row, step)) if step > 1 else row
        row = binary("modulo", row, number_like(row, length)) if axis else row
        if not flat.is_constant:
            row = padding.marked(row, [1, *padding.of(flat)], lengths[axis] if lengths else None)
        rows.append(row)
    return padding.joined(rows, 0)


@source_operator("Compress", "axis")
def compress(padding: Padding, node: OnnxNode, value: Value, condition: Value) -> Value:
    if (axis := node.attributes.get("axis")) is None:
        value, axis = padding.followed(reshape(value, (value.spec.size,)), [value]), 0
    shape, axis = padding.shape_of(value), axis_of(axis, value.rank)
    require(condition.rank == 1, f"its condition, {condition.spec}, must be a list")
    if not padding.arithmetic.is_at_most(padding.shape_of(condition)[0], shape[axis]):
        require_apart(not padding.involves([value, condition]))
        condition = take(condition, {0: range(value.shape[axis])})
    kept = _places_set(padding, condition)
    shape[axis] = padding.shape_of(kept)[0]
    result = chosen_along(value, kept, axis)
    return padding.marked(result, shape) if padding.involves([value, kept]) else result


def _sorted_order(rows: Value) -> Value:
    """Ties go to the earlier, so sorting by each column from the last leaves the rows in order."""
    (total, width), order = rows.shape, None
    for place in reversed(range(width)):
        column = reshape(take(rows, {1: range(place, place + 1)}), (total,))
        ranks = apply(Ranking(0, total, True), chosen_along(column, order, 0) if order else column)
        order = chosen_along(order, ranks, 0) if order else ranks
    assert order
    return order


def _distinct(padding: Padding, rows: Value) -> tuple[Value, Value, Value, Value]:
    """Where each row first occurs, in their sorted order; which each of them is; and how often each occurs.

    The last result has the length of the first and the third.
    """
    total, order = rows.shape[0], _sorted_order(rows)
    ranked = chosen_along(rows, order, 0)
    repeats = compared("equal", take(ranked, {0: range(1, total)}), take(ranked, {0: range(total - 1)}))
    repeats = reshape(reduction("min", repeats, [1]) if rows.shape[1] > 1 else repeats, (total - 1,))
    is_first = join([filled((1,), True, "bool"), compared("equal", repeats, filled((), False, "bool"))], 0)
    starts, end = _places_set(padding, is_first), filled((1,), total, "int64")
    groups = binary("subtract", apply(Scanning(0, "add", "each"), cast(is_first, "int64")), filled((), 1, "int64"))
    bounds = starts if starts.is_constant else where(in_use(padding.of(starts)), starts, end)
    counts = binary("subtract", join([take(bounds, {0: range(1, bounds.shape[0])}), end], 0), bounds)
    return (
        chosen_along(order, starts, 0),
        chosen_along(groups, apply(Ranking(0, total, True), order), 0),
        counts,
        starts,
    )


@source_operator("Unique", "axis", outputs=4, sorted=(0, 1))
def unique(padding: Padding, node: OnnxNode, value: Value) -> list[Value]:
    require_apart(value not in padding.lengths)
    value = value if "axis" in node.attributes else reshape(value, (value.spec.size,))
    total = value.shape[axis := axis_of(node.attributes.get("axis", 0), value.rank)]
    if not total:
        return [value, *[places(0)] * 3]
    width = value.spec.size // total
    require(0 < width <= _WIDEST_SLICE, f"a slice of {value.spec} must have from 1 to {_WIDEST_SLICE} elements")
    rows = transpose(reshape(moved_last(value, axis), (width, total)), (1, 0))
    firsts, inverse, counts, starts = _distinct(padding, rows)
    if not node.attributes.get("sorted", 1):
        # Each stands for where it first occurs, and those places sort as they occur.
        last = filled((), total - 1, "int64")
        inside = binary("maximum", binary("minimum", inverse, last), filled((), 0, "int64"))
        firsts, inverse, counts, starts = _distinct(padding, reshape(chosen_along(firsts, inside, 0), (total, 1)))
    distinct = chosen_along(value, firsts, axis)
    if not starts.is_constant:
        (length,) = padding.of(starts)
        distinct = padding.marked(distinct, [length if each == axis else None for each in range(value.rank)])
        firsts, counts = (padding.marked(each, [length]) for each in (firsts, counts))
    return [distinct, firsts, inverse, counts]
