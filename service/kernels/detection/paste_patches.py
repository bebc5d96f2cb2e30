"""paste_patches: what the loop at the end of an exported Mask R-CNN does. Unlike paste_masks, it gives floats."""

from collections.abc import Iterator

import numpy as np

from ...tensor import Array, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import OUTPUT, Arrays, Input, Parameters, Sample, Specs
from .letterbox import Span, resample
from .operation import DetectionPrimitive, KernelCall
from .values import Size


class PastePatchesParameters(Parameters):
    size: Size


def _span(first: int, last: int, cells: int, length: int) -> Span:
    if max(abs(first), abs(last)) > 2**24:
        return Span(0, 0, 0.0, 0.0, 0.0)
    step = np.float32(cells) / np.float32(max(last - first + 1, 1))
    return Span(max(first, 0), min(last + 1, length), float(first), float(step), -0.5)


class PastePatches(DetectionPrimitive[PastePatchesParameters]):
    name = "paste_patches"
    summary = "Resizes each patch into its box, in an image of zeros."
    inputs = (
        Input("patches", "[K, h, w].", ("float32",)),
        Input("boxes", "[K, 4]: the first and the last pixel on each axis.", ("int64",), bare_dtype="int64"),
    )
    tolerance = 2e-5

    def infer(self, params: PastePatchesParameters, specs: Specs) -> TensorSpec:
        return TensorSpec("float32", (specs["boxes"].shape[0], *params.size))

    def calls(self, params: PastePatchesParameters, specs: Specs) -> list[KernelCall]:
        lines = (output := self.infer(params, specs)).size // params.size[1]
        arguments = pack(lines, *params.size, *specs["patches"].shape[1:])
        grid = Grid(ceiling(output.size, 2**16), lines)
        return [KernelCall("paste_patches", ["patches", "boxes"], {OUTPUT: output}, grid, arguments)]

    def define(self, params: PastePatchesParameters, inputs: Arrays) -> Array:
        images = np.zeros((len(inputs["boxes"]), *params.size), np.float32)
        for image, patch, (left, top, right, bottom) in zip(
            images, inputs["patches"], inputs["boxes"].tolist(), strict=True
        ):
            down, across = (
                _span(top, bottom, len(patch), len(image)),
                _span(left, right, patch.shape[1], image.shape[1]),
            )
            if down.first < down.end and across.first < across.end:
                image[down.first : down.end, across.first : across.end] = resample(patch, down, across)
        return images

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        boxes = np.array([[3, 2, 280, 9], [-4, -3, 6, 14], [290, 5, 310, 5], [7, 6, 7, 8], [-(2**62), 0, 2**62, 9]])
        yield Sample({"size": [12, 300]}, {"patches": random.random((5, 6, 7), np.float32), "boxes": boxes})
