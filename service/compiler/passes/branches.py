"""Convolutions are linear, so parallel ones become one, and a pointwise one runs where the pixels are fewest."""

from itertools import compress
from math import prod

import numpy as np

from ...graph.budget import can_spare
from ...graph.expressions import binary, broadcast, filled, padded, product, reshape, take, transpose
from ...graph.layers import CHANNELS_FIRST, Convolving, Joining, Pooling, Resizing
from ...graph.values import Layer, LayerGraph, Readers, Value, apply, constant
from ...kernels.copy.view import View
from ...kernels.network.window import Window
from .patterns import is_function
from .views import as_runs, views_under

_POINTWISE = Convolving(Window())
# Multiplications that are worth a launch or two more, even on a large GPU.
_LEAST_SAVING = 2**28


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
    elif isinstance(source.layer, Resizing) and readers[source] == 1 and layer == _POINTWISE:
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


def _after_linear(value: Value, readers: Readers) -> Value:
    """A pointwise convolution of a linear layer's tokens, or of another's pixels, is one layer if that is less work."""
    images = value.inputs[0]
    earlier, views = views_under(images, readers)
    if max(readers[images], readers[earlier]) > 1 or earlier.layer not in (Convolving(None), _POINTWISE):
        return value
    (count, middle, *sides), channels, depth = images.shape, value.shape[1], earlier.inputs[1].shape[1]
    if depth * channels > middle * (depth + channels) or not can_spare(depth * middle * channels + 2**16):
        return value
    if earlier.layer == _POINTWISE:
        source = None if views else earlier.inputs[0]
    elif earlier.shape[-1] == middle and as_runs(images, views) == View.transposing(
        (count, prod(sides), middle), (0, 2, 1)
    ):
        source = transpose(reshape(earlier.inputs[0], (count, *sides, depth)), CHANNELS_FIRST)
    else:
        source = None
    if not source:
        return value
    (first, first_scales, first_biases), (second, scales, biases) = earlier.inputs[1:], value.inputs[1:]
    second = reshape(second, (channels, middle))
    weights = product(second, binary("multiply", reshape(first, (middle, depth)), reshape(first_scales, (middle, 1))))
    biases = binary("add", binary("multiply", product(second, first_biases), scales), biases)
    return value.computed_by(_POINTWISE, (source, reshape(weights, (channels, depth, 1, 1)), scales, biases))


def _before_enlarging(value: Value, readers: Readers) -> Value | None:
    """A pointwise convolution of a join of enlarged parts, as in SegFormer's head, is a sum of smaller ones."""
    joined, weights, scales, biases = value.inputs
    if joined.layer != Joining(1) or readers[joined] > 1 or not can_spare(2 * weights.spec.nbytes):
        return None
    enlarged = [isinstance(part.layer, Resizing) and readers[part] == 1 for part in joined.inputs]
    spared = [part.spec.size - part.inputs[0].spec.size for part in compress(joined.inputs, enlarged)]
    if sum(spared) * value.shape[1] < _LEAST_SAVING or value.shape[1] * len(enlarged) > joined.shape[1]:
        return None
    terms, start = list[Value](), 0
    for part, is_enlarged in zip(joined.inputs, enlarged, strict=True):
        own = take(weights, {1: range(start, start := start + part.shape[1])})
        if part.is_constant:
            return None
        term = apply(
            _POINTWISE,
            part.inputs[0] if is_enlarged else part,
            own,
            scales,
            filled(biases.shape, 0) if terms else biases,
        )
        term.name = value.name
        term = _after_linear(term, readers)
        terms.append(_applied(part, term) if is_enlarged else term)
    # A convolution comes last, where it takes the sum of the others as its residual.
    total, *others = sorted(terms, key=lambda term: isinstance(term.layer, Convolving))
    for term in others:
        total = binary("add", total, term)
        total.name = value.name
    return total


def _linear(value: Value, readers: Readers) -> Value | None:
    if value.layer == _POINTWISE:
        return _before_enlarging(value, readers) or _after_linear(value, readers)
    return _parallel(value, readers)


def merge_branches(graph: LayerGraph) -> LayerGraph:
    return graph.rewritten(Layer, _linear)


def shrink_pointwise(graph: LayerGraph) -> LayerGraph:
    """It comes after fusion, so that a layer keeps the activation or the residual that it could take."""
    return graph.rewritten(Layer, _on_fewer_pixels) if graph.layers(Pooling) or graph.layers(Resizing) else graph
