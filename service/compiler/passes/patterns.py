"""Recognises what exporters write out in parts: activations, layer normalisation and expectations."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...graph.expressions import binary, filled, reshape, scaled, transpose, unary
from ...graph.layers import Chain, Convolving, Reducing, Transposing
from ...graph.values import LayerGraph, Readers, Value, apply
from ...kernels.network.functions import Function
from ...kernels.network.window import Window
from ...tensor import Array

# Exporters spell each activation in several ways, so one is known by its values: densely where they bend, and far out.
_PROBES = np.concatenate([np.linspace(-8, 8, 257), np.geomspace(9, 1e12, 24), -np.geomspace(9, 1e12, 24)])
_ACTIVATIONS = {name: Function(name).apply(_PROBES) for name in ("silu", "hard_swish", "gelu", "gelu_tanh", "mish")}
# GELU by tanh is the longest.
_MAX_PARTS = 10


def only_function(value: Value) -> Function | None:
    return value.layer.functions[0] if isinstance(value.layer, Chain) and len(value.layer.functions) == 1 else None


def is_function(value: Value, name: str, has_tensor: bool = False) -> bool:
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


def _swish(value: Value, readers: Readers) -> Value | None:
    """x * sigmoid(a * x), which is CLIP's GELU, is SiLU between two scales that the layers around it can take."""
    for own, gate in (value.inputs, value.inputs[::-1]) if is_function(value, "multiply", True) else ():
        if is_function(gate, "sigmoid") and is_function(inner := gate.inputs[0], "multiply") and inner.inputs[0] is own:
            slope = only_function(inner)
            if slope and 1 < slope.alpha < 4 and readers[gate] == readers[inner] == 1:
                return scaled(unary("silu", inner), 1 / slope.alpha)
    return None


def _mean_of(value: Value) -> tuple[Value, int] | None:
    layer = value.layer
    return (value.inputs[0], layer.axis) if isinstance(layer, Reducing) and layer.mode == "mean" else None


def _layer_normalisation(value: Value, readers: Readers) -> Value | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon), where the difference may be written twice."""

    def centred(apart: Value) -> tuple[Value, int] | None:
        mean = _mean_of(apart.inputs[1]) if is_function(apart, "subtract", True) else None
        return mean if mean and mean[0] is apart.inputs[0] else None

    if not (
        is_function(value, "divide", True)
        and is_function(value.inputs[1], "sqrt")
        and (found := centred(value.inputs[0]))
    ):
        return None
    steadied = value.inputs[1].inputs[0]
    epsilon = only_function(steadied)
    if not (epsilon and is_function(steadied, "add") and (variance := _mean_of(steadied.inputs[0]))):
        return None
    (source, axis), (square, along) = found, variance
    if not (
        along == axis
        and is_function(square, "multiply", True)
        and all(centred(each) == found for each in square.inputs)
    ):
        return None
    places = source.shape[axis : axis + 1]
    return apply(Reducing("layer_norm", axis, epsilon.alpha), source, filled(places, 1), filled(places, 0))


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
    graph = recognise_activations(graph).rewritten(Chain, lambda *both: _layer_normalisation(*both) or _swish(*both))
    return graph.rewritten(Convolving, _expectation)
