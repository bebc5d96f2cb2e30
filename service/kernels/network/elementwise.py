"""A chain of functions of single elements, in one launch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array
from ..launch import Grid, ceiling, divisor, pack
from ..variant import WorstCase
from .functions import ACTIVATIONS, BINARY, CODES, Function, worst_nanoseconds
from .operation import SingleKernel, in_halves
from .strided import Strided, access_fields, merged, outer_fields

MAX_LINKS = 5
# As in elementwise.cl.
_CPU_LANES, _CPU_PIECE = 8, 1024
_PLAIN = {
    *ACTIVATIONS,
    *("negate", "round", "elu", "quantise"),
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "prelu"),
}


def apply_chain(chain: Sequence[Function], values: Array, operands: Iterable[Array]) -> Array:
    """There is an operand for each function that has a tensor."""
    others = iter(operands)
    for function in chain:
        values = function.apply(values, next(others) if function.has_tensor else None)
    return values


@dataclass(frozen=True)
class Elementwise(SingleKernel):
    """Its inputs are the source and MAX_LINKS operands, which are None for functions with no tensor."""

    name = "elementwise"
    chain: tuple[Function, ...]
    # These and the source have the target's shape.
    operands: tuple[Strided, ...]

    def _by_link(self, operands: Iterable[Strided]) -> list[Strided | None]:
        others = iter(operands)
        own = [next(others) if function.has_tensor else None for function in self.chain]
        return own + [None] * (MAX_LINKS - len(own))

    @property
    def reads(self) -> Sequence[Strided | None]:
        return self.source, *self._by_link(self.operands)

    float_reads = reads

    def with_types(self, reads: Sequence[str], target: str) -> Self:
        operands = (each.of_type(dtype) for each, dtype in zip(self.reads[1:], reads[1:], strict=True) if each)
        return replace(super().with_types(reads, target), operands=tuple(operands))

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(self.target.size * sum(worst_nanoseconds(each.name) for each in self.chain))

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        target, source, *operands = merged([self.target, self.source, *self.operands])
        *outer, length = target.shape

        def access(tensor: Strided) -> list[int]:
            return access_fields(tensor.start, tensor.steps[:-1], tensor.steps[-1])

        # Turning a tensor, a piece of several rows uses each cache line whole.
        side = outer[-1] if outer else 1
        turns = side > 1 and any(abs(each.steps[-2]) == 1 < abs(each.steps[-1]) for each in (source, *operands))
        height, width = min(8, 1 << side.bit_length() - 1) if turns else 1, 4
        if device.kind == "cpu":
            width = min(16 if turns else _CPU_PIECE, _CPU_LANES * ceiling(length, _CPU_LANES))
            height = 16 if turns else _CPU_PIECE // width
        outer[-1:] = [ceiling(side, height)]
        pieces = prod(outer) * (in_row := ceiling(length, width))
        fields: list[float] = [*outer_fields(outer), *divisor(in_row), pieces, length, len(self.chain)]
        fields += height, width, side
        fields += access(source) + access(target)
        for function, operand in zip((*self.chain, *[Function()] * MAX_LINKS), self._by_link(operands), strict=False):
            name, alpha, beta, has_tensor, is_reversed = function
            fields += CODES[name], has_tensor, is_reversed, float(alpha), float(beta), *access(operand or target)
        buffers = [(1 << place, each) for place, each in enumerate((source, *self._by_link(operands), target)) if each]
        halves = sum(bit for bit, each in buffers if each.is_half)
        quads = sum(bit for bit, each in buffers if each.steps[-1] == 1 and length % 4 == 0 and each.is_aligned(4))
        grid = Grid(ceiling(target.size, 2**15), ceiling(pieces * height, 256))
        constants = {"HALVES": 1} if halves else {}
        if device.kind == "cpu" and all(each.name in _PLAIN for each in self.chain):
            constants["PLAIN"] = 1
        return grid.dispatch("network/elementwise.cl", device, pack(*fields, halves, quads), **constants)

    def define(self, source: Array, *operands: Array) -> Array:
        return apply_chain(self.chain, source, operands)


def _samples() -> Iterator[Elementwise]:
    shape = (2, 3, 75)
    whole, turned = Strided.among_others(shape, 1, 1), Strided.dense(shape, (0, 2, 1))
    column, row = Strided.dense((3, 1)).broadcast(shape), Strided.dense((75,)).broadcast(shape)
    chain = (
        Function("add", has_tensor=True),
        Function("subtract", 2.0, is_reversed=True),
        Function("multiply", has_tensor=True),
        Function("tanh"),
        Function("subtract", has_tensor=True, is_reversed=True),
    )
    yield Elementwise(whole, whole, chain, (column, turned, row))
    aligned = Strided.among_others((5, 12), 4, 0)
    yield Elementwise(aligned, aligned, (chain[2], Function("relu")), (Strided.dense((12,)).broadcast((5, 12)),))
    yield Elementwise(whole, turned, (), ())
    line = Strided.dense((19,))
    for name in CODES:
        # These take only numbers that are well above 0.
        safe = (Function("absolute"), Function("add", 0.5)) * (name in ("log", "sqrt", "power", "divide"))
        function = Function(name, 0.2, 0.6, name in BINARY, name == "divide")
        yield Elementwise(line, line, (*safe, function), (line,) * function.has_tensor)


Elementwise.samples = tuple(_samples())
Elementwise.half_samples = in_halves(Elementwise.samples[:3])
