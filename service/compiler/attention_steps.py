"""The steps of attention, which is one kernel where its heads fit, and of products of two values."""

import numpy as np

from ..graph import layers
from ..graph.expressions import filled
from ..graph.values import Location, Value
from ..kernels.network.attention import Attention, Guard, can_attend
from ..kernels.network.attention_variants import ATTENTION_VARIANTS
from ..kernels.network.functions import Function
from ..kernels.network.matrix_product import MatrixProduct
from ..kernels.network.reduction import Reduction
from ..kernels.network.strided import Strided
from ..kernels.network.typed import Combination
from ..tensor import TensorSpec
from .step_writer import StepWriter, axis_last


def _matrices(source: Location, target: Location) -> Strided:
    """One for each of the target's."""
    return source.layout.broadcast((*target.layout.shape[:-2], *source.layout.shape[-2:]))


def add_product(steps: StepWriter, left: Location, right: Value, target: Location) -> None:
    other = steps.running(right, tuple(range(right.rank)))
    steps.add(MatrixProduct(_matrices(left, target), target.layout, _matrices(other, target)), target, left, other)


def add_attention(steps: StepWriter, value: Value, layer: layers.Attending, target: Location) -> None:
    queries, keys, values, *biases = value.inputs
    spec = layers.Multiplying().infer(queries.spec, keys.spec)
    if can_attend(steps.device, queries.shape[-1], values.shape[-1]):
        # On a CPU, neighbouring queries are a vector's lanes.
        turns = steps.device.kind == "cpu"
        orders = [axis_last(each.rank - 2, each.rank) if turns and each.rank > 1 else None for each in biases]
        sources = [*map(steps.read, (queries, keys, values)), *map(steps.read, biases, orders)]
        left, middle, right = (_matrices(each, target) for each in sources[:3])
        bias = sources[3].layout.broadcast((*value.shape[:-2], *spec.shape[-2:])) if biases else None
        operation = Attention(left, target.layout, middle, right, bias, layer.scale, steps.half_weights, layer.guard)
        steps.add(operation, target, *sources, variants=ATTENTION_VARIANTS)
        return
    spec.require_within_limits(f"The result of {steps.layer!r}")
    scores, weights, scale = steps.new(spec), steps.new(spec), layer.scale
    add_product(steps, steps.read(queries), keys, scores)
    for added in biases:
        functions = Function("multiply", scale), Function("add", has_tensor=True)
        steps.chain(functions, [scores, steps.read(added)], biased := steps.new(spec))
        scores, scale = biased, 1.0
    steps.add(Reduction(scores.layout, weights.layout, "softmax", scale), weights, scores)
    add_product(
        steps, weights if layer.guard == "none" else _guarded(steps, layer.guard, scores, weights), values, target
    )


def _combination(steps: StepWriter, function: str, dtype: str, *operands: Location) -> Location:
    shape = layers.broadcast_shapes(*(each.layout.shape for each in operands))
    (left, *others), target = (
        (each.layout.broadcast(shape) for each in operands),
        steps.new(TensorSpec(dtype, shape)),
    )
    steps.add(Combination(left, target.layout, function, tuple(others)), target, *operands)
    return target


def _guarded(steps: StepWriter, guard: Guard, scores: Location, weights: Location) -> Location:
    zero = steps.read(filled((), 0))
    if guard == "nan":
        return _combination(
            steps, "where", "float32", weights, zero, _combination(steps, "equal", "bool", weights, weights)
        )
    most = steps.new(TensorSpec("float32", (*scores.layout.shape[:-1], 1)))
    steps.add(Reduction(scores.layout, most.layout, "max"), most, scores)
    is_hidden = _combination(steps, "equal", "bool", most, steps.read(filled((), -np.inf)))
    return _combination(steps, "where", "float32", zero, weights, is_hidden)
