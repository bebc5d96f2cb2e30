"""Shortens runs of views, and moves work past them so that it meets the layer that can take it.

A reshape that merges axes may need a copy. So a run of views becomes one that splits, a transpose, and one that merges.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, groupby
from math import prod
from operator import mul

import numpy as np

from ...graph.budget import can_spare
from ...graph.expressions import broadcast, filled, join, reshape, take, transpose
from ...graph.layers import Attending, Chain, Convolving, Joining, Reshaping, Slicing, Transposing, spliced
from ...graph.values import Layer, LayerGraph, Readers, Value, apply
from ...kernels.copy.view import Axis, View
from ...kernels.network.functions import Function
from ...kernels.network.strided import OUTER_AXES
from ...kernels.network.window import NO_EPILOGUE
from ...tensor import Shape
from .patterns import only_function
from .weights import folded_into_source


def by_axis(view: View, shape: Shape) -> list[list[Axis]] | None:
    """The runs of the view that each axis of this shape is made of, if their lengths divide each other."""
    pending, groups = list(view.axes), []
    for length in reversed(shape):
        group: list[Axis] = []
        while length > 1:
            own, step = pending.pop()
            if max(own, length) % (taken := min(own, length)):
                return None
            pending += [Axis(own // taken, step * taken)] * (own > taken)
            group.insert(0, Axis(taken, step))
            length //= taken
        groups.append(group)
    return groups[::-1]


def views_under(value: Value, readers: Readers) -> tuple[Value, list[Value]]:
    """What it is a reshape or a transpose of, and those views from the first on. Only the last has other readers."""
    views: list[Value] = []
    while isinstance(value.layer, Reshaping | Transposing) and (not views or readers[value] <= 1):
        views.insert(0, value)
        value = value.inputs[0]
    return value, views


def as_runs(value: Value, views: list[Value]) -> View | None:
    """Where its elements are in the source of these views, were that in row-major order."""
    view = View.whole(value.spec.size)
    for each in views:
        if isinstance(each.layer, Transposing):
            if (groups := by_axis(view, each.inputs[0].shape)) is None:
                return None
            view = View.of(0, [run for axis in each.layer.order for run in groups[axis]])
    return view


def viewed_as(source: Value, runs: Sequence[Axis], shape: Shape) -> Value | None:
    """The source's elements in the order of these runs. Its own axes stay apart, since they may not lie in order."""
    bounds, parts = list(accumulate(reversed(source.shape), mul)), []
    for length, step in reversed(View.of(0, runs).axes):
        for bound in bounds:
            if step < bound < step * length and bound % step == 0 and step * length % bound == 0:
                parts.append(Axis(bound // step, step))
                length, step = step * length // bound, bound
        parts.append(Axis(length, step))
    if len(parts) > OUTER_AXES + 1:
        return None
    in_memory = sorted(parts, key=lambda run: -run.step)
    split = reshape(source, [run.length for run in in_memory])
    split.name = split.name or source.name
    return reshape(transpose(split, map(in_memory.index, reversed(parts))), shape)


def _composed(value: Value, readers: Readers) -> Value:
    source, views = views_under(value, readers)
    if len(views) < 2:
        return value
    if isinstance(value.layer, Reshaping):
        return reshape(views[-2], value.shape) if isinstance(views[-2].layer, Reshaping) else value
    runs = as_runs(value, views)
    return (runs and viewed_as(source, runs.axes, value.shape)) or value


def _within_part(value: Value, layer: Slicing) -> Value | None:
    """A slice of a join that lies in one part, as when a decoder stacks its layers' results and keeps the last."""
    if not isinstance(joining := value.inputs[0].layer, Joining):
        return None
    taken, start = layer.ranges[axis := joining.axis], 0
    for part in value.inputs[0].inputs:
        if taken.step > 0 and start <= taken[0] and taken[-1] < start + part.shape[axis] and not part.is_constant:
            own = range(taken[0] - start, taken[-1] - start + 1, taken.step)
            return take(part, dict(enumerate(spliced(layer.ranges, axis, own))))
        start += part.shape[axis]
    return None


def _constants_together(value: Value, layer: Joining) -> Value | None:
    """Such as a class token and the registers beside it."""
    runs = [list(run) for _, run in groupby(value.inputs, lambda part: part.is_constant or object())]
    if len(runs) == len(value.inputs) or not can_spare(value.spec.nbytes):
        return None
    return join([join(run, layer.axis) for run in runs], layer.axis)


def _with_heads_apart(value: Value) -> Value | None:
    """`MultiheadAttention` merges the batch with the heads, which do not lie side by side."""
    queries, leading = value.inputs[0], value.shape[:-2]
    if not isinstance(queries.layer, Reshaping) or (shape := queries.inputs[0].shape)[-2:] != queries.shape[-2:]:
        return None
    if not sum(each > 1 for each in leading) < sum(each > 1 for each in shape[:-2]) <= 4:
        return None
    if any(each.shape[:-2] != leading and prod(each.shape[:-2]) > 1 for each in value.inputs):
        return None
    inputs = (reshape(each, shape[:-2] * (each.shape[:-2] == leading) + each.shape[-2:]) for each in value.inputs)
    assert value.layer
    apart = apply(value.layer, *inputs)
    apart.name = value.name
    return reshape(apart, value.shape)


def keeps_rows(view: Value) -> bool:
    if isinstance(view.layer, Transposing):
        return view.layer.order[-1] == view.rank - 1
    if isinstance(view.layer, Slicing):
        return view.layer.ranges[-1] == range(view.inputs[0].shape[-1])
    return view.shape[-1:] == view.inputs[0].shape[-1:]


def _product_last(product: Value, views: list[Value], readers: Readers) -> Value:
    """A linear layer treats each row alike, so it may as well come after views that keep rows whole."""
    source, *constants = product.inputs
    for view in views:
        layer = view.layer if isinstance(view.layer, Transposing) else Reshaping((*view.shape[:-1], source.shape[-1]))
        source = _composed(apply(layer, source), readers)
        source.name = source.name or view.name
    assert product.layer
    moved = apply(product.layer, source, *constants)
    moved.name = product.name
    return moved


def _product_first(value: Value) -> Value | None:
    """Some exporters flatten the rows for each linear layer, which would hide that several read the same."""
    flat, *constants = value.inputs
    if value.layer != Convolving(None) or not isinstance(flat.layer, Reshaping) or not keeps_rows(flat):
        return None
    if not flat.rank < flat.inputs[0].rank <= 4:
        return None
    product = apply(Convolving(None), flat.inputs[0], *constants)
    product.name = value.name
    return reshape(product, value.shape)


def _without_views(operand: Value, views: list[Value]) -> Value | None:
    """An operand as it would be before these views, where that takes no copy on the device."""
    for view in reversed(views):
        operand, shape = reshape(operand, (1,) * (view.rank - operand.rank) + operand.shape), view.inputs[0].shape
        if isinstance(view.layer, Transposing):
            operand = transpose(operand, np.argsort(view.layer.order).tolist())
        elif operand.is_constant and can_spare(4 * view.spec.nbytes):
            # It stays short along the leading axes that it is level along, if the reshape keeps those apart.
            level = next((axis for axis, length in enumerate(operand.shape) if length > 1), view.rank)
            sizes = [prod(shape[:axis]) for axis in range(len(shape) + 1)]
            level = max(axis for axis in range(level + 1) if prod(view.shape[:axis]) in sizes)
            kept = sizes.index(prod(view.shape[:level]))
            operand = reshape(broadcast(operand, (1,) * level + view.shape[level:]), (1,) * kept + shape[kept:])
            operand = take(operand, {axis: range(1) for axis, step in enumerate(operand.known.strides) if not step})
        elif operand.shape == view.shape and {*accumulate(view.shape, mul)} <= {1, *accumulate(shape, mul)}:
            operand = reshape(operand, shape)
        else:
            return None
    return operand


def _into_convolution(value: Value, readers: Readers) -> Value | None:
    """A scale, a bias or a residual meets the convolution that views part it from."""
    function = only_function(value)
    if not function or function.is_reversed or function.name not in ("add", "multiply", "divide"):
        return None
    operands = value.inputs if function.has_tensor else (value.inputs[0], filled((), function.alpha))
    for own, other in (operands, operands[::-1])[: 1 + (function.name == "add")]:
        source, views = views_under(own, readers)
        layer = source.layer
        if own.shape != value.shape or not isinstance(layer, Convolving) or layer.epilogue != NO_EPILOGUE:
            continue
        if max(readers[own], readers[source]) > 1 or not (function.name == "add" or other.is_constant):
            continue
        if views and not layer.window and value.rank <= 4 and all(map(keeps_rows, views)):
            source, views = _product_last(source, views, readers), []
        if not (operand := _without_views(other, views)):
            continue
        met = apply(adding := Chain((Function(function.name, has_tensor=True),)), source, operand)
        if not (folded := folded_into_source(met, readers)):
            if function.name != "add" or not (operand.shape == source.shape or can_spare(source.spec.size)):
                continue
            if not (operand.shape == source.shape or operand.is_constant) or not function.has_tensor:
                continue
            folded = apply(adding, source, broadcast(operand, source.shape))
        folded.name = folded.name or value.name
        return reduce(lambda earlier, view: view.computed_by(view.layer, (earlier,)), views, folded)
    return None


def _into_parts(value: Value, readers: Readers) -> Value | None:
    """Arithmetic with a constant is done on each part of a join, if that takes no launch for any of them."""
    joined, *operands = value.inputs
    if not isinstance(joined.layer, Joining) or readers[joined] > 1 or joined.shape != value.shape:
        return None
    if not (only_function(value) and all(each.is_constant for each in operands)):
        return None
    assert value.layer
    axis, start, parts = joined.layer.axis, 0, []
    operands = [reshape(each, (1,) * (value.rank - each.rank) + each.shape) for each in operands]
    for part in joined.inputs:
        is_chained = isinstance(part.layer, Chain) and readers[part] == 1
        if not (part.is_constant or is_chained or isinstance(views_under(part, readers)[0].layer, Convolving)):
            return None
        if not can_spare(sum(each.spec.nbytes for each in (part, *operands))):
            return None
        taken = {axis: range(start, start := start + part.shape[axis])}
        own = apply(value.layer, part, *(take(each, taken) if each.shape[axis] > 1 else each for each in operands))
        own.name = value.name
        if not (moved := own if part.is_constant or is_chained else _into_convolution(own, readers)):
            return None
        parts.append(moved)
    return join(parts, axis)


def _simpler(value: Value, readers: Readers) -> Value | None:
    match layer := value.layer:
        case Reshaping() | Transposing():
            return _composed(value, readers)
        case Slicing():
            return _within_part(value, layer)
        case Convolving():
            return _product_first(value)
        case Joining():
            return _constants_together(value, layer)
        case Attending():
            return _with_heads_apart(value)
        case Chain():
            return _into_convolution(value, readers) or _into_parts(value, readers)
    return None


def simplify_views(graph: LayerGraph) -> LayerGraph:
    return graph.rewritten(Layer, _simpler)
