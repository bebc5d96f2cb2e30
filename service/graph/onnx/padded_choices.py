"""Operators that choose or reduce along an axis whose length depends on the data."""

from math import inf

from ...kernels.network.range_check import Domain
from ...scalars import integer_range
from ..expressions import axis_of, binary, cast, compared, filled, where
from ..layers import spliced
from ..lengths import Entry, Length, as_entries, as_tensor, capacity_of
from ..padding import Padding, in_use, require_apart
from ..typed_layers import AssertingInUse
from ..values import Value
from .operator import OnnxNode, integers
from .padded_operator import Results, at_capacity, followed, lengths_in, padded_operator, plain, require_known

# Ranking takes one compute unit for a row.
_LONG_ROW = 2**17


def _extreme(value: Value, is_greatest: bool) -> float:
    dtype = value.spec.dtype
    return ((-inf, inf) if "float" in dtype else (0, 1) if dtype == "bool" else integer_range(dtype))[is_greatest]


def _within(padding: Padding, node: OnnxNode, indices: Value, lengths: list[Entry]) -> Value:
    """The same indices, for axes at their capacities. With several lengths, they are tuples along the last axis."""
    limit = padding.limits.get(indices)
    if all(isinstance(each, int) or (limit and padding.arithmetic.is_at_most(limit, each)) for each in lengths):
        return indices
    if (key := ("within", indices, *lengths)) not in padding.shared:
        ends, zero = as_tensor(as_entries(lengths, (len(lengths),) * (len(lengths) > 1))), filled((), 0, "int64")
        given = cast(indices, "int64")
        found = where(compared("less", given, zero), binary("add", given, ends), given)
        found = where(compared("less", found, ends), found, filled((), -1, "int64"))
        found = where(in_use(padding.of(indices)), found, zero) if indices in padding.lengths else found
        domain = Domain(tuple(range(capacity_of(each)) for each in lengths))
        check = AssertingInUse(domain, f"{node.operator} {node.name!r}", None, False, None)
        padding.shared[key] = padding.marked(Value(found.spec, check, (found,)), padding.of(indices))
    return padding.shared[key]


@padded_operator("Gather", "GatherElements", "GatherND")
def gather(padding: Padding, node: OnnxNode, value: Value, indices: Value) -> Results:
    own, shape = padding.shape_of(value), padding.shape_of(indices)
    if node.operator == "GatherND":
        first = node.attributes.get("batch_dims", 0)
        chosen = range(first, first + indices.shape[-1])
        require_apart(isinstance(shape[-1], int) and own[:first] == shape[:first])
        shape = [*shape[:-1], *own[chosen.stop :]]
    else:
        chosen = range(axis := axis_of(node.attributes.get("axis", 0), value.rank), axis + 1)
        shape = [*spliced(tuple(own), axis, *shape)] if node.operator == "Gather" else shape
    if not value.spec.size and all(own[axis] for axis in chosen):
        return [padding.marked(filled(list(map(capacity_of, shape)), 0, value.spec.dtype), shape)]
    if not any(isinstance(own[axis], Length) for axis in chosen):
        return followed(padding, node, value, indices)
    require_apart(indices.spec.size)
    indices = _within(padding, node, indices, own[chosen.start : chosen.stop])
    others = [None if axis in chosen else each for axis, each in enumerate(own)]
    return followed(padding, node, padding.marked(value, others, padding.limits.get(value)), indices)


@padded_operator("ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare")
def reduce_axes(padding: Padding, node: OnnxNode, value: Value, axes: Value | None = None) -> Results:
    require_known(padding, [axes])
    named = integers(axes, node.attributes.get("axes"))
    named = named or [*range(value.rank * (not node.attributes.get("noop_with_empty_axes")))]
    neutral = {"ReduceMax": _extreme(value, False), "ReduceMin": _extreme(value, True), "ReduceProd": 1}
    whole = padding.filled_past(value, (axis_of(axis, value.rank) for axis in named), neutral.get(node.operator, 0))
    return followed(padding, node, whole, axes)


@padded_operator("TopK")
def top_k(padding: Padding, node: OnnxNode, value: Value, count: Value) -> Results:
    """Ties go to the earlier, so a place in use comes before any that is filled."""
    (wanted,), axis = lengths_in(padding, count), axis_of(node.attributes.get("axis", -1), value.rank)
    shape = padding.shape_of(value)
    require_apart(padding.arithmetic.is_at_most(wanted, length := shape[axis]))
    if value.shape[axis] > _LONG_ROW:
        padding.require_fitted(padding.of(value))
    takes_least = not node.attributes.get("largest", 1)
    # NaN is the greatest.
    last = float("nan") if takes_least and "float" in value.spec.dtype else _extreme(value, takes_least)
    shape[axis] = wanted
    found = plain(padding, node, padding.filled_past(value, [axis], last), at_capacity([wanted]))
    limits = padding.limits.get(value), length if isinstance(length, Length) else None
    return [
        padding.marked(each, shape, limit) for each, limit in zip(found, limits, strict=True) if isinstance(each, Value)
    ]
