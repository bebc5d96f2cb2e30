"""A rotated box for each line of text, from a DB detector, prepared and read as RapidOCR does."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from PIL import Image
from pydantic import Field, Strict

from ..errors import Code, ServiceError, invalid
from ..fields import Count, Flag, Model, Positive, one_of
from ..graph.format import PipelineDescription
from ..kernels.detection.values import MAX_SIDE
from ..kernels.primitive import Arrays
from ..tensor import Array, Shape
from .drawing import draw
from .task import Fields, ModelFacts, Task, TaskRequest

MAX_PIXELS = 2**23
USUAL_CANDIDATES = 1000
_STRIDE = 32
# A photograph is a strip if it is this thin, or this many times as wide as it is high.
_STRIP_SIDE, _STRIP_ASPECT = 30, 8
# In pixels: the shortest edge of a box, and the step down that starts a new row of them.
_LEAST_EDGE, _ROW_STEP = 4, 10

_HEAD = {
    "inputs": {"map": {"shape": [-1, 1, -1, -1]}},
    "nodes": [{"name": "floats", "primitive": "cast", "inputs": {"data": "map"}, "params": {"dtype": "float32"}}],
    "outputs": {"probabilities": "floats"},
}
_Limit = Annotated[Count, Field(le=MAX_SIDE)]


class _Parameters(Model):
    # 0 is no limit.
    min_shorter_side: _Limit = 736
    max_shorter_side: _Limit = 0
    max_longer_side: _Limit = 2000
    pad_strips: Flag = True
    pixel_threshold: Annotated[float, Strict(), Field(ge=0, le=1)] = 0.3
    unclip_ratio: Annotated[float, Strict(), Field(ge=0, le=10)] = 1.6
    growth: Annotated[Literal["pixels", "exact"], one_of("growth", ("pixels", "exact"))] = "pixels"
    max_candidates: Annotated[Positive, Field(le=10000)] = USUAL_CANDIDATES


def _in_strides(*sides: float) -> Shape:
    return tuple(max(round(side / _STRIDE), 1) * _STRIDE for side in sides)


def _scaled(sides: Shape, gain: float) -> Shape:
    return _in_strides(*(int(side * gain) for side in sides))


class _Page(NamedTuple):
    """The photograph as RapidOCR hands it to its detector. Boxes are rounded and ordered in this picture's pixels."""

    # The photograph's height and width, and then those after each resize.
    sizes: list[Shape]
    # Rows of padding above it, and as many below.
    margin: int = 0

    @classmethod
    def of(cls, sides: Shape, params: _Parameters) -> "_Page":
        sizes = [tuple(sides)]
        if 0 < params.max_longer_side < max(sides):
            sizes.append(_scaled(sides, params.max_longer_side / max(sides)))
        if not params.pad_strips:
            return cls(sizes)
        if min(sizes[-1]) < _STRIP_SIDE:
            sizes.append(_scaled(sizes[-1], _STRIP_SIDE / min(sizes[-1])))
        height, width = sizes[-1]
        is_strip = height <= _STRIP_SIDE or width > _STRIP_ASPECT * height
        return cls(sizes, (2 * max(width // _STRIP_ASPECT, _STRIP_SIDE) - height) // 2 if is_strip else 0)

    @property
    def sides(self) -> Shape:
        return self.sizes[-1][0] + 2 * self.margin, self.sizes[-1][1]

    def input_size(self, params: _Parameters) -> Shape:
        shorter = min(self.sides)
        if 0 < params.max_shorter_side < max(shorter, params.min_shorter_side):
            return _in_strides(*(side * (params.max_shorter_side / shorter) for side in self.sides))
        return _scaled(self.sides, max(params.min_shorter_side / shorter, 1))

    def from_map(self, corners: Array, sides: Shape) -> Array:
        """Whole pixels, clockwise from the top left."""
        size = np.array(self.sides[::-1], np.float32)
        corners = np.rint(corners / np.array(sides[::-1], np.float32) * size).clip(0, size)
        by_x = corners[np.lexsort(corners.T[::-1])]
        left, right = (pair[np.argsort(pair[:, 1], kind="stable")] for pair in (by_x[:2], by_x[2:]))
        ordered: Array = np.minimum([left[0], right[0], right[1], left[1]], size - 1)
        return ordered

    def in_photograph(self, corners: Array) -> Array:
        size = self.sizes[0][::-1]
        restored: Array = ((corners - (0, self.margin)) * np.divide(size, self.sizes[-1][::-1])).clip(0, size)
        return restored


def _reading_order(starts: Array) -> list[int]:
    """Of the top left corners: row by row, and each row from the left."""
    downward = np.argsort(starts[:, 1], kind="stable")
    across, down = starts[downward].T
    rows = np.cumsum(np.diff(down, prepend=down[:1]) >= _ROW_STEP)
    return list(downward[np.lexsort((across, rows))])


class TextRegions(Task):
    name = "text_regions"
    outputs = ("probabilities",)
    head = PipelineDescription.model_validate(_HEAD)
    parameters = _Parameters
    geometry = ("box", "corners")
    is_slow_to_read = True
    usual_params: ClassVar[Mapping[str, Any]] = {
        "input_size": 736,
        "letterbox": "stretch",
        "crop_fraction": 1,
        "earlier_sizings": [],
        "resize": "opencv",
        "channel_order": "bgr",
        "mean": 127.5,
        "std": 127.5,
        "pad_value": 0,
        "score_threshold": 0.5,
    }

    def require_readable(self, model: ModelFacts) -> None:
        if not model.gives_probabilities:
            raise invalid("params.head", "text_regions needs probabilities. Export the network with its last sigmoid.")
        if model.params["letterbox"] != "stretch" or model.params.get("sizing"):
            raise invalid("params.letterbox", "letterbox must be stretch for the head 'text_regions', with no sizing.")
        if max(model.sides) < 0 and model.params["input_size"] != self.usual_params["input_size"]:
            advice = "Give min_shorter_side, max_shorter_side or max_longer_side instead."
            raise invalid("params.input_size", f"The input of text_regions follows the photograph. {advice}")

    def input_params(self, sides: Shape, params: _Parameters) -> dict[str, Any]:
        page = _Page.of(sides, params)
        size = page.input_size(params)
        for height, width in (*page.sizes[1:], *[page.sides] * bool(page.margin), size):
            if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE:
                cause = f"This photograph would be resized to {height} by {width} pixels"
                limit = f"the limit is {MAX_PIXELS} in all, and {MAX_SIDE} on a side"
                advice = "Lower min_shorter_side or max_longer_side, or send it in parts."
                raise ServiceError(Code.TOO_LARGE, f"{cause}, and {limit}. {advice}", "image")
        earlier = [{"mode": "stretch", "size": list(each)} for each in page.sizes[1:]]
        if page.margin:
            earlier.append({"mode": "none", "crop": list(page.sides)})
        elif earlier and size == page.sides:
            earlier.pop()
        return {"input_size": list(size), "earlier_sizings": earlier}

    def read(self, request: TaskRequest, outputs: Arrays) -> Fields:
        try:
            from .text_contours import outlines, region_of
        except ImportError as error:
            cause = f"text_regions needs OpenCV and pyclipper ({error})"
            raise invalid("params.head", f"{cause}: pip install 'clserve[text]'.") from None
        params, probabilities = request.params, outputs["probabilities"][0, 0]
        page = _Page.of(request.sides, params) if request.input_params else _Page([request.sides])
        candidates, regions = outlines(probabilities, params.pixel_threshold), []
        for outline in candidates[: params.max_candidates]:
            region = region_of(
                probabilities, outline, request.thresholds[0], params.unclip_ratio, params.growth == "exact"
            )
            if region:
                corners = page.from_map(region.corners, probabilities.shape)
                if np.linalg.norm(corners[[1, 3]] - corners[0], axis=1).min() >= _LEAST_EDGE:
                    regions.append(region._replace(corners=corners))
        predictions = []
        for number in _reading_order(np.reshape([each.corners[0] for each in regions], (-1, 2))):
            corners, score = page.in_photograph(regions[number].corners), regions[number].score
            box = [*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist()]
            # One that lies in a strip's padding is not in the photograph.
            if box[1] < box[3]:
                label = request.labels.get(0, "text")
                predictions.append(
                    {"label": label, "class": 0, "score": score, "box": box, "corners": corners.tolist()}
                )
        is_truncated = len(candidates) > params.max_candidates
        return {"predictions": predictions} | ({"truncated": ["contours"]} if is_truncated else {})

    def draw(self, photograph: Array, found: Mapping[str, Any]) -> Image.Image:
        predictions, fields = found["predictions"], {"boxes": "box", "scores": "score", "classes": "class"}
        shapes = {name: np.array([each[field] for each in predictions]) for name, field in fields.items()}
        shapes["corners"] = np.array([each["corners"] for each in predictions])
        shapes["tracks"] = np.array([each["track"] for each in predictions if "track" in each])
        return Image.fromarray(draw(photograph, shapes, [each.get("text", each["label"]) for each in predictions]))
