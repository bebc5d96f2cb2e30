"""What a network's layers prove of its integers, whatever its inputs are: the least and the most that each can be."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..kernels.network.functions import Function
from ..scalars import integer_range
from ..tensor import Array
from .layers import Casting, Chain, Joining, ViewLayer
from .typed_layers import AssertingInUse, Calling, Combining, Gathering, Ranking, Scanning
from .values import LayerGraph, Value

# Bounds are doubles, whose arithmetic cannot wrap round, and is exact below this.
_EXACT = 2.0**53
# Of a conversion to float32 and a division, which OpenCL allows to be 2.5 units in the last place out.
_FLOAT_ERROR = 2.0**-21
# How many elements in a whole network may have bounds of their own, as the columns of a tuple of indices need.
_MAX_ELEMENTS = 2**23


class Bounds(NamedTuple):
    """Each has the value's shape, or is one number for all of its elements."""

    low: Array
    high: Array

    @classmethod
    def of(cls, low: float | Array, high: float | Array) -> "Bounds":
        return cls(np.asarray(low, np.float64), np.asarray(high, np.float64))

    @property
    def overall(self) -> "Bounds":
        return Bounds.of(self.low.min(), self.high.max())

    @property
    def is_exact(self) -> Array:
        return np.asarray((self.low > -_EXACT) & (self.high < _EXACT))

    def where(self, condition: Array, other: "Bounds") -> "Bounds":
        return Bounds(np.where(condition, self.low, other.low), np.where(condition, self.high, other.high))


def _any_of(dtype: str) -> Bounds:
    return Bounds.of(*integer_range(dtype))


def _spanning(*candidates: Array) -> Bounds:
    together = np.broadcast_arrays(*candidates)
    return Bounds.of(np.min(together, 0), np.max(together, 0))


def _unless_wrapped(bounds: Bounds, dtype: str, holds: Array | bool = True) -> Bounds:
    whole = _any_of(dtype)
    return bounds.where(holds & bounds.is_exact & (bounds.low >= whole.low) & (bounds.high <= whole.high), whole)


