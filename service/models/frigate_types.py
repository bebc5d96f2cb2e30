"""Frigate's six model types: the tensor that it sends, how the outputs are read, and the settings that would fit."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..compiler.network import fits
from ..errors import clipped
from ..graph.values import Value
from ..tensor import Array, Shape, TensorSpec
from .columns import Columns
from .families import strides_for
from .image_input import ImageInput
from .processing import Processing
from .wiring import MOST_FINISHED_ROWS

Outputs = Mapping[str, Value]

_YOLOV7_ANCHORS = [[12, 16, 19, 36, 40, 28], [36, 75, 76, 55, 72, 146], [142, 110, 192, 243, 459, 401]]
# By their names in the protocol, with the brightest level of a tensor of floats. None where models differ.
MODEL_TYPES = {"yologeneric": 1, "yolox": 255, "yolonas": None, "dfine": 1, "rfdetr": 1, "ssd": None}
# Where Frigate's configuration spells one otherwise.
_SPELLINGS = {"yologeneric": "yolo-generic"}
# Frigate's own default.
USUAL_SIDE = 320


class MismatchError(Exception):
    """Frigate's configuration does not suit the model. The cause is one of a few words, for the metrics."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def _mend(settings: str) -> str:
    return f"In Frigate's configuration, set {settings} under `model`."


def spec_for(image: ImageInput, sides: Shape) -> TensorSpec:
    return TensorSpec("uint8" if image.port.bare_dtype == "uint8" else "float32", image.shape(sides))


def sides_of(image: ImageInput, spec: TensorSpec, white: int | None) -> Shape:
    """Its height and width, if the model takes it. `white` is the model's brightest level, where that is known."""
    sides = spec.shape[2:] if image.channels_first else spec.shape[1:3]
    wanted, sent = spec_for(image, sides), f"Frigate sent {spec}, but the model takes"
    if len(spec.shape) != 4 or spec.shape != wanted.shape:
        layout = "nchw" if image.channels_first else "nhwc"
        raise MismatchError("layout", f"{sent} the layout {layout}. {_mend(f'`input_tensor: {layout}`')}")
    if not fits(sides, image.sides) or not spec.size:
        height, width = (own if own > 0 else given or USUAL_SIDE for own, given in zip(image.sides, sides, strict=True))
        settings = f"`width: {width}` and `height: {height}`"
        raise MismatchError("size", f"{sent} images {width} wide and {height} high. {_mend(settings)}")
    if spec.dtype != wanted.dtype:
        kinds = ["int"] if wanted.dtype == "uint8" else ["float"] * (white != 255) + ["float_denorm"] * (white != 1)
        settings = " or ".join(f"`input_dtype: {kind}`" for kind in kinds)
        raise MismatchError("type", f"{sent} {wanted.dtype}. {_mend(settings)}")
    return sides


def require_levels(tensor: Array, white: int | None) -> None:
    """A frame that is nearly black has only the levels 0 and 1, and shows nothing either way."""
    if tensor.dtype == np.uint8 or white is None:
        return
    brightest = tensor.max()
    if white == 1 and not brightest <= 1.001:
        sent, taken, kind, other = "above 1", "0 to 1", "float", 1
    elif white == 255 and brightest <= 1 and (tensor % 1).any():
        sent, taken, kind, other = "from 0 to 1", "0 to 255", "float_denorm", 255
    else:
        return
    raise MismatchError(
        "range",
        f"Frigate sent levels {sent}, but the model takes {taken}. {_mend(f'`input_dtype: {kind}`')} "
        f"If Frigate is right, put `params: {{std: {other}}}` in the model's description.",
    )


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
    given, *fitting = (_SPELLINGS.get(name, name) for name in (model_type, *fitting_types(outputs, sides, own)))
    advice = _mend(" or ".join(f"`model_type: {name}`" for name in fitting)) if fitting else "No model_type fits them."
    raise MismatchError("head", f"Frigate's model_type is {given}, but the model's outputs are {shapes}. {advice}")
