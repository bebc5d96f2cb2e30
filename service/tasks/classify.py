"""The likeliest classes of the whole photograph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ..fields import Model, Positive
from ..graph.format import PipelineDescription
from ..kernels.primitive import Arrays
from ..tensor import Array
from .fonts import font_for
from .task import Fields, Task, TaskRequest

_HEAD = {
    "inputs": {"logits": None},
    "params": {"activation": "softmax"},
    "nodes": [
        {"name": "floats", "primitive": "cast", "inputs": {"data": "logits"}, "params": {"dtype": "float32"}},
        {
            "name": "scores",
            "primitive": "probabilities",
            "inputs": {"logits": "floats"},
            "params": {"activation": "$activation"},
        },
    ],
    "outputs": {"scores": "scores"},
}


class _Parameters(Model):
    top_k: Positive = 5


class Classify(Task):
    name = "classify"
    outputs = ("scores",)
    head = PipelineDescription.model_validate(_HEAD)
    parameters = _Parameters

    def count_classes(self, scores: int | None, labels: int) -> int | None:
        """A lone score with two labels is the probability of the second."""
        return 2 if (scores, labels) == (1, 2) else scores

    def read(self, request: TaskRequest, outputs: Arrays) -> Fields:
        scores, thresholds = outputs["scores"], request.thresholds
        if self.count_classes(len(scores), len(request.labels)) != len(scores):
            scores = np.concatenate([1 - scores, scores])
        passing = np.flatnonzero(scores > thresholds[np.minimum(np.arange(len(scores)), len(thresholds) - 1)])
        best = passing[np.argsort(-scores[passing], kind="stable")[: request.params.top_k]]
        return {"predictions": [request.named(number, scores[number].item()) for number in best.tolist()]}

    def draw(self, photograph: Array, found: Mapping[str, Any]) -> Image.Image:
        picture = Image.fromarray(photograph)
        text = "\n".join(f"{each['label']}: {each['score']:.2f}" for each in found["predictions"])
        font = font_for(text, max(picture.width // 32, 10))
        ImageDraw.Draw(picture).multiline_text((6, 6), text, "white", font, stroke_width=2, stroke_fill="black")
        return picture
