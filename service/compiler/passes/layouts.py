"""Chooses where each value's axes lie in memory.

Convolutions, pools and resizing have channels last. Every other layer takes any layout and passes its input's on, so a
network is converted only at its edges.
"""

from bisect import bisect
from copy import copy
from math import prod

from ...graph import fused_layers, layers
from ...graph.typed_layers import Calling, Combining, Scattering
from ...graph.values import LayerGraph, Value
from ...tensor import Shape


def required_order(value: Value) -> Shape | None:
    """For a layer whose kernel needs the last of these axes to lie side by side, in its source and its target."""
    layer = value.layer
    if isinstance(layer, Calling | Scattering | fused_layers.Rotating | fused_layers.Rearranging) or (
        isinstance(layer, layers.Convolving) and not layer.window
    ):
        return tuple(range(value.rank))
    if isinstance(layer, fused_layers.AttendingDeformably):
        # Its heads then lie side by side, for the layer that mixes them.
        return 0, 2, 1, 3
    if isinstance(layer, fused_layers.Gating | fused_layers.PoolingInCascade):
        return layers.CHANNELS_LAST
    takes_images = isinstance(layer, layers.Convolving | layers.Pooling | layers.Resizing | layers.Sampling)
    return layers.CHANNELS_LAST if takes_images else None


def _leader(value: Value) -> Value | None:
    """The input whose layout the result follows."""
    if isinstance(value.layer, layers.Multiplying):
        return None
    # Attention then leaves its heads where they were split from, and joining them again moves nothing.
    inputs = value.inputs[2:3] if isinstance(value.layer, layers.Attending) else value.inputs
    if not isinstance(value.layer, layers.Attending | layers.Chain | Combining | layers.Joining):
        inputs = inputs[:1]
    variables = [each for each in inputs if not each.is_constant and each.rank == value.rank]
    return max(variables, key=lambda each: each.spec.size, default=None)


def _wanted_orders(graph: LayerGraph) -> dict[Value, Shape]:
    """How the layers that read a value, or read what follows its layout, would have it lie."""
    wanted: dict[Value, Shape] = {}
    for value in reversed(graph.layers()):
        if not (order := required_order(value) or wanted.get(value)):
            continue
        if isinstance(layer := value.layer, layers.Transposing):
            wanted.setdefault(value.inputs[0], tuple([layer.order[axis] for axis in order]))
        elif not isinstance(layer, layers.Reshaping):
            for each in value.inputs[:1] if isinstance(layer, layers.Sampling) else value.inputs:
                if each.layer and each.rank == value.rank:
                    wanted.setdefault(each, order)
    return wanted


def _before_reshape(order: Shape, source: Shape, shape: Shape) -> Shape:
    """An order of the source's axes in which a reshape is a view, and lies as nearly as it can in this order."""
    # Axes that the reshape mixes stay together, and go where the innermost of those that they become does.
    starts, source_starts = ([prod(each[:axis]) for axis in range(len(each))] for each in (shape, source))
    bounds = sorted({*starts} & {*source_starts})
    places = {bisect(bounds, starts[axis]): place for place, axis in enumerate(order) if shape[axis] > 1}
    return tuple(sorted(range(len(source)), key=lambda axis: places.get(bisect(bounds, source_starts[axis]), -1)))


def choose_layouts(graph: LayerGraph) -> LayerGraph:
    layouts = {value: value.layout() for value in graph.inputs.values()}
    orders: dict[Value, Shape] = {}
    wanted: dict[Value, Shape] = {}
    for value in graph.layers():
        if isinstance(value.layer, layers.ViewLayer):
            source = layouts[first := value.inputs[0]]
            if not (viewed := value.layer.view(source)):
                wanted = wanted or _wanted_orders(graph)
                orders[value] = _before_reshape(wanted.get(value, tuple(range(value.rank))), first.shape, value.shape)
                viewed = value.layer.view(first.layout(orders[value]))
            assert viewed
            layouts[value] = viewed
        else:
            leader = _leader(value)
            orders[value] = required_order(value) or (layouts[leader].order if leader else tuple(range(value.rank)))
            layouts[value] = value.layout(orders[value])
    graph = copy(graph)
    graph.orders = orders
    return graph
