"""What a file's metadata says. That of Ultralytics' exports is in Python's literal syntax."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from ..errors import clipped
from ..fields import validated
from .description import Description
from .evidence import FAULTS, Evidence, Unimplemented

SOURCE = "the file's metadata"
_LABEL_KEYS = ("names", "labels", "class_names", "classes", "categories", "id2label")


class Metadata(NamedTuple):
    evidence: Evidence
    # YOLOv5's exports have names, but none of these.
    task: str | None = None
    keypoint_shape: object = None
    stride: int | None = None
    # It was exported with `nms=True`.
    suppresses: bool = False


def listed_labels(texts: Mapping[str, str]) -> Evidence | None:
    """Other exporters write them as JSON, as Python, or between commas or line breaks."""
    for text in (texts[key] for key in _LABEL_KEYS if key in texts):
        for parse in (json.loads, ast.literal_eval, _split):
            with suppress(*FAULTS, MemoryError):
                if (says := validated(Description, {"labels": parse(text)})).labels:
                    return Evidence(SOURCE, says)
    return None


def _split(text: str) -> list[str] | None:
    labels = [label.strip() for label in text.strip().split("\n" if "\n" in text.strip() else ",")]
    return labels if len(labels) > 1 else None


def _suppresses(texts: Mapping[str, str]) -> bool:
    with suppress(*FAULTS, MemoryError):
        return ast.literal_eval(texts["args"])["nms"] is True
    return False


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
        return Metadata(Evidence(SOURCE, Description(), Unimplemented("head", cause, "`head: PIPELINE`")))
    return Metadata(Evidence(SOURCE, says), texts.get("task"), values.get("kpt_shape"), stride, _suppresses(texts))
