"""A class for every pixel, given as a mask for each class that is present."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ..graph.format import PipelineDescription
from ..graph.nodes import Params
from ..graph.shipped.parts import node, passed
from ..kernels.primitive import Arrays
from ..tensor import Array, Shape
from ..wire.masks import mask_of, run_lengths_by_class
from .drawing import colour_of
from .fonts import font_for
from .maps import GEOMETRY, MAP_DEFAULTS, MapTask, floats, has_architecture
from .task import Fields, TaskRequest

_DEFAULTS = MAP_DEFAULTS | {"activation": "softmax"}
_HEAD = {
    "inputs": {"logits": None, **GEOMETRY},
    "params": _DEFAULTS,
    "nodes": [
        floats("logits"),
        node("map", "class_map", {"logits": "floats", "geometry": "geometry"}, passed(*_DEFAULTS)),
    ],
    "outputs": {"classes": "map.classes", "scores": "map.scores"},
}


class Mosaic:
    """The head's outputs for a whole photograph, from those for its tiles."""

    def __init__(self, sides: Shape) -> None:
        self._classes = np.zeros(sides, np.uint16, order="F")
        # For each class: its pixels, and the sum of their tiles' scores.
        self._tallies: Array = np.zeros((2, 1))

    def paste(self, outputs: Arrays, window: Sequence[int], core: tuple[slice, ...]) -> None:
        """`window` is the tile's top, left, height and width. `core` is the part of the photograph that it gives."""
        (top, left, height, width), (rows, columns), (scores,) = window, core, outputs["scores"]
        own = outputs["classes"][0, : height * width].reshape(width, height)
        own = own[columns.start - left : columns.stop - left, rows.start - top : rows.stop - top]
        self._classes[core], counts = own.T, np.bincount(own.ravel(), minlength=len(scores))
        self._tallies = self._tallies + np.stack([counts, counts * scores])

    def outputs(self) -> Arrays:
        counts, sums = self._tallies
        return {"classes": self._classes.ravel("F")[None], "scores": (sums / np.maximum(counts, 1))[None]}


class Semantic(MapTask):
    name = "semantic"
    outputs = ("classes", "scores")
    head = PipelineDescription.model_validate(_HEAD)
    is_slow_to_read = True

    @property
    def takes_tiles(self) -> bool:
        return True

    def from_configuration(self, config: Mapping[str, Any]) -> Params | None:
        return {} if has_architecture(config, "ForSemanticSegmentation") else None

    def wiring(self, outputs: Mapping[str, Shape]) -> dict[str, str]:
        """torchvision's second output is only for training."""
        return {"logits": "out"} if outputs.keys() == {"out", "aux"} else {}

    def read(self, request: TaskRequest, outputs: Arrays) -> Fields:
        (scores,), thresholds = outputs["scores"], request.thresholds
        passing = scores > thresholds[np.minimum(np.arange(len(scores)), len(thresholds) - 1)]
        columns = outputs["classes"][0, : prod(request.sides)].reshape(request.sides[::-1])
        masks = run_lengths_by_class(columns.T, np.flatnonzero(passing).tolist())
        best = sorted(masks, key=lambda number: -scores[number])
        return {"predictions": [request.named(each, scores[each].item()) | {"mask": masks[each]} for each in best]}

    def draw(self, photograph: Array, found: Mapping[str, Any]) -> Image.Image:
        picture = Image.fromarray(photograph)
        for each in found["predictions"]:
            picture.paste(colour_of(each["class"]), mask=Image.fromarray(mask_of(each["mask"]) * np.uint8(140)))
        pen, size, top = ImageDraw.Draw(picture), max(max(picture.size) // 48, 10), 4.0
        for each in found["predictions"]:
            font = font_for(each["label"], size)
            box = pen.textbbox((4, top), label := " ".join(each["label"].split()), font, "la", stroke_width=2)
            pen.rectangle(box, colour_of(each["class"]))
            pen.text((4, top), label, "black", font, "la")
            top = box[3] + 1
        return picture
