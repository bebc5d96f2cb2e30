"""Recognises attention, with the scales, masks and guards that exporters write around its softmax."""

from dataclasses import replace
from functools import partial, reduce
from math import inf, prod

import numpy as np

from ...graph.expressions import binary, broadcast, filled, reshape
from ...graph.layers import Attending, Multiplying, Reducing, Reshaping, Transposing, broadcast_shapes
from ...graph.typed_layers import Combining
from ...graph.values import LayerGraph, Readers, Value, apply
from ...tensor import Shape
from .patterns import is_function, only_function

# Elements in a sum of constant biases, which the host works out for each new shape.
_MAX_BIAS = 2**21


def _is_number(value: Value, number: float) -> bool:
    return value.is_constant and value.spec.size == 1 and value.known.item() == number


def _compared_with(value: Value, number: float) -> Value | None:
    """What the value says is equal to that number."""
    return value.inputs[0] if value.layer == Combining("equal") and _is_number(value.inputs[1], number) else None


def _zeroed(value: Value) -> tuple[Value, Value] | None:
    """What the value is, but for zeros where a condition holds, and that condition."""
    if value.layer != Combining("where"):
        return None
    zero, source, condition = value.inputs
    return (source, condition) if _is_number(zero, 0) and source.shape == value.shape else None


def _without_nan(weights: Value) -> Value | None:
    """The source of Where(IsNaN(x), 0, x), which PyTorch writes after the softmax when a mask is of truth values."""
    if not (found := _zeroed(weights)) or not (same := _compared_with(found[1], False)):
        return None
    return found[0] if same.layer == Combining("equal") and same.inputs == (found[0], found[0]) else None


def _unbiased(scores: Value, readers: Readers) -> tuple[Value, list[tuple[Value, Shape]]]:
    """And what was added to them, each with the shape that they had then. Swin adds a mask between two reshapes."""
    shape, terms = scores.shape, list[tuple[Value, Shape]]()
    while readers[scores] == 1:
        if isinstance(scores.layer, Reshaping):
            scores = scores.inputs[0]
            continue
        if not is_function(scores, "add", True):
            break
        own, added = scores.inputs
        if own.shape != scores.shape:
            break
        if added.shape == own.shape and _is_product(added) and not _is_product(own):
            own, added = added, own
        if (terms or scores.shape != shape) and not added.is_constant:
            break
        terms.append((added, scores.shape))
        scores = own
    return scores, terms


def _summed(terms: list[tuple[Value, Shape]], shape: Shape) -> tuple[Value, Shape] | None:
    """The bias, and the shape of the scores that it is for.

    That has the images and their windows apart if a term had, so that the bias is not laid out for every image.
    """
    finer = next((own for _, own in terms if own[2:] == shape[1:] and own[0] * own[1] == shape[0]), shape)
    finer = finer if len(shape) in (3, 4) and all(added.is_constant for added, _ in terms) else shape
    parts = []
    for added, own in terms:
        is_level = own == shape and (added.rank < len(shape) or added.shape[0] == 1)
        if own != finer and not is_level and prod(shape) > _MAX_BIAS:
            return None
        parts.append(added if own == finer or is_level else reshape(broadcast(added, own), finer))
    if len(parts) > 1 and prod(broadcast_shapes(*(each.shape for each in parts))) > _MAX_BIAS:
        return None
    return reduce(partial(binary, "add"), parts), finer


def _is_product(value: Value) -> bool:
    while is_function(value, "multiply") or is_function(value, "divide"):
        value = value.inputs[0]
    return isinstance(value.layer, Multiplying)


def _unscaled(value: Value, scale: float, readers: Readers) -> tuple[Value, float]:
    """Without the numbers that multiply it, even behind views, and the scale times those."""
    views, found, source = [], None, value
    while readers[source] <= 1:
        function = only_function(source)
        if isinstance(source.layer, Transposing | Reshaping):
            views.append(source.layer)
        elif function and function.alpha > 0 and (is_function(source, "multiply") or is_function(source, "divide")):
            scale = scale * function.alpha if function.name == "multiply" else scale / function.alpha
            found = source.inputs[0], views.copy()
        else:
            break
        source = source.inputs[0]
    return reduce(lambda earlier, view: apply(view, earlier), reversed(found[1]), found[0]) if found else value, scale


def _attention(value: Value, readers: Readers) -> Value | None:
    weights, values = value.inputs
    turn = Transposing((*range(value.rank - 2), value.rank - 1, value.rank - 2))
    if values.layer == turn and readers[values] == 1 and weights.rank == value.rank:
        # Ultralytics has its values in columns, and on the left.
        turned = _attention(apply(Multiplying(), values.inputs[0], apply(turn, weights)), readers)
        if turned:
            return apply(turn, turned)
    guarded = _without_nan(weights) if readers[weights] == 1 else None
    # The guard reads them three times.
    weights, most = (guarded, 3) if guarded else (weights, 1)
    if weights.layer != Reducing("softmax", weights.rank - 1, 1.0) or readers[weights] > most:
        return None
    scores, terms = _unbiased(weights.inputs[0], readers)
    scores, scale = _unscaled(scores, 1.0, readers)
    if not isinstance(scores.layer, Multiplying) or readers[scores] > 1 or scores.shape != weights.shape:
        return None
    queries, scale = _unscaled(scores.inputs[0], scale, readers)
    keys, scale = _unscaled(scores.inputs[1], scale, readers)
    biased = _summed(terms, weights.shape) if terms else (filled((), 0), weights.shape)
    if not biased or not 1e-12 < scale < 1e12:
        return None
    (bias, shape), factors = biased, [queries, keys, values]
    if shape != weights.shape:
        if any(each.shape[:-2] != weights.shape[:-2] for each in factors):
            return None
        factors = [reshape(each, (*shape[:2], *each.shape[1:])) for each in factors]
    mixed = apply(Attending(scale, "nan" if guarded else "none"), *factors, *[bias] * bool(terms or guarded))
    mixed.name = value.name
    return reshape(mixed, value.shape)


def _hidden_queries(value: Value, readers: Readers) -> Value | None:
    """The operator Attention gives zeros for a query whose mask hides every key."""
    if not (found := _zeroed(value)) or not isinstance(layer := found[0].layer, Attending) or layer.guard != "none":
        return None
    mixed, condition = found
    if readers[mixed] > 1 or len(mixed.inputs) < 4 or not (mask := mixed.inputs[3]).rank:
        return None
    if mask.is_constant and condition.is_constant:
        is_guard = np.array_equal(np.isneginf(mask.known).all(-1, keepdims=True), condition.known)
    else:
        most = _compared_with(condition, -inf)
        is_guard = most is not None and (most.layer, most.inputs) == (Reducing("max", mask.rank - 1), (mask,))
    return mixed.computed_by(replace(layer, guard="hidden"), mixed.inputs) if is_guard else None


def recognise_attention(graph: LayerGraph) -> LayerGraph:
    if not graph.layers(Multiplying):
        return graph
    return graph.rewritten(Multiplying, _attention).rewritten(Combining, _hidden_queries)
