"""YOLO's label files, as Ultralytics trains on them: one for each image, in fractions of its sides."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import SetupError
from ...tensor import Array
from ...wire.masks import mask_of
from ..file_system import fitted
from ..inputs import Input
from .export import FolderExport, Job, Result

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
    """Labels that people drew have the same names and form, so a hidden list says which were written by any run."""

    name = "yolo"

    def prepare(self, job: Job) -> None:
        super().prepare(job)
        self._list = self.path / ".yolo.written"
        with self._blamed():
            self._own = set(os.fsdecode(self._list.read_bytes()).split("\0")) if self._list.exists() else set()
            for each in job.inputs if self.path.exists() else ():
                if not self.has(each):
                    self._replaceable(next(self._names(each)), each)

    def _replaceable(self, name: str, each: Input) -> list[Path]:
        """The label files that are there under this name."""
        paths = (self.path / name).glob("[0-9]" * 6 + "*.txt") if each.is_video else [self.path / fitted(name, ".txt")]
        if (there := list(filter(os.path.lexists, paths))) and name not in self._own:
            raise self._refusal(there[0])
        return there

    def _begin_input(self, name: str, each: Input) -> None:
        # An earlier run may have run other frames.
        for path in self._replaceable(name, each):
            path.unlink()
        if name not in self._own:
            with self._list.open("ab") as file:
                file.write(os.fsencode(name) + b"\0")

    def _render(self, result: Result) -> bytes:
        found = result.found
        sides = np.array([found.image["width"], found.image["height"]])
        rows = ((each["class"], *_numbers(found.task, each, sides).tolist()) for each in found.predictions)
        return "".join(f"{kind} {' '.join(f'{each:.6f}' for each in numbers)}\n" for kind, *numbers in rows).encode()

    def _write(self, name: str, result: Result, rendered: bytes) -> str:
        return self._save(fitted(self._stem(name, result), ".txt"), rendered)
