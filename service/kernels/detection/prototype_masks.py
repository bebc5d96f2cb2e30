"""prototype_masks: YOLO's and YOLACT's masks, each a weighted sum of its image's prototypes."""

from collections.abc import Collection, Iterator
from math import ceil, prod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from ...errors import invalid
from ...fields import Flag, Integer
from ...tensor import NUMBER_TYPES, Array, Shape, TensorSpec
from ..launch import Grid, pack
from ..primitive import Arrays, Input, Layout, Sample, Specs, Types, rows_of, specs_of, wrong_shape
from ..variant import WorstCase
from .head import HEAD_TYPES, Head, HeadParameters, head_input, lone_level, random_level, random_levels
from .letterbox import Letterbox, Span, fit
from .mask_resize import PACKED, masks_spec, paint, paint_call, scratch_specs, worst_painting
from .operation import DetectionPrimitive, KernelCall
from .values import (
    PositiveReal,
    Real,
    Size,
    count_boxes,
    index_input,
    require_bearable,
    require_inside,
    require_rows,
    sum_in_order,
)

MAX_PROTOTYPES = 256


class PrototypeMasksParameters(HeadParameters):
    input_size: Size = Field(description="The network's input, which the boxes are in and the prototypes cover.")
    mask_size: Size | None = Field(None, description="The image's height and width, for masks in its frame.")
    letterbox: Letterbox = Field("center", description="With `mask_size`: how the image was fitted into the input.")
    first_channel: Integer | None = Field(
        None, description="Where the coefficients start, negative from the end. Checked against the prototypes."
    )
    packed: Flag = Field(False, description=PACKED)
    prototype_layout: Layout | None = Field(None, description="By default, as `layout`.")
    prototype_scale: PositiveReal | None = Field(None, description="As `scale`, for the prototypes.")
    prototype_zero_point: Real = Field(0.0, description="As `zero_point`, for the prototypes.")

    @property
    def size(self) -> Shape:
        return self.mask_size or self.input_size


class _Axis(NamedTuple):
    """As in mask_prototypes.cl."""

    padding: float
    gain: float
    step: float
    bias: float
    length: int

    def span(self, low: np.float32, high: np.float32) -> Span:
        padding, gain = np.float32(self.padding), np.float32(self.gain)
        first, end = (ceil(min(np.fmax((edge - padding) * gain, 0), self.length)) for edge in (low, high))
        return Span(first, 0 if np.isnan(low) else end, 0.0, self.step, self.bias)


def _resolve(params: PrototypeMasksParameters, specs: Specs) -> tuple[Head, Head, list[_Axis]]:
    """The coefficients, the prototypes, and the axes down and across."""
    spec = specs["prototypes"]
    if len(spec.shape) != 4 or 0 in spec.shape[1:]:
        raise wrong_shape("prototypes", spec.shape, "it must have rank 4, and something for each image")
    own = lone_level(params.prototype_layout or params.layout, params.prototype_scale, params.prototype_zero_point)
    head, prototypes = Head.of(params, specs, "coefficients"), Head.of(own, specs, "prototypes", "prototype_scale")
    most = min(head.channels, MAX_PROTOTYPES)
    if prototypes.images != head.images or prototypes.channels > most:
        raise invalid(
            "inputs.prototypes",
            f"As {own.layout}, {spec} is {prototypes.channels} prototypes for each of {prototypes.images} images, "
            f"but the coefficients are for {head.images} images and at most {most} prototypes.",
        )
    rows, anchors = count_boxes(specs), head.images * head.anchors
    require_rows(specs, rows, "indices")
    head.require_source_of_indices(specs)
    if params.first_channel not in (None, -prototypes.channels, head.channels - prototypes.channels):
        message = f"first_channel is {params.first_channel}, but for {prototypes.channels} prototypes it must be"
        raise invalid("params.first_channel", f"{message} {-prototypes.channels}.")
    work = rows * prototypes.anchors * prototypes.channels
    require_bearable(work, 2**34, "The number of boxes times the size of an image's prototypes", "inputs.boxes")
    if "indices" not in specs and rows != anchors:
        message = f"indices is required, as there are {rows} boxes and {anchors} sets of coefficients."
        raise invalid("inputs.indices", message)
    fits, level = fit(params.size, params.input_size, params.letterbox), prototypes.levels[0]
    sides = zip(fits, params.size, params.input_size, (level.height, level.width), strict=True)
    axes = [
        _Axis(float(padding), length / content, content * cells / (length * side), padding * cells / side - 0.5, length)
        for (padding, content), length, side, cells in sides
    ]
    return head, prototypes, axes


