"""A model as Frigate uses it: a tensor that is already cropped and resized goes in, and 20 rows come out."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import ServiceError
from ..fields import validated
from ..graph.format import NodeDescription, PipelineDescription
from ..graph.pipeline import Pipeline
from ..graph.unchosen_model import ModelParameters
from ..kernels.detection.prepare_photograph import SIZES
from ..kernels.primitive import Arrays
from ..tensor import Array, Shape, TensorSpec
from .evidence import Evidence, UnreadableError
from .frigate_heads import MODEL_TYPES, FinishedRows, Head, Outputs, fitting_types, reading_of
from .frigate_tensors import USUAL_SIDE, MismatchError, require_levels, sides_of, spec_for
from .head_part import DETECTIONS, NETWORK, HeadPart, HeadPipeline
from .image_input import TARGET_SIZES, ImageInput
from .model import Model
from .prediction_graph import IMAGE, IMAGE_NUMBERS, PredictionGraph
from .preparation import merged, with_presets
from .processing import Processing

ROWS = 20
# Frigate's own decoders use these.
_LEAST_SCORE = _MOST_OVERLAP = 0.4


def _image_input(model: Model) -> ImageInput:
    try:
        return ImageInput.candidates(model.network)[0]
    except UnreadableError as error:
        raise MismatchError("head", f"The model is no detector that Frigate can use. {error.cause}") from None


def _own_processing(model: Model) -> Processing | None:
    with suppress(ServiceError):
        return model.predictor().processing
    return None


def _outputs(model: Model, image: ImageInput, sides: Shape) -> Outputs:
    own = TensorSpec(image.port.bare_dtype, spec_for(image, sides).shape)
    return model.network.layers(ModelParameters(), image.specs(sides) | {image.port.name: own}).outputs


def likely_tensors(model: Model) -> list[tuple[str, TensorSpec]]:
    """With their model types. Frigate says which only when it wants a detection at once."""
    image = _image_input(model)
    sides = tuple(side if side > 0 else USUAL_SIDE for side in image.sides)
    return [
        (name, spec_for(_as_sent(model, image), sides))
        for name in fitting_types(_outputs(model, image, sides), sides, _own_processing(model))
    ]


class _CameraGraph(PredictionGraph):
    """Its tensor has one size, and its reply has room for few rows and for no notice."""

    resizable = frozenset()
    ignores_limits = True

    def origins(self, node: NodeDescription, reads: Mapping[str, str]) -> dict[str, str]:
        return Pipeline.origins(self, node, reads)


class Detector:
    """For one model, model type and kind of tensor. Making one takes as long as translating the network."""

    def __init__(
        self, model: Model, model_type: str, spec: TensorSpec, head_named: Callable[[str], HeadPipeline]
    ) -> None:
        image = _image_input(model)
        self._white, normalising = _white_of(model, model_type), _normalisation_of(model, image)
        self._sides = sides = sides_of(_as_sent(model, image), spec, self._white)
        outputs = _outputs(model, image, sides)
        self._reading = reading = reading_of(model_type, outputs, sides, _own_processing(model))
        # Its inputs besides the image.
        self.arrays = image.other_arrays(sides)
        if TARGET_SIZES in self.arrays:
            # Exports disagree on which side comes first, and a square is the same either way.
            sides = (max(sides),) * 2
            self.arrays[TARGET_SIZES] *= sides[0]
        inputs = {image.port.name: "input", **{name: name for name in self.arrays}}
        if isinstance(reading, Head):
            # Boxes that are stretched onto an image of 1 by 1 are fractions of the input.
            self.arrays[SIZES] = np.ones((1, 2), np.int64)
        self.specs = {IMAGE: spec} | {name: TensorSpec.of(array) for name, array in self.arrays.items()}

        nodes = [
            {
                "name": "input",
                "primitive": "cast",
                "inputs": {"data": "normalised" if normalising else IMAGE},
                "params": {"dtype": image.port.bare_dtype},
            },
            {"name": "network", "model": NETWORK, "inputs": inputs},
        ]
        if normalising:
            form = {"input_size": list(self._sides), "layout": "nchw" if image.channels_first else "nhwc"}
            nodes.append(
                {
                    "name": "normalised",
                    "primitive": "prepare_image",
                    "inputs": {"image": IMAGE},
                    "params": normalising | form,
                }
            )
        description: dict[str, Any] = {"inputs": dict.fromkeys(self.specs), "nodes": nodes}
        if isinstance(reading, FinishedRows):
            description["outputs"], is_shipped = {"rows": f"network.{reading.output}"}, False
        else:
            head, is_shipped = head_named(reading.name)
            description = _with_head(description, head, reading, outputs, sides)
        self.graph = _CameraGraph(validated(PipelineDescription, description), {NETWORK: model.network})
        self.graph.is_batchable = is_shipped and IMAGE_NUMBERS in self.graph.outputs

    def require_levels(self, tensor: Array) -> None:
        require_levels(tensor, self._white)

    def rows(self, outputs: Arrays) -> Array:
        """float32 [20, 6]: class, score, y1, x1, y2, x2. The best come first, and zeros follow the last."""
        if isinstance(reading := self._reading, FinishedRows):
            found = outputs["rows"].reshape(-1, 7).astype(np.float32)
            found = found[np.logical_and.accumulate(found[:, reading.number] >= 0)]
            found = found[found[:, reading.score] > _LEAST_SCORE]
            numbers, scores = found[:, reading.number], found[:, reading.score]
            boxes = found[:, reading.corners] / (self._sides[::-1] * 2 if reading.in_pixels else 1)
        else:
            boxes, scores, numbers = (outputs[name] for name in DETECTIONS)
            numbers = numbers - reading.first_class
        if (scores > 1.001).any():
            message = "The model's scores are above 1, so they are not what this model_type reads."
            raise MismatchError("head", f"{message} Check `model_type` under `model` in Frigate's configuration.")
        if len(boxes) and 0 < boxes.max() * max(self._sides) <= 2:
            advice = "For a YOLO, put `head: yolo_detect` and `params: {normalized: true}` in the model's description."
            raise MismatchError("head", f"The model's boxes are fractions, where pixels are expected. {advice}")
        best = np.argsort(-scores, kind="stable")[:ROWS]
        rows = np.zeros((ROWS, 6), np.float32)
        corners = np.nan_to_num(boxes[best][:, [1, 0, 3, 2]]).clip(0, 1)
        rows[: len(best)] = np.column_stack([numbers[best], scores[best], corners])
        return rows


def _white_of(model: Model, model_type: str) -> int | None:
    """A description's `std` is what levels from 0 to 255 are divided by."""
    if (divisor := _stated(model).get("std")) is None:
        return MODEL_TYPES[model_type].white
    return 255 if np.all(np.equal(divisor, 1)) else 1


