"""Follows one element of a network's output back through its last layers, to learn what it is made of."""

from math import isclose
from typing import NamedTuple

import numpy as np

from ..graph import layers, typed_layers
from ..graph.values import LayerGraph, Value
from ..kernels.network.functions import BINARY, Function
from ..tensor import Shape

# A file can add a value to itself over and over.
_MAX_STEPS = 400
# Quantisation is these two, between a scale and a shift that undo each other.
_NEARLY_IDENTITY = ("round", "clip", "identity")
_PROBABILITIES = ("sigmoid", "softmax")
# The scale and the zero point that these find from a tensor's range cancel out, so any number may stand for them.
_RANGING = ("DynamicQuantizeLinear", "com.microsoft.DynamicQuantizeMatMul")
_INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger")
# What is left of a number that is multiplied and divided by a scale in float32, less itself.
_ROUNDING = 1e-6
# A quantised softmax may fall short of 1 by a level.
_LEAST_WHOLE = 0.99


class Term(NamedTuple):
    """An element that is no sum of others."""

    # `sigmoid`, `softmax`, `exp`, `square`, `product`, `integer`, `convolution`, or any other word.
    kind: str
    value: Value
    place: Shape


def _added(left: float, right: float) -> float:
    return 0 if isclose(left, -right, rel_tol=_ROUNDING) else left + right


def _is_whole(factor: float) -> bool:
    return _LEAST_WHOLE < factor < 1.001


class Sum(NamedTuple):
    """A constant, plus some terms, each with its factor."""

    constant: float
    terms: dict[Term, float]

    def scaled(self, factor: float) -> "Sum":
        return Sum(self.constant * factor, {term: own * factor for term, own in self.terms.items() if factor})

    def plus(self, other: "Sum") -> "Sum":
        terms = {term: _added(self.terms.get(term, 0), other.terms.get(term, 0)) for term in self.terms | other.terms}
        return Sum(_added(self.constant, other.constant), {term: factor for term, factor in terms.items() if factor})

    @property
    def kinds(self) -> list[str]:
        return sorted(term.kind for term in self.terms)

    @property
    def term(self) -> Term | None:
        """If it is just one."""
        match list(self.terms.items()):
            case [(term, factor)] if _is_whole(factor) and abs(self.constant) < 1e-3:
                return term
        return None

    @property
    def kind(self) -> str | None:
        return self.term.kind if self.term else None

    @property
    def is_probability(self) -> bool:
        """Or an average of several, as from an ensemble."""
        is_average = _is_whole(sum(self.terms.values())) and min(self.terms.values(), default=0) > 0
        return is_average and abs(self.constant) < 1e-3 and {*self.kinds} <= {*_PROBABILITIES}


def _within(value: Value, index: Shape) -> Shape:
    """Its own element, where it is broadcast."""
    return tuple(place % length for place, length in zip(index[len(index) - value.rank :], value.shape, strict=True))


def _integer_sums(value: Value) -> Value | None:
    """Dynamic quantisation scales a product's sums, and adds a convolution's biases, in nodes of their own."""

    def first_of(each: Value, name: str) -> Value | None:
        is_named = isinstance(each.layer, layers.Chain) and each.layer.functions[0].name == name
        return each.inputs[0] if is_named and each.inputs[0].shape == each.shape else None

    unbiased = first_of(value, "add") if all(each.is_constant for each in value.inputs[1:]) else None
    sums = first_of(unbiased or value, "multiply")
    if sums and sums.operator in (_INTEGER_PRODUCTS[:1] if unbiased else _INTEGER_PRODUCTS):
        return sums if first_of(sums, "round") else None
    return None


