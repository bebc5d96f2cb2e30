"""Makes one launch of convolutions that read the same value alike, such as a head's branches or attention's three."""

from collections import defaultdict
from functools import cache

from ...graph.expressions import join, take
from ...graph.layers import Convolving, Joining, ViewLayer
from ...graph.values import LayerGraph, Readers, Value, apply

# Each part must start at a whole vector of halves.
PART_ALIGNMENT = 8


def _written_in_place(graph: LayerGraph) -> set[Value]:
    """As a part of a larger result, one of these would need a copy."""
    placed = set(graph.outputs.values())
    for value in reversed(graph.layers()):
        if isinstance(value.layer, Joining) or (isinstance(value.layer, ViewLayer) and value in placed):
            placed.update(value.inputs)
    return placed


def merge_siblings(graph: LayerGraph) -> LayerGraph:
    placed = _written_in_place(graph)
    families: defaultdict[object, list[Value]] = defaultdict(list)
    for value in graph.layers(Convolving):
        layer = value.layer
        is_plain = isinstance(layer, Convolving) and layer.groups == 1 and not layer.epilogue.adds
        if is_plain and value not in placed and value.inputs[1].shape[0] % PART_ALIGNMENT == 0:
            families[layer, value.inputs[0]].append(value)
    siblings = {value: tuple(family) for family in families.values() if len(family) > 1 for value in family}

    @cache
    def merged(source: Value, family: tuple[Value, ...]) -> Value:
        assert family[0].layer
        constants = (join([each.inputs[place] for each in family], 0) for place in (1, 2, 3))
        whole = apply(family[0].layer, source, *constants)
        whole.name = family[0].name
        return whole

    def rule(original: Value, value: Value, readers: Readers) -> Value | None:
        if not (family := siblings.get(original)):
            return None
        assert isinstance(value.layer, Convolving)
        axis = value.layer.channel_axis % value.rank
        start = sum(each.shape[axis] for each in family[: family.index(original)])
        return take(merged(value.inputs[0], family), {axis: range(start, start + value.shape[axis])})

    return graph.rewritten_by_original(Convolving, rule)
