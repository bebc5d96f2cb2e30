"""Functions of single elements of any type: copies, choices, comparisons, and arithmetic on integers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import DTYPES, INTEGER_TYPES, Array
from ..launch import Grid, ceiling, divisor, pack
from ..variant import WorstCase
from .functions import BINARY, worst_nanoseconds
from .operation import SingleKernel
from .strided import Strided, access_fields, merged, outer_fields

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
    in_row = ceiling(length, CPU_PIECE if device.kind == "cpu" else 1)
    count = tensors[0].size // length * in_row
    accesses = [field for each in tensors for field in access_fields(each.start, each.steps[:-1], each.steps[-1])]
    grid = Grid(ceiling(count, 256), ceiling(count, 256))
    return [*outer_fields(outer), *divisor(in_row), count, length], accesses, grid


class TypedOperation(SingleKernel):
    @property
    def traffic(self) -> int:
        """Its kernel takes one element at a time, so a narrow one takes as long as a float."""
        return 4 * (self.source.size + self.target.size)


@dataclass(frozen=True)
class Combination(TypedOperation):
    """Its inputs are the source, the other operand and the condition, as far as its function has them."""

    name = "combination"
    function: str = "copy"
    # These and the source have the target's shape.
    others: tuple[Strided, ...] = ()

    @property
    def reads(self) -> Sequence[Strided | None]:
        return (self.source, *self.others, None, None)[:3]

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(self.target.size * 3 * worst_nanoseconds(self.function))

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        pieces, accesses, grid = in_pieces([self.target, self.source, *self.others, *[self.target] * 2][:4], device)
        fields = function_code(self.function), *type_fields(self.source.dtype), self.output.width
        return grid.dispatch("network/combine.cl", device, pack(*pieces, *fields, *accesses))

    def define(self, *arrays: Array) -> Array:
        return combine(self.function, *arrays)


def _of_rows(dtype: str, function: str) -> Combination:
    row = Strided.dense((67,), dtype=dtype)
    return Combination(row, row.of_type("bool" if function in COMPARISONS else dtype), function, (row,))


def _samples() -> Iterator[Combination]:
    shape = (2, 67)
    whole, condition = Strided.among_others(shape, 1, 1), Strided.dense((67,), dtype="bool").broadcast(shape)
    for dtype in ("bool", *INTEGER_TYPES):
        turned = Strided.dense(shape, (1, 0), dtype)
        yield Combination(whole.of_type(dtype), turned, "where", (turned, condition))
    yield Combination(Strided.dense(shape, (1, 0), "int16"), Strided.dense(shape, dtype="int16"))
    for dtype, functions in (("int64", _ARITHMETIC), ("uint64", ("divide", "less")), ("int8", ("divide", "less"))):
        yield from (_of_rows(dtype, function) for function in functions)
    yield from (_of_rows(dtype, function) for dtype in ("float32", "int32") for function in COMPARISONS)


Combination.samples = tuple(_samples())
