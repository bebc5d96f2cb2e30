"""Convolutions are linear, so parallel ones become one, and a pointwise one runs where the pixels are fewest."""

import numpy as np

from ...graph.budget import can_spare
from ...graph.expressions import binary, broadcast, filled, padded, reshape
from ...graph.layers import Chain, Convolving, Pooling, Resizing
from ...graph.values import Layer, LayerGraph, Readers, Value, apply, constant
from ...kernels.network.window import Window
from .patterns import is_function


def _window_of(value: Value, readers: Readers) -> Window | None:
    """Of a convolution that nothing is fused into, and that nothing else reads."""
    layer = value.layer
    is_plain = isinstance(layer, Convolving) and layer == Convolving(layer.window, layer.groups)
    return layer.window if is_plain and isinstance(layer, Convolving) and readers[value] <= 1 else None


def _as_pointwise(value: Value, like: Value, readers: Readers) -> Value | None:
    """RepVGG's third branch, which only normalises the source, as a convolution with the groups of another."""
    assert isinstance(like.layer, Convolving)
    source, (channels, depth) = like.inputs[0], like.inputs[1].shape[:2]
    factors: list[Value] = []
    for name, neutral in (("add", 0), ("multiply", 1)):
        factor = filled((), neutral)
        if value is not source and is_function(value, name, True) and readers[value] == 1:
            value, factor = value.inputs
        if not factor.is_constant or factor.shape not in ((), (channels, 1, 1), (1, channels, 1, 1)):
            return None
        factors.insert(0, broadcast(reshape(factor, (factor.spec.size,)), (channels,)))
    if value is not source or source.shape != like.shape or not can_spare(8 * channels * depth):
        return None
    ones = constant(np.tile(np.eye(depth, dtype=np.float32), (like.layer.groups, 1))[:, :, None, None])
    return apply(Convolving(Window(), like.layer.groups), source, ones, *factors)


def _summed(wide: Value, narrow: Value) -> Value | None:
    """Of two convolutions, where the first one's window covers the second one's."""
    one, other = wide.layer, narrow.layer
    assert isinstance(one, Convolving)
    assert isinstance(other, Convolving)
    if not (one.window and other.window) or (wide.inputs[0], wide.shape, one.groups) != (
        narrow.inputs[0],
        narrow.shape,
        other.groups,
    ):
        return None
    if one.window.strides != other.window.strides or {one.window.dilations, other.window.dilations} != {(1, 1)}:
        return None
    margins = {}
    for axis in (0, 1):
        before = one.window.before[axis] - other.window.before[axis]
        margins[2 + axis] = before, one.window.size[axis] - other.window.size[axis] - before
    if min(map(min, margins.values())) < 0 or not can_spare(4 * wide.inputs[1].spec.nbytes):
        return None
    first, second = (
        binary("multiply", each.inputs[1], reshape(each.inputs[2], (each.shape[1], 1, 1, 1))) for each in (wide, narrow)
    )
    weights, biases = binary("add", first, padded(second, margins)), binary("add", wide.inputs[3], narrow.inputs[3])
    return wide.computed_by(one, (wide.inputs[0], weights, filled(biases.shape, 1), biases))


def _parallel(value: Value, readers: Readers) -> Value | None:
    if not is_function(value, "add", True):
        return None
    for wide, other in (value.inputs, value.inputs[::-1]):
        # The source itself is a residual, which costs nothing.
        if not _window_of(wide, readers) or other is wide.inputs[0] or wide.shape != value.shape:
            continue
        narrow = other if _window_of(other, readers) else _as_pointwise(other, wide, readers)
        if narrow and (summed := _summed(wide, narrow)):
            return summed
    return None


def _on_fewer_pixels(value: Value, readers: Readers) -> Value | None:
    """Enlarging and averaging weigh pixels by shares that add up to 1, so either may swap with a pointwise layer."""
    source = value.inputs[0]
    if isinstance(layer := value.layer, Pooling) and layer.mode != "max" and _window_of(source, readers) == Window():
        is_inside = layer.window.before == layer.window.after == (0, 0) and layer.sides == layer.window.sides(
            source.shape[2:]
        )
        pays = is_inside and layer.window.strides == layer.window.size
    elif isinstance(source.layer, Resizing) and readers[source] == 1 and layer == Convolving(Window()):
        pays = value.shape[1] <= source.shape[1] and source.inputs[0].spec.size < source.spec.size
    else:
        return None
    return _applied(source, _applied(value, source.inputs[0])) if pays else None


def _applied(like: Value, source: Value) -> Value:
    """The same layer, of another source."""
    assert like.layer
    value = apply(like.layer, source, *like.inputs[1:])
    value.name = like.name
    return value


def merge_branches(graph: LayerGraph) -> LayerGraph:
    return graph.rewritten(Chain, _parallel)


def shrink_pointwise(graph: LayerGraph) -> LayerGraph:
    """It comes after fusion, so that a layer keeps the activation or the residual that it could take."""
    return graph.rewritten(Layer, _on_fewer_pixels) if graph.layers(Pooling) or graph.layers(Resizing) else graph
