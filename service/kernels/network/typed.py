"""Functions of single elements of any type: copies, choices, comparisons, and arithmetic on integers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import DTYPES, INTEGER_TYPES, Array, TensorSpec
from ..grid import Grid
from ..variant import WorstCase, ceiling, divisor, pack
from .functions import BINARY, worst_nanoseconds
from .operation import SingleKernel
from .strided import Strided, access_fields, merged, outer_fields, require_outer_axes

_ARITHMETIC = "add", "subtract", "multiply", "divide", "maximum", "minimum", "modulo", "remainder", "power"
COMPARISONS = {"equal": np.equal, "less": np.less, "less_equal": np.less_equal}
# In the order of typed.cl.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    "copy": np.copy,
    "where": lambda left, right, condition: np.asarray(np.where(condition, left, right)),
    **{name: BINARY[name] for name in _ARITHMETIC},
    **COMPARISONS,
}
CPU_PIECE = 64


def combine(function: str, *arrays: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(FUNCTIONS[function](*arrays), bool if function in COMPARISONS else arrays[0].dtype)


def function_code(function: str) -> int:
    return list(FUNCTIONS).index(function)


def type_fields(dtype: str) -> tuple[int, int]:
    """The fields of `Type` in typed.cl. Floats other than float32 can only be moved."""
    return DTYPES[dtype].itemsize, {"i": 0, "u": 1, "b": 2}.get(DTYPES[dtype].kind, 3)


def in_pieces(tensors: Sequence[Strided], device: DeviceTraits) -> tuple[list[int], list[int], Grid]:
    """For tensors of one shape: the fields of `Pieces`, those of an `Access` to each, and the grid."""
    tensors = merged(tensors)
    *outer, length = tensors[0].shape
    require_outer_axes(len(outer))
    in_row = ceiling(length, CPU_PIECE if device.kind == "cpu" else 1)
    count = tensors[0].size // length * in_row
    accesses = [field for each in tensors for field in access_fields(each.start, each.steps[:-1], each.steps[-1])]
    grid = Grid(ceiling(count, 256), ceiling(count, 256))
    return [*outer_fields(tuple(outer)), *divisor(in_row), count, length], accesses, grid


class TypedOperation(SingleKernel):
    # The source's.
    dtype: str

    @property
    def target_dtype(self) -> str:
        return self.dtype

    @property
    def outputs(self) -> tuple[TensorSpec]:
        return (TensorSpec(self.target_dtype, (self.target.extent,)),)


@dataclass(frozen=True)
class Combination(TypedOperation):
    """Its inputs are the source, the other operand and the condition, as far as its function has them."""

    name = "combination"
    # All have the target's shape.
    source: Strided
    target: Strided
    dtype: str
    function: str = "copy"
    others: tuple[Strided, ...] = ()

    @property
    def target_dtype(self) -> str:
        return "bool" if self.function in COMPARISONS else self.dtype

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(self.target.size * 3 * worst_nanoseconds(self.function))

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        pieces, accesses, grid = in_pieces([self.target, self.source, *self.others, *[self.target] * 2][:4], device)
        fields = function_code(self.function), *type_fields(self.dtype), self.output.width
        return grid.dispatch("network/combine.cl", device, pack(*pieces, *fields, *accesses))

    def small_cases(self) -> Iterator["Combination"]:
        return iter(COMBINATIONS)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        arrays = map(Strided.random, (self.source, *self.others), [random] * 3, (self.dtype, self.dtype, "bool"))
        return [*arrays, None, None][:3]

    def evaluate(self, inputs: Sequence[Array | None]) -> Array:
        buffers = [each for each in inputs if each is not None]
        return self.target.laid_out(combine(self.function, *map(Strided.within, (self.source, *self.others), buffers)))


def _samples() -> Iterator[Combination]:
    shape = (2, 67)
    whole, turned, row = Strided.among_others(shape, 1, 1), Strided.dense(shape, (1, 0)), Strided.dense((67,))
    for dtype in ("bool", *INTEGER_TYPES):
        yield Combination(whole, turned, dtype, "where", (turned, row.broadcast(shape)))
    yield Combination(turned, Strided.dense(shape), "int16")
    for dtype, functions in (("int64", _ARITHMETIC), ("uint64", ("divide", "less")), ("int8", ("divide", "less"))):
        yield from (Combination(row, row, dtype, function, (row,)) for function in functions)
    yield from (Combination(row, row, dtype, each, (row,)) for dtype in ("float32", "int32") for each in COMPARISONS)


COMBINATIONS = tuple(_samples())
