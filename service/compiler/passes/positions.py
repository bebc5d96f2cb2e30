"""DETR adds constant positions to what its queries and keys are made from, and not to its values.

Their product with the weights is a constant too. With that as a residual, one linear layer gives all three.
"""

from functools import reduce

from ...graph.budget import can_spare
from ...graph.expressions import broadcast, filled, join, reshape, take
from ...graph.layers import Convolving, Transposing
from ...graph.values import Layer, LayerGraph, Readers, Value, apply
from ...kernels.network.window import ADDED_BEFORE, Epilogue
from .patterns import is_function
from .siblings import PART_ALIGNMENT

_PLAIN, _ADDING = Convolving(None), Convolving(None, 1, Epilogue(adds=ADDED_BEFORE))
# Multiplications for one layer. The host does them for each new shape, in a millisecond or two.
_MAX_WORK = 2**26


def _source_of(product: Value) -> tuple[Value, tuple[Layer, ...]]:
    """And the transpose that lies between, if any."""
    source = product.inputs[0]
    return (source.inputs[0], (source.layer,)) if isinstance(source.layer, Transposing) else (source, ())


def _viewed(value: Value, views: tuple[Layer, ...]) -> Value:
    return reduce(lambda earlier, view: apply(view, earlier), views, value)


def _placed(product: Value, readers: Readers) -> tuple[Value, Value, tuple[Layer, ...]] | None:
    """The tokens, the positions and the views, of a linear layer that alone reads such a sum."""
    placed, views = _source_of(product)
    if not is_function(placed, "add", True) or max(readers[placed], readers[product.inputs[0]]) > 1:
        return None
    tokens, positions = placed.inputs
    if not positions.is_constant or tokens.shape != placed.shape:
        return None
    positions = reshape(positions, (1,) * (tokens.rank - positions.rank) + positions.shape)
    if _viewed(positions, views).shape[-1] != product.inputs[0].shape[-1]:
        return None
    work = positions.spec.size * product.shape[-1]
    if work > _MAX_WORK or not can_spare(work + 8 * product.spec.nbytes) or not (abs(positions.known) < 1e4).all():
        return None
    return tokens, positions, views


def fold_positions(graph: LayerGraph) -> LayerGraph:
    products = [value for value in graph.layers(Convolving) if value.layer == _PLAIN]
    placed = {value: found for value in products if (found := _placed(value, graph.readers))}
    if not placed:
        return graph
    plain = {_source_of(value): value for value in products if value not in placed}
    # For each layer that changes: the one with the positions, and the one without that it is merged with.
    families: dict[Value, tuple[Value, ...]] = {}
    for value, (tokens, _, views) in placed.items():
        other = plain.pop((tokens, views), None) if value.shape[-1] % PART_ALIGNMENT == 0 else None
        family = (value, other) if other and other.shape[-1] % PART_ALIGNMENT == 0 else (value,)
        families |= dict.fromkeys(family, family)
    merged: dict[Value, Value] = {}

    def rule(original: Value, value: Value, readers: Readers) -> Value | None:
        if not (family := families.get(original)):
            return None
        first, last = family[0], value.rank - 1
        if first not in merged:
            _, positions, views = placed[first]
            source = _source_of(value)[0]
            tokens = _viewed(source.inputs[0] if original is first else source, views)
            added = apply(_PLAIN, _viewed(positions, views), *first.inputs[1:3], filled(first.shape[-1:], 0))
            added = join([added, *(filled((*added.shape[:-1], each.shape[-1]), 0) for each in family[1:])], last)
            constants = (join([each.inputs[place] for each in family], 0) for place in (1, 2, 3))
            merged[first] = apply(_ADDING, tokens, *constants, broadcast(added, (*value.shape[:-1], added.shape[-1])))
            merged[first].name = first.name
        start = 0 if original is first else first.shape[-1]
        return take(merged[first], {last: range(start, start + value.shape[-1])})

    return graph.rewritten_by_original(Convolving, rule)
