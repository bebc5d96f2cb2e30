"""Predictions as the objects of the library supervision."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import supervision as sv

from ..errors import invalid
from ..tensor import Array
from ..wire.masks import mask_of

Rows = Sequence[Mapping[str, Any]]


def _column(rows: Rows, field: str, dtype: type) -> Array:
    return np.array([each[field] for each in rows], dtype)


def classifications_of(rows: Rows) -> sv.Classifications:
    return sv.Classifications(_column(rows, "class", int), _column(rows, "score", np.float32))


def _keypoint_data(rows: Rows) -> Mapping[str, Any]:
    """In the form that `KeyPoints.from_detections` reads."""
    points = _column(rows, "keypoints", np.float32)
    return sv.Detections.from_key_points(sv.KeyPoints(points[..., :2], keypoint_confidence=points[..., 2])).data


def detections_of(task: str, rows: Rows, image: Mapping[str, int]) -> sv.Detections:
    """An empty result has its task's masks or corners too, so that it can be merged with others."""
    masks = None
    if task in ("segment", "semantic"):
        masks = np.zeros((len(rows), image["height"], image["width"]), bool)
        for mask, each in zip(masks, rows, strict=True):
            mask[:] = mask_of(each["mask"])
    boxes = sv.mask_to_xyxy(masks) if masks is not None and task == "semantic" else _column(rows, "box", float)
    data: dict[str, Any] = {"class_name": _column(rows, "label", str)}
    if task in ("obb", "text_regions"):
        data["xyxyxyxy"] = _column(rows, "corners", np.float32).reshape(-1, 4, 2)
    if task == "pose" and rows:
        data = {**_keypoint_data(rows), **data}
    # A chain may pass over some classes.
    if any("text" in each for each in rows):
        data["text"] = np.array([each.get("text", "") for each in rows])
    return sv.Detections(
        boxes.astype(np.float32).reshape(-1, 4),
        masks,
        _column(rows, "score", np.float32),
        _column(rows, "class", int),
        data=data,
    )


def depth_map_of(levels: Array, ends: Sequence[float], kind: str | None) -> sv.DepthMap:
    if kind not in (kinds := [each.value for each in sv.DepthKind]):
        cause = "A model does not say what its depths measure"
        raise invalid("depth_kind", f"{cause}, so give depth_kind, which is one of {', '.join(kinds)}.")
    assert kind is not None
    low, high = ends
    return sv.DepthMap(low + levels.astype(np.float32) / np.iinfo(levels.dtype).max * (high - low), kind)
