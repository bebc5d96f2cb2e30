"""The image processors of transformers: each class's defaults, and what it makes of its configuration's keys."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import clipped
from ..tensor import Array

Settings = dict[str, Any]

_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_PADDLE = {name: values[::-1] for name, values in _IMAGENET.items()}
_CLIP = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
_NEAREST, _LANCZOS, _BILINEAR, _BICUBIC = range(4)
_ANTIALIASED = {
    _NEAREST: "nearest",
    _BILINEAR: "torchvision_bilinear",
    _BICUBIC: "torchvision_bicubic",
    _LANCZOS: "torchvision_lanczos",
}
# The keys that every class takes.
_COMMON: Settings = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize", "default_to_square"), True),
    **dict.fromkeys(
        ("size", "crop_size", "pad_size", "do_center_crop", "do_pad", "resample", "image_mean", "image_std")
    ),
    "rescale_factor": 1 / 255,
}
# These change no pixel of an RGB photograph. Some are for annotations, and some were for earlier releases.
_HARMLESS = {
    *("image_processor_type", "feature_extractor_type", "processor_class", "_processor_class", "_valid_processor_keys"),
    *("transformers_version", "do_convert_rgb", "data_format", "input_data_format", "device", "return_tensors"),
    *("disable_grouping", "image_seq_length", "format", "do_convert_annotations", "return_segmentation_masks"),
    *("do_reduce_labels", "reduce_labels"),
}


class UnimplementedError(ValueError):
    """A configuration is valid, but asks for something that is not done here."""


def _size(settings: Settings, key: str = "size") -> dict[str, int]:
    size = settings[key]
    if isinstance(size, list):
        return {"height": size[0], "width": size[1]}
    if isinstance(size, dict):
        return {name: side for name, side in size.items() if side is not None}
    if not isinstance(size, int):
        raise ValueError(f"its {key} is {clipped(repr(size))}")
    is_square = key != "size" or settings["default_to_square"]
    return {"height": size, "width": size} if is_square else {"shortest_edge": size}


def _sides(settings: Settings, key: str) -> list[int]:
    if (size := _size(settings, key)).keys() != {"height", "width"}:
        raise UnimplementedError(f"its {key} has {clipped(', '.join(size))}, and not height and width")
    return [size["height"], size["width"]]


def _resizing(settings: Settings) -> Settings:
    match (size := _size(settings)), len(size):
        case {"height": height, "width": width}, 2:
            return {"mode": "stretch", "size": [height, width]}
        case {"shortest_edge": side}, 1:
            return {"mode": "cover", "size": [side, side]}
        case {"shortest_edge": side, "longest_edge": longest}, 2:
            return {"mode": "cover", "size": [side, side], "longest_side": longest}
        case {"max_height": height, "max_width": width}, 2:
            return {"mode": "within", "size": [height, width]}
    raise UnimplementedError(f"a size with {clipped(', '.join(size))} is not implemented")


def _shortest_edge(settings: Settings) -> int:
    if "shortest_edge" not in (size := _size(settings)):
        raise ValueError("its size has no shortest_edge")
    return size["shortest_edge"]


def _covering(side: float) -> Settings:
    return {"mode": "cover", "size": [int(side)] * 2}


def _convnext(settings: Settings) -> Settings:
    if (side := _shortest_edge(settings)) >= 384:
        return {"mode": "stretch", "size": [side, side]}
    return _covering(side / settings["crop_pct"]) | {"crop": [side, side]}


def _levit(settings: Settings) -> Settings:
    side = _size(settings).get("shortest_edge")
    return _resizing(settings) if side is None else _covering(256 / 224 * side)


def _poolformer(settings: Settings) -> Settings:
    if (share := settings["crop_pct"]) is None:
        return _resizing(settings)
    sides = [_shortest_edge(settings)] * 2 if "shortest_edge" in _size(settings) else _sides(settings, "size")
    return {"mode": "cover" if sides[0] == sides[1] else "stretch", "size": [int(side / share) for side in sides]}


def _textnet(settings: Settings) -> Settings:
    return _covering(_shortest_edge(settings)) | {"multiple": settings["size_divisor"]}


def _lcnet(settings: Settings) -> Settings:
    if settings["resize_short"] is None:
        return _resizing(settings)
    return _covering(settings["resize_short"]) | {"multiple": settings["size_divisor"] or 1, "rounding": "paddle"}


def _text_detector(settings: Settings) -> Settings:
    side = settings["limit_side_len"]
    if settings["limit_type"] != "max" or side > (settings["max_side_limit"] or side):
        raise UnimplementedError("only the limit_type max is implemented, with a limit_side_len up to max_side_limit")
    return {"mode": "shrink", "size": [side, side], "multiple": 32, "rounding": "paddle"}


def _detr(settings: Settings) -> Settings:
    if isinstance(side := settings["size"], int):
        settings = settings | {"size": {"shortest_edge": side, "longest_edge": settings["max_size"]}}
    return _resizing(settings)


def _yolos(settings: Settings) -> Settings:
    resizing = _detr(settings)
    return resizing | ({"multiple": 16, "rounding": "yolos"} if "longest_side" in resizing else {})


def _dpt(settings: Settings) -> Settings:
    mode = "closest" if settings["keep_aspect_ratio"] else "stretch"
    multiple = settings["ensure_multiple_of"]
    return {"mode": mode, "size": _sides(settings, "size"), "multiple": multiple, "rounding": "dpt"}


def _swin2sr(settings: Settings, said: Settings) -> Settings:
    """It resizes nothing, and pads even a side that is a multiple already."""
    divisor = said.get("size_divisor") or said.get("pad_size") or settings["size_divisor"]
    return {"multiple": divisor, "min_padding": 1} if settings["do_pad"] else {}


class Processor(NamedTuple):
    # Every key that it takes besides the common ones is here.
    defaults: Settings
    resizing: Callable[[Settings], Settings] = _resizing
    # The common steps that it leaves out, whatever its configuration says.
    skips: tuple[str, ...] = ()
    resizes: Mapping[int, str] = _ANTIALIASED
    is_bgr: bool = False


def _usual(size: object, resample: int, levels: Settings, crop: int | None = None, **others: object) -> Settings:
    cropping = {"do_center_crop": True, "crop_size": crop} if crop else {}
    return {"size": size, "resample": resample, **levels, **cropping, **others}


_BY_SHORTEST = {"default_to_square": False}
_UNPADDED, _UNCROPPED = ("do_pad",), ("do_center_crop",)
_SQUARE = {"height": 224, "width": 224}
_LIKE_CLIP = _usual(224, _BICUBIC, _CLIP, 224, **_BY_SHORTEST)
_MOBILENET = _usual(256, _BILINEAR, _HALVES, 224, **_BY_SHORTEST)
_DETR_SIZE = {"shortest_edge": 800, "longest_edge": 1333}
_DETR = Processor(
    _usual(_DETR_SIZE, _BILINEAR, _IMAGENET, do_pad=True, max_size=1333, pad_and_return_pixel_mask=True),
    _detr,
    _UNCROPPED,
)
_LAYOUT = Processor(
    _usual(800, _BICUBIC, {"image_mean": 0, "image_std": 1}),
    resizes={_BILINEAR: "linear", _BICUBIC: "cubic_uint8"},
)
_PAN_AND_SCAN = ("do_pan_and_scan", "pan_and_scan_min_crop_size", "pan_and_scan_max_num_crops")

# By their names without `ImageProcessor`.
PROCESSORS = {
    "Beit": Processor(_usual(224, _BICUBIC, _HALVES, crop_size=224), skips=_UNPADDED),
    "Bit": Processor(_LIKE_CLIP),
    "Blip": Processor(_usual(384, _BICUBIC, _CLIP)),
    "ChineseCLIP": Processor(_LIKE_CLIP),
    "CLIP": Processor(_LIKE_CLIP | {"use_square_size": False}),
    "ConvNext": Processor(_usual(384, _BICUBIC, _HALVES, crop_pct=0.875, **_BY_SHORTEST), _convnext, _UNPADDED),
    "DeiT": Processor(_usual(256, _BICUBIC, _HALVES, 224)),
    "DPT": Processor(
        _usual(384, _BICUBIC, _HALVES, keep_aspect_ratio=False, ensure_multiple_of=1, size_divisor=None), _dpt
    ),
    "EfficientNet": Processor(
        _usual(346, _BICUBIC, _HALVES, crop_size=289, rescale_offset=False, include_top=True), skips=_UNPADDED
    ),
    "Gemma3": Processor(
        _usual(224, _BILINEAR, _HALVES, **dict.fromkeys((*_PAN_AND_SCAN, "pan_and_scan_min_ratio_to_activate"))),
        skips=(*_UNPADDED, *_UNCROPPED),
    ),
    "Levit": Processor(_usual(224, _BICUBIC, _IMAGENET, 224, **_BY_SHORTEST), _levit),
    "MobileNetV1": Processor(_MOBILENET),
    "MobileNetV2": Processor(_MOBILENET, skips=_UNPADDED),
    # The published files have do_flip_channels, which the class has never read.
    "MobileViT": Processor(
        _usual(224, _BICUBIC, _HALVES, 256, do_flip_channel_order=True, do_flip_channels=True, **_BY_SHORTEST),
        skips=(*_UNPADDED, "do_normalize"),
    ),
    "Perceiver": Processor(_usual(224, _BICUBIC, _IMAGENET, 256), skips=_UNPADDED),
    "PoolFormer": Processor(_usual(224, _BICUBIC, _IMAGENET, 224, crop_pct=0.9, **_BY_SHORTEST), _poolformer),
    "PPLCNet": Processor(
        _usual(256, _BILINEAR, _PADDLE, 224, resize_short=256, size_divisor=1), _lcnet, _UNPADDED, is_bgr=True
    ),
    "Pvt": Processor(_usual(224, _BICUBIC, _IMAGENET)),
    "Segformer": Processor(_usual(512, _BILINEAR, _IMAGENET), skips=(*_UNPADDED, *_UNCROPPED)),
    "Siglip": Processor(_usual(_SQUARE, _BICUBIC, _HALVES, **_BY_SHORTEST)),
    "Swin2SR": Processor({"do_pad": True, "size_divisor": 8}, skips=("do_resize", "do_normalize", *_UNCROPPED)),
    "TextNet": Processor(
        _usual(640, _BILINEAR, _IMAGENET, crop_size=224, size_divisor=32, **_BY_SHORTEST), _textnet, _UNPADDED
    ),
    "ViT": Processor(_usual(224, _BILINEAR, _HALVES)),
    **dict.fromkeys(("Detr", "ConditionalDetr", "DeformableDetr"), _DETR),
    "RfDetr": _DETR._replace(resizes={_BILINEAR: "linear"}),
    "RTDetr": Processor(
        _usual({"height": 640, "width": 640}, _BILINEAR, _IMAGENET, do_normalize=False, **_BY_SHORTEST),
        skips=_UNCROPPED,
    ),
    "Yolos": _DETR._replace(resizing=_yolos),
    **dict.fromkeys(("PPDocLayoutV2", "PPDocLayoutV3"), _LAYOUT),
    "PPDocLayoutV4": _LAYOUT._replace(resizes={_BILINEAR: "linear", _BICUBIC: "cubic"}),
    "PPOCRV5ServerDet": Processor(
        _usual(960, _BILINEAR, _PADDLE, limit_side_len=960, limit_type="max", max_side_limit=4000),
        _text_detector,
        (*_UNPADDED, *_UNCROPPED),
        {_BILINEAR: "torchvision_bilinear"},
        is_bgr=True,
    ),
}
# For a configuration that names no class: the one that goes with each `model_type`.
_MODEL_TYPES = {
    **{name.lower(): name for name in PROCESSORS},
    **dict.fromkeys(("convnextv2", "cvt", "regnet", "resnet"), "ConvNext"),
    **dict.fromkeys(("dinat", "ijepa", "swiftformer", "swin", "swinv2", "vitmsn"), "ViT"),
    **dict.fromkeys(("dinov2", "focalnet", "hiera"), "Bit"),
    "data2vecvision": "Beit",
    "deimv2": "RTDetr",
    "depthanything": "DPT",
    "lwdetr": "DeformableDetr",
    "metaclip2": "CLIP",
    "mobilevitv2": "MobileViT",
    "pvtv2": "Pvt",
    "shieldgemma2": "Gemma3",
    "tabletransformer": "Detr",
    "upernet": "Segformer",
    **dict.fromkeys(("ppocrv5mobiledet", "ppocrv6mediumdet", "ppocrv6smalldet"), "PPOCRV5ServerDet"),
}


def _class_of(said: Settings, model: Settings) -> str | None:
    if "auto_map" in said:
        raise UnimplementedError("its auto_map names code of its own")
    named = said.get("image_processor_type") or said.get("feature_extractor_type") or model.get("image_processor_type")
    if named is None:
        return _MODEL_TYPES.get(str(model.get("model_type")).replace("_", "").replace("-", ""))
    name: str = named.removesuffix("Fast").removesuffix("Pil")
    if (name := name.removesuffix("ImageProcessor").removesuffix("FeatureExtractor")) not in PROCESSORS:
        raise UnimplementedError(f"the class {clipped(named)} is not implemented")
    return name


def _sizing(name: str | None, processor: Processor, settings: Settings) -> Settings:
    if settings.get("use_square_size"):
        settings = settings | {"size": _SQUARE}
    if settings.get("do_pan_and_scan"):
        raise UnimplementedError("do_pan_and_scan is not implemented")
    if name == "DPT" and settings["do_pad"]:
        raise UnimplementedError("do_pad is not implemented for DPTImageProcessor")
    sizing: Settings = processor.resizing(settings) if settings["do_resize"] else {"mode": "none"}
    if settings["do_center_crop"]:
        crop = _sides(settings, "crop_size")
        margins = [first - side for first, side in zip(sizing.get("crop", crop), crop, strict=True)]
        if name == "Perceiver":
            sizing["source_crop"] = [side / whole for side, whole in zip(_sides(settings, "size"), crop, strict=True)]
            if max(sizing["source_crop"]) > 1:
                raise UnimplementedError("a size that is larger than its crop_size is not implemented")
        elif any(margin < 0 or margin % 2 for margin in margins):
            raise UnimplementedError("a crop_size that does not lie evenly inside the first crop is not implemented")
        else:
            sizing["crop"] = crop
    if settings["do_pad"] and settings["pad_size"] is not None:
        sizing["pad"] = _sides(settings, "pad_size")
        if "crop" in sizing and _may_be_padded_to_its_crop(sizing):
            raise UnimplementedError(
                "a pad_size after a crop_size that may be larger than the image is not implemented"
            )
    return sizing


def _may_be_padded_to_its_crop(sizing: Settings) -> bool:
    if sizing["mode"] not in ("stretch", "cover") or "longest_side" in sizing:
        return True
    return any(side < kept for side, kept in zip(sizing["size"], sizing["crop"], strict=True))


def _levels(settings: Settings, is_bgr: bool) -> tuple[Array, Array]:
    """The mean and the deviation, for pixels from 0 to 255 in the output's order."""
    mean, deviation = np.zeros(1), np.ones(1)
    if settings["do_normalize"]:
        mean, deviation = (np.atleast_1d(np.array(settings[key], float)) for key in _HALVES)
    if settings.get("include_top"):
        deviation = deviation * settings["image_std"]
    if settings["do_rescale"]:
        gain = 1 / settings["rescale_factor"]
        mean, deviation = (mean + bool(settings.get("rescale_offset"))) * gain, deviation * gain
    return (mean[::-1], deviation[::-1]) if is_bgr else (mean, deviation)


