"""Removes the copies that only put channels in another order."""

from math import prod

from ...graph.expressions import join, reshape, take
from ...graph.layers import Attending, Convolving, Joining, Reshaping, Slicing, Transposing
from ...graph.values import LayerGraph, Readers, Value, apply
from ...kernels.copy.view import Axis, View
from .siblings import PART_ALIGNMENT
from .views import as_runs, by_axis, viewed_as, views_under


def _shuffle(value: Value, readers: Readers) -> Value | None:
    """ShuffleNet's shuffle of a join is a join whose parts take turns, and so needs no launch after that join's."""
    split = value.inputs[0]
    if not isinstance(split.layer, Reshaping) or (joined := split.inputs[0]).layer != Joining(1):
        return None
    if readers[split] > 1 or readers[joined] > 1 or len({part.shape for part in joined.inputs}) > 1:
        return None
    (count, channels, *sides), groups = joined.inputs[0].shape, len(joined.inputs)
    if channels == 1 or not (runs := as_runs(value, [split, value])):
        return None
    if runs != View.transposing((count, groups, channels, prod(sides)), (0, 2, 1, 3)):
        return None
    turns = join([reshape(part, (count, channels, 1, *sides)) for part in joined.inputs], 2)
    turns.name = joined.name
    return reshape(turns, value.shape)


def _of_own_layer(value: Value, readers: Readers) -> Value | None:
    """A slice of each head's channels, as a view of a convolution that has only those channels."""
    assert isinstance(value.layer, Slicing)
    whole = value.inputs[0]
    source, views = views_under(whole, readers)
    layer, sliced = (
        source.layer,
        [axis for axis, each in enumerate(value.layer.ranges) if each != range(whole.shape[axis])],
    )
    if (
        not (isinstance(layer, Convolving) and layer.window and layer == Convolving(layer.window))
        or readers[source] > 1
    ):
        return None
    if len(sliced) != 1 or not (runs := as_runs(whole, views)) or not (groups := by_axis(runs, whole.shape)):
        return None
    taken, length = value.layer.ranges[sliced[0]], whole.shape[sliced[0]]
    channels, step = source.shape[1], prod(source.shape[2:])
    heads, rest = divmod(channels, length)
    if groups[sliced[0]] != [Axis(length, step)] or heads < 2 or rest or heads * len(taken) % PART_ALIGNMENT:
        return None
    parts = (take(reshape(each, (heads, length, *each.shape[1:])), {1: taken}) for each in source.inputs[1:])
    own = apply(layer, source.inputs[0], *(reshape(each, (heads * len(taken), *each.shape[2:])) for each in parts))
    own.name = source.name
    groups[sliced[0]] = [Axis(len(taken), step)]
    narrower = [
        Axis(size, far // length * len(taken) if far > step else far) for group in groups for size, far in group
    ]
    return viewed_as(own, narrower, value.shape)


def _heads_apart(graph: LayerGraph) -> LayerGraph:
    """Ultralytics' attention has each head's queries, keys and values in turn, and then takes the values as an image.

    As three layers, which are merged again as siblings, the values lie side by side.
    """
    slices: dict[Value, list[Value]] = {}
    for value in graph.layers(Slicing):
        slices.setdefault(value.inputs[0], []).append(value)
    chosen = set()
    for attention in graph.layers(Attending):
        values = attention.inputs[2]
        while isinstance(values.layer, Reshaping | Transposing):
            values = values.inputs[0]
        if not isinstance(values.layer, Slicing):
            continue
        own = slices[whole := values.inputs[0]]
        is_divided = len(own) == graph.readers[whole] and sum(each.spec.size for each in own) <= whole.spec.size
        if is_divided and all(_of_own_layer(each, graph.readers) for each in own):
            chosen.update(own)
    if not chosen:
        return graph
    return graph.rewritten_by_original(
        Slicing, lambda original, value, readers: _of_own_layer(value, readers) if original in chosen else None
    )


def order_channels(graph: LayerGraph) -> LayerGraph:
    return _heads_apart(graph.rewritten(Transposing, _shuffle))
