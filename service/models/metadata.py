"""The metadata of Ultralytics' exports, which is in Python's literal syntax."""

import ast
from collections.abc import Mapping
from typing import NamedTuple

from ..errors import clipped
from ..fields import validated
from .description import Description
from .evidence import FAULTS, Evidence, Obstacle

SOURCE = "the file's metadata"


class Metadata(NamedTuple):
    evidence: Evidence
    # YOLOv5's exports have names, but none of these.
    task: str | None = None
    keypoint_shape: object = None
    stride: int | None = None


def read_metadata(texts: Mapping[str, str]) -> Metadata | None:
    if "names" not in texts or not texts.keys() & {"task", "stride"}:
        return None
    try:
        values = {key: ast.literal_eval(texts[key]) for key in texts.keys() & {"names", "imgsz", "kpt_shape", "stride"}}
        params = {"input_size": values["imgsz"]} if "imgsz" in values else {}
        says = validated(Description, {"labels": values["names"], "params": params})
        stride = int(values["stride"]) if "task" in texts and "stride" in values else None
    except (*FAULTS, MemoryError) as error:
        cause = f"The names, imgsz, kpt_shape or stride in its metadata cannot be read: {clipped(str(error), 100)}."
        return Metadata(Evidence(SOURCE, Description(), Obstacle("head", cause, "`head: PIPELINE`")))
    return Metadata(Evidence(SOURCE, says), texts.get("task"), values.get("kpt_shape"), stride)
