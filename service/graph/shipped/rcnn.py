"""The stages of Faster R-CNN and Mask R-CNN, as torchvision has them."""

from .parts import (
    DETECTIONS,
    SPLIT_DEFAULTS,
    STORAGE,
    SUPPRESSION,
    Fields,
    decode,
    example,
    gather,
    keep,
    levels,
    node,
    optional,
    passed,
    quantisation,
    restore,
    select,
    tensor,
    unquantised,
)

_OBJECTNESS = levels("objectness", "[B, anchors, H, W] logits, the finest level first.", range(5))
_DELTAS = levels("deltas", "[B, anchors * 4, H, W].", range(5))
_MAPS = levels("p", "The feature maps, best kept on the device.", range(2, 6))
_INPUT_SIZES = {"input_sizes": optional("[B, 2]: each resized image, before padding, which boxes are clipped to.")}

_DETECTION_DEFAULTS: Fields = {"score_threshold": 0.05, "iou_threshold": 0.5, "max_detections": 100}
# `max_candidates` is for the whole batch.
_REFINEMENT_DEFAULTS: Fields = {"weights": [10, 10, 5, 5], "max_candidates": 100000}
_PROPOSAL_DEFAULTS: Fields = {
    "anchors_per_cell": 3,
    "anchor_sizes": [
        [46, 22, 32, 32, 22, 46],
        [90, 46, 64, 64, 46, 90],
        [182, 90, 128, 128, 90, 182],
        [362, 182, 256, 256, 182, 362],
        [724, 362, 512, 512, 362, 724],
    ],
    "pool_size": 7,
}

# `top_k` anchors of each level go on to suppression.
_BEST_ANCHORS = passed("anchors_per_cell", "top_k", per_level=True)
_ANCHOR_DELTAS = passed("anchors_per_cell", "anchor_sizes", "input_size", encoding="deltas")
_CLASS_SCORES = passed("score_threshold", "max_candidates", activation="softmax", background="first", multi_label=True)
_CLASS_DELTAS = passed("weights", encoding="deltas")


def _clip(name: str, boxes: str, **inputs: str) -> Fields:
    return node(name, "restore_boxes", {"boxes": boxes, **inputs}, passed("input_size", clip="always"))


def _suppress_by_level(name: str, boxes: str, anchors: str, params: Fields) -> Fields:
    rows = {"scores": f"{anchors}.scores", "classes": f"{anchors}.levels", "batch_indices": f"{anchors}.batch_indices"}
    return node(name, "nms", {"boxes": boxes} | rows, params)


def _features(boxes: str, images: str, prefix: str, params: Fields) -> Fields:
    inputs = {"boxes": boxes, "batch_indices": images} | {name: prefix + name for name in _MAPS}
    return node("features", "pyramid_roi_align", inputs, params)


