"""Fuses activations and residuals into the convolutions before them, and other functions into chains."""

from dataclasses import replace
from functools import reduce

from ...graph.expressions import reshape
from ...graph.layers import Chain, Convolving, Reshaping, Transposing
from ...graph.values import LayerGraph, Readers, Value, apply
from ...kernels.network.elementwise import MAX_LINKS
from ...kernels.network.functions import ACTIVATIONS, IDENTITY, Function
from ...kernels.network.window import ADDED_AFTER, ADDED_BEFORE, AS_SLOPES, NO_EPILOGUE, Epilogue
from .patterns import only_function


def _before_views(value: Value, readers: Readers) -> Value | None:
    """An activation moves up past reshapes and transposes to the convolution, which can then end with it."""
    if not (function := only_function(value)) or function.name not in ACTIVATIONS:
        return None
    views, source = [], value.inputs[0]
    while isinstance(source.layer, Reshaping | Transposing) and readers[source] == 1:
        views.append(source.layer)
        source = source.inputs[0]
    if not (views and isinstance(source.layer, Convolving) and readers[source] == 1):
        return None
    moved = replace(value, spec=source.spec, inputs=(source,))
    return reduce(lambda earlier, view: apply(view, earlier), reversed(views), moved)


def _with_slopes(value: Value, function: Function, layer: Convolving) -> Value | None:
    """A PReLU with a constant slope for each channel takes the place of a residual."""
    if function != Function("prelu", has_tensor=True):
        return None
    (source, slopes), axis = value.inputs, layer.channel_axis % value.rank
    shape = tuple(length if each == axis else 1 for each, length in enumerate(source.shape))
    if not slopes.is_constant or (1,) * (value.rank - slopes.rank) + slopes.shape != shape:
        return None
    fused = Convolving(layer.window, layer.groups, Epilogue(IDENTITY, AS_SLOPES))
    return source.computed_by(fused, (*source.inputs, reshape(slopes, shape)))


def _epilogue(value: Value, readers: Readers) -> Value | None:
    if not (function := only_function(value)):
        return None
    for place, source in enumerate(value.inputs):
        if not isinstance(layer := source.layer, Convolving) or readers[source] > 1:
            continue
        activation, adds = layer.epilogue
        if function.name in ACTIVATIONS and activation == IDENTITY:
            return source.computed_by(Convolving(layer.window, layer.groups, Epilogue(function, adds)), source.inputs)
        if not place and layer.epilogue == NO_EPILOGUE and (sloped := _with_slopes(value, function, layer)):
            return sloped
        is_sum = function.name == "add" and function.has_tensor
        if is_sum and not adds and all(each.shape == value.shape for each in value.inputs):
            fused = Convolving(
                layer.window,
                layer.groups,
                Epilogue(activation, ADDED_BEFORE if activation == IDENTITY else ADDED_AFTER),
            )
            return source.computed_by(fused, (*source.inputs, value.inputs[1 - place]))
    return None


def _chain(value: Value, readers: Readers) -> Value | None:
    if not (function := only_function(value)):
        return None
    for place, source in enumerate(value.inputs):
        # A smaller source would be computed again for each place that it is broadcast to.
        is_used_once = readers[source] == 1 and source.shape == value.shape
        if is_used_once and isinstance(layer := source.layer, Chain) and len(layer.functions) < MAX_LINKS:
            last = function._replace(is_reversed=function.is_reversed != bool(place))
            others = value.inputs[:place] + value.inputs[place + 1 :]
            return value.computed_by(Chain((*layer.functions, last)), source.inputs + others)
    return None


def fuse(graph: LayerGraph) -> LayerGraph:
    graph = graph.rewritten(Chain, _before_views)
    return graph.rewritten(Chain, lambda value, readers: _epilogue(value, readers) or _chain(value, readers))
