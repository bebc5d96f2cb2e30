"""A box for each object."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from ..kernels.primitive import Arrays
from ..tensor import Array
from .drawing import draw
from .task import Fields, Task, TaskRequest

# The field of a prediction that holds its row of each output that can be drawn as it is.
_FIELDS = {"boxes": "box", "scores": "score", "classes": "class", "corners": "corners", "keypoints": "keypoints"}


def _caption(prediction: Mapping[str, Any]) -> str:
    """With what a chain's second model read there, or its likeliest class."""
    best = next((each["label"] for each in prediction.get("predictions", ()) if "box" not in each), None)
    return str(prediction.get("text") or (f"{prediction['label']}, {best}" if best else prediction["label"]))


class Detect(Task):
    name = "detect"
    outputs: ClassVar[tuple[str, ...]] = ("boxes", "scores", "classes")
    geometry: ClassVar[tuple[str, ...]] = ("box",)

    def objects(self, request: TaskRequest, outputs: Arrays) -> list[Fields]:
        """In the order of the outputs' rows."""
        rows = zip(*(outputs[name].tolist() for name in Detect.outputs), strict=True)
        return [request.named(int(number), score) | {"box": box} for box, score, number in rows]

    def read(self, request: TaskRequest, outputs: Arrays) -> Fields:
        return {"predictions": sorted(self.objects(request, outputs), key=itemgetter("score"), reverse=True)}

    def shapes(self, predictions: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """What is to be drawn, by the names of the head's outputs."""
        return {name: np.array([each[_FIELDS[name]] for each in predictions]) for name in _FIELDS.keys() & self.outputs}

    def draw(self, photograph: Array, found: Mapping[str, Any]) -> Image.Image:
        predictions = found["predictions"]
        tracks = np.array([each["track"] for each in predictions if "track" in each])
        picture = draw(photograph, self.shapes(predictions) | {"tracks": tracks}, list(map(_caption, predictions)))
        if parts := [part for each in predictions for part in each.get("predictions", ()) if "box" in part]:
            return Detect().draw(picture, {"predictions": parts})
        return Image.fromarray(picture)
