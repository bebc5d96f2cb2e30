"""Recognises what exporters write out in parts: activations, layer normalisation, attention and expectations."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...graph.expressions import binary, broadcast, filled, reshape, transpose, unary
from ...graph.layers import Attending, Chain, Convolving, Multiplying, Reducing, Reshaping, Transposing
from ...graph.values import LayerGraph, Readers, Value, apply
from ...kernels.network.functions import Function
from ...kernels.network.window import Window
from ...tensor import Array

# Exporters spell each activation in several ways, so one is known by its values: densely where they bend, and far out.
_PROBES = np.concatenate([np.linspace(-8, 8, 257), np.geomspace(9, 1e12, 24), -np.geomspace(9, 1e12, 24)])
_ACTIVATIONS = {name: Function(name).apply(_PROBES) for name in ("silu", "hard_swish", "gelu", "gelu_tanh", "mish")}
# GELU by tanh is the longest.
_MAX_PARTS = 10
# Elements in a sum of constant biases, which may have to be laid out for every image and head.
_MAX_BIAS = 2**20


def only_function(value: Value) -> Function | None:
    return value.layer.functions[0] if isinstance(value.layer, Chain) and len(value.layer.functions) == 1 else None


def _is(value: Value, name: str, has_tensor: bool = False) -> bool:
    if (function := only_function(value)) is None:
        return False
    return function.name == name and function.has_tensor == has_tensor and not function.is_reversed


@dataclass(frozen=True, eq=False)
class _Curve:
    """A function of one value, on the probes."""

    points: Array
    activation: str | None = None


_LINE = _Curve(_PROBES)


@lru_cache(512)
def _curve(chain: Chain, *operands: _Curve) -> _Curve:
    points = chain.define(*(each.points for each in operands))
    names = (name for name, own in _ACTIVATIONS.items() if (np.abs(points - own) <= 1e-6 * (1 + np.abs(own))).all())
    return _Curve(points, next(names, None))


def recognise_activations(graph: LayerGraph) -> LayerGraph:
    # For each value, the earlier ones that it is a function of alone, and that function.
    curves: dict[Value, dict[Value, _Curve]] = {}

    def rule(value: Value, readers: Readers) -> Value | None:
        known = [{each: _LINE, **curves.get(each, {})} for each in value.inputs]
        own = curves[value] = {}
        for root in known[0]:
            operands = [each[root] for each in known if root in each]
            if len(operands) == len(known) and root.shape == value.shape and len(own) < _MAX_PARTS:
                own[root] = curve = _curve(value.layer, *operands)
                if curve.activation:
                    return unary(curve.activation, root)
        return None

    return graph.rewritten(Chain, rule)


def _mean_of(value: Value) -> tuple[Value, int] | None:
    layer = value.layer
    return (value.inputs[0], layer.axis) if isinstance(layer, Reducing) and layer.mode == "mean" else None


def _layer_normalisation(value: Value, readers: Readers) -> Value | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon), where the difference may be written twice."""

    def centred(apart: Value) -> tuple[Value, int] | None:
        mean = _mean_of(apart.inputs[1]) if _is(apart, "subtract", True) else None
        return mean if mean and mean[0] is apart.inputs[0] else None

    if not (_is(value, "divide", True) and _is(value.inputs[1], "sqrt") and (found := centred(value.inputs[0]))):
        return None
    steadied = value.inputs[1].inputs[0]
    epsilon = only_function(steadied)
    if not (epsilon and _is(steadied, "add") and (variance := _mean_of(steadied.inputs[0]))):
        return None
    (source, axis), (square, along) = found, variance
    if not (along == axis and _is(square, "multiply", True) and all(centred(each) == found for each in square.inputs)):
        return None
    places = source.shape[axis : axis + 1]
    return apply(Reducing("layer_norm", axis, epsilon.alpha), source, filled(places, 1), filled(places, 0))


def _unbiased(scores: Value, readers: Readers) -> tuple[Value, Value | None]:
    """And the sum of what was added to them. Swin adds a constant mask between two reshapes."""
    shape, bias = scores.shape, None
    while readers[scores] == 1:
        if isinstance(scores.layer, Reshaping):
            scores = scores.inputs[0]
            continue
        if not (_is(scores, "add", True) and scores.inputs[0].shape == scores.shape):
            break
        added = scores.inputs[1]
        if (bias or scores.shape != shape) and not (added.is_constant and scores.spec.size <= _MAX_BIAS):
            break
        added = added if scores.shape == shape else reshape(broadcast(added, scores.shape), shape)
        scores, bias = scores.inputs[0], binary("add", bias, added) if bias else added
    return scores, bias


def _attention(value: Value, readers: Readers) -> Value | None:
    weights, values = value.inputs
    turn = Transposing((*range(value.rank - 2), value.rank - 1, value.rank - 2))
    if values.layer == turn and readers[values] == 1 and weights.rank == value.rank:
        # Ultralytics has its values in columns, and on the left.
        turned = _attention(apply(Multiplying(), values.inputs[0], apply(turn, weights)), readers)
        return turned and apply(turn, turned)
    if weights.layer != Reducing("softmax", weights.rank - 1, 1.0) or readers[weights] > 1:
        return None

    def unscaled(scaled: Value, scale: float) -> tuple[Value, float]:
        if isinstance(scaled.layer, Transposing):
            source, own = unscaled(scaled.inputs[0], scale)
            if source is not scaled.inputs[0]:
                return apply(scaled.layer, source), own
        while (function := only_function(scaled)) and function.alpha > 0 and readers[scaled] == 1:
            if not (_is(scaled, "multiply") or _is(scaled, "divide")):
                break
            scale = scale * function.alpha if function.name == "multiply" else scale / function.alpha
            scaled = scaled.inputs[0]
        return scaled, scale

    scores, bias = _unbiased(weights.inputs[0], readers)
    scores, scale = unscaled(scores, 1.0)
    if not isinstance(scores.layer, Multiplying) or readers[scores] > 1 or scores.shape != weights.shape:
        return None
    queries, scale = unscaled(scores.inputs[0], scale)
    keys, scale = unscaled(scores.inputs[1], scale)
    return apply(Attending(scale), queries, keys, values, *filter(None, [bias])) if 1e-12 < scale < 1e12 else None


def _expectation(value: Value, readers: Readers) -> Value | None:
    """A softmax over channels that a convolution then weighs into one, which is how YOLO reads a box's side."""
    if value.shape[1:2] != (1,) or value.layer != Convolving(Window()):
        return None
    shares, weights, scales, biases = value.inputs
    source, order = shares, tuple(range(4))
    if isinstance(shares.layer, Transposing) and readers[shares] == 1:
        source, order = shares.inputs[0], shares.layer.order
    if source.layer != Reducing("softmax", order[1], 1.0) or readers[source] > 1:
        return None
    worths = binary("add", binary("multiply", reshape(weights, shares.shape[1:2]), scales), biases)
    return apply(Reducing("expectation", 1, 1.0), transpose(source.inputs[0], order), worths)


def recognise_patterns(graph: LayerGraph) -> LayerGraph:
    graph = recognise_activations(graph).rewritten(Chain, _layer_normalisation)
    return graph.rewritten(Multiplying, _attention).rewritten(Convolving, _expectation)
