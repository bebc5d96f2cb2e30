"""What a file's metadata, and the files beside it, say of how its images are prepared and its outputs are read."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ServiceError, SetupError, clipped
from ..fields import validated
from ..graph.files import read_document
from .description import Description

CLASSIFY = "classify"
METADATA = "the file's metadata"
CONFIGURATIONS = ("config.json", "preprocessor_config.json")

_FAULTS = (
    ServiceError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    SyntaxError,
    RecursionError,
    ArithmeticError,
)
# Pillow's numbers, and timm's names.
_RESIZES = {2: "pillow_bilinear", "bilinear": "pillow_bilinear", 3: "pillow_bicubic", "bicubic": "pillow_bicubic"}


class Evidence(NamedTuple):
    source: str
    says: Description
    # Why its outputs cannot be read, unless something that counts for more names a head.
    obstacle: str | None = None
    # A description or a request, which nothing overrules.
    is_users: bool = False


def from_metadata(metadata: Mapping[str, str]) -> list[Evidence]:
    """Ultralytics' exports have it, in Python's literal syntax."""
    if "task" not in metadata or "names" not in metadata:
        return []
    task = metadata["task"]
    head = {"detect": "yolo_detect", "classify": CLASSIFY}.get(task)
    obstacle = None if head else f"Its task is {clipped(task)!r}, and predictions are made for detect and classify."
    params: dict[str, Any] = {"mean": 0, "std": 255}
    if head == CLASSIFY:
        params |= {"letterbox": "crop", "crop_fraction": 1, "resize": "pillow_bilinear"}
    try:
        if "imgsz" in metadata:
            params["input_size"] = ast.literal_eval(metadata["imgsz"])
        says = validated(Description, {"head": head, "labels": ast.literal_eval(metadata["names"]), "params": params})
    except _FAULTS:
        return [Evidence(METADATA, Description(), "The names or imgsz in its metadata cannot be read.")]
    return [Evidence(METADATA, says, obstacle)]


def from_configurations(folders: list[Path]) -> list[Evidence]:
    found = []
    for name, read in zip(CONFIGURATIONS, (_configuration, _preprocessor), strict=True):
        if path := next((folder / name for folder in folders if (folder / name).is_file()), None):
            try:
                found.append(Evidence(name, validated(Description, read(read_document(path, "configuration")))))
            except _FAULTS as error:
                raise SetupError(f"The configuration {path} cannot be used: {clipped(str(error), 200)}") from None
    return found


def _in_levels(values: Any, gain: float = 255) -> object:
    return [round(gain * each, 8) for each in values] if isinstance(values, list) else round(gain * values, 8)


def _configuration(config: Any) -> dict[str, Any]:
    """That of transformers, or of timm."""
    said: dict[str, Any] = {"labels": config.get("id2label") or config.get("label_names")}
    if config.get("model_type") in ("detr", "table-transformer"):
        said["head"] = "detr_detect"
    elif any(name.endswith("ForImageClassification") for name in config.get("architectures") or ()):
        said["head"] = CLASSIFY
        if config.get("problem_type") == "multi_label_classification":
            said["params"] = {"activation": "sigmoid"}
    elif timm := config.get("pretrained_cfg"):
        said["head"] = CLASSIFY
        said["params"] = {
            "input_size": timm["input_size"][1:],
            "mean": _in_levels(timm["mean"]),
            "std": _in_levels(timm["std"]),
            "resize": _RESIZES[timm.get("interpolation", "bilinear")],
            "letterbox": "stretch" if timm.get("crop_mode") == "squash" else "crop",
            "crop_fraction": min(timm.get("crop_pct") or 0.875, 1),
        }
    return said


def _preprocessor(config: Any) -> dict[str, Any]:
    """That of transformers."""
    gain = 1 / config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    params: dict[str, Any] = {"mean": 0, "std": gain}
    if config.get("do_normalize", True) and "image_mean" in config:
        params = {"mean": _in_levels(config["image_mean"], gain), "std": _in_levels(config["image_std"], gain)}
    if "resample" in config:
        params["resize"] = _RESIZES[config["resample"]]
    size, crop = config.get("size"), config.get("crop_size") if config.get("do_center_crop") else None
    side = size.get("shortest_edge", size.get("height")) if isinstance(size, dict) else size
    if crop:
        sides = [crop["height"], crop["width"]] if isinstance(crop, dict) else [crop, crop]
        params |= {"input_size": sides, "letterbox": "crop", "crop_fraction": min(min(sides) / side, 1)}
    elif "crop_pct" in config and side and side < 384:
        # From that size up, the processor that has this key does not crop.
        params |= {"input_size": side, "letterbox": "crop", "crop_fraction": config["crop_pct"]}
    elif side:
        params |= {
            "input_size": [size["height"], size["width"]] if isinstance(size, dict) and "width" in size else side,
            "letterbox": "stretch",
        }
    return {"params": params}
