"""From a prediction's parameters to what the device runs, and from its outputs to named predictions."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from math import inf
from operator import truediv
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field, Strict

from ..compiler.network import Network
from ..errors import clipped, invalid, unknown_name
from ..fields import Count, Model, ModelType, validated
from ..graph.nodes import Params
from ..kernels.detection.frames import FrameParameters
from ..kernels.detection.letterbox import fit
from ..kernels.detection.prepare_photograph import SIZES
from ..kernels.primitive import Arrays
from ..memo import FEW, remember
from ..tasks import task_of
from ..tasks.task import Fields, NetworkShapes, Task, TaskRequest, TaskStep
from ..tensor import Array, Shape
from .description import MAX_CLASSES, Classes, ClassNumbers
from .images import Decoding
from .prediction_graph import THRESHOLDS, PredictionGraph, photograph_graph
from .preparation import sizing_of
from .processing import Processing
from .wiring import QUERY_HEADS


def _at_most_one(threshold: float) -> float:
    if threshold > 1:
        raise ValueError(f"should be from 0 to 1, as scores are; for {threshold:g} percent, give {threshold / 100:g}")
    return threshold


Threshold = Annotated[float, Strict(), Field(ge=-1e38), AfterValidator(_at_most_one)]
Read = Callable[[Arrays], Fields | TaskStep]

# Tables of thresholds are whole numbers of these, so that few executables serve them all.
_TABLE_STEP = 256
_RGB = FrameParameters().model_dump()
_TILING = {"tile": None, "tile_overlap": 0.2}
_OWN_FORMATS = {1: "grey", 3: "rgb", 4: "rgba"}


class _Choice(Model):
    classes: Classes | None = None
    stride: Count = 0


class _OneThreshold(Model):
    score_threshold: Threshold | None = None


class _ThresholdsByLabel(Model):
    score_threshold: dict[str, Threshold]


class FirstStep(NamedTuple):
    # The image's height and width.
    sides: Shape
    decoding: Decoding
    step: TaskStep


def _taken(model: type[ModelType], params: Params) -> ModelType:
    return validated(model, {name: params.get(name) for name in model.model_fields}, "params")


def _task_of(processing: Processing) -> Task:
    # An SSD's keypoints are there even when it has none.
    params = processing.pipeline.params | dict(processing.params)
    return task_of(processing.head, [name for name in processing.pipeline.outputs if params.get(name) != 0])


class Predictor:
    """For any thread."""

    def __init__(self, network: Network, processing: Processing, models: dict[str, Network]) -> None:
        self.processing, self.task = processing, _task_of(processing)
        self._threshold = processing.pipeline.params.get("score_threshold")
        # These are ours, and the graph's own score_threshold is the least of those that they give.
        self._own: dict[str, Any] = {"classes": None, "score_threshold": self._threshold, "pixel_range": None}
        self._own |= {name: field.default for name, field in self.task.parameters.model_fields.items()}
        self._own |= {"stride": 0} if self.task.finds_boxes and max(processing.input.sides) < 0 else {}
        self._own |= _TILING if self.task.takes_tiles else {}
        plain = {name: value for name, value in processing.params.items() if name not in self._own}
        self._graph = partial(photograph_graph, network, processing._replace(params=plain), self.task, models)
        self.graph = self._graph(False)
        fixed = self.task.head_params((1, 1))
        self._steering = {name: value for name, value in self.graph.description.params.items() if name not in fixed}
        self._defaults = {name: value for name, value in processing.params.items() if name in self._own}
        self._classes = self.task.count_classes(processing.classes, len(processing.labels))
        labelled = max(processing.labels) + 1 if processing.labels else MAX_CLASSES
        self.classes = ClassNumbers(processing.labels, self._classes or labelled)
        self._sizing = sizing_of(processing.params)
        self._first_steps: dict[bytes, FirstStep] = {}
        self._require_labels_to_fit()
        stated = {name: value for name, value in processing.params.items() if name != "letterbox"}
        self.first_step(stated, self.typical_photograph, True)

    def _require_labels_to_fit(self) -> None:
        """A map may name only some of the classes."""
        labels, classes = self.processing.labels, self._classes
        count, source = max(labels, default=-1) + 1, self.processing.sources["labels"]
        # DETR's kind often has a column to spare, and its labels may or may not name that.
        may_spare = self.processing.head in QUERY_HEADS or self._steering.get("background") == "last"
        if not labels or classes is None or may_spare:
            return
        if count > classes or len(labels) == count != classes:
            message = f"There are {count} labels, from {source}, but as {self.processing.head} it has {classes} classes"
            message += ", of which the first is the background." if self._steering.get("background") == "first" else "."
            raise invalid("params.labels", message)

    @property
    def typical_photograph(self) -> Shape:
        """One that it is sure to take, and that is not large."""
        is_any_size = not self._sizing or self.processing.follows_photograph or self._sizing.crop
        return *((48, 64) if is_any_size else self.processing.size), self.decoding({}).channels

    def decoding(self, params: Params) -> Decoding:
        given = params.get("pixel_range") or self._defaults.get("pixel_range")
        return Decoding.of(self.processing.input.channels == 4, given)

    @cached_property
    def _filtering_graph(self) -> PredictionGraph:
        return self._graph(True)

    @property
    def params(self) -> dict[str, Any]:
        """Each that a request may give, with its default."""
        return self._steering | self._own | self._defaults

    def tiling(self, params: Params) -> dict[str, Any]:
        """The parameters of tiles, not yet checked. Empty if nothing gives any."""
        sources = self._defaults, params
        given = {name: each[name] for each in sources for name in _TILING if each.get(name) is not None}
        return given and _TILING | given

    def crop_batches(self, sides: Sequence[Shape], params: Params) -> list[tuple[list[int], dict[str, Any]]] | None:
        """None unless the task groups a chain's crops itself."""
        if min(self.processing.input.sides) > 0:
            return None
        return self.task.crop_batches(sides, _taken(self.task.parameters, self._defaults | dict(params)))

    def first_step(self, params: Params, image: Shape, is_decoded: bool) -> FirstStep:
        """A decoded file is in RGB, whatever the description says of frames."""
        key = repr((params, image, is_decoded)).encode()
        if (first := self._first_steps.get(key)) is None:
            first = self._new_step(params, image, is_decoded)
            # Some networks take a mask as large as the image.
            if sum(each.nbytes for each in first.step.arrays.values()) <= 4 * _TABLE_STEP:
                remember(self._first_steps, key, first, FEW)
        return first

    def _new_step(self, params: Params, image: Shape, is_decoded: bool) -> FirstStep:
        task = self.task
        given = self._defaults | {name: value for name, value in params.items() if value is not None}
        for name in given.keys() - self._own.keys() - self._steering.keys():
            if name in _TILING:
                raise invalid(f"params.{name}", f"Tiles are for objects and semantic masks, and not for {task.name}.")
            raise invalid(f"params.{clipped(name)}", unknown_name("parameter", name, self.params))
        rest = {name: value for name, value in given.items() if name not in self._own}
        decoding = self.decoding(given)
        if is_decoded:
            image = *image[:2], decoding.channels
        rest |= self._frame_params(self._steering | rest, image, is_decoded)
        choice = _taken(_Choice, {name: given.get(name) for name in self._own})
        steering = self._steering | rest
        sides = _taken(FrameParameters, steering).sizes(image)[1:]
        own = _taken(task.parameters, given)
        rest |= (worked_out := task.input_params(sides, own) if min(self.processing.input.sides) < 0 else {})
        size = tuple(worked_out["input_size"]) if "input_size" in worked_out else self._input_size(sides)
        if self.processing.follows_photograph:
            rest["input_size"] = list(size)
        if choice.stride and steering.get("letterbox") in ("center", "top_left"):
            contents = [content for _, content in fit(sides, size, "center")]
            size = tuple(own + (side - own) % choice.stride for own, side in zip(contents, size, strict=True))
            rest["input_size"] = list(size)
            if list(size) == contents and task.allows_stretch:
                # Fitting it again could round the other way.
                rest["letterbox"] = "stretch"
        rest |= task.head_params(sides)
        unpadded = self._sizing.placement(sides).shown if self._sizing else None
        arrays = self.processing.input.other_arrays(
            size, unpadded, None if SIZES in self.processing.pipeline.inputs else sides
        )
        usual, by_class = self._thresholds(given.get("score_threshold"))
        table = None
        if choice.classes is not None:
            chosen = [number for each in choice.classes for number in self.classes.of(each, "params.classes")]
            table = _table({number: by_class.get(number, usual) for number in chosen}, inf)
        elif by_class:
            table = _table(by_class, usual)
        thresholds = _table({}, usual) if table is None else table
        request = TaskRequest(self.processing.labels, sides, thresholds, own, worked_out, self.processing.head)
        read: Read = partial(task.read, request)
        graph = self.graph
        if task.finds_boxes:
            least = usual if table is None else min(float(table.min()), 1)
            if least > -inf and "score_threshold" in self._steering:
                rest["score_threshold"] = least
            if table is not None or (least > -inf and "score_threshold" not in self._steering):
                graph, arrays = self._filtering_graph, arrays | {THRESHOLDS: thresholds}
            if steering.get("normalized") is False and "normalized" not in (*rest, *self.processing.sources):
                read = partial(_in_pixels, max(map(truediv, sides, size)), read)
        network = NetworkShapes(self.processing.input.sides, self.processing.size, self.processing.wired)
        step = task.first_step(request, TaskStep(graph, rest, arrays, read), self._steering | rest, network)
        return FirstStep(sides, decoding, step)

    def _frame_params(self, steering: Params, image: Shape, is_decoded: bool) -> dict[str, Any]:
        """An array that has the network's own channels needs no `image_format`."""
        channels = self.processing.input.channels
        wanted = dict(_RGB) if is_decoded else {}
        if (is_decoded or steering["image_format"] == "rgb") and (*image, 1)[2:3] == (channels,) and len(image) <= 3:
            wanted["image_format"] = _OWN_FORMATS[channels]
        return {name: value for name, value in wanted.items() if steering[name] != value}

    def _input_size(self, sides: Shape) -> Shape:
        size = self._sizing.input_size_for(sides) if self._sizing else self.processing.size
        if self.processing.follows_photograph:
            self.processing.input.require_fitting(size)
        elif size != self.processing.size:
            cause = f"As {self.processing.sources['sizing']} has it, this image is prepared at {list(size)}"
            advice = "Give `letterbox: stretch` or `letterbox: crop`, or export the model with dynamic sides."
            raise invalid("image", f"{cause}, but the input is {list(self.processing.size)}. {advice}")
        return size

    def _thresholds(self, given: object) -> tuple[float, dict[int, float]]:
        """That of most classes, and the exceptions. A request's add to those of the description."""
        usual = -inf if self._threshold is None else self._threshold
        by_class: dict[int, float] = {}
        for each in (self._defaults.get("score_threshold"), given):
            if isinstance(each, dict):
                for label, threshold in _taken(_ThresholdsByLabel, {"score_threshold": each}).score_threshold.items():
                    by_class |= dict.fromkeys(self.classes.of(label, "params.score_threshold"), threshold)
            elif each is not None:
                usual, by_class = _taken(_OneThreshold, {"score_threshold": each}).score_threshold, {}
        return usual, by_class


def _in_pixels(pixel: float, read: Read, outputs: Arrays) -> Fields | TaskStep:
    """For a head that nothing shows to be in pixels. `pixel` is the side of one of the input's, in the photograph."""
    if len(boxes := outputs["boxes"]) and boxes.max() <= 2 * pixel and boxes.any():
        cause = "Every box lies in the first two pixels of the network's input, so they seem to be fractions of it."
        advice = "Add `params: {normalized: true}` to the model's description, or give it as a parameter."
        raise invalid("params.normalized", f"{cause} {advice} If they are pixels, give false.")
    return read(outputs)


def _table(thresholds: Mapping[int, float], others: float) -> Array:
    table = np.full((max(thresholds, default=0) + 1) // _TABLE_STEP * _TABLE_STEP + _TABLE_STEP, others, np.float32)
    table[list(thresholds)] = list(thresholds.values())
    return table
