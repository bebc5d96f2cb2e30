"""pad_rows: from rows whose number depends on the data to a tensor of fixed length."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from ...errors import invalid
from ...tensor import Array, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import OUTPUT, Arrays, Input, Parameters, Sample, Specs, rows_of
from .operation import DetectionPrimitive, KernelCall


class PadRowsParameters(Parameters):
    pass


class PadRows(DetectionPrimitive[PadRowsParameters]):
    name = "pad_rows"
    summary = "Pads a result of varying length to its greatest possible length, with rows of NaN."
    inputs = (Input("data", "[K, ...].", ("float32", "float16")),)
    tables = ("data",)
    # NaN has no one pattern of bits.
    tolerance = 1e-12
    example: ClassVar[dict[str, Any]] = {"inputs": {"data": [[1, 2], [3, 4]]}}

    def infer(self, params: PadRowsParameters, specs: Specs) -> TensorSpec:
        if not specs["data"].shape:
            raise invalid("inputs.data", "data is a scalar, but it must have rows.")
        return TensorSpec("float32", specs["data"].shape)

    def calls(self, params: PadRowsParameters, specs: Specs) -> list[KernelCall]:
        output = self.infer(params, specs)
        grid, rows = Grid(ceiling(output.size, 2**16), ceiling(output.size, 1024)), output.shape[0]
        arguments = pack(rows, output.size // rows)
        return [KernelCall("pad_rows", ["data", rows_of("data")], {OUTPUT: output}, grid, arguments)]

    def define(self, params: PadRowsParameters, inputs: Arrays) -> Array:
        return inputs["data"].astype(np.float32)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        yield Sample({}, {"data": random.random((70, 19), np.float32)})
