"""Computes once what a file computes several times, such as the mask that each block of a transformer makes."""

from ...graph.typed_layers import Asserting, Calling
from ...graph.values import Layer, LayerGraph, Readers, Value


def _identity(value: Value) -> object:
    """A file stores a number again for each node that takes it."""
    if value.array is not None and value.array.size == 1:
        return value.spec, value.array.tobytes()
    return value.key or value


def merge_repeats(graph: LayerGraph) -> LayerGraph:
    earlier: dict[object, Value] = {}

    def rule(value: Value, readers: Readers) -> Value | None:
        if isinstance(value.layer, Calling | Asserting):
            return None
        first = earlier.setdefault((value.layer, *[_identity(each) for each in value.inputs]), value)
        # Equality does not tell 0 from -0.
        return first if first is not value and repr(first.layer) == repr(value.layer) else None

    return graph.rewritten(Layer, rule)
