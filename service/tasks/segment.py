"""A box and a mask for each object."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..kernels.primitive import Arrays
from ..tensor import Shape
from ..wire.masks import coco_run_lengths, mask_of
from .detect import Detect
from .task import Fields, TaskRequest


class Segment(Detect):
    name = "segment"
    outputs = (*Detect.outputs, "masks")
    geometry = ("box", "mask")
    is_slow_to_read = True

    def head_params(self, sides: Shape) -> dict[str, Any]:
        return {"mask_size": list(sides), "packed": True}

    def objects(self, request: TaskRequest, outputs: Arrays) -> list[Fields]:
        masks = outputs["masks"]
        rows = zip(super().objects(request, outputs), masks, coco_run_lengths(masks, request.sides[1]), strict=True)
        # To Ultralytics an object with no pixels is none, while torchvision keeps it.
        keeps_all = request.head == "torchvision_segment"
        return [each | {"mask": encoded} for each, mask, encoded in rows if keeps_all or mask.any()]

    def shapes(self, predictions: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        return super().shapes(predictions) | {"masks": (mask_of(each["mask"]) for each in predictions)}
