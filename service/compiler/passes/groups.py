"""Widens the narrow groups of a convolution, as in ResNeXt, to what the kernels compute at once anyway."""

import numpy as np

from ...graph.expressions import filled, reshape, where
from ...graph.layers import Convolving
from ...graph.values import LayerGraph, Value, apply, constant

# The channels in a block of weights, and the terms in a product on tensor cores.
_WIDTH = 16


def _widened(value: Value) -> Value | None:
    """Neighbouring groups become one, in which the weights from each to the others are zeros."""
    layer, (source, weights, *rest) = value.layer, value.inputs
    assert isinstance(layer, Convolving)
    total, depth, *window = weights.shape
    channels = total // layer.groups
    counts = (each for each in range(_WIDTH // max(channels, depth), 1, -1) if layer.groups % each == 0)
    if channels == depth == 1 or (count := next(counts, None)) is None:
        return None
    is_own = constant(np.eye(count, dtype=bool).reshape(count, 1, count, 1))
    apart = reshape(weights, (layer.groups // count, count, channels, 1, weights.spec.size // total))
    wider = reshape(where(is_own, apart, filled((), 0)), (total, count * depth, *window))
    return apply(Convolving(layer.window, layer.groups // count, layer.epilogue), source, wider, *rest)


def _mixes_channels(value: Value) -> bool:
    return isinstance(value.layer, Convolving) and value.layer.groups == 1


def widen_groups(graph: LayerGraph) -> LayerGraph:
    """Zero times a NaN is a NaN, which so reaches the neighbouring groups. Only a layer that mixes them hides that."""
    unmixed = set(graph.outputs.values())
    for value in reversed(graph.layers()):
        if value in unmixed and not _mixes_channels(value):
            unmixed.update(value.inputs)
    return graph.rewritten_by_original(
        Convolving, lambda original, value, _: None if original in unmixed else _widened(value)
    )
