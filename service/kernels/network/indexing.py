"""Reading and writing where tuples of indices say. A negative index counts from the end.

They are safe on any index, since unused rows may hold anything. It is `RangeCheck` that fails a run.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import invalid
from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, Shape
from ..launch import Grid, ceiling, pack
from ..variant import CACHE_MISS_NANOSECONDS, WorstCase
from .strided import Strided
from .typed import CPU_PIECE, FUNCTIONS, TypedOperation, function_code, in_pieces, type_fields

# As in typed.cl.
MAX_DEPTH = 6


def _are_inside(tuples: Array, lengths: Shape) -> Array:
    return np.asarray(((tuples >= -np.array(lengths)) & (tuples < np.array(lengths))).all(axis=-1))


def gather(source: Array, tuples: Array) -> Array:
    """The tuples choose along the source's last axes, and its others broadcast with theirs. Out of range is 0."""
    rank = tuples.ndim - 1
    inside = _are_inside(tuples, source.shape[rank:])
    places = *np.indices(source.shape[:rank], sparse=True), *np.moveaxis(tuples * inside[..., None], -1, 0)
    return np.where(inside, source[places], np.zeros((), source.dtype))


def scatter(source: Array, tuples: Array, updates: Array, function: str) -> Array:
    """Each tuple chooses along the source's first axes. One that is out of range is passed over."""
    target, inside = source.copy(), _are_inside(tuples, source.shape[: tuples.shape[1]])
    if function == "copy":
        target[tuple(tuples[inside].T)] = updates[inside]
    else:
        FUNCTIONS[function].at(target, tuple(tuples[inside].T), updates[inside])  # type: ignore[attr-defined]
    return target


def padded_to_depth(fields: Sequence[int]) -> list[int]:
    """A table that has an entry for each member of a tuple."""
    if len(fields) > MAX_DEPTH:
        raise invalid(None, f"Its indices choose along {len(fields)} axes, and the limit is {MAX_DEPTH}.")
    return [*fields, *[0] * (MAX_DEPTH - len(fields))]


def _tuple_fields(dtype: str, step: int, lengths: Shape, steps: Shape) -> list[int]:
    """The fields of `Tuples` in typed.cl."""
    return [*type_fields(dtype), len(lengths), step, *padded_to_depth(lengths), *padded_to_depth(steps)]


def _random_indices(random: np.random.Generator, indices: Strided, lengths: Shape) -> Array:
    """Now and then out of range."""
    return random.integers(-min(lengths) - 1, min(lengths) + 1, indices.extent).astype(indices.dtype)


@dataclass(frozen=True)
class Gather(TypedOperation):
    name = "gather_elements"
    # These and the source have the target's shape, and then the axes that are chosen along, or the tuples' own.
    indices: Strided

    @property
    def reads(self) -> Sequence[Strided]:
        return self.source, self.indices

    @property
    def traffic(self) -> int:
        return 2 * self.target.size * self.output.width

    @property
    def worst_case(self) -> WorstCase:
        is_in_runs = self.indices.leading().steps[-1:] == (0,)
        return self.traffic_and(CACHE_MISS_NANOSECONDS * (self.target.leading() if is_in_runs else self.target).size)

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        rank, source = len(self.target.shape), self.source
        pieces, accesses, grid = in_pieces([self.target, source.leading(rank), self.indices.leading()], device)
        tuples = _tuple_fields(self.indices.dtype, self.indices.steps[-1], source.shape[rank:], source.steps[rank:])
        arguments = pack(*pieces, *type_fields(self.source.dtype), *tuples, *accesses)
        return grid.dispatch("network/gather_elements.cl", device, arguments)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        lengths = self.source.shape[len(self.target.shape) :]
        return [self.source.random(random), _random_indices(random, self.indices, lengths)]

    def define(self, *arrays: Array) -> Array:
        return gather(*arrays)


@dataclass(frozen=True)
class Scatter(TypedOperation):
    """Its inputs are the source, the tuples and the updates, which are all dense.

    The source has the axes that are chosen along, and then one more.
    """

    name = "scatter_rows"
    updates: int
    function: str = "copy"

    @property
    def reads(self) -> Sequence[Strided]:
        *lengths, columns = self.target.shape
        tuples = Strided.dense((self.updates, len(lengths)), dtype="int64")
        return self.source, tuples, Strided.dense((self.updates, columns), dtype=self.source.dtype)

    @property
    def worst_case(self) -> WorstCase:
        """Every work item reads all the indices, and all of them may name one row."""
        return self.traffic_and(4 * self.updates * (self.target.shape[-1] + 1))._replace(max_units=1)

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        *lengths, columns = self.target.shape
        rows, on_cpu = Strided.dense(tuple(lengths)), device.kind == "cpu"
        across = ceiling(columns, CPU_PIECE if on_cpu else 1)
        block_rows = ceiling(rows.size, ceiling(device.compute_units * (1 if on_cpu else 256), across))
        blocks = ceiling(rows.size, block_rows) * across
        arguments = pack(
            *type_fields(self.source.dtype),
            *_tuple_fields("int64", 1, rows.shape, rows.steps),
            function_code(self.function),
            *(rows.size, columns, self.updates, block_rows, across, blocks),
        )
        return Grid(blocks, ceiling(blocks, 256)).dispatch("network/scatter_rows.cl", device, arguments)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        source, tuples, updates = self.reads
        return [source.random(random), _random_indices(random, tuples, source.shape[:-1]), updates.random(random)]

    def define(self, source: Array, tuples: Array, updates: Array) -> Array:
        return scatter(source, tuples, updates, self.function)


Gather.samples = (
    Gather(
        Strided.dense((1, 70, 5), (0, 2, 1)).broadcast((9, 70, 5)),
        Strided.dense((9, 70)),
        Strided.dense((9, 1, 1), dtype="int64").broadcast((9, 70, 1)),
    ),
    Gather(
        Strided.dense((3, 1, 4, 6), dtype="uint8").broadcast((3, 11, 4, 6)),
        Strided.dense((3, 11), (1, 0), "uint8"),
        Strided.dense((3, 11, 2), (2, 0, 1), "int32"),
    ),
)
Scatter.samples = tuple(
    Scatter(Strided.dense(shape, dtype=dtype), Strided.dense(shape, dtype=dtype), 12, function)
    for shape, dtype, function in (
        ((5, 70), "float32", "add"),
        ((3, 4, 1), "int64", "copy"),
        ((4, 2), "float32", "minimum"),
    )
)
