"""Folds padding, batch normalisation, biases and scales into the weights of the layer beside them."""

from dataclasses import replace

from ...graph.expressions import binary, broadcast, filled, join, reshape
from ...graph.layers import Chain, Convolving, Padding, Reducing, spliced
from ...graph.values import LayerGraph, Readers, Value, apply
from ...kernels.network.window import NO_EPILOGUE
from .patterns import is_function, only_function


def _padding_into_convolution(value: Value, readers: Readers) -> Value | None:
    layer = value.layer
    if not (isinstance(layer, Convolving) and layer.window and isinstance(padding := value.inputs[0].layer, Padding)):
        return None
    if padding.filler or any(padding.before[:2] + padding.after[:2]):
        return None
    before, after = (
        (own[0] + more[2], own[1] + more[3])
        for own, more in ((layer.window.before, padding.before), (layer.window.after, padding.after))
    )
    window = layer.window._replace(before=before, after=after)
    return apply(replace(layer, window=window), value.inputs[0].inputs[0], *value.inputs[1:])


def _padding_as_joins(value: Value, readers: Readers) -> Value | None:
    """Whatever is left of it."""
    layer, padded = value.layer, value.inputs[0]
    assert isinstance(layer, Padding)
    for axis in reversed(range(value.rank)):
        first, last = (
            filled(spliced(padded.shape, axis, margin[axis]), layer.filler, value.spec.dtype)
            for margin in (layer.before, layer.after)
        )
        padded = join([first, padded, last], axis)
    return padded


def folded_into_source(value: Value, readers: Readers) -> Value | None:
    function = only_function(value)
    if not function or function.is_reversed or function.name not in ("add", "subtract", "multiply", "divide"):
        return None
    source, layer = value.inputs[0], value.inputs[0].layer
    if isinstance(layer, Convolving) and layer.epilogue == NO_EPILOGUE:
        axis = layer.channel_axis % value.rank
    elif isinstance(layer, Reducing) and layer.mode == "layer_norm":
        axis = layer.axis
    else:
        return None
    other = value.inputs[1] if function.has_tensor else filled((), function.alpha)
    shape = (1,) * (value.rank - other.rank) + other.shape
    if readers[source] > 1 or source.shape != value.shape or not other.is_constant or other.spec.size != shape[axis]:
        return None
    # Multiplying each weight by 0 or infinity is not the same as multiplying their sum.
    if not (abs(other.known) < 1e18).all() or (function.name == "divide" and not (abs(other.known) > 1e-18).all()):
        return None
    *rest, scales, biases = source.inputs
    numbers = broadcast(reshape(other, (other.spec.size,)), scales.shape)
    if function.name in ("multiply", "divide"):
        scales = binary(function.name, scales, numbers)
    folded = apply(layer, *rest, scales, binary(function.name, biases, numbers))
    folded.name = source.name
    return folded


def _scale_before(value: Value, readers: Readers) -> Value | None:
    """One far from 1 stays, since it may be what keeps the source or the weights within the range of halves."""
    source, weights, scales, *rest = value.inputs
    function = only_function(source)
    if not (function and is_function(source, function.name) and function.name in ("multiply", "divide")):
        return None
    if readers[source] > 1 or not 0.25 <= abs(function.alpha) <= 4:
        return None
    scales = binary(function.name, scales, filled((), function.alpha))
    return value.computed_by(value.layer, (source.inputs[0], weights, scales, *rest))


def fold_into_weights(graph: LayerGraph) -> LayerGraph:
    if graph.layers(Padding):
        graph = graph.rewritten(Convolving, _padding_into_convolution).rewritten(Padding, _padding_as_joins)
    return graph.rewritten(Chain, folded_into_source).rewritten(Convolving, _scale_before)
