"""From a head's outputs to named predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import invalid
from ..kernels.primitive import Arrays
from ..tensor import Array
from ..wire.masks import coco_run_lengths
from .description import Labels

Prediction = dict[str, Any]


def _named(labels: Labels, number: int, score: float) -> Prediction:
    return {"label": labels.get(number, str(number)), "class": number, "score": score}


def detections(labels: Labels, outputs: Arrays, width: int) -> list[Prediction]:
    order = np.argsort(-outputs["scores"], kind="stable")
    columns = {"box": outputs["boxes"][order].tolist()}
    if "corners" in outputs:
        columns["corners"] = outputs["corners"][order].tolist()
    if (points := outputs.get("keypoints")) is not None:
        scored = np.concatenate([points, np.ones((*points.shape[:2], 1))], axis=2)[..., :3]
        columns["keypoints"] = scored[order].tolist()
    found = [
        _named(labels, int(number), score) | dict(zip(columns, rest, strict=True))
        for number, score, *rest in zip(
            outputs["classes"][order].tolist(), outputs["scores"][order].tolist(), *columns.values(), strict=True
        )
    ]
    if (masks := outputs.get("masks")) is None:
        return found
    # As in Ultralytics, an object with no pixels is none.
    encoded = coco_run_lengths(masks, width)
    return [each | {"mask": encoded[row]} for each, row in zip(found, order.tolist(), strict=True) if masks[row].any()]


def in_pixels(
    pixel: float, read: Callable[[Arrays, int], list[Prediction]], outputs: Arrays, width: int
) -> list[Prediction]:
    """For a head that nothing shows to be in pixels. `pixel` is the side of one of the input's, in the photograph."""
    if len(boxes := outputs["boxes"]) and boxes.max() <= 2 * pixel and boxes.any():
        cause = "Every box lies in the first two pixels of the network's input, so they seem to be fractions of it."
        advice = "Add `params: {normalized: true}` to the model's description, or give it as a parameter."
        raise invalid("params.normalized", f"{cause} {advice} If they are pixels, give false.")
    return read(outputs, width)


def best_classes(labels: Labels, thresholds: Array, count: int, outputs: Arrays, width: int) -> list[Prediction]:
    """A lone score with two labels is the probability of the second."""
    scores = outputs["scores"]
    if (len(scores), len(labels)) == (1, 2):
        scores = np.concatenate([1 - scores, scores])
    passing = np.flatnonzero(scores > thresholds[np.minimum(np.arange(len(scores)), len(thresholds) - 1)])
    best = passing[np.argsort(-scores[passing], kind="stable")[:count]]
    return [_named(labels, number, scores[number].item()) for number in best.tolist()]