class Tracer:
    """Where the data chooses among rows, it takes `row`, and notes that it has."""

    def __init__(self, row: int = 0) -> None:
        self._row, self.steps = row, 0
        self.has_chosen = self.has_rounded = False

    def _source(self, value: Value, index: Shape) -> tuple[Value, Shape] | None:
        """Of an element that is only moved, or that stands for those that it is pooled from."""
        layer, source = value.layer, value.inputs[0]
        match layer:
            case layers.Chain() if sums := _integer_sums(value):
                return sums, index
            case layers.Reshaping():
                flat = np.ravel_multi_index(index, value.shape) if index else 0
                return source, tuple(map(int, np.unravel_index(flat, source.shape)))
            case layers.Transposing():
                return source, tuple(index[layer.order.index(axis)] for axis in range(source.rank))
            case layers.Slicing():
                return source, tuple(taken[place] for taken, place in zip(layer.ranges, index, strict=True))
            case layers.Broadcasting() | layers.Casting() | layers.Reducing(mode="max" | "mean") | layers.Pooling():
                return source, _within(source, index)
            case layers.Padded() | layers.Resizing():
                return source, _within(source, index)
            case layers.Padding() if not any(layer.before) and _within(source, index) == index:
                return source, index
            case layers.Joining(axis):
                place = index[axis]
                for part in value.inputs:
                    if place < part.shape[axis]:
                        return part, (*index[:axis], place, *index[axis + 1 :])
                    place -= part.shape[axis]
            case typed_layers.Gathering():
                tuples = value.inputs[1]
                self.has_chosen |= not tuples.is_constant
                chosen = [self._row] * tuples.shape[-1]
                if tuples.is_constant:
                    chosen = tuples.known[_within(tuples, (*index, 0))[:-1]].tolist()
                return source, _within(source, (*index, *chosen))
        return None

    def _applied(self, function: Function, own: Sum, other: Sum, term: Term) -> Sum:
        left, right = (other, own) if function.is_reversed else (own, other)
        match function.name:
            case name if name in _NEARLY_IDENTITY:
                self.has_rounded |= name == "round"
                return own
            case "add" | "subtract":
                return left.plus(right.scaled(1 if function.name == "add" else -1))
            case "multiply" if not (left.terms and right.terms):
                return right.scaled(left.constant) if right.terms else left.scaled(right.constant)
            case "multiply":
                kind = "square" if left.terms.keys() == right.terms.keys() else "product"
                # An objectness times a class's probability.
                kind = "sigmoid" if kind == "product" and left.kind == right.kind == "sigmoid" else kind
            case "divide" if right.constant and not right.terms:
                return left.scaled(1 / right.constant)
            case "divide" if (left.kind, right.kind) == ("exp", "sum"):
                kind = "softmax"
            case "divide" if right.kind == "sqrt":
                kind = "normalised"
            case _:
                kind = function.name
        return Sum(0, {term._replace(kind=kind): 1})

    def trace(self, value: Value, index: Shape) -> Sum:
        self.steps += 1
        if not value.rank and value.operator in _RANGING:
            return Sum(1, {})
        while value.layer and self.steps < _MAX_STEPS and (source := self._source(value, index)):
            (value, index), self.steps = source, self.steps + 1
        if value.is_constant:
            return Sum(float(value.known[index]), {})
        layer, term = value.layer, Term("other", value, index)
        if isinstance(layer, layers.Chain) and self.steps < _MAX_STEPS:
            operands = iter(value.inputs)
            # Only arithmetic depends on what its operand is made of.
            is_linear = all(each.name in (*BINARY, *_NEARLY_IDENTITY) for each in layer.functions)
            first = next(operands)
            found = self.trace(first, _within(first, index)) if is_linear else Sum(0, {term: 1})
            for function in layer.functions:
                other = Sum(function.alpha, {})
                if function.has_tensor:
                    other = self.trace(operand := next(operands), _within(operand, index))
                found = self._applied(function, found, other, term)
            return found
        if isinstance(layer, layers.Reducing):
            term = term._replace(kind=layer.mode)
        elif isinstance(layer, layers.Convolving):
            term = term._replace(kind="convolution")
        elif "int" in value.spec.dtype:
            term = term._replace(kind="integer")
        return Sum(0, {term: 1})


def convolutions(graph: LayerGraph) -> list[Value]:
    return [each for each in graph.layers() if isinstance(each.layer, layers.Convolving)]


def input_arithmetic(graph: LayerGraph) -> tuple[float, float]:
    """What a network multiplies its pixels by before its first convolution, and what it then adds."""
    source = next((each.inputs[0] for each in convolutions(graph)), None)
    while source and isinstance(source.layer, layers.Padding):
        source = source.inputs[0]
    pixel = first_element(source) if source else Sum(0, {})
    match list(pixel.terms.items()):
        case [(term, gain)] if term.value.layer is None:
            return gain, pixel.constant
    return 1, 0


def first_element(value: Value) -> Sum:
    return Tracer().trace(value, (0,) * value.rank) if value.spec.size else Sum(0, {})
