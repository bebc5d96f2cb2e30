"""YOLO's label files, as Ultralytics trains on them: one for each image, in fractions of its sides."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from ...errors import SetupError
from ...tensor import Array
from ...wire.masks import mask_of
from .export import FolderExport, Result

# The score above which a keypoint is labelled, and the visibility that it then has.
_SURE, _VISIBLE = 0.5, 2


def _outline(mask: Array) -> Array:
    """A label has one polygon. So each smaller part is joined to the largest, by a line there and back."""
    if not find_spec("cv2"):
        raise SetupError("YOLO's labels for masks need OpenCV: pip install 'clserve[text]'.")
    import cv2

    found, _ = cv2.findContours(np.ascontiguousarray(mask).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest, *others = sorted((each[:, 0] for each in found), key=len, reverse=True)
    detours: dict[int, list[Array]] = {}
    for part in others:
        place = int(np.square(largest - part.mean(axis=0)).sum(axis=1).argmin())
        part = np.roll(part, -np.square(part - largest[place]).sum(axis=1).argmin(), axis=0)
        detours.setdefault(place, []).extend([part, part[:1], largest[place, None]])
    points = np.concatenate(
        [each for place, own in enumerate(largest) for each in (own[None], *detours.get(place, ()))]
    )
    # Readers cut a coordinate down to its pixel, and take no polygon of under three points.
    return np.resize(points, (max(len(points), 3), 2)) + 0.5


def _numbers(task: str, prediction: Mapping[str, Any], sides: Array) -> Array:
    if "mask" in prediction or task == "obb":
        points = _outline(mask_of(prediction["mask"])) if "mask" in prediction else prediction["corners"]
        return np.clip(points / sides, 0, 1).ravel()
    near, far = np.clip(np.reshape(prediction["box"], (2, 2)) / sides, 0, 1)
    keypoints = np.reshape(prediction.get("keypoints", []), (-1, 3)) / [*sides, 1]
    is_seen = (keypoints[:, 2] > _SURE) & (np.abs(keypoints[:, :2] - 0.5) <= 0.5).all(axis=1)
    keypoints[:, 2] = _VISIBLE
    return np.concatenate([(near + far) / 2, far - near, np.where(is_seen[:, None], keypoints, 0).ravel()])


class YoloLabels(FolderExport):
    name = "yolo"

    def _render(self, result: Result) -> bytes:
        found = result.found
        sides = np.array([found.image["width"], found.image["height"]])
        rows = ((each["class"], *_numbers(found.task, each, sides).tolist()) for each in found.predictions)
        return "".join(f"{kind} {' '.join(f'{each:.6f}' for each in numbers)}\n" for kind, *numbers in rows).encode()

    def _write(self, name: str, result: Result, rendered: bytes) -> str:
        return self._save(f"{self._stem(name, result)}.txt", rendered)
