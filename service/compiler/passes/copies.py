"""Removes copies: a layer writes straight into its place in a join or an output.

Slices need nothing here, since every kernel reads a view where it lies.
"""

from collections.abc import Iterator
from copy import copy
from itertools import accumulate

import numpy as np

from ...graph.expressions import join, take
from ...graph.layers import Joining, Reshaping, Slicing, Transposing, spliced
from ...graph.values import LayerGraph, Location, Readers, Value
from ...kernels.network.strided import Strided
from .layouts import required_order


def _slices_together(value: Value, readers: Readers) -> Value | None:
    assert isinstance(value.layer, Joining)
    axis, parts = value.layer.axis, [value.inputs[0]]
    for part in value.inputs[1:]:
        one, other = parts[-1].layer, part.layer
        if isinstance(one, Slicing) and isinstance(other, Slicing) and parts[-1].inputs == part.inputs:
            first, second = one.ranges[axis], other.ranges[axis]
            are_neighbours = first.step == second.step == 1 and first.stop == second.start
            if are_neighbours and spliced(one.ranges, axis, second) == other.ranges:
                parts[-1] = take(part.inputs[0], dict(enumerate(one.ranges)) | {axis: range(first.start, second.stop)})
                continue
        parts.append(part)
    return join(parts, axis) if len(parts) < len(value.inputs) else None


def rejoin_slices(graph: LayerGraph) -> LayerGraph:
    """Neighbouring slices of one value are joined as that value, which can then be written in place."""
    return graph.rewritten(Joining, _slices_together)


def nest_joins(graph: LayerGraph) -> LayerGraph:
    """A join that adds one part to an earlier one, as each of DenseNet's does, then has that one in place."""
    earlier: dict[object, Value] = {}

    def rule(value: Value, readers: Readers) -> Value | None:
        layer = value.layer
        assert isinstance(layer, Joining)
        shorter = earlier.pop((layer, value.inputs[:-1]), None)
        earlier[layer, value.inputs] = nested = join([shorter, value.inputs[-1]], layer.axis) if shorter else value
        return nested

    return graph.rewritten(Joining, rule)


def parts_of(value: Value, layout: Strided) -> Iterator[tuple[Value, Strided]]:
    """A join's inputs, and where each lies in it."""
    assert isinstance(value.layer, Joining)
    axis, ranges = value.layer.axis, list(map(range, value.shape))
    for part, end in zip(value.inputs, accumulate(part.shape[axis] for part in value.inputs), strict=True):
        ranges[axis] = range(end - part.shape[axis], end)
        yield part, layout.sliced(ranges)


def remove_copies(graph: LayerGraph) -> LayerGraph:
    readers, locations = graph.readers, dict[Value, Location]()

    def locate(value: Value, buffer: str, layout: Strided | None) -> None:
        is_only_reader = readers[value] == 1
        while layout and isinstance(layer := value.layer, Reshaping | Transposing):
            value = value.inputs[0]
            is_only_reader &= readers[value] == 1
            if isinstance(layer, Reshaping):
                layout = layout.reshaped(value.shape)
            else:
                layout = layout.transposed(np.argsort(layer.order).tolist())
        is_movable = value in graph.orders and value not in locations and not (value.layer and value.layer.writes_whole)
        if layout is None or not is_movable:
            return
        # Other readers expect the layout that was chosen for it.
        innermost = [axis for axis in graph.orders[value] if value.shape[axis] > 1][-1:]
        needed = required_order(value)
        if layout.runs_along(needed[-1]) if needed else is_only_reader or all(map(layout.runs_along, innermost)):
            locations[value] = Location(buffer, layout)

    for name, value in graph.outputs.items():
        locate(value, name, value.layout())
    for number, value in reversed(list(enumerate(graph.layers()))):
        if isinstance(value.layer, Joining):
            own = Location(f"\0join {number}", value.layout(graph.orders[value]))
            buffer, layout = locations.setdefault(value, own)
            for part, place in parts_of(value, layout):
                locate(part, buffer, place)
    graph = copy(graph)
    graph.locations = locations
    return graph
