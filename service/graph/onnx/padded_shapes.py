"""Operators that read or set a length which depends on the data."""

from functools import reduce

import numpy as np

from ..expressions import (
    axis_of,
    binary,
    chosen_along,
    compared,
    filled,
    join,
    padded,
    places,
    reduction,
    reshape,
    take,
    where,
)
from ..lengths import Entry, Length, as_entries, as_tensor, capacity_of
from ..padding import MixedPlacesError, Padding, require_apart
from ..typed_layers import Scanning
from ..values import Value, apply, constant
from .operator import OnnxNode, Tensors, integers
from .padded_operator import (
    Results,
    at_capacity,
    entries_in,
    followed,
    lengths_in,
    padded_operator,
    plain,
    require_known,
)

padded_operator("Identity", *(f"Sequence{name}" for name in ("At", "Construct", "Erase", "Insert", "Length")))(plain)


def _folded(padding: Padding, function: str, entries: list[Entry]) -> Entry:
    def applied(one: Entry, other: Entry) -> Entry:
        if (found := padding.arithmetic.applied(function, one, other)) is None:
            raise MixedPlacesError
        return found

    return reduce(applied, entries)


@padded_operator("Shape", "Size")
def shape_of(padding: Padding, node: OnnxNode, value: Value) -> Value:
    shape = padding.shape_of(value)[node.attributes.get("start") : node.attributes.get("end")]
    if node.operator == "Size":
        return padding.tensor(as_entries([_folded(padding, "multiply", [1, *shape])], ()))
    return padding.tensor(as_entries(shape, (len(shape),)))


@padded_operator("Squeeze")
def squeeze(padding: Padding, node: OnnxNode, value: Value, axes: Value | None = None) -> Results:
    require_apart(value not in padding.lengths or (axes and axes.spec.size) or node.attributes.get("axes"))
    return followed(padding, node, value, axes)


@padded_operator("Reshape")
def reshape_to(padding: Padding, node: OnnxNode, value: Value, shape: Value) -> Results:
    stated = lengths_in(padding, shape)
    if -1 in stated and not node.attributes.get("allowzero"):
        # A count of 0 stands for the input's own length on that axis, and the -1 then makes the result empty.
        own = dict(enumerate(padding.of(value)))
        require_apart(all(own.get(axis) for axis, each in enumerate(stated) if isinstance(each, Length)))
    (result,) = followed(padding, node, value, at_capacity(stated))
    for axis, (wanted, found) in enumerate(zip(stated, padding.shape_of(result), strict=True)):
        require_apart(wanted in (-1, found) or (wanted == 0 and found == padding.shape_of(value)[axis]))
    return [result]


@padded_operator("Expand")
def expand(padding: Padding, node: OnnxNode, value: Value, shape: Value) -> Value:
    stated, own = lengths_in(padding, shape), padding.shape_of(value)
    (result,) = plain(padding, node, value, at_capacity(stated))
    assert isinstance(result, Value)
    pairs = list(zip(*([1] * (result.rank - len(each)) + each for each in (stated, own)), strict=True))
    require_apart(all(one == other or 1 in (one, other) for one, other in pairs))
    lengths = [other if one == 1 else one for one, other in pairs]
    if not any(isinstance(each, Length) for each in lengths):
        return padding.followed(result, [value])
    return padding.marked(result, lengths, padding.limits.get(value))


@padded_operator("ConstantOfShape")
def constant_of_shape(padding: Padding, node: OnnxNode, shape: Value) -> Value:
    (result,) = plain(padding, node, at_capacity(stated := lengths_in(padding, shape)))
    assert isinstance(result, Value)
    return padding.marked(result, stated)


@padded_operator("Range")
def arange(padding: Padding, node: OnnxNode, start: Value, limit: Value, delta: Value) -> Value:
    (end,) = lengths_in(padding, limit)
    require_apart(isinstance(end, Length) and entries_in(padding, start) + entries_in(padding, delta) == [0, 1])
    assert isinstance(end, Length)
    return padding.marked(constant(np.arange(end.capacity, dtype=start.spec.dtype)), [end], end)


