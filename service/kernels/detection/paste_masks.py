"""paste_masks: Mask R-CNN's small masks, each resized into its box, by torchvision's rules."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from ...errors import invalid
from ...fields import Flag, one_of
from ...tensor import NUMBER_TYPES, Array, TensorSpec
from ..launch import Grid, pack
from ..primitive import Arrays, Input, Layout, Parameters, Sample, Specs, Types, rows_of, specs_of, wrong_shape
from ..variant import WorstCase
from .head import HEAD_TYPES, Head, lone_level, random_level
from .letterbox import Span
from .mask_resize import PACKED, masks_spec, paint, paint_call, scratch_specs, worst_painting
from .operation import DetectionPrimitive, KernelCall
from .values import PositiveReal, Real, Size, count_boxes, index_input, require_inside, require_rows, sigmoid


class PasteMasksParameters(Parameters):
    mask_size: Size = Field(description="The image's height and width.")
    activation: Annotated[Literal["none", "sigmoid"], one_of("activation", ("none", "sigmoid"))] = Field(
        "sigmoid", description="`none` where the masks are probabilities already."
    )
    threshold: Real = Field(0.5, description="A pixel is set where its probability is above this.")
    packed: Flag = Field(False, description=PACKED)
    layout: Layout = Field("nchw", description="Whether the classes come before the pixels, or after them.")
    scale: PositiveReal | None = Field(
        None, description="A value is `(stored - zero_point) * scale`. Integers need it."
    )
    zero_point: Real = 0.0


def _resolve(params: PasteMasksParameters, specs: Specs) -> Head:
    rows, shape = count_boxes(specs), specs["masks"].shape
    if len(shape) != 4 or shape[0] != rows or 0 in shape[1:]:
        raise wrong_shape("masks", shape, f"it must have rank 4, with a mask for each of {rows} boxes")
    require_rows(specs, rows, "classes")
    head = Head.of(lone_level(params.layout, params.scale, params.zero_point), specs, "masks")
    if "classes" not in specs and head.channels != 1:
        message = f"classes is required, since as {params.layout} each box has {head.channels} masks."
        raise invalid("inputs.classes", message)
    return head


def _span(low: np.float32, high: np.float32, cells: int, length: int) -> Span:
    middle, reach = (high + low) * 0.5, (high - low) * 0.5 * ((cells + 2) / cells)
    if not abs(middle) + abs(reach) < 2**24:
        return Span(0, 0, 0.0, 0.0, 0.0)
    first, last = int(middle - reach), int(middle + reach)
    step = np.float32(cells + 2) / np.float32(max(last - first + 1, 1))
    return Span(max(first, 0), min(last + 1, length), float(first), float(step), -0.5)


class PasteMasks(DetectionPrimitive[PasteMasksParameters]):
    name = "paste_masks"
    summary = "Resizes each box's small mask into the box, in a mask of the whole image."
    inputs = (
        Input("masks", "[K, C, h, w], or [K, h, w, C].", HEAD_TYPES, shape=(-1,) * 4),
        Input("boxes", "[K, 4], in the image.", NUMBER_TYPES),
        index_input("classes", "[K]: which of its C masks each box takes."),
    )
    row_ports = ("masks", "boxes", "classes")
    size_field = "params.mask_size"
    scalars = frozenset({"threshold", "scale", "zero_point"})
    example: ClassVar[dict[str, Any]] = {
        "inputs": {"masks": [[[[5, -5], [5, 5]]]], "boxes": [[1, 1, 4, 4]]},
        "params": {"mask_size": 6},
    }

    def check(self, params: PasteMasksParameters, dtypes: Types) -> str:
        return "uint8" if params.packed else "bool"

    def infer(self, params: PasteMasksParameters, specs: Specs) -> TensorSpec:
        return masks_spec(_resolve(params, specs).images, params.mask_size, params.packed)

    def check_values(self, params: PasteMasksParameters, specs: Specs, inputs: Arrays) -> None:
        require_inside(inputs, "classes", 0, specs["masks"].shape[params.layout.index("c")])

    def worst_case(self, params: PasteMasksParameters, specs: Specs) -> WorstCase:
        return worst_painting(self.infer(params, specs))

    def calls(self, params: PasteMasksParameters, specs: Specs) -> list[KernelCall]:
        head = _resolve(params, specs)
        rows, (_, height, width, _, _) = head.images, head.levels[0]
        growths, grid = ((width + 2) / width, (height + 2) / height), (height + 2, width + 2)
        activates = params.activation == "sigmoid"
        arguments = head.packed() + pack(rows, head.channels, activates, *params.mask_size, *growths)
        reads = ["masks", "boxes", "classes", rows_of("boxes")]
        return [
            KernelCall("mask_patches", reads, scratch_specs(rows, grid), Grid(rows, rows), arguments),
            paint_call(self.infer(params, specs), grid, params.threshold),
        ]

    def define(self, params: PasteMasksParameters, inputs: Arrays) -> Array:
        head = _resolve(params, specs_of(inputs))
        _, height, width, _, _ = head.levels[0]
        values = head.values(inputs).reshape(head.images, height, width, head.channels)
        masks = np.zeros((head.images, *params.mask_size), bool)
        for row, label in enumerate(inputs.get("classes", np.zeros(head.images, int)).tolist()):
            if 0 <= label < head.channels:
                left, top, right, bottom = inputs["boxes"][row].astype(np.float32)
                grid = sigmoid(values[row, ..., label]) if params.activation == "sigmoid" else values[row, ..., label]
                down, across = _span(top, bottom, height, masks.shape[1]), _span(left, right, width, masks.shape[2])
                paint(masks[row], np.pad(grid, 1), down, across, params.threshold)
        return np.packbits(masks, axis=2) if params.packed else masks

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        params: dict[str, Any]
        for dtype, shape, params in (
            ("float32", (4, 3, 7, 6), {}),
            ("uint8", (4, 7, 6, 3), {"layout": "nhwc", "scale": 1 / 255, "activation": "none", "packed": True}),
        ):
            corners = random.uniform(-9, 20, (4, 2))
            inputs = {
                "masks": random_level(random, dtype, shape),
                "boxes": np.hstack([corners, corners + random.uniform(9, 40, (4, 2))]).astype(np.float32),
                "classes": random.integers(0, 3, 4),
            }
            yield Sample(params | {"mask_size": [31, 45]}, inputs)