def preparation_of(said: Settings, model: Settings) -> tuple[Settings, UnimplementedError | None]:
    """From a processor's configuration and its model's, with any fault that one parameter can mend."""
    name = _class_of(said, model)
    processor = PROCESSORS[name] if name else Processor({})
    if name is None:
        for key in ("size", "resample", *_HALVES):
            if said.get(key) is None or (key == "size" and not isinstance(said[key], dict)):
                raise ValueError(f"it has no image_processor_type, and so its {key} is not evident")
    for key in sorted(said.keys() - _COMMON.keys() - processor.defaults.keys() - _HARMLESS):
        kind = f"{name}ImageProcessor" if name else "it"
        raise UnimplementedError(f"the key {clipped(key)} is not implemented for {kind}")
    settings = _COMMON | processor.defaults | said | dict.fromkeys(processor.skips, False)
    if "do_pad" not in said:
        settings["do_pad"] = settings.get("pad_and_return_pixel_mask", settings["do_pad"])
    is_bgr = processor.is_bgr or bool(settings.get("do_flip_channel_order"))
    mean, deviation = (each.round(8).tolist() for each in _levels(settings, is_bgr))
    if name == "Swin2SR":
        return {"mean": mean, "std": deviation} | _swin2sr(settings, said), None
    sizing = _sizing(name, processor, settings)
    # A crop is padded with black, and `pad_size` with zeros that are normalised already.
    params = {"mean": mean, "std": deviation, "sizing": sizing, "pad_value": mean if "pad" in sizing else 0}
    params["channel_order"] = "bgr" if is_bgr else "rgb"
    if not settings["do_resize"]:
        return params | {"resize": "linear"}, None
    if (method := processor.resizes.get(settings["resample"])) is None:
        return params, UnimplementedError(f"the resample {clipped(repr(settings['resample']))} is not implemented")
    return params | {"resize": method}, None
