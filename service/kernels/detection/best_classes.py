"""The best class at each step of a sequence, so that its thousands of other scores never leave the device."""

from collections.abc import Iterator

import numpy as np

from ...tensor import Array, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import Arrays, Input, Parameters, Sample, Specs, Types, wrong_shape
from .operation import DetectionPrimitive, KernelCall


class BestClasses(DetectionPrimitive[Parameters]):
    name = "best_classes"
    inputs = (Input("data", "[B, steps, classes]."),)
    outputs = ("classes", "scores")
    size_field = "inputs.data"

    def check(self, params: Parameters, dtypes: Types) -> Types:
        return {"classes": "int64", "scores": "float32"}

    def infer(self, params: Parameters, specs: Specs) -> Specs:
        if len(shape := specs["data"].shape) != 3 or not shape[2]:
            raise wrong_shape("data", shape, "it must be [B, steps, classes], with at least one class")
        return {"classes": TensorSpec("int64", shape[:2]), "scores": TensorSpec("float32", shape[:2])}

    def calls(self, params: Parameters, specs: Specs) -> list[KernelCall]:
        data, writes = specs["data"], self.infer(params, specs)
        rows = writes["scores"].size
        grid = Grid(ceiling(data.size, 2**16), rows)
        return [KernelCall("best_classes", ["data"], writes, grid, pack(rows, data.shape[2]))]

    def define(self, params: Parameters, inputs: Arrays) -> dict[str, Array]:
        data = np.fmax(inputs["data"].astype(np.float32), -np.inf)
        return {"classes": data.argmax(axis=2), "scores": data.max(axis=2)}

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        yield Sample({}, {"data": random.standard_normal((2, 3, 5), np.float32)})
        tied = random.integers(-90, -1, (1, 6, 603)).astype(np.float32)
        tied[0, 0], tied[0, 1, ::3], tied[0, 2, -1] = np.nan, np.nan, 1
        yield Sample({}, {"data": tied})
