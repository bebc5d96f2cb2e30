"""The preparation that timm makes of a model's `pretrained_cfg`."""

import numpy as np

from ..errors import clipped
from ..tensor import Shape
from .processors import Settings, UnimplementedError

_DEFAULTS: Settings = {
    "input_size": [3, 224, 224],
    "interpolation": "bicubic",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
    "crop_pct": 0.875,
    "crop_mode": "center",
}
_MODES = {"center": "cover", "squash": "stretch", "border": "within"}


def pretrained_of(config: Settings) -> Settings | None:
    """Early files have those keys at the top."""
    return config.get("pretrained_cfg") or (config if config.keys() >= {"architecture", "input_size"} else None)


def preparation_of(config: Settings, fixed: Shape) -> tuple[Settings, UnimplementedError | None]:
    """`fixed` is the sides of the file's input. At timm's larger size for testing, it has another crop."""
    settings = _DEFAULTS | {key: value for key, value in (pretrained_of(config) or {}).items() if value}
    sides, share = settings["input_size"][1:], settings["crop_pct"]
    if (given := (config.get("model_args") or {}).get("img_size")) and settings.get("fixed_input_size"):
        sides = given if isinstance(given, list) else [given, given]
    if fixed and list(fixed) == settings.get("test_input_size", [])[1:] != sides:
        sides, share = list(fixed), settings.get("test_crop_pct", share)
    if settings["crop_mode"] not in _MODES:
        raise UnimplementedError(f"the crop_mode {clipped(repr(settings['crop_mode']))} is not implemented")
    mean, deviation = (255 * np.array(settings[key], float) for key in ("mean", "std"))
    params = {
        "mean": mean.round(8).tolist(),
        "std": deviation.round(8).tolist(),
        "sizing": {"mode": _MODES[settings["crop_mode"]], "crop": sides, "crop_fraction": share, "rounding": "timm"},
        "pad_value": np.rint(mean).tolist() if settings["crop_mode"] == "border" else 0,
    }
    if (method := settings["interpolation"]) not in ("bilinear", "bicubic"):
        return params, UnimplementedError(f"the interpolation {clipped(repr(method))} is not implemented")
    return params | {"resize": f"pillow_{method}"}, None
