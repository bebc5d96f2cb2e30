"""The files that transformers and timm keep beside a model."""

from pathlib import Path
from typing import Any, NamedTuple

from ..errors import SetupError, clipped
from ..fields import validated
from ..graph.files import read_document
from .description import Description
from .evidence import CLASSIFY, FAULTS, Evidence, Obstacle

CONFIGURATIONS = ("config.json", "preprocessor_config.json")

# Pillow's numbers, and timm's names.
_RESIZES = {2: "pillow_bilinear", "bilinear": "pillow_bilinear", 3: "pillow_bicubic", "bicubic": "pillow_bicubic"}
IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
_FAMILIES: dict[str, dict[str, Any]] = {
    **{name: {"head": "detr_detect"} for name in ("detr", "table-transformer", "yolos")},
    **{name: {"head": "rtdetr_detect"} for name in ("rt_detr", "rt_detr_v2", "d_fine")},
    **{
        name: {"head": "rtdetr_detect", "params": IMAGENET}
        for name in ("conditional_detr", "deformable_detr", "dab-detr", "rf_detr", "lw_detr")
    },
}


class Configurations(NamedTuple):
    model: Evidence | None = None
    preprocessor: Evidence | None = None


def read_configurations(folders: list[Path]) -> Configurations:
    """They may be another model's, so what is wrong with them only stands in the way of predictions."""
    found: list[Evidence | None] = []
    lines = {"head": "`head: PIPELINE`", "mean": "`params: {mean: MEAN, std: DEVIATION}`"}
    for name, read, key in zip(CONFIGURATIONS, (_configuration, _preprocessor), lines, strict=True):
        path = next((folder / name for folder in folders if (folder / name).is_file()), None)
        try:
            found.append(_with_resize(name, read(read_document(path, "configuration"))) if path else None)
        except (*FAULTS, SetupError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error).replace(str(path), name)
            cause = f"The {name} beside it cannot be used: {clipped(fault, 200).rstrip('.')}."
            found.append(Evidence(name, Description(), Obstacle(key, cause, lines[key])))
    return Configurations(*found)


def _with_resize(name: str, said: dict[str, Any]) -> Evidence:
    params, obstacle = dict(said.get("params", {})), None
    if (method := params.pop("resize", None)) in _RESIZES:
        params["resize"] = _RESIZES[method]
    elif method is not None:
        cause = f"The {name} beside it asks to resample by {clipped(repr(method))}, and not bilinearly or bicubically."
        obstacle = Obstacle("resize", cause, "`params: {resize: pillow_bicubic}`, if that is near enough,")
    return Evidence(name, validated(Description, said | {"params": params}), obstacle)


def _in_levels(values: Any, gain: float = 255) -> object:
    return [round(gain * each, 8) for each in values] if isinstance(values, list) else round(gain * values, 8)


def _configuration(config: Any) -> dict[str, Any]:
    """That of transformers, or of timm."""
    if not isinstance(config, dict):
        raise TypeError("it is not a JSON object")
    said: dict[str, Any] = {"labels": config.get("id2label") or config.get("label_names")}
    if config.get("model_type") in _FAMILIES:
        said |= _FAMILIES[config["model_type"]]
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
            "resize": timm.get("interpolation", "bilinear"),
            "letterbox": "stretch" if timm.get("crop_mode") == "squash" else "crop",
            "crop_fraction": min(timm.get("crop_pct") or 0.875, 1),
        }
    return said


def _preprocessor(config: Any) -> dict[str, Any]:
    """That of transformers."""
    if not isinstance(config, dict):
        raise TypeError("it is not a JSON object")
    gain = 1 / config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    params: dict[str, Any] = {"mean": 0, "std": gain}
    if config.get("do_normalize", True) and "image_mean" in config:
        params = {"mean": _in_levels(config["image_mean"], gain), "std": _in_levels(config["image_std"], gain)}
    params["resize"] = config.get("resample")
    if config.get("do_flip_channel_order"):
        params["channel_order"] = "bgr"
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
