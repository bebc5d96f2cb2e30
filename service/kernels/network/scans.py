"""Going along one axis of any type: running sums, reductions, and where the best elements lie."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, TensorSpec
from ..detection.values import require_bearable
from ..launch import Grid, ceiling, pack
from ..variant import Stage, Stages, WorstCase
from .strided import Strided, row_fields
from .typed import FUNCTIONS, TypedOperation, function_code, type_fields

# In the order of scan_rows.cl.
Gives = Literal["each", "last", "place"]


def ranked(values: Array, axis: int, count: int, takes_least: bool) -> Array:
    """Where the best lie, with ties to the earlier. NaN is the greatest."""
    if takes_least:
        order = np.argsort(values, axis, kind="stable")
    else:
        order = values.shape[axis] - 1 - np.flip(np.argsort(np.flip(values, axis), axis, kind="stable"), axis)
    return order.take(range(count), axis).astype(np.int64)


def scan(values: Array, axis: int, function: str, gives: Gives) -> Array:
    """Keeps the axis."""
    if gives == "place":
        return ranked(values, axis, 1, function == "minimum")
    with np.errstate(all="ignore"):
        results: Array = FUNCTIONS[function].accumulate(values, axis, values.dtype)  # type: ignore[attr-defined]
    return results if gives == "each" else results.take([-1], axis)


class _AlongRows(TypedOperation):
    """Along the last axis."""

    @property
    def rows(self) -> int:
        return self.source.leading().size

    def _arguments(self, *own: int) -> bytes:
        rows, (source, target) = row_fields((self.source, self.target), -1)
        return pack(*rows, self.source.shape[-1], *own, *type_fields(self.source.dtype), *source, *target)


@dataclass(frozen=True)
class Scan(_AlongRows):
    name = "scan_rows"
    function: str
    gives: Gives

    @property
    def worst_case(self) -> WorstCase:
        return WorstCase(self.traffic, self.rows)

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        arguments = self._arguments(function_code(self.function), get_args(Gives).index(self.gives))
        grid = Grid(ceiling(self.source.size, 2**14), ceiling(self.rows, 64), 64)
        return grid.dispatch("network/scan_rows.cl", device, arguments)

    def define(self, source: Array) -> Array:
        return scan(source, -1, self.function, self.gives)


@dataclass(frozen=True)
class TopK(_AlongRows):
    name = "top_k"
    takes_least: bool = False

    @property
    def _listed(self) -> int:
        length, wanted = self.source.shape[-1], self.target.shape[-1]
        return length if length <= wanted + 32 else wanted

    @property
    def worst_case(self) -> WorstCase:
        return WorstCase(4 * self.traffic + 0.3 * self.rows * self._listed**2, self.rows)

    def dispatch(self, device: DeviceTraits) -> Stages:
        wanted, listed = self.target.shape[-1], self._listed
        require_bearable(self.rows * listed**2, 2**34, "For a TopK, the number of rows times k squared", "inputs")
        arguments = self._arguments(wanted, listed, self.takes_least)
        dispatch = Grid(self.rows, self.rows, 1024 if device.has_tensor_cores else 256).dispatch(
            "network/top_k.cl", device, arguments
        )
        return Stages((Stage(dispatch, (0, 1, 2)),), (TensorSpec("uint64", (dispatch.groups, listed, 2)),))

    def define(self, source: Array) -> Array:
        return ranked(source, -1, self.target.shape[-1], self.takes_least)


_SCANS: tuple[tuple[str, str, Gives], ...] = (
    ("float32", "add", "each"),
    ("float32", "multiply", "last"),
    ("float32", "maximum", "place"),
    ("int32", "minimum", "place"),
    ("int64", "add", "last"),
    ("bool", "minimum", "last"),
)
Scan.samples = tuple(
    Scan(
        Strided.dense((3, 2, 7), (2, 0, 1), dtype),
        Strided.dense((3, 2, 7 if gives == "each" else 1), dtype="int64" if gives == "place" else dtype),
        function,
        gives,
    )
    for dtype, function, gives in _SCANS
)
TopK.samples = (
    TopK(Strided.among_others((2, 300), 1, 2), Strided.dense((2, 20), dtype="int64")),
    TopK(Strided.dense((2, 70), (1, 0), "int16"), Strided.dense((2, 9), (1, 0), "int64"), True),
    TopK(Strided.dense((1, 9), dtype="int64"), Strided.dense((1, 4), dtype="int64")),
)
