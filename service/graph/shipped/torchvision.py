"""Heads for torchvision's whole exports, which have found their objects already, in one image."""

from .parts import IMAGE_SIZES, SORTING, Fields, example, gather, node, passed, tensor

_INPUTS = {
    "boxes": {"shape": [-1, 4], "description": "[K, 4]: corners, in the pixels of the network's input."},
    "labels": tensor(1, "[K]: classes."),
    "scores": tensor(1, "[K]."),
}
_DEFAULTS = {"score_threshold": 0.5, "max_detections": 300, "input_size": None, "letterbox": "stretch"}
_EXAMPLE = {"boxes": [[1, 1, 4, 4], [0, 0, 2, 2]], "labels": [17, 3], "scores": [0.9, 0.1]}


def _restored(name: str, places: str) -> list[Fields]:
    inputs = {"boxes": f"kept_{places}", "image_sizes": "image_sizes"}
    return [gather(f"kept_{places}", places), node(name, "restore_boxes", inputs, passed("input_size", "letterbox"))]


_NODES = [
    node(
        "kept", "nms", {"boxes": "boxes", "scores": "scores", "classes": "labels"}, SORTING | passed("score_threshold")
    ),
    gather("kept_scores", "scores"),
    gather("kept_classes", "labels"),
    *_restored("restored", "boxes"),
]
_OUTPUTS = {"boxes": "restored", "scores": "kept_scores", "classes": "kept_classes"}

PIPELINES: dict[str, Fields] = {
    "torchvision_detect": {
        "summary": "Boxes from a whole export of Faster R-CNN, RetinaNet, FCOS or SSD.",
        "inputs": _INPUTS | IMAGE_SIZES,
        "params": _DEFAULTS,
        "nodes": _NODES,
        "outputs": _OUTPUTS,
        "example": example(_EXAMPLE),
    },
    "torchvision_segment": {
        "summary": "Boxes and masks from a whole export of Mask R-CNN, before its masks are pasted.",
        "inputs": _INPUTS | {"masks": tensor(4, "[K, 1, 28, 28]: probabilities.")} | IMAGE_SIZES,
        # `mask_size` is required: the image's height and width.
        "params": _DEFAULTS | {"mask_size": None, "mask_threshold": 0.5, "packed": False},
        "nodes": [
            *_NODES,
            gather("kept_masks", "masks"),
            node(
                "pasted",
                "paste_masks",
                {"masks": "kept_masks", "boxes": "restored"},
                passed("mask_size", "packed", activation="none", threshold="$mask_threshold"),
            ),
        ],
        "outputs": _OUTPUTS | {"masks": "pasted"},
        "example": example(_EXAMPLE | {"masks": [[[[1, 0], [1, 1]]], [[[1, 1], [1, 1]]]]}, mask_size=6),
    },
    "torchvision_pose": {
        "summary": "Boxes and keypoints from a whole export of Keypoint R-CNN.",
        "inputs": _INPUTS | {"keypoints": {"shape": [-1, -1, 3], "description": "[K, P, 3]."}} | IMAGE_SIZES,
        "params": _DEFAULTS,
        "nodes": [*_NODES, *_restored("points", "keypoints")],
        "outputs": _OUTPUTS | {"keypoints": "points"},
        "example": example(_EXAMPLE | {"keypoints": [[[2, 3, 1]], [[1, 1, 1]]]}),
    },
}
