"""Chooses where each value's axes lie in memory.

Convolutions, pools and resizing have channels last. Every other layer takes any layout and passes its input's on, so a
network is converted only at its edges.
"""

from copy import copy

from ...graph import layers
from ...graph.typed_layers import Calling, Combining, Scattering
from ...graph.values import LayerGraph, Value
from ...kernels.network.strided import Strided
from ...tensor import Shape


def required_order(value: Value) -> Shape | None:
    """For a layer whose kernel needs the last of these axes to lie side by side, in its source and its target."""
    layer = value.layer
    if isinstance(layer, Calling | Scattering) or (isinstance(layer, layers.Convolving) and not layer.window):
        return tuple(range(value.rank))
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


def copied_order(value: Value, source: Strided) -> Shape:
    """For the source of a reshape that no view expresses. Images whose channels were last keep them so."""
    rank = len(source.shape)
    if value.rank == 4 and source.shape[:1] + source.shape[-2:] == value.shape[:1] + value.shape[2:] and rank > 4:
        return (0, rank - 2, rank - 1, *range(1, rank - 2)) if source.order[-1] < rank - 2 else tuple(range(rank))
    return tuple(range(rank))


def choose_layouts(graph: LayerGraph) -> LayerGraph:
    layouts = {value: value.layout() for value in graph.inputs.values()}
    orders: dict[Value, Shape] = {}
    for value in graph.layers():
        if isinstance(value.layer, layers.ViewLayer):
            source = layouts[first := value.inputs[0]]
            viewed = value.layer.view(source) or value.layer.view(first.layout(copied_order(value, source)))
            assert viewed
            layouts[value] = viewed
        else:
            leader = _leader(value)
            orders[value] = required_order(value) or (layouts[leader].order if leader else tuple(range(value.rank)))
            layouts[value] = value.layout(orders[value])
    graph = copy(graph)
    graph.orders = orders
    return graph