def _arithmetic(function: str, dtype: str, left: Bounds, right: Bounds) -> Bounds:
    is_exact, is_positive = left.is_exact & right.is_exact, right.low > 0
    match function:
        case "add":
            return _unless_wrapped(Bounds.of(left.low + right.low, left.high + right.high), dtype, is_exact)
        case "subtract":
            return _unless_wrapped(Bounds.of(left.low - right.high, left.high - right.low), dtype, is_exact)
        case "multiply":
            return _unless_wrapped(_spanning(*(one * other for one in left for other in right)), dtype, is_exact)
        case "divide":
            quotients = (np.sign(one) * (np.abs(one) // np.maximum(other, 1)) for one in left for other in right)
            return _unless_wrapped(_spanning(*quotients), dtype, is_exact & is_positive)
        case "modulo" | "remainder":
            most, is_natural = right.high - 1, left.low >= 0
            least = np.where(is_natural | (function == "modulo"), 0, -most)
            found = Bounds.of(least, np.where(is_natural, np.minimum(left.high, most), most))
            return _unless_wrapped(found, dtype, is_positive & right.is_exact)
    return _any_of(dtype)


def _combined(function: str, dtype: str, left: Bounds, right: Bounds, *conditions: Bounds) -> Bounds:
    """PyTorch spells a floored division with comparisons and a choice, which so must be followed too."""
    match function:
        case "where":
            (condition,) = conditions
            return left.where(condition.low > 0, right.where(condition.high < 1, _spanning(*left, *right)))
        case "maximum":
            return Bounds.of(*map(np.maximum, left, right))
        case "minimum":
            return Bounds.of(*map(np.minimum, left, right))
        case "less":
            truth = Bounds.of(left.high < right.low, left.low < right.high)
        case "less_equal":
            truth = Bounds.of(left.high <= right.low, left.low <= right.high)
        case "equal":
            always = (left.high <= right.low) & (right.high <= left.low)
            truth = Bounds.of(always, (left.low <= right.high) & (right.low <= left.high))
        case _:
            return _arithmetic(function, dtype, left, right)
    return _unless_wrapped(truth, dtype, left.is_exact & right.is_exact)


def _is_integer(value: Value) -> bool:
    return "float" not in value.spec.dtype


def _divided_as_floats(value: Value) -> tuple[Value, float] | None:
    """The integers and the divisor behind a float quotient, perhaps floored, as PyTorch's newer exporter divides."""
    if value.layer == Chain((Function("floor"),)):
        value = value.inputs[0]
    match value.layer:
        case Chain((Function("divide", divisor, _, False, False),)) if 1 <= divisor < _EXACT:
            source = value.inputs[0]
            if isinstance(source.layer, Casting) and _is_integer(source.inputs[0]):
                return source.inputs[0], divisor
    return None


class _Analysis:
    def __init__(self) -> None:
        self.found: dict[Value, Bounds] = {}
        self._elements_left = _MAX_ELEMENTS

    def _has_room(self, elements: int) -> bool:
        if has_room := elements <= self._elements_left:
            self._elements_left -= elements
        return has_room

    def of(self, value: Value) -> Bounds:
        """For an input, a constant, or a layer that has been added."""
        if value not in self.found:
            self.found[value] = self._of_constant(value) if value.is_constant else _any_of(value.spec.dtype)
        return self.found[value]

    def _of_constant(self, value: Value) -> Bounds:
        stored = value.known[tuple(slice(None if step else 1) for step in value.known.strides)]
        overall = Bounds.of(stored.min(), stored.max()) if stored.size else Bounds.of(0, 0)
        if overall.low == overall.high or not self._has_room(value.spec.size):
            return overall
        return Bounds.of(each := value.known.astype(np.float64), each)

    def add(self, value: Value) -> None:
        layer, first, dtype = value.layer, value.inputs[0], value.spec.dtype
        if isinstance(layer, Ranking) or (isinstance(layer, Scanning) and layer.gives == "place"):
            found = Bounds.of(0, first.shape[layer.axis] - 1)
        elif isinstance(layer, Calling) and layer.counts_rows:
            # It gives the numbers of the rows that it keeps.
            found = Bounds.of(0, first.shape[0] - 1)
        elif isinstance(layer, AssertingInUse):
            found = Bounds.of(0, max(each.stop for each in layer.domain.ranges) - 1)
        elif all(map(_is_integer, value.inputs)):
            found = self._from_inputs(value)
        elif isinstance(layer, Casting) and (quotient := _divided_as_floats(first)):
            dividend, divisor = self.of(quotient[0]).overall, quotient[1]
            most = np.floor(dividend.high / divisor * (1 + _FLOAT_ERROR))
            found = _unless_wrapped(Bounds.of(0, most), dtype, dividend.low >= 0)
        else:
            found = _any_of(dtype)
        is_uniform = found.low.min() == found.low.max() and found.high.min() == found.high.max()
        spread = (np.broadcast_to(each, value.shape) for each in found)
        self.found[value] = found.overall if is_uniform else Bounds(*spread)

    def _from_inputs(self, value: Value) -> Bounds:
        layer, dtype, inputs = value.layer, value.spec.dtype, list(map(self.of, value.inputs))
        varies = isinstance(layer, Joining) or any(each.low.ndim for each in inputs)
        # Each input is gone through once, even where the result is small.
        size = max(value.spec.size, sum(each.low.size for each in inputs))
        if not (by_element := varies and self._has_room(size)):
            self.found |= {each: self.of(each).overall for each in value.inputs}
            inputs = list(map(self.of, value.inputs))

        def spread(end: int) -> list[Array]:
            return [np.broadcast_to(own[end], each.shape) for own, each in zip(inputs, value.inputs, strict=True)]

        match layer:
            case ViewLayer() | Joining() if by_element:
                return Bounds(layer.define(*spread(0)), layer.define(*spread(1)))
            case Gathering() if by_element and value.inputs[1].is_constant:
                return Bounds(*(layer.define(spread(end)[0], value.inputs[1].known) for end in (0, 1)))
            case ViewLayer() | Gathering():
                return inputs[0].overall
            case Joining():
                return _spanning(*(end for each in inputs for end in each))
            case Casting():
                return _unless_wrapped(inputs[0], dtype)
            case Combining():
                return _combined(layer.function, dtype, *inputs)
        return _any_of(dtype)


def bounds_of(values: Iterable[Value]) -> dict[Value, Bounds]:
    """They hold in the rows that are in use, in every run in which no index is out of range and no divisor is zero."""
    analysis, wanted = _Analysis(), {str(number): value for number, value in enumerate(values)}
    for value in filter(_is_integer, LayerGraph({}, wanted).layers()):
        analysis.add(value)
    return {value: analysis.of(value) for value in wanted.values()}
