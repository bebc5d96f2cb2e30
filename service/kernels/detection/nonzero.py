"""nonzero: the places in a list that are set, in order."""

from collections.abc import Iterator

import numpy as np

from ...plan import COUNT_SPEC
from ...tensor import Array, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import COUNT, OUTPUT, Arrays, Input, Parameters, Sample, Specs
from .operation import DetectionPrimitive, KernelCall

# One part has a YOLO's anchors, which then take one launch.
_LEAST_PART, _MOST_PARTS = 9216, 512


class NonZeroParameters(Parameters):
    pass


class NonZero(DetectionPrimitive[NonZeroParameters]):
    name = "nonzero"
    summary = "The places of the truth values that are set."
    inputs = (Input("truths", "[N].", ("bool",), bare_dtype="bool", shape=(-1,)),)
    output_dtype = "int64"

    def infer(self, params: NonZeroParameters, specs: Specs) -> TensorSpec:
        return TensorSpec("int64", specs["truths"].shape)

    def calls(self, params: NonZeroParameters, specs: Specs) -> list[KernelCall]:
        length = specs["truths"].size
        parts = ceiling(length, part_length := max(ceiling(length, _MOST_PARTS), _LEAST_PART))
        grid, arguments = Grid(parts, parts), pack(length, part_length)
        counting = KernelCall("nonzero_count", ["truths"], {"totals": TensorSpec("uint32", (parts,))}, grid, arguments)
        results = {OUTPUT: self.infer(params, specs), COUNT: COUNT_SPEC}
        return [*[counting] * (parts > 1), KernelCall("nonzero_list", ["truths", "totals"], results, grid, arguments)]

    def define(self, params: NonZeroParameters, inputs: Arrays) -> Array:
        return np.flatnonzero(inputs["truths"])

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        for length, share in ((2 * _LEAST_PART + 77, 0.3), (70, 0.9), (300, 0)):
            yield Sample({}, {"truths": random.random(length) < share})