PIPELINES: dict[str, Fields] = {
    "rcnn_proposals": {
        "summary": "Faster R-CNN's proposals, and their features from the pyramid.",
        "inputs": _OBJECTNESS | _DELTAS | _MAPS | _INPUT_SIZES,
        # `input_size` is required: the height and width of the padded batch.
        "params": {"input_size": None, "top_k": 1000, "iou_threshold": 0.7, "max_detections": 1000, "min_size": 0.001}
        | {**_PROPOSAL_DEFAULTS, "convention": "torchvision", "layout": "nchw", **unquantised("box_", "score_")},
        "nodes": [
            select([*_OBJECTNESS], passed("layout") | quantisation("score_") | _BEST_ANCHORS),
            decode([*_DELTAS], passed("layout") | quantisation("box_") | _ANCHOR_DELTAS),
            _clip("clipped", "decoded.boxes", batch_indices="candidates.batch_indices", input_sizes="input_sizes"),
            _suppress_by_level("kept", "clipped", "candidates", passed("iou_threshold", "max_detections", "min_size")),
            gather("kept_boxes", "clipped"),
            gather("kept_scores", "candidates.scores"),
            gather("kept_images", "candidates.batch_indices"),
            _features("kept_boxes", "kept_images", "", passed("pool_size", "convention", "layout")),
        ],
        "outputs": {
            "boxes": "kept_boxes",
            "scores": "kept_scores",
            "batch_indices": "kept_images",
            "features": "features",
        },
        "example": {
            "inputs": {
                "objectness0": [[[[1, -1], [0, 2]]]],
                "deltas0": {"dtype": "float32", "shape": [1, 4, 2, 2], "data": [0] * 16},
                "p2": [[[[1, 2], [3, 4]]]],
            },
            "params": {
                "input_size": 8,
                "anchors_per_cell": 1,
                "anchor_sizes": [[8, 8]],
                "max_detections": 2,
                "pool_size": 1,
            },
        },
    },
    "rcnn_detect": {
        "summary": "Faster R-CNN's detections: each proposal refined for each class.",
        "inputs": {
            "logits": tensor(2, "[R, 1 + classes], the background first."),
            "deltas": tensor(2, "[R, 4 * (1 + classes)]."),
            "proposals": {"description": "[R, 4]: the boxes from rcnn_proposals."},
            "batch_indices": {"description": "[R], from rcnn_proposals too."},
            **_INPUT_SIZES,
            "image_sizes": optional("[B, 2]: the original heights and widths, to scale the boxes to."),
        },
        # `input_size` is required without `input_sizes`.
        "params": _DETECTION_DEFAULTS
        | {"input_size": None, "letterbox": "stretch", "class_agnostic": False, "min_size": 0.01}
        | {**_REFINEMENT_DEFAULTS, **SPLIT_DEFAULTS},
        "nodes": [
            select(["logits"], _CLASS_SCORES | quantisation("score_") | passed("strict")),
            decode(["deltas"], _CLASS_DELTAS | quantisation("box_"), classes="candidates.classes", anchors="proposals"),
            gather("images", "batch_indices", "candidates.indices"),
            _clip("clipped", "decoded.boxes", batch_indices="images", input_sizes="input_sizes"),
            *keep(SUPPRESSION | passed("min_size"), boxes="clipped", images="images"),
            restore(input_sizes="input_sizes"),
        ],
        "outputs": DETECTIONS | {"rois": "kept_boxes"},
        "example": example(
            {
                "logits": [[0, 3]],
                "deltas": [[0, 0, 0, 0, 1, 0, 0.5, 0]],
                "proposals": [[10, 10, 50, 30]],
                "batch_indices": [0],
            },
            input_size=100,
        ),
    },
    "rcnn_masks": {
        "summary": "Mask R-CNN's masks, pasted into the image.",
        "inputs": {
            "logits": tensor(4, "[K, 1 + classes, 28, 28], from the mask head."),
            "boxes": {"description": "[K, 4], from rcnn_detect."},
            "classes": optional("[K], from rcnn_detect."),
        },
        # `mask_size` is required: the image's height and width.
        "params": {"mask_size": None, "mask_threshold": 0.5, "activation": "sigmoid", "packed": False, "layout": "nchw"}
        | unquantised(""),
        "nodes": [
            node(
                "masks",
                "paste_masks",
                {"masks": "logits", "boxes": "boxes", "classes": "classes"},
                STORAGE | passed("mask_size", "activation", "packed", threshold="$mask_threshold"),
            )
        ],
        "outputs": {"masks": "masks"},
        "example": example({"logits": [[[[5, -5], [5, 5]]]], "boxes": [[1, 1, 4, 4]]}, mask_size=6),
    },
    "faster_rcnn": {
        "summary": "All of torchvision's Faster R-CNN, from pixels to boxes, around its two networks.",
        "inputs": {
            "image": {"dtype": "uint8", "description": "[H, W, 3], or a batch."},
            "image_sizes": optional("[B, 2]: the heights and widths that the boxes are scaled to."),
        },
        # Both models are required. `backbone` goes from `images` to p2 to p5, objectness0 to objectness4 and deltas0
        # to deltas4; `box_head` from `features` to `logits` and `deltas`. `input_size` is in multiples of 32.
        "params": {"backbone": None, "box_head": None, **_DETECTION_DEFAULTS, "input_size": 800}
        | {"image_format": "rgb", "mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
        | {"top_k": 1000, "proposal_iou_threshold": 0.7, "max_proposals": 1000}
        | {**_PROPOSAL_DEFAULTS, **_REFINEMENT_DEFAULTS},
        "nodes": [
            node(
                "prepared",
                "prepare_image",
                {"image": "image"},
                passed("input_size", "image_format", "mean", "std", letterbox="stretch"),
            ),
            {"name": "pyramid", "model": "$backbone", "inputs": {"images": "prepared"}},
            node("anchors", "select", {"data": [f"pyramid.{name}" for name in _OBJECTNESS]}, _BEST_ANCHORS),
            node(
                "rough",
                "decode_boxes",
                {"data": [f"pyramid.{name}" for name in _DELTAS], "indices": "anchors.indices"},
                _ANCHOR_DELTAS,
            ),
            _clip("inside", "rough.boxes"),
            _suppress_by_level(
                "chosen",
                "inside",
                "anchors",
                {"iou_threshold": "$proposal_iou_threshold", "max_detections": "$max_proposals", "min_size": 0.001},
            ),
            gather("proposals", "inside", "chosen"),
            gather("proposal_images", "anchors.batch_indices", "chosen"),
            _features("proposals", "proposal_images", "pyramid.", passed("pool_size", convention="torchvision")),
            {"name": "refined", "model": "$box_head", "inputs": {"features": "features"}},
            node("all_logits", "pad_rows", {"data": "refined.logits"}),
            node("all_deltas", "pad_rows", {"data": "refined.deltas"}),
            node("all_proposals", "pad_rows", {"data": "proposals"}),
            select(["all_logits"], _CLASS_SCORES),
            decode(["all_deltas"], _CLASS_DELTAS, classes="candidates.classes", anchors="all_proposals"),
            gather("images", "proposal_images", "candidates.indices"),
            _clip("clipped", "decoded.boxes"),
            *keep(passed("iou_threshold", "max_detections", min_size=0.01), boxes="clipped", images="images"),
            restore({"letterbox": "stretch"}),
        ],
        "outputs": DETECTIONS,
    },
}
