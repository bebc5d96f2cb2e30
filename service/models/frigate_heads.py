"""Frigate's six model types: which outputs each has, and how they are read."""

from collections.abc import Callable, Mapping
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


def _shapes(outputs: Outputs) -> list[Shape]:
    return [each.shape for each in outputs.values()]


def _yolo_generic(outputs: Outputs, sides: Shape, own: Processing | None) -> Head | None:
    if own and own.head.startswith("yolo"):
        # That covers the end-to-end exports too, and anchors that a description gives.
        params = {name: value for name, value in own.params.items() if name in own.pipeline.params}
        return None if own.head == "yolox_detect" else Head(own.head, own.outputs, params)
    match _shapes(outputs):
        case [(1, rows, columns)] if min(rows, columns) > 4:
            ((name, head),) = outputs.items()
            layout, boxes = "nchw" if rows < columns else "nhwc", Columns(head, 1 if rows < columns else 2)
            has_objectness = boxes.has_objectness or strides_for(boxes.rows, sides, 3)
            return Head("yolov5_detect" if has_objectness else "yolo_detect", {"head": name}, {"layout": layout})
        case [(1, first, _, _), (1, second, _, _), (1, third, _, _)] if first == second == third and first % 3 == 0:
            finest_first = sorted(outputs, key=lambda name: -outputs[name].spec.size)
            levels = {f"level{place}": name for place, name in enumerate(finest_first)}
            return Head("yolov5_levels_detect", levels, {"anchor_sizes": _YOLOV7_ANCHORS, "activation": "none"})
    return None


def _yolox(outputs: Outputs, sides: Shape, own: Processing | None) -> Head | None:
    match _shapes(outputs):
        case [(1, rows, columns)] if columns > 5 and strides_for(rows, sides):
            if own is None or own.head == "yolox_detect":
                return Head("yolox_detect", dict(zip(["head"], outputs, strict=True)))
    return None


def _dfine(outputs: Outputs, sides: Shape, own: Processing | None) -> Head | None:
    match _shapes(outputs):
        case [(1, _), (1, _, 4), (1, _)]:
            return Head("labelled_detect", dict(zip(["labels", "boxes", "scores"], outputs, strict=True)))
    return None


def _rfdetr(outputs: Outputs, sides: Shape, own: Processing | None) -> Head | None:
    match _shapes(outputs):
        case [(1, queries, 4), (1, rows, _)] if rows == queries <= MOST_FINISHED_ROWS:
            return Head("detr_detect", dict(zip(["boxes", "logits"], outputs, strict=True)), {"background": "first"}, 1)
    return None


def _yolonas(outputs: Outputs, sides: Shape, own: Processing | None) -> FinishedRows | None:
    match _shapes(outputs):
        case [(_, 7)]:
            return FinishedRows(next(iter(outputs)), 6, 5, slice(1, 5), True)
    return None


def _ssd(outputs: Outputs, sides: Shape, own: Processing | None) -> FinishedRows | None:
    match _shapes(outputs):
        case [(1, 1, _, 7)]:
            return FinishedRows(next(iter(outputs)), 1, 2, slice(3, 7), False)
    return None


class ModelType(NamedTuple):
    # As Frigate's configuration spells it.
    setting: str
    # The brightest level of a tensor of floats. None where models differ.
    white: int | None
    # None if the outputs are not of this type. It is given the input's sides, and what is known of the model.
    reading: Callable[[Outputs, Shape, Processing | None], Head | FinishedRows | None]


# By their names in the protocol.
MODEL_TYPES = {
    "yologeneric": ModelType("yolo-generic", 1, _yolo_generic),
    "yolox": ModelType("yolox", 255, _yolox),
    "yolonas": ModelType("yolonas", None, _yolonas),
    "dfine": ModelType("dfine", 1, _dfine),
    "rfdetr": ModelType("rfdetr", 1, _rfdetr),
    "ssd": ModelType("ssd", None, _ssd),
}


def fitting_types(outputs: Outputs, sides: Shape, own: Processing | None) -> list[str]:
    return [name for name, kind in MODEL_TYPES.items() if kind.reading(outputs, sides, own)]


def reading_of(model_type: str, outputs: Outputs, sides: Shape, own: Processing | None) -> Head | FinishedRows:
    if reading := MODEL_TYPES[model_type].reading(outputs, sides, own):
        return reading
    shapes = clipped(", ".join(str(list(shape)) for shape in _shapes(outputs)), 200)
    settings = " or ".join(f"`model_type: {MODEL_TYPES[name].setting}`" for name in fitting_types(outputs, sides, own))
    advice = f"In Frigate's configuration, set {settings} under `model`." if settings else "No model_type fits them."
    cause = f"Frigate's model_type is {MODEL_TYPES[model_type].setting}, but the model's outputs are {shapes}."
    raise MismatchError("head", f"{cause} {advice}")
