"""PaddleDetection's exports: what their inputs and outputs prove, and what the file beside them states."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import clipped
from ..graph.values import LayerGraph
from .description import Description
from .evidence import Evidence, Unimplemented
from .image_input import SCALE_FACTOR
from .processors import Settings, UnimplementedError

PADDLE_HEAD = "paddle_detect"
# PaddleX writes the second.
PADDLE_FILES = ("infer_cfg.yml", "inference.yml")
# By OpenCV's numbers for them.
_METHODS = {1: "opencv", 2: "cubic"}


def is_paddle_detector(graph: LayerGraph) -> bool:
    """Whichever its architecture, it gives rows of a class, a score and corners, and then how many there are."""
    match sorted(graph.outputs.values(), key=lambda each: -each.rank):
        case [rows, *counts] if SCALE_FACTOR in graph.inputs and rows.shape[1:] == (6,):
            return [("int" in each.spec.dtype, each.shape) for each in counts] in ([], [(True, (1,))])
    return False


def is_for_detection(configuration: Path) -> bool:
    """PaddleOCR writes other keys in a file of the same name, with an alphabet that takes seconds to parse."""
    with suppress(OSError), configuration.open("rb") as file:
        return bool(re.search(rb"^Preprocess:", file.read(2**20), re.MULTILINE))
    return False


def _levels(step: Settings) -> dict[str, Any]:
    white = 255 if step.get("is_scale", True) else 1
    if (kind := step.get("norm_type", "mean_std")) != "mean_std":
        if kind not in ("none", None):
            raise UnimplementedError(f"the norm_type {clipped(repr(kind))} is not implemented")
        return {"mean": 0, "std": white}
    return {name: (white * np.array(step[name], float)).round(8).tolist() for name in ("mean", "std")}


def paddle_preparation(source: str, config: Settings) -> Evidence:
    """With no step that normalises, the network does that itself."""
    params: dict[str, Any] = {"mean": 0, "std": 1, "channel_order": "rgb", "letterbox": "stretch"}
    unimplemented = None

    def lacking(key: str, value: str, fault: str) -> Unimplemented:
        line = f"`params: {{{key}: {value}}}`, if that is near enough,"
        return Unimplemented(key, f"Its {source} cannot be followed: {fault} is not implemented.", line)

    for step in config["Preprocess"]:
        match step:
            case {"type": "Resize", "target_size": size}:
                params |= {"input_size": size, "resize": _METHODS.get(method := step.get("interp", 1), "opencv")}
                if step.get("keep_ratio", True):
                    unimplemented = lacking("letterbox", "stretch", "keep_ratio")
                elif method not in _METHODS:
                    unimplemented = lacking("resize", "opencv", f"the interp {clipped(repr(method))}")
            case {"type": "NormalizeImage"}:
                params |= _levels(step)
            case {"type": "Permute"} if not step.get("to_bgr"):
                pass
            case {"type": "PadStride", "stride": stride} if "input_size" in params:
                if stride > 0 and np.any(np.remainder(params["input_size"], stride)):
                    unimplemented = lacking("letterbox", "stretch", "padding")
            case {"type": "Pad", "size": size} if "input_size" in params:
                if size != params["input_size"]:
                    unimplemented = lacking("letterbox", "stretch", "padding")
            case _:
                raise UnimplementedError(f"the step {clipped(repr(step['type']))} is not implemented")
    if "input_size" not in params:
        raise UnimplementedError("a preparation with no Resize is not implemented")
    threshold = {"score_threshold": config["draw_threshold"]} if "draw_threshold" in config else {}
    return Evidence(source, Description(params=params | threshold), unimplemented)
