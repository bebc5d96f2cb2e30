"""A model as Frigate uses it: it sends a tensor that is already cropped and resized, and names the head."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..errors import ServiceError
from ..graph.format import PipelineDescription
from ..graph.nodes import Params
from ..graph.unchosen_model import ModelParameters
from ..kernels.detection.prepare_photograph import SIZES
from ..kernels.primitive import Arrays
from ..tasks.detect import Detect
from ..tasks.task import Fields, TaskRequest, TaskStep
from ..tensor import Shape, TensorSpec
from . import frigate_types
from .evidence import Evidence, UnreadableError
from .frigate_types import MODEL_TYPES, USUAL_SIDE, FinishedRows, Head, MismatchError, Outputs
from .image_input import TARGET_SIZES, ImageInput
from .images import AS_RGB
from .model import Model
from .prediction_graph import IMAGE_NUMBERS, NETWORK, HeadPart, Preparation, prediction_graph, wired_head
from .predictor import FirstStep
from .preparation import merged, with_presets
from .processing import HeadPipeline, Processing

TASK, ROWS = Detect(), 20
# Frigate's own decoders use these.
_LEAST_SCORE = 0.4
_SUPPRESSION = {"iou_threshold": 0.4, "class_agnostic": True, "max_detections": ROWS}
# Frigate has the labels, and takes boxes as fractions, which are those on an image of 1 by 1.
_REQUEST = TaskRequest({}, (1, 1), np.array([_LEAST_SCORE]), None)


def _own_processing(model: Model) -> Processing | None:
    with suppress(ServiceError):
        return model.predictor().processing
    return None


def _stated(model: Model) -> dict[str, Any]:
    return merged(with_presets([Evidence("", model.description)], "float32")).params


def white_of(model: Model, model_type: str) -> int | None:
    """A description's `std` is what levels from 0 to 255 are divided by."""
    if (divisor := _stated(model).get("std")) is None:
        return MODEL_TYPES[model_type]
    return 255 if np.all(np.equal(divisor, 1)) else 1


def _preparation(model: Model) -> tuple[Preparation, ImageInput]:
    """What its description asks for, if Frigate cannot do that itself. With the input as Frigate must give it."""
    try:
        image = ImageInput.candidates(model.image_network)[0]
    except UnreadableError as error:
        raise MismatchError("head", f"The model is no detector that Frigate can use. {error.cause}") from None
    stated = {name: value for name, value in _stated(model).items() if name in ("mean", "std", "channel_order")}
    is_plain = not np.any(stated.get("mean", 0)) and set(np.ravel(stated.get("std", 1))) in ({1}, {255})
    if is_plain or image.port.bare_dtype == "uint8":
        return Preparation(image), image
    params = stated | {"layout": "nchw" if image.channels_first else "nhwc"}
    as_bytes = image._replace(port=image.port._replace(bare_dtype="uint8"), channels_first=False)
    return Preparation(image, "prepare_image", params), as_bytes


def _outputs(model: Model, image: ImageInput, sides: Shape) -> Outputs:
    own = TensorSpec(image.port.bare_dtype, image.shape(sides))
    return model.image_network.layers(ModelParameters(), image.specs(sides) | {image.port.name: own}).outputs


def likely_tensors(model: Model) -> list[tuple[str, TensorSpec]]:
    """With their model types. Frigate says which only when it wants a detection at once."""
    with suppress(MismatchError, ServiceError):
        preparation, sent = _preparation(model)
        sides = tuple(side if side > 0 else USUAL_SIDE for side in sent.sides)
        names = frigate_types.fitting_types(_outputs(model, preparation.input, sides), sides, _own_processing(model))
        return [(name, frigate_types.spec_for(sent, sides)) for name in names]
    return []


def first_step(model: Model, model_type: str, spec: TensorSpec, head_named: Callable[[str], HeadPipeline]) -> FirstStep:
    """Making one takes as long as translating the network."""
    preparation, sent = _preparation(model)
    size = sides = frigate_types.sides_of(sent, spec, white_of(model, model_type))
    outputs, arrays = _outputs(model, preparation.input, sides), sent.other_arrays(sides)
    reading = frigate_types.reading_of(model_type, outputs, sides, _own_processing(model))
    if TARGET_SIZES in arrays:
        # Exports disagree on which side comes first, and a square is the same either way.
        size = (max(sides),) * 2
        arrays[TARGET_SIZES] *= size[0]
    preparation = preparation._replace(params={**preparation.params, "input_size": list(sides)})
    defaults: Params = {}
    if isinstance(reading, FinishedRows):
        head, is_shipped = HeadPart({}, {}, [], {"rows": f"network.{reading.output}"}), False
    else:
        pipeline, is_shipped = head_named(reading.name)
        head, defaults = _as_frigate_decodes(pipeline, reading, outputs, size)
        arrays[SIZES] = np.array([_REQUEST.sides], np.int64)
    graph = prediction_graph(preparation, head, defaults, {NETWORK: model.image_network})
    # Frigate's reply has no room for a notice.
    graph.is_batchable, graph.ignores_limits = is_shipped and IMAGE_NUMBERS in graph.outputs, True
    return FirstStep(_REQUEST.sides, AS_RGB, TaskStep(graph, {}, arrays, partial(_read, reading, sides)))


def _as_frigate_decodes(
    pipeline: PipelineDescription, reading: Head, outputs: Outputs, size: Shape
) -> tuple[HeadPart, Params]:
    """With the parameters that it still uses."""
    wired = {port: outputs[name].shape for port, name in reading.outputs.items()}
    head = wired_head(pipeline, reading.outputs, wired, SIZES, TASK.outputs)
    head.inputs[SIZES] = None
    for node in head.nodes:
        if node["primitive"] == "nms":
            node["params"] |= _SUPPRESSION
    ours = {"score_threshold": _LEAST_SCORE, "input_size": list(size), "letterbox": "stretch"}
    used = {value[1:] for node in head.nodes for value in node["params"].values() if isinstance(value, str)}
    params = pipeline.params | dict(reading.params) | ours
    return head, {name: params[name] for name in pipeline.params if name in used}


def _read(reading: Head | FinishedRows, sides: Shape, outputs: Arrays) -> Fields:
    if isinstance(reading, FinishedRows):
        rows = outputs["rows"].reshape(-1, 7).astype(np.float32)
        rows = rows[np.logical_and.accumulate(rows[:, reading.number] >= 0)]
        rows = rows[rows[:, reading.score] > _LEAST_SCORE]
        scores, classes = rows[:, reading.score], np.nan_to_num(rows[:, reading.number])
        boxes = rows[:, reading.corners] / (sides[::-1] * 2 if reading.in_pixels else 1)
    else:
        boxes, scores, classes = (outputs[name] for name in TASK.outputs)
        classes = classes - reading.first_class
    if (scores > 1.001).any():
        message = "The model's scores are above 1, so they are not what this model_type reads."
        raise MismatchError("head", f"{message} Check `model_type` under `model` in Frigate's configuration.")
    if len(boxes) and 0 < boxes.max() * max(sides) <= 2:
        advice = "For a YOLO, put `head: yolo_detect` and `params: {normalized: true}` in the model's description."
        raise MismatchError("head", f"The model's boxes are fractions, where pixels are expected. {advice}")
    return TASK.read(_REQUEST, {"boxes": boxes, "scores": scores, "classes": classes})
