"""Makes one function of the six that round a value to a level of eight bits and scale it back.

Where a file moves or pools the levels in between, the floats are moved instead, so that nothing is converted.
"""

from functools import reduce

from ...graph.expressions import unary
from ...graph.layers import Casting, Chain, Pooling, Reshaping, Slicing, Transposing
from ...graph.values import LayerGraph, Readers, Value, apply
from ...kernels.network.functions import Function
from .patterns import is_function, only_function

# Each holds every level of eight bits.
_CASTS = (Casting("float32"), Casting("int8", is_exact=True), Casting("uint8", is_exact=True))


def _before_moves(value: Value) -> tuple[Value, list[Value]]:
    """What its elements are picked from, and the layers that pick them, from the first on."""
    moves: list[Value] = []
    while True:
        layer = value.layer
        if isinstance(layer, Reshaping | Transposing | Slicing) or (isinstance(layer, Pooling) and layer.mode == "max"):
            moves.insert(0, value)
        elif layer not in _CASTS:
            return value, moves
        value = value.inputs[0]


def _before(value: Value, name: str, neutral: float) -> tuple[Value, float]:
    """What that function takes, and its number. A function that would do nothing was never written."""
    function = only_function(value)
    return (value.inputs[0], function.alpha) if function and is_function(value, name) else (value, neutral)


def _moved(source: Value, move: Value) -> Value:
    assert move.layer
    moved = apply(move.layer, source)
    moved.name, moved.operator = move.name, move.operator
    return moved


def recognise_quantisation(graph: LayerGraph) -> LayerGraph:
    # By the levels, which several nodes may each scale back.
    quantised: dict[Value, Value] = {}

    def rule(value: Value, readers: Readers) -> Value | None:
        if not is_function(value, "multiply"):
            return None
        centred, scale = _before(value, "multiply", 1)
        moved, zero_point = _before(centred, "subtract", 0)
        levels, moves = _before_moves(moved)
        if not (limits := only_function(levels)) or limits.name != "clip" or limits[1:3] not in ((0, 255), (-128, 127)):
            return None
        rounded, added = _before(levels.inputs[0], "add", 0)
        if not is_function(rounded, "round") or added != zero_point or added % 1 or not 0 <= added - limits.alpha < 256:
            return None
        source, divisor = _before(rounded.inputs[0], "divide", 1)
        if not 0 < scale == divisor < 1e30:
            return None
        if levels not in quantised:
            function = Function("quantise", scale, limits.alpha - zero_point)
            # The QDQ form rounds again after each move, to the same levels.
            if only_function(_before_moves(source)[0]) != function:
                source = unary(function.name, source, function.alpha, function.beta)
                source.name, source.operator = levels.name, levels.operator
            quantised[levels] = source
        return reduce(_moved, moves, quantised[levels])

    return graph.rewritten(Chain, rule)
