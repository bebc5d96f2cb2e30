"""rotate_boxes: the corners of boxes that are turned about their centres."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from ...tensor import NUMBER_TYPES, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import Arrays, Input, Parameters, Sample, Specs, rows_of
from .operation import DetectionPrimitive, KernelCall
from .values import count_boxes, require_rows


class RotateBoxesParameters(Parameters):
    pass


class RotateBoxes(DetectionPrimitive[RotateBoxesParameters]):
    name = "rotate_boxes"
    summary = "Turns boxes about their centres, and gives their corners and the upright boxes around those."
    inputs = (
        Input("boxes", "[K, 4]: x1, y1, x2, y2, before turning.", NUMBER_TYPES),
        Input("angles", "[K], in radians, from x towards y.", NUMBER_TYPES, shape=(-1,)),
    )
    outputs = ("corners", "boxes")
    row_ports = ("boxes", "angles")
    tolerance = 1e-4
    example: ClassVar[dict[str, Any]] = {"inputs": {"boxes": [[10, 20, 50, 40]], "angles": [0.5]}}

    def infer(self, params: RotateBoxesParameters, specs: Specs) -> Specs:
        require_rows(specs, rows := count_boxes(specs), "angles")
        return {"corners": TensorSpec("float32", (rows, 4, 2)), "boxes": TensorSpec("float32", (rows, 4))}

    def calls(self, params: RotateBoxesParameters, specs: Specs) -> list[KernelCall]:
        rows, reads = count_boxes(specs), ["boxes", "angles", rows_of("boxes")]
        grid = Grid(ceiling(rows, 2**12), ceiling(rows, 64), 64)
        return [KernelCall("rotate_boxes", reads, self.infer(params, specs), grid, pack(rows))]

    def define(self, params: RotateBoxesParameters, inputs: Arrays) -> Arrays:
        low, high = inputs["boxes"].astype(np.float32).reshape(-1, 2, 1, 2).swapaxes(0, 1)
        angles = inputs["angles"].astype(np.float32)[:, None]
        signs = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]], np.float32)
        along, across = ((high - low) / 2 * signs).transpose(2, 0, 1)
        turned = along * np.cos(angles) - across * np.sin(angles), along * np.sin(angles) + across * np.cos(angles)
        corners = (low + high) / 2 + np.stack(turned, axis=2)
        return {"corners": corners, "boxes": np.hstack([corners.min(axis=1), corners.max(axis=1)])}

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        boxes, angles = 99 * random.random((70, 4), np.float32), random.standard_normal(70, np.float32)
        yield Sample({}, {"boxes": boxes, "angles": angles})
