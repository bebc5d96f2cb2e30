"""The text of one line, from a network that was trained with CTC, prepared and decoded as RapidOCR does."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field

from ..errors import Code, ServiceError, invalid
from ..fields import Model, Positive
from ..graph.format import PipelineDescription
from ..graph.nodes import Params
from ..graph.values import LayerGraph
from ..kernels.primitive import Arrays
from ..tensor import Array, Shape
from .fonts import font_for
from .task import Fields, ModelFacts, Task, TaskRequest

# PP-OCR gives 9 kB of probabilities for each column of its input, so these bound the memory of a line and of a batch.
MAX_WIDTH = 8192
_MAX_BATCH_COLUMNS = 2 * MAX_WIDTH
_BATCH = 6
_HEIGHT, _LEAST_WIDTH = 48, 320
_DIGITS = 5

_HEAD = {
    "inputs": {"probabilities": {"shape": [-1, -1, -1]}},
    "nodes": [{"name": "best", "primitive": "best_classes", "inputs": {"data": "probabilities"}}],
    "outputs": {"classes": "best.classes", "scores": "best.scores"},
}


class _Parameters(Model):
    line_height: Annotated[Positive, Field(le=256)] = _HEIGHT


def _width(sides: Sequence[int], height: int) -> int:
    return max(height * sides[1] // sides[0], _LEAST_WIDTH)


class ReadText(Task):
    """Class 0 is the blank, so label N is the character of class N + 1. A class past the labels is the space."""

    name = "read_text"
    outputs = ("classes", "scores")
    head = PipelineDescription.model_validate(_HEAD)
    parameters = _Parameters
    usual_params: ClassVar[Mapping[str, Any]] = {
        "input_size": [_HEIGHT, _LEAST_WIDTH],
        "letterbox": "line",
        "crop_fraction": 1,
        "resize": "opencv",
        "channel_order": "bgr",
        "mean": 127.5,
        "std": 127.5,
        "pad_value": 127.5,
    }

    def from_structure(self, graph: LayerGraph, metadata: Mapping[str, str]) -> Params | None:
        shapes, characters = [each.shape for each in graph.outputs.values()], self.labels_in(metadata)
        is_sequence = len(shapes) == 1 and len(shapes[0]) == 3
        return {} if characters and is_sequence and shapes[0][2] - len(characters) in (1, 2) else None

    def labels_in(self, metadata: Mapping[str, str]) -> Mapping[int, str] | None:
        return dict(enumerate(metadata.get("character", "").splitlines())) or None

    def require_readable(self, model: ModelFacts) -> None:
        classes, count = model.shapes["probabilities"][-1], len(model.labels)
        if classes - count not in (1, 2) or max(model.labels, default=0) != count - 1:
            needs = f"{classes - 2} characters, or {classes - 1} if the last class is no space"
            advice = "Add `labels: FILE` to its description, with one on each line and none for the blank."
            raise invalid("params.labels", f"Its {classes} classes need {needs}, and it has {count}. {advice}")
        if not model.gives_probabilities:
            raise invalid("params.head", "read_text needs probabilities. Export the network with its last softmax.")
        if (height := model.sides[0]) > 0 > model.sides[1] and height != model.params.get("line_height", _HEIGHT):
            advice = f"Add `params: {{line_height: {height}}}` to its description."
            raise invalid("params.line_height", f"It takes lines that are {height} pixels high. {advice}")

    def input_params(self, sides: Shape, params: _Parameters) -> dict[str, Any]:
        if (width := _width(sides, params.line_height)) > MAX_WIDTH:
            cause = (
                f"At a height of {params.line_height} this line is {width} pixels wide, and the limit is {MAX_WIDTH}."
            )
            raise ServiceError(Code.TOO_LARGE, f"{cause} Cut it into shorter ones.", "image")
        return {"input_size": [params.line_height, width]}

    def crop_batches(self, sides: Sequence[Shape], params: _Parameters) -> list[tuple[list[int], dict[str, Any]]]:
        """Which crops run together, and how they are prepared. Padding changes scores, so the groups are RapidOCR's.

        A line past the limit is squeezed to it, so that one ruled line does not fail a whole page.
        """
        widths = [min(_width(each, params.line_height), MAX_WIDTH) for each in sides]
        order = sorted(range(len(sides)), key=lambda number: sides[number][1] / sides[number][0])
        batches = []
        for start in range(0, len(order), _BATCH):
            group = order[start : start + _BATCH]
            preparation = {"input_size": [params.line_height, widths[group[-1]]]}
            most = _MAX_BATCH_COLUMNS // widths[group[-1]]
            batches += [(group[first : first + most], preparation) for first in range(0, len(group), most)]
        return batches

    def read(self, request: TaskRequest, outputs: Arrays) -> Fields:
        """Of one row of a batch, with or without that axis."""
        classes, scores = (outputs[name].ravel() for name in self.outputs)
        kept = (classes != 0) & (np.diff(classes, prepend=0) != 0)
        # A file of labels loses the space that is one of its lines.
        text = "".join(request.labels.get(number - 1) or " " for number in classes[kept].tolist())
        score = float(scores[kept].astype(np.float64).round(_DIGITS).mean().round(_DIGITS)) if text else 0.0
        return {"text": text if score > request.thresholds[0] else "", "score": score}

    def draw(self, photograph: Array, found: Mapping[str, Any]) -> Image.Image:
        """The text goes below the line, which it would otherwise hide."""
        (height, width), caption = photograph.shape[:2], f"{found['text']}: {found['score']:.2f}"
        font = font_for(caption, 16)
        picture = Image.new("RGB", (max(width, int(font.getlength(caption)) + 8), height + 24), "white")
        picture.paste(Image.fromarray(photograph))
        ImageDraw.Draw(picture).text((4, height + 2), caption, "black", font)
        return picture
