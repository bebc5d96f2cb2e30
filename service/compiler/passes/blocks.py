"""Recognises blocks with kernels of their own: squeeze-and-excitation, deformable attention and pyramid pooling."""

from itertools import takewhile

from ...graph.expressions import join, reshape, take, transpose
from ...graph.fused_layers import AttendingDeformably, Gating, PoolingInCascade
from ...graph.layers import Chain, Convolving, Joining, Pooling, Reducing, Reshaping, Sampling, Slicing
from ...graph.values import LayerGraph, Readers, Value, apply
from ...kernels.network.deformable_attention import MAX_LEVELS, SAMPLER
from ...kernels.network.gate import MAX_HIDDEN
from ...kernels.network.pool_cascade import MAX_PIXELS, centred_window
from ...kernels.network.window import Window
from ...tensor import MAX_RANK
from .patterns import is_function


def _unshaped(value: Value, readers: Readers) -> Value | None:
    """What it is a reshape of, if nothing else reads either."""
    while readers[value] == 1 and isinstance(value.layer, Reshaping):
        value = value.inputs[0]
    return value if readers[value] == 1 else None


def _linear_in_each_image(value: Value | None, count: int) -> Convolving | None:
    if value is None or not isinstance(layer := value.layer, Convolving) or len(value.inputs) != 4:
        return None
    is_linear = layer.groups == 1 and (layer.window or Window())._replace(strides=(1, 1)) == Window()
    has_one_row = value.inputs[0].spec.size == count * value.inputs[1].shape[1]
    return layer if is_linear and has_one_row and (not layer.window or value.shape[0] == count) else None


def _gate(value: Value, readers: Readers) -> Value | None:
    if not is_function(value, "multiply", True) or value.rank != 4:
        return None
    images, gates = value.inputs
    count, channels, height, width = value.shape
    if images.shape != value.shape or gates.shape != (count, channels, 1, 1):
        return None
    if not (last := _linear_in_each_image(second := _unshaped(gates, readers), count)) or second is None:
        return None
    if not (inner := _linear_in_each_image(first := _unshaped(second.inputs[0], readers), count)) or first is None:
        return None
    means = _unshaped(first.inputs[0], readers)
    if not means or means.layer != Reducing("mean", 2) or first.inputs[1].shape[0] > MAX_HIDDEN:
        return None
    if (means.inputs[0].layer, means.inputs[0].inputs) != (Reshaping((count, channels, height * width)), (images,)):
        return None
    layer = Gating((inner.epilogue.activation, last.epilogue.activation))
    return value.computed_by(layer, (images, *first.inputs[1:], *second.inputs[1:]))


def _levels(samples: Value, readers: Readers) -> list[Value] | None:
    """The samplings whose points it has side by side."""
    if not (joined := _unshaped(samples, readers)) or joined.shape[:3] != samples.shape[:3]:
        return None
    levels = []
    for part in joined.inputs if joined.layer == Joining(3) else [joined]:
        level = _unshaped(part, readers)
        if not level or level.layer != Sampling(SAMPLER) or level.shape[:3] != samples.shape[:3]:
            return None
        levels.append(level)
    return levels if len(levels) <= MAX_LEVELS else None


def _with_heads(value: Value, heads: int) -> Value:
    """With its first axis split in two, from before whatever merged them, since that merging would take a copy."""
    shape = (value.shape[0] // heads, heads, *value.shape[1:])
    source = value.inputs[0] if isinstance(value.layer, Reshaping) else value
    ranges = source.layer.ranges if isinstance(source.layer, Slicing) and source.rank < MAX_RANK else ()
    if ranges and ranges[0] == range(value.shape[0]) == range(source.inputs[0].shape[0]):
        source = take(_with_heads(source.inputs[0], heads), dict(enumerate(ranges[1:], 2)))
    return reshape(source, shape)


def _deformable_attention(value: Value, readers: Readers) -> Value | None:
    weighted = value.inputs[0]
    if value.layer != Reducing("sum", 3) or value.rank != 4 or readers[weighted] > 1:
        return None
    if not is_function(weighted, "multiply", True):
        return None
    (samples, weights), (count, _, queries, points) = weighted.inputs, weighted.shape
    if weights.shape != (count, 1, queries, points) or samples.shape != weighted.shape:
        return None
    if not (levels := _levels(samples, readers)):
        return None
    # Any way to split that axis gives the same answer. The one that the weights had saves the copies.
    before = weights.inputs[0].shape if isinstance(weights.layer, Reshaping) else ()
    heads = before[1] if len(before) > 2 and before[0] * before[1] == count else count
    inputs = [reshape(weights, (count // heads, heads, queries, points))]
    for images, grid in (level.inputs for level in levels):
        inputs += transpose(_with_heads(images, heads), (0, 1, 3, 4, 2)), _with_heads(grid, heads)
    mixed = apply(AttendingDeformably(), *inputs)
    mixed.name = value.name
    return reshape(transpose(mixed, (0, 1, 3, 2)), value.shape)


def _reach(value: Value) -> tuple[Value, int]:
    """What it is the maximum of, and within how many pixels."""
    radius = 0
    while (
        isinstance(layer := value.layer, Pooling) and layer.mode == "max" and layer.sides == value.inputs[0].shape[2:]
    ):
        if layer.window != centred_window(layer.window.before[0]):
            break
        value, radius = value.inputs[0], radius + layer.window.before[0]
    return value, radius


def _pyramid(value: Value, readers: Readers) -> Value | None:
    """SPPF pools each pool's result again, and the older SPP pools one source over ever wider windows."""
    if value.layer != Joining(1) or value.rank != 4 or value.shape[2] * value.shape[3] > MAX_PIXELS:
        return None
    reaches = list(map(_reach, value.inputs))
    for first, (source, radius) in enumerate(reaches):
        are_next = (found == (source, radius * stage) for stage, found in enumerate(reaches[first:], 1))
        if radius and (stages := len(list(takewhile(bool, are_next)))) > 1:
            pools = apply(PoolingInCascade(radius, stages), source)
            pools.name = value.inputs[first].name
            return join([*value.inputs[:first], pools, *value.inputs[first + stages :]], 1)
    return None


def recognise_deformable_attention(graph: LayerGraph) -> LayerGraph:
    return graph.rewritten(Reducing, _deformable_attention) if graph.layers(Sampling) else graph


def recognise_gates_and_pyramids(graph: LayerGraph) -> LayerGraph:
    """It comes after activations are fused into their layers."""
    return graph.rewritten(Chain, _gate).rewritten(Joining, _pyramid)
