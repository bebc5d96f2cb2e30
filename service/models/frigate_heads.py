"""Frigate's six model types: which outputs each has, and how they are read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import clipped
from ..graph.values import Value
from ..tensor import Shape
from .columns import Columns
from .families import strides_for
from .frigate_tensors import MismatchError
from .processing import Processing
from .wiring import MOST_FINISHED_ROWS

Outputs = Mapping[str, Value]

_YOLOV7_ANCHORS = [[12, 16, 19, 36, 40, 28], [36, 75, 76, 55, 72, 146], [142, 110, 192, 243, 459, 401]]


class ModelType(NamedTuple):
    # As Frigate's configuration spells it.
    setting: str
    # The brightest level of a tensor of floats. None where models differ.
    white: int | None


# By their names in the protocol.
MODEL_TYPES = {
    "yologeneric": ModelType("yolo-generic", 1),
    "yolox": ModelType("yolox", 255),
    "yolonas": ModelType("yolonas", None),
    "dfine": ModelType("dfine", 1),
    "rfdetr": ModelType("rfdetr", 1),
    "ssd": ModelType("ssd", None),
}


class FinishedRows(NamedTuple):
    """The network has chosen its detections itself. These are the columns that hold them."""

    output: str
    number: int
    score: int
    corners: slice
    in_pixels: bool


class Head(NamedTuple):
    """A pipeline, with the network's output for each of its inputs."""

    name: str
    outputs: Mapping[str, str]
    params: Mapping[str, Any] = {}
    # What its first class is numbered.
    first_class: int = 0


def _reading(model_type: str, outputs: Outputs, sides: Shape, own: Processing | None) -> Head | FinishedRows | None:
    """None if the outputs are not of this type. `own` is what is known of the model."""
    names = list(outputs)
    match model_type, [each.shape for each in outputs.values()]:
        case "yologeneric", _ if own and own.head.startswith("yolo"):
            # That covers the end-to-end exports too, and anchors that a description gives.
            params = {name: value for name, value in own.params.items() if name in own.pipeline.params}
            return None if own.head == "yolox_detect" else Head(own.head, own.outputs, params)
        case "yologeneric", [(1, rows, columns)] if min(rows, columns) > 4:
            layout, boxes = "nchw" if rows < columns else "nhwc", Columns(outputs[names[0]], 1 if rows < columns else 2)
            has_objectness = boxes.has_objectness or strides_for(boxes.rows, sides, 3)
            return Head("yolov5_detect" if has_objectness else "yolo_detect", {"head": names[0]}, {"layout": layout})
        case "yologeneric", [(1, one, _, _), (1, two, _, _), (1, three, _, _)] if one == two == three and one % 3 == 0:
            finest_first = sorted(outputs, key=lambda name: -outputs[name].spec.size)
            levels = {f"level{place}": name for place, name in enumerate(finest_first)}
            return Head("yolov5_levels_detect", levels, {"anchor_sizes": _YOLOV7_ANCHORS, "activation": "none"})
        case "yolox", [(1, rows, columns)] if columns > 5 and strides_for(rows, sides):
            return Head("yolox_detect", {"head": names[0]}) if own is None or own.head == "yolox_detect" else None
        case "dfine", [(1, _), (1, _, 4), (1, _)]:
            return Head("labelled_detect", dict(zip(["labels", "boxes", "scores"], names, strict=True)))
        case "rfdetr", [(1, queries, 4), (1, rows, _)] if rows == queries <= MOST_FINISHED_ROWS:
            return Head("detr_detect", {"boxes": names[0], "logits": names[1]}, {"background": "first"}, first_class=1)
        case "yolonas", [(_, 7)]:
            return FinishedRows(names[0], number=6, score=5, corners=slice(1, 5), in_pixels=True)
        case "ssd", [(1, 1, _, 7)]:
            return FinishedRows(names[0], number=1, score=2, corners=slice(3, 7), in_pixels=False)
    return None


def fitting_types(outputs: Outputs, sides: Shape, own: Processing | None) -> list[str]:
    return [name for name in MODEL_TYPES if _reading(name, outputs, sides, own)]


def reading_of(model_type: str, outputs: Outputs, sides: Shape, own: Processing | None) -> Head | FinishedRows:
    if reading := _reading(model_type, outputs, sides, own):
        return reading
    shapes = clipped(", ".join(str(list(each.shape)) for each in outputs.values()), 200)
    settings = " or ".join(f"`model_type: {MODEL_TYPES[name].setting}`" for name in fitting_types(outputs, sides, own))
    advice = f"In Frigate's configuration, set {settings} under `model`." if settings else "No model_type fits them."
    cause = f"Frigate's model_type is {MODEL_TYPES[model_type].setting}, but the model's outputs are {shapes}."
    raise MismatchError("head", f"{cause} {advice}")