@padded_operator("Slice")
def slice_axes(
    padding: Padding,
    node: OnnxNode,
    value: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Results:
    """Where a length is involved, it can take the first so many."""
    require_known(padding, [starts, axes, steps])
    firsts, lasts, shape = integers(starts), lengths_in(padding, ends), padding.shape_of(value)
    named = [axis_of(axis, value.rank) for axis in integers(axes) or range(len(firsts))]
    if value not in padding.lengths and ends.is_constant:
        return followed(padding, node, value, starts, ends, axes, steps)
    (result,) = plain(padding, node, value, starts, at_capacity(lasts), axes, steps)
    assert isinstance(result, Value)
    for axis, first, last, step in zip(named, firsts, lasts, integers(steps) or [1] * len(firsts), strict=True):
        if isinstance(last, Length) or isinstance(shape[axis], Length):
            require_apart((first, step) == (0, 1) and capacity_of(last) >= 0)
            shape[axis] = _folded(padding, "minimum", [shape[axis], last])
    return [
        padding.marked(result, shape, padding.limits.get(value) or (padding.limit_of(result) if result.layer else None))
    ]


@padded_operator("Split")
def split_axis(padding: Padding, node: OnnxNode, value: Value, sizes: Value | None = None) -> Results:
    """PyTorch splits its rows among the images, even where there is one."""
    own = padding.shape_of(value)[node.attributes.get("axis", 0)]
    if sizes and sizes in padding.entries and entries_in(padding, sizes) == [own]:
        return [value]
    return followed(padding, node, value, sizes)


@padded_operator("SplitToSequence")
def split_to_sequence(padding: Padding, node: OnnxNode, value: Value, sizes: Value | None = None) -> Results:
    own = padding.shape_of(value)[node.attributes.get("axis", 0)]
    require_apart(sizes and sizes.rank and entries_in(padding, sizes) == [own])
    return [Tensors([value])]


@padded_operator("Pad")
def pad(
    padding: Padding, node: OnnxNode, value: Value, pads: Value, filler: Value | None = None, axes: Value | None = None
) -> Results:
    """It can pad a length up to a fixed one."""
    if pads not in padding.entries:
        return followed(padding, node, value, pads, filler, axes)
    require_known(padding, [filler, axes])
    named = [axis_of(axis, value.rank) for axis in integers(axes) or range(value.rank)]
    margins, shape = entries_in(padding, pads), padding.shape_of(value)
    number = filler.known.item() if filler and filler.spec.size else 0
    require_apart(node.attributes.get("mode", "constant") == "constant" and not any(margins[: len(named)]))
    for axis, margin in zip(named, margins[len(named) :], strict=True):
        if margin:
            length = shape[axis] = _folded(padding, "add", [shape[axis], margin])
            require_apart(isinstance(length, int) and length >= 0)
            size, value = capacity_of(length), padding.filled_past(value, [axis], number)
            wider = padded(value, {axis: (0, max(size - value.shape[axis], 0))}, number)
            value = padding.followed(take(wider, {axis: range(size)}), [value])
    return [value]


def _places_when_closed_up(lengths: list[Entry]) -> Value:
    """For parts that are joined at their capacities: where each place in use lies, and after those any place."""
    own, capacities = as_tensor(as_entries(lengths, (len(lengths),))), at_capacity(lengths)
    numbers, zero = places(total := int(capacities.known.sum()), 0, 2), filled((), 0, "int64")
    is_past = compared("less_equal", apply(Scanning(0, "add", "each"), own), numbers)
    skipped = reduction("sum", where(is_past, binary("subtract", capacities, own), zero), [1])
    found = binary("minimum", binary("add", numbers, skipped), filled((), total - 1, "int64"))
    return reshape(binary("maximum", found, zero), (total,))


@padded_operator("Concat")
def concat(padding: Padding, node: OnnxNode, *parts: Value) -> Results:
    axis = axis_of(node.attributes["axis"], parts[0].rank)
    shapes = [padding.shape_of(each) for each in parts if each.shape[axis]]
    if len(shapes) < 2 or not any(isinstance(shape[axis], Length) for shape in shapes):
        return followed(padding, node, *parts)
    lengths = [shape.pop(axis) for shape in shapes]
    require_apart(all(shape == shapes[0] for shape in shapes))
    if (key := ("places", *lengths)) not in padding.shared:
        padding.shared[key] = _places_when_closed_up(lengths)
    total = padding.arithmetic.of_axis(_folded(padding, "add", lengths))
    result = chosen_along(join(parts, axis), padding.shared[key], axis)
    return [padding.marked(result, [*shapes[0][:axis], total, *shapes[0][axis:]])]
