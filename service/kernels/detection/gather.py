"""gather: takes rows by their indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any, ClassVar

import numpy as np

from ...errors import invalid
from ...plan import DeviceTraits
from ...tensor import Array, TensorSpec, random_bits
from ..launch import Grid, ceiling, divisor, pack
from ..primitive import OUTPUT, Arrays, Input, Parameters, Primitive, Sample, Specs, Step, rows_of
from ..variant import CACHE_MISS_NANOSECONDS, GeneralVariant, Operation, Stage, Stages, Tuning, WorstCase
from .operation import cast_for_kernel
from .values import IndexSpec, index_input, require_bound, require_inside, require_rows

MAX_TABLES = 6
# The indices, their count and the tables' count.
SHARED_READS = 3
_SAMPLES = TensorSpec("float32", (9, 2, 4)), TensorSpec("int64", (9,)), TensorSpec("uint8", (9, 7))


def _rows_at(table: Array, indices: Array) -> Array:
    known = (indices >= -len(table)) & (indices < len(table))
    output = np.zeros((len(indices), *table.shape[1:]), table.dtype)
    output[known] = table[indices[known]]
    return output


@dataclass(frozen=True)
class RowGather(Operation):
    """Takes the same rows from several tables, which follow the shared reads."""

    shape_class = "gather"
    rows: int
    tables: tuple[TensorSpec, ...]

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(table.with_rows(self.rows) for table in self.tables)

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(CACHE_MISS_NANOSECONDS * self.rows * len(self.tables))

    def small_cases(self) -> Iterator["RowGather"]:
        yield RowGather(50, 2 * _SAMPLES)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        rows = self.tables[0].shape[0]
        indices = random.integers(-rows, rows, self.rows)
        return [indices, None, None, *(random_bits(each, random) for each in self.tables)]

    def evaluate(self, inputs: Sequence[Array | None]) -> tuple[Array, ...]:
        assert inputs[0] is not None
        return tuple(_rows_at(table, inputs[0]) for table in inputs[SHARED_READS:] if table is not None)


class General(GeneralVariant[RowGather]):
    summary = "Any rows, in words as wide as they allow."
    usual_efficiency = 0.8

    def dispatch(self, operation: RowGather, device: DeviceTraits, tuning: Tuning) -> Stages:
        fields: list[int] = []
        for table in operation.tables:
            row_bytes = table.with_rows(1).nbytes
            width = {16: 16, 8: 4, 4: 4}.get(gcd(row_bytes, 16), 1)
            fields += *divisor(row_bytes // width), width, table.shape[0]
        tables, size = len(operation.tables), max(spec.nbytes for spec in operation.outputs)
        unused, first_output = [None] * (MAX_TABLES - tables), SHARED_READS + tables
        arguments = pack(*fields, *[0] * 5 * len(unused), operation.rows)
        grid = Grid(ceiling(size, 2**18), ceiling(size, 1024))
        buffers = (*range(first_output), *unused, *range(first_output, first_output + tables), *unused)
        return Stages((Stage(grid.dispatch("detection/gather_rows.cl", device, arguments), buffers),), ())


class GatherParameters(Parameters):
    pass


class Gather(Primitive[GatherParameters]):
    name = "gather"
    summary = "Takes the rows of a tensor that a list of indices names."
    inputs = (
        Input("data", "A tensor of any type, with its rows along axis 0."),
        index_input("indices", "[K]; a negative one counts from the end.", required=True),
    )
    tables = ("data",)
    row_ports = ("indices",)
    size_field = "inputs.indices"
    variants = (General(),)
    example: ClassVar[dict[str, Any]] = {"inputs": {"data": [[1, 2], [3, 4], [5, 6]], "indices": [2, 0]}}

    def infer(self, params: GatherParameters, specs: Specs) -> TensorSpec:
        data = specs["data"]
        if not data.shape:
            raise invalid("inputs.data", "data has rank 0, and so no rows.")
        require_rows(specs, specs["indices"].size, "indices")
        require_bound(specs, "indices", data.shape[0], "data", "rows")
        output = data.with_rows(specs["indices"].size)
        return IndexSpec.bounded(output.shape, data.below, data.cells) if isinstance(data, IndexSpec) else output

    def check_values(self, params: GatherParameters, specs: Specs, inputs: Arrays) -> None:
        require_inside(inputs, "indices", -specs["data"].shape[0], specs["data"].shape[0])

    def lower(self, params: GatherParameters, specs: Specs) -> list[Step]:
        casts, _ = cast_for_kernel("indices", specs["indices"], ["int64"])
        reads = "indices", rows_of("indices"), rows_of("data"), "data"
        return [*casts, Step(RowGather(specs["indices"].size, (specs["data"],)), self.variants, reads, (OUTPUT,))]

    def define(self, params: GatherParameters, inputs: Arrays) -> Array:
        return _rows_at(inputs["data"], inputs["indices"].astype(np.int64))

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        for spec in _SAMPLES:
            yield Sample({}, {"data": random_bits(spec, random), "indices": random.integers(-9, 9, 50)})
