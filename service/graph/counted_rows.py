"""Follows counted rows of a network's inputs through its layers, which must keep each of them apart from the others.

A network then runs on the whole capacity, and what the unused rows hold reaches none of those in use.
"""

from collections.abc import Collection
from itertools import starmap
from math import prod
from typing import NamedTuple

import numpy as np

from ..kernels.network.range_check import RowLayout
from ..tensor import Shape
from . import layers, typed_layers
from .values import LayerGraph, Value


class Rows(NamedTuple):
    axis: int
    # The places along that axis from one row to the next.
    spacing: int


class MixedRowsError(ValueError):
    """Its argument is the name of the layer or the output at fault."""


def lengthened(shape: Shape, axis: int, count: int) -> Shape:
    return tuple(length * count if each == axis else length for each, length in enumerate(shape))


def _reshaped(rows: Rows, capacity: int, source: Value, value: Value) -> Rows | None:
    elements = rows.spacing * prod(source.shape[rows.axis + 1 :])
    for axis, length in enumerate(value.shape):
        spacing, rest = divmod(elements, prod(value.shape[axis + 1 :]))
        if not rest and length % (capacity * spacing) == 0:
            return Rows(axis, spacing)
    return None


def _carried(value: Value, place: int, rows: Rows, capacity: int) -> Rows | None:
    """From the input at this place to the result."""
    source, axis = value.inputs[place], rows.axis
    from_end = source.rank - axis
    match layer := value.layer:
        case layers.Reshaping():
            return _reshaped(rows, capacity, source, value)
        case layers.Transposing():
            return rows._replace(axis=layer.order.index(axis))
        case layers.Slicing():
            is_kept = layer.ranges[axis] == range(source.shape[axis])
        case layers.Padding():
            is_kept = not (layer.before[axis] or layer.after[axis])
        case layers.Joining() | layers.Reducing() | typed_layers.Scanning() | typed_layers.Ranking():
            is_kept = axis != layer.axis
        case layers.Convolving() if layer.window is None:
            is_kept = from_end > 1
        case layers.Convolving() | layers.Pooling() | layers.Resizing() | layers.Sampling():
            is_kept = axis == 0
        case layers.Multiplying():
            is_kept = from_end > 1 + place
        case typed_layers.Gathering():
            return rows if axis < value.rank else None
        case _:
            is_kept = isinstance(layer, layers.Broadcasting | layers.Casting | layers.Chain | typed_layers.Combining)
    return rows._replace(axis=value.rank - from_end) if is_kept else None


def _followed(graph: LayerGraph, counted_inputs: Collection[str]) -> tuple[dict[Value, Rows], int]:
    """Where each value has the rows, and their capacity."""
    values = graph.layers()
    if counted_inputs and graph.varying:
        raise MixedRowsError(graph.varying)
    found = dict.fromkeys((graph.inputs[name] for name in counted_inputs), Rows(0, 1))
    capacity = max((each.shape[0] for each in found), default=0)
    for value in values if found else ():
        carried = {
            _carried(value, place, found[each], capacity) if capacity > 1 else Rows(0, 1)
            for place, each in enumerate(value.inputs)
            if each in found
        }
        if carried:
            if len(carried) > 1 or (rows := carried.pop()) is None:
                raise MixedRowsError(value.name)
            found[value] = rows
    return found, capacity


def row_layouts(graph: LayerGraph, counted_inputs: Collection[str]) -> dict[Value, RowLayout]:
    """For each value that has the rows."""
    found, capacity = _followed(graph, counted_inputs)
    return {
        value: RowLayout(spacing * prod(value.shape[axis + 1 :]), capacity) for value, (axis, spacing) in found.items()
    }


def counted_outputs(graph: LayerGraph, counted_inputs: Collection[str]) -> list[str]:
    """The outputs whose first axis has the count of these inputs."""
    found, capacity = _followed(graph, counted_inputs)
    names = [name for name, value in graph.outputs.items() if value in found]
    for name in names:
        if found[value := graph.outputs[name]] != Rows(0, 1) or value.shape[:1] != (capacity,):
            raise MixedRowsError(name)
    return names


def is_batch_of(single: LayerGraph, batch: LayerGraph, count: int) -> bool:
    """Whether `batch` gives what `count` runs of `single` would, so that no request can touch another's answer."""
    try:
        if len(counted_outputs(batch, batch.inputs)) < len(batch.outputs):
            return False
    except MixedRowsError:
        return False

    rows, capacity = _followed(batch, batch.inputs)

    def is_repeated(one: Value, many: Value) -> bool:
        """A constant or a shape that was worked out from the batch's length might tell its rows apart."""
        if one.is_constant and many.is_constant:
            if one.shape == many.shape:
                return one.key == many.key or np.array_equal(one.known, many.known)
            return one.rank > 0 and np.array_equal(np.concatenate([one.known] * count), many.known)
        if one.is_constant or many not in rows:
            return False
        return many.shape == lengthened(one.shape, rows[many].axis, count)

    def is_alike(one: Value, many: Value) -> bool:
        layer = many.layer
        if isinstance(layer, layers.Slicing) and is_repeated(one, many):
            axis = rows[many].axis
            layer = layers.Slicing(layers.spliced(layer.ranges, axis, range(one.shape[axis])))
        elif isinstance(layer, layers.Reshaping | layers.Broadcasting):
            layer = type(layer)(one.shape)
        pairs = list(zip((one, *one.inputs), (many, *many.inputs), strict=False))
        # Copies of a constant that follow each other meet their own rows only if those do too.
        copied = [other for own, other in pairs if other.is_constant and other.shape != own.shape]
        if copied and not (many in rows and rows[many] == (0, many.shape[0] / capacity)):
            return False
        if any(each.shape[0] != many.shape[0] or each.rank < many.rank for each in copied):
            return False
        return one.layer == layer and len(one.inputs) == len(many.inputs) and all(starmap(is_repeated, pairs))

    ones, manys = single.layers(), batch.layers()
    return (
        all(each.shape[0] == capacity for each in batch.inputs.values())
        and len(ones) == len(manys)
        and all(map(is_alike, ones, manys))
    )
