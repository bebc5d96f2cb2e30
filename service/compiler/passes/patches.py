"""Makes a pointwise layer of a transformer's patch embedding, whose few channels would be read one at a time."""

from ...graph.expressions import padded, reshape, take, transpose
from ...graph.layers import CHANNELS_FIRST, Convolving
from ...graph.values import LayerGraph, Readers, Value, apply
from ...kernels.network.window import Window

# The halves that tensor cores fetch at once.
_CHUNK = 8


def _gathered(value: Value, readers: Readers) -> Value | None:
    layer, (source, weights, *rest) = value.layer, value.inputs
    assert isinstance(layer, Convolving)
    channels, depth, down, across = weights.shape
    if layer.window != Window((down, across), (down, across)) or layer.groups > 1 or not depth < _CHUNK <= across:
        return None
    images, _, height, width = value.shape
    covered = take(source, {2: range(height * down), 3: range(width * across)})
    patches = transpose(reshape(covered, (images, depth, height, down, width, across)), (0, 2, 4, 1, 3, 5))
    margin = 0, -across % _CHUNK if depth * down * across % _CHUNK else 0
    terms = depth * down * (across + margin[1])
    pixels = transpose(reshape(padded(patches, {5: margin}), (images, height, width, terms)), CHANNELS_FIRST)
    flat = reshape(padded(weights, {3: margin}), (channels, terms, 1, 1))
    return apply(Convolving(Window(), 1, layer.epilogue), pixels, flat, *rest)


def gather_patches(graph: LayerGraph) -> LayerGraph:
    return graph.rewritten(Convolving, _gathered)
