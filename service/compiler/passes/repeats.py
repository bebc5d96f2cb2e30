"""Computes once what a file computes several times, and twice what takes less time than its own launch would."""

from ...graph.layers import Chain
from ...graph.typed_layers import Asserting, Calling
from ...graph.values import Layer, LayerGraph, Readers, Value
from ...kernels.network.elementwise import MAX_LINKS

_CHEAP = {"add", "subtract", "multiply", "divide", "negate", "clip", "relu", "maximum", "minimum"}
_MAX_INLINED = 2**17


def _identity(value: Value) -> object:
    """A file stores a number again for each node that takes it."""
    if value.array is not None and value.array.size == 1:
        return value.spec, value.array.tobytes()
    return value.key or value


def merge_repeats(graph: LayerGraph) -> LayerGraph:
    """Such as the mask that each block of a transformer makes."""
    earlier: dict[object, Value] = {}

    def rule(value: Value, readers: Readers) -> Value | None:
        if isinstance(value.layer, Calling | Asserting):
            return None
        first = earlier.setdefault((value.layer, *[_identity(each) for each in value.inputs]), value)
        # Equality does not tell 0 from -0.
        return first if first is not value and repr(first.layer) == repr(value.layer) else None

    return graph.rewritten(Layer, rule)


def _can_start_with(reader: Value, source: Value) -> bool:
    if not (isinstance(reader.layer, Chain) and isinstance(source.layer, Chain)) or reader.shape != source.shape:
        return False
    functions = reader.layer.functions
    is_first = source in reader.inputs[: 1 + functions[0].has_tensor] and reader.inputs.count(source) == 1
    return is_first and len(source.layer.functions + functions) <= MAX_LINKS


def inline_chains(graph: LayerGraph) -> LayerGraph:
    """A small chain that only two others read becomes the start of both. Boxes are decoded by many such."""
    chains, readers_of = graph.layers(Chain), dict[Value, list[Value]]()
    for value in chains:
        for each in value.inputs:
            readers_of.setdefault(each, []).append(value)
    places, taken = dict[Value, int](), set[Value]()
    for value in chains:
        own = readers_of.get(value, [])
        assert isinstance(value.layer, Chain)
        is_cheap = value.spec.size <= _MAX_INLINED and _CHEAP.issuperset(each.name for each in value.layer.functions)
        is_free = len(own) == graph.readers[value] == 2 and taken.isdisjoint((value, *own))
        if is_cheap and is_free and all(_can_start_with(each, value) for each in own):
            places |= {each: each.inputs.index(value) for each in own}
            taken.update((value, *own))

    def rule(original: Value, value: Value, readers: Readers) -> Value | None:
        if (place := places.get(original)) is None:
            return None
        source, others = value.inputs[place], value.inputs[:place] + value.inputs[place + 1 :]
        assert isinstance(value.layer, Chain)
        assert isinstance(source.layer, Chain)
        first, *later = value.layer.functions
        first = first._replace(is_reversed=first.is_reversed != bool(place))
        return value.computed_by(Chain((*source.layer.functions, first, *later)), source.inputs + others)

    return graph.rewritten_by_original(Chain, rule) if places else graph
