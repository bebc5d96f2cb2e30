"""Leaves out the candidates that miss a threshold of their class's own, before `nms` counts them."""

from collections.abc import Iterator

import numpy as np

from ...tensor import Array, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import OUTPUT, Arrays, Input, Parameters, Sample, Specs, rows_of
from .operation import DetectionPrimitive, KernelCall
from .values import index_input, require_rows


class ClassThresholds(DetectionPrimitive[Parameters]):
    name = "class_thresholds"
    inputs = (
        Input("scores", "[N]."),
        index_input("classes", "[N].", required=True),
        Input("thresholds", "One for each class. The last is for all from there on.", ("float32",)),
    )
    row_ports = ("scores", "classes")
    # NaN has no one pattern of bits.
    tolerance = 1e-12

    def infer(self, params: Parameters, specs: Specs) -> TensorSpec:
        require_rows(specs, specs["scores"].size, "scores", "classes")
        return TensorSpec("float32", specs["scores"].shape)

    def calls(self, params: Parameters, specs: Specs) -> list[KernelCall]:
        output, reads = self.infer(params, specs), ["scores", "classes", "thresholds", rows_of("scores")]
        grid, arguments = Grid(1, ceiling(output.size, 1024)), pack(output.size, specs["thresholds"].size - 1)
        return [KernelCall("class_thresholds", reads, {OUTPUT: output}, grid, arguments)]

    def define(self, params: Parameters, inputs: Arrays) -> Array:
        scores, table = inputs["scores"].astype(np.float32), inputs["thresholds"]
        return np.where(scores > table[np.minimum(inputs["classes"].astype(np.uint64), len(table) - 1)], scores, np.nan)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        scores, thresholds = random.random(300, np.float32), np.array([0.1, np.inf, 0.9, 0.5], np.float32)
        yield Sample({}, {"scores": scores, "classes": random.integers(-1, 6, 300), "thresholds": thresholds})