class PrototypeMasks(DetectionPrimitive[PrototypeMasksParameters]):
    name = "prototype_masks"
    summary = "Makes each box's mask from prototypes and coefficients, computing only inside the box."
    inputs = (
        Input("prototypes", "[B, M, h, w], or [B, h, w, M].", HEAD_TYPES, shape=(-1,) * 4),
        head_input("coefficients", "M coefficients as each anchor's last channels"),
        Input("boxes", "[K, 4], in the network's input.", NUMBER_TYPES),
        index_input("indices", "[K]: each box's anchor, as `select` gives it. By default, box k has anchor k."),
    )
    size_field = "inputs.boxes"
    scalars = frozenset({"scale", "zero_point", "prototype_scale", "prototype_zero_point", "letterbox"})
    example: ClassVar[dict[str, Any]] = {
        "inputs": {"prototypes": [[[[1, -1], [-1, 1]]]], "coefficients": [[[1]]], "boxes": [[0, 0, 4, 3]]},
        "params": {"input_size": 4},
    }

    def check(self, params: PrototypeMasksParameters, dtypes: Types) -> str:
        return "uint8" if params.packed else "bool"

    def infer(self, params: PrototypeMasksParameters, specs: Specs) -> TensorSpec:
        _resolve(params, specs)
        return masks_spec(count_boxes(specs), params.size, params.packed)

    def row_inputs(self, params: PrototypeMasksParameters, specs: Specs) -> Collection[str]:
        return ("boxes", "indices") if "indices" in specs else ()

    def check_values(self, params: PrototypeMasksParameters, specs: Specs, inputs: Arrays) -> None:
        if "indices" in inputs:
            head = Head.of(params, specs, "coefficients")
            require_inside(inputs, "indices", 0, head.images * head.anchors)

    def worst_case(self, params: PrototypeMasksParameters, specs: Specs) -> WorstCase:
        mixing = 0.25 * count_boxes(specs) * prod(specs["prototypes"].shape[1:])
        return worst_painting(self.infer(params, specs), mixing)

    def calls(self, params: PrototypeMasksParameters, specs: Specs) -> list[KernelCall]:
        head, prototypes, (down, across) = _resolve(params, specs)
        output, grid = self.infer(params, specs), prototypes.levels[0][1:3]
        rows, channels = output.shape[0], prototypes.channels
        arguments = head.packed() + prototypes.packed() + pack(*across, *down, rows, head.channels - channels, channels)
        reads = [*head.reads, "prototypes", "boxes", "indices", rows_of("boxes")]
        return [
            KernelCall("mask_prototypes", reads, scratch_specs(rows, grid), Grid(rows, 16 * rows), arguments),
            paint_call(output, grid, 0.0),
        ]

    def define(self, params: PrototypeMasksParameters, inputs: Arrays) -> Array:
        head, prototypes, (down, across) = _resolve(params, specs_of(inputs))
        boxes = inputs["boxes"].reshape(-1, 4)
        coefficients = head.values(inputs)[:, -prototypes.channels :]
        planes = prototypes.values(inputs).reshape(head.images, *prototypes.levels[0][1:3], prototypes.channels)
        masks = np.zeros((len(boxes), *params.size), bool)
        for row, index in enumerate(inputs.get("indices", np.arange(len(boxes))).tolist()):
            if 0 <= index < len(coefficients):
                left, top, right, bottom = boxes[row].astype(np.float32)
                grid = sum_in_order(coefficients[index] * planes[index // head.anchors])
                paint(masks[row], grid, down.span(top, bottom), across.span(left, right), 0.0)
        return np.packbits(masks, axis=2) if params.packed else masks

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        scales = {"scale": 0.1, "prototype_scale": 0.2, "zero_point": 9}
        params: dict[str, Any]
        for dtype, shape, params in (
            ("float32", (2, 5, 12, 20), {}),
            ("int8", (2, 5, 12, 20), scales | {"mask_size": [41, 45], "packed": True}),
            ("uint8", (2, 12, 20, 5), scales | {"prototype_layout": "nhwc", "prototype_zero_point": 128}),
            ("float16", (2, 5, 6, 17), {"mask_size": [9, 531], "letterbox": "stretch"}),
        ):
            corners = random.uniform(-9, 20, (4, 2))
            inputs = {
                "prototypes": random_level(random, dtype, shape),
                **random_levels(random, "coefficients", dtype, (2, 7, 9)),
                "boxes": np.hstack([corners, corners + random.uniform(9, 50, (4, 2))]).astype(np.float32),
                "indices": random.integers(0, 18, 4),
            }
            yield Sample(params | {"input_size": [24, 40]}, inputs)
