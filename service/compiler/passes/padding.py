"""Leaves out the layers that only marked where lengths change, and folds the constants that those kept from it."""

from ...graph.layers import Padded
from ...graph.values import Layer, LayerGraph, Readers, Value, apply


def _unmarked(value: Value, readers: Readers) -> Value | None:
    if isinstance(value.layer, Padded):
        return value.inputs[0]
    assert value.layer
    if value.layer.folds and all(each.is_constant for each in value.inputs):
        return apply(value.layer, *value.inputs)
    return None


def remove_marks(graph: LayerGraph) -> LayerGraph:
    return graph.rewritten(Layer, _unmarked) if graph.layers(Padded) else graph
