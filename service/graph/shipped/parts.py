"""What detectors' heads share: select candidates, decode their boxes, suppress, keep the rest, undo the letterbox.

The parts find each other by the names of their nodes: `candidates`, `decoded`, `kept`, `kept_boxes` and so on.
"""

from typing import Any

Fields = dict[str, Any]


def node(name: str, primitive: str, inputs: Fields, params: Fields | None = None) -> Fields:
    return {"name": name, "primitive": primitive, "inputs": inputs} | ({"params": params} if params else {})


def passed(*names: str, **others: object) -> Fields:
    """A node's parameters: the pipeline's own of these names, and then the others."""
    return {name: f"${name}" for name in names} | others


def tensor(rank: int, description: str) -> Fields:
    return {"shape": [-1] * rank, "description": description}


def optional(description: str) -> Fields:
    return {"optional": True, "description": description}


def levels(name: str, description: str, numbers: range = range(4)) -> Fields:
    """An input for each level of a pyramid, of which only the first is required."""
    first, *others = (f"{name}{number}" for number in numbers)
    return {first: {"description": description}} | {other: {"optional": True} for other in others}


def example(inputs: Fields, **params: object) -> Fields:
    return {"inputs": inputs} | ({"params": params} if params else {})


def unquantised(*prefixes: str) -> Fields:
    """The defaults of the parameters that `quantisation` reads."""
    return {prefix + name: value for prefix in prefixes for name, value in (("scale", None), ("zero_point", 0))}


def quantisation(prefix: str) -> Fields:
    return {"scale": f"${prefix}scale", "zero_point": f"${prefix}zero_point"}


IMAGE_SIZES = {"image_sizes": optional("[B, 2]: heights and widths, to undo the letterbox and clip.")}
UNCLIPPED_IMAGE_SIZES = {"image_sizes": optional("[B, 2]: heights and widths, to undo the letterbox.")}

# The defaults with which heads begin, with suppression and without.
SUPPRESSING_DEFAULTS: Fields = {
    "score_threshold": 0.25,
    "iou_threshold": 0.45,
    "max_detections": 300,
    "input_size": 640,
    "letterbox": "center",
    "class_agnostic": False,
    "multi_label": False,
    "max_candidates": 30000,
}
SORTING_DEFAULTS: Fields = {"score_threshold": 0.25, "max_detections": 300, "input_size": 640, "letterbox": "center"}
# Those with which they end, where boxes and scores share a tensor and where they do not.
STRICT: Fields = {"strict": True}
JOINT_DEFAULTS = unquantised("") | STRICT
SPLIT_DEFAULTS = unquantised("box_", "score_") | STRICT

# Parameters of nodes.
STORAGE = passed("layout", "scale", "zero_point")
THRESHOLD = passed("score_threshold", "strict")
CLASS_THRESHOLD = THRESHOLD | passed("multi_label", "max_candidates")
BOX_UNITS = passed("normalized", "input_size")
BOX_FORM = BOX_UNITS | passed("encoding", "order")
SUPPRESSION = passed("iou_threshold", "max_detections", "class_agnostic")
# No overlap is above 1, so this only sorts and cuts.
SORTING = passed("max_detections", iou_threshold=1)

DETECTIONS = {"boxes": "restored", "scores": "kept_scores", "classes": "kept_classes", "batch_indices": "kept_images"}


def select(data: list[str], params: Fields) -> Fields:
    return node("candidates", "select", {"data": data}, params)


def decode(data: list[str], params: Fields, **inputs: str) -> Fields:
    return node("decoded", "decode_boxes", {"data": data, "indices": "candidates.indices", **inputs}, params)


def channels(name: str, data: str, params: Fields, indices: str = "candidates.indices") -> Fields:
    return node(name, "gather_channels", {"data": [data], "indices": indices}, params)


def integers(name: str, data: str) -> Fields:
    return node(name, "cast", {"data": data}, {"dtype": "int64"})


def gather(name: str, data: str, indices: str = "kept") -> Fields:
    return node(name, "gather", {"data": data, "indices": indices})


def keep(
    params: Fields,
    boxes: str = "decoded.boxes",
    classes: str = "candidates.classes",
    images: str = "candidates.batch_indices",
    **inputs: str,
) -> list[Fields]:
    """Suppresses, and gathers the rows that are left."""
    scores = "candidates.scores"
    rows = {"boxes": boxes, "scores": scores, "classes": classes, "batch_indices": images, **inputs}
    return [
        node("kept", "nms", rows, params),
        gather("kept_boxes", boxes),
        gather("kept_scores", scores),
        gather("kept_classes", classes),
        gather("kept_images", images),
    ]


def restore(params: Fields | None = None, name: str = "restored", boxes: str = "kept_boxes", **inputs: str) -> Fields:
    rows = {"boxes": boxes, "batch_indices": "kept_images", "image_sizes": "image_sizes", **inputs}
    return node(name, "restore_boxes", rows, passed("input_size", "letterbox") | (params or {}))


def detect(scores: list[str], score_params: Fields, boxes: list[str], box_params: Fields) -> list[Fields]:
    """A whole head that gives `DETECTIONS`, and nothing more."""
    return [select(scores, CLASS_THRESHOLD | score_params), decode(boxes, box_params), *keep(SUPPRESSION), restore()]