def _stated(model: Model) -> dict[str, Any]:
    return merged(with_presets([Evidence("", model.description)], "float32")).params


def _normalisation_of(model: Model, image: ImageInput) -> dict[str, Any]:
    """What its description asks for, if Frigate cannot do that itself."""
    stated = {name: value for name, value in _stated(model).items() if name in ("mean", "std", "channel_order")}
    is_plain = not np.any(stated.get("mean", 0)) and set(np.ravel(stated.get("std", 1))) in ({1}, {255})
    return {} if is_plain or image.port.bare_dtype == "uint8" else stated


def _as_sent(model: Model, image: ImageInput) -> ImageInput:
    """The input as Frigate must give it."""
    if not _normalisation_of(model, image):
        return image
    return image._replace(port=image.port._replace(bare_dtype="uint8"), channels_first=False)


def _with_head(
    description: dict[str, Any], head: PipelineDescription, reading: Head, outputs: Outputs, sides: Shape
) -> dict[str, Any]:
    given = {port: f"network.{output}" for port, output in reading.outputs.items()}
    part = HeadPart.of(
        head, given | {SIZES: SIZES}, {port: outputs[name].shape for port, name in reading.outputs.items()}
    )
    for node in part.nodes:
        if node["primitive"] == "nms":
            node["params"] |= {"iou_threshold": _MOST_OVERLAP, "class_agnostic": True, "max_detections": ROWS}
    ours = {"score_threshold": _LEAST_SCORE, "input_size": list(sides), "letterbox": "stretch"}
    used = {value[1:] for node in part.nodes for value in node["params"].values() if isinstance(value, str)}
    params = head.params | dict(reading.params) | ours
    return {
        "inputs": description["inputs"] | part.inputs,
        "params": {name: params[name] for name in head.params if name in used},
        "constants": part.constants,
        "nodes": description["nodes"] + part.nodes,
        "outputs": {name: part.outputs[name] for name in (*DETECTIONS, IMAGE_NUMBERS) if name in part.outputs},
    }
