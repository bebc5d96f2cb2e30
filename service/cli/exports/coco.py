"""COCO's results format: one JSON list of all the predictions."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import orjson

from ...client import Predictions
from ...evaluation.coco_ids import AnnotatedIds, usual_category_ids
from ..inputs import Input
from ..sources import as_text, shown
from .export import FileExport, Job, Result


def _fields(prediction: Mapping[str, Any]) -> dict[str, Any]:
    fields = {"score": round(prediction["score"], 5)}
    if box := prediction.get("box"):
        fields["bbox"] = [round(each, 2) for each in (*box[:2], box[2] - box[0], box[3] - box[1])]
    if "mask" in prediction:
        fields["segmentation"] = prediction["mask"]
    elif "corners" in prediction:
        fields["segmentation"] = [np.round(prediction["corners"], 2).ravel().tolist()]
    if "keypoints" in prediction:
        fields["keypoints"] = np.round(prediction["keypoints"], 2).ravel().tolist()
    return fields | {key: prediction[key] for key in ("track", "text") if key in prediction}


def _is_number(name: str) -> bool:
    """JSON's readers keep integers of up to 15 digits."""
    return name.isascii() and name.isdecimal() and len(name) <= 15


class CocoResults(FileExport):
    name = "coco"
    head, tail = b"[", b"\n]\n"

    def prepare(self, job: Job) -> None:
        self._image_ids: Mapping[str, int | str] | None = None
        self._category_ids = usual_category_ids(job.labels)
        if job.annotations:
            ids = AnnotatedIds(job.annotations)
            self._image_ids = ids.of_images([each.place or shown(each.source) for each in job.inputs])
            self._category_ids = ids.of_classes(job.labels)
        super().prepare(job)

    def takes(self, found: Predictions) -> bool:
        return super().takes(found) or found.task == "semantic"

    def _names(self, each: Input) -> Iterator[str]:
        if not each.is_video and _is_number(stem := PurePosixPath(each.name).stem.lstrip("0") or "0"):
            yield stem
        yield from (name for name in super()._names(each) if not _is_number(name))

    def _render(self, result: Result) -> list[dict[str, Any]]:
        ids, place = self._category_ids, {"file_name": shown(result.input.source)}
        frame = {} if result.frame is None else {"frame": result.frame}
        return [
            {"category_id": each["class"] if ids is None else ids[each["class"]], **_fields(each), **place, **frame}
            for each in result.found.predictions
            if ids is None or each["class"] in ids
        ]

    def _write(self, name: str, result: Result, rendered: list[dict[str, Any]]) -> int:
        image: int | str = as_text(name)
        if self._image_ids is not None:
            image = self._image_ids[result.input.place or ""]
        elif result.frame is not None:
            image = f"{image}#{result.frame}"
        elif _is_number(name):
            image = int(name)
        lines = b"".join(b",\n" + orjson.dumps({"image_id": image, **each}) for each in rendered)
        return self._append(lines[self._end == len(self.head) :])
