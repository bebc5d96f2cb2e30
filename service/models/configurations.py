"""The files that transformers and timm keep beside a model."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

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
    lines = {
        "head": "`head: PIPELINE`",
        "mean": "`params: {mean: MEAN, std: DEVIATION}`, with the rest of its preparation,",
    }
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
    """That of transformers. Some of its processors read the same keys in ways of their own."""
    if not isinstance(config, dict):
        raise TypeError("it is not a JSON object")
    kind = str(config.get("image_processor_type") or config.get("feature_extractor_type")).lower()
    return {"params": _levels(config, kind) | _sizes(config, kind) | {"resize": config.get("resample")}}


def _levels(config: dict[str, Any], kind: str) -> dict[str, Any]:
    gain = 1 / config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    mean, deviation = np.zeros(3), np.ones(3)
    if config.get("do_normalize", not kind.startswith("mobilevit")) and "image_mean" in config:
        mean, deviation = mean + config["image_mean"], deviation * config["image_std"]
    if config.get("include_top"):
        deviation = deviation * config["image_std"]
    mean += bool(config.get("rescale_offset"))
    order = {"channel_order": "bgr"} if config.get("do_flip_channel_order") else {}
    return {"mean": _in_levels(mean.tolist(), gain), "std": _in_levels(deviation.tolist(), gain), **order}


def _sides(size: Any) -> list[int]:
    if not isinstance(size, dict):
        return [size, size]
    return [size["height"], size["width"]] if "width" in size else [size["shortest_edge"]] * 2


def _sizes(config: dict[str, Any], kind: str) -> dict[str, Any]:
    size, crop = config.get("size"), config.get("crop_size") if config.get("do_center_crop") else None
    if not size or (isinstance(size, dict) and not size.keys() & {"width", "shortest_edge"}):
        return {}
    sides = _sides(size)
    is_stretched = "width" in size if isinstance(size, dict) else kind.startswith(("deit", "beit"))
    if crop:
        share = 224 / 256 if kind.startswith("levit") and not is_stretched else config.get("crop_pct") or 1
        fractions = {own / int(side / share) for own, side in zip(_sides(crop), sides, strict=True)}
        if max(fractions) > 1 or (is_stretched and len(fractions) > 1):
            raise ValueError("its crop_size does not fit evenly inside its size")
        fitting = "stretch_crop" if is_stretched else "crop"
        return {"input_size": _sides(crop), "letterbox": fitting, "crop_fraction": min(fractions)}
    if config.get("crop_pct") and sides[0] < 384:
        # From that size up, ConvNeXt's processor does not crop.
        return {"input_size": sides, "letterbox": "crop", "crop_fraction": config["crop_pct"]}
    return {"input_size": sides, "letterbox": "stretch"}
