"""Whole preparations by name, and those that a head's name implies."""

from typing import Annotated, Any

from ..fields import Model, one_of, validated
from ..graph.values import LayerGraph
from ..tasks import task_with_head
from .tracing import input_arithmetic

IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
CLIP = {"mean": [122.7709383, 116.7460125, 104.09373615], "std": [68.5005327, 66.6321579, 70.32316305]}
_PLAIN = {"letterbox": "stretch", "crop_fraction": 1, "resize": "pillow_bilinear", "channel_order": "rgb"}
PRESETS: dict[str, dict[str, Any]] = {
    "imagenet": _PLAIN | IMAGENET | {"letterbox": "crop", "crop_fraction": 0.875},
    "clip": _PLAIN | CLIP | {"letterbox": "crop", "resize": "pillow_bicubic"},
    "inception": _PLAIN | {"mean": 127.5, "std": 127.5},
    "caffe": _PLAIN | {"mean": [103.939, 116.779, 123.68], "std": 1, "channel_order": "bgr", "resize": "opencv"},
    "unit": _PLAIN | {"mean": 0, "std": 255},
    "raw": _PLAIN | {"mean": 0, "std": 1},
}
USUAL_CLASSIFIER_SIDE = 224
DETR = (
    _PLAIN
    | IMAGENET
    | {
        "input_size": 800,
        "resize": "torchvision_bilinear",
        "sizing": {"mode": "cover", "size": [800, 800], "longest_side": 1333},
    }
)


class _Named(Model):
    preset: Annotated[str, one_of("preset", tuple(PRESETS))]


def preset_named(name: object) -> dict[str, Any]:
    return PRESETS[validated(_Named, {"preset": name}, "params").preset]


def preset_for_own_scaling(graph: LayerGraph) -> str | None:
    """If a network scales its pixels itself, the one that it seems to expect."""
    gain, offset = input_arithmetic(graph)
    return "raw" if abs(gain) < 0.1 or abs(offset) > 50 else "unit" if abs(gain) > 1.5 or offset else None


def usual_params(head: str | None) -> dict[str, Any]:
    """A classifier has no usual mean and deviation. These are the rest, for one whose source states only those."""
    if task_with_head(head):
        rest = {name: value for name, value in PRESETS["imagenet"].items() if name not in IMAGENET}
        return rest | {"input_size": USUAL_CLASSIFIER_SIDE}
    if head == "detr_detect":
        return DETR
    usual = {"input_size": 640, "mean": 0, "std": 255, "resize": "opencv"}
    if head in ("rtdetr_detect", "labelled_detect"):
        return usual | _PLAIN
    return usual | ({"std": 1, "channel_order": "bgr"} if head == "yolox_detect" else {})
