"""The heads of SSD and the DETRs, and of networks that decode their own boxes."""

from .parts import (
    BOX_FORM,
    CLASS_THRESHOLD,
    DETECTIONS,
    IMAGE_SIZES,
    SORTING,
    SORTING_DEFAULTS,
    SPLIT_DEFAULTS,
    STRICT,
    SUPPRESSING_DEFAULTS,
    SUPPRESSION,
    THRESHOLD,
    UNCLIPPED_IMAGE_SIZES,
    Fields,
    channels,
    decode,
    detect,
    example,
    gather,
    integers,
    keep,
    node,
    passed,
    quantisation,
    restore,
    select,
    tensor,
)

_QUERY_DEFAULTS = SORTING_DEFAULTS | {"score_threshold": 0.5, "letterbox": "stretch"}
_SCORE_ROWS = CLASS_THRESHOLD | quantisation("score_") | passed("activation", "background", layout="nhwc")
_BOX_ROWS = quantisation("box_") | {"layout": "nhwc"}


def _queries(summary: str, logits: str, scoring: Fields, example_logits: list[list[int]]) -> Fields:
    boxes = [[0.5, 0.5, 0.25, 0.5], [0.1, 0.1, 0.1, 0.1]]
    own = {"max_candidates": 30000, "encoding": "center", "clip": "never"}
    return {
        "summary": summary,
        "inputs": {
            "logits": tensor(3, logits),
            "boxes": {
                "shape": [-1, -1, 4],
                "description": "[B, queries, 4]: centre and size, as fractions of the input.",
            },
            "image_sizes": {"description": "[B, 2]: heights and widths."},
        },
        "params": _QUERY_DEFAULTS | scoring | own | SPLIT_DEFAULTS,
        "nodes": [
            select(["logits"], _SCORE_ROWS),
            decode(["boxes"], _BOX_ROWS | passed("encoding", require_fractions="$strict")),
            *keep(SORTING),
            restore(passed("clip", normalized=True)),
        ],
        "outputs": DETECTIONS,
        "example": example({"logits": [example_logits], "boxes": [boxes], "image_sizes": [[480, 640]]}),
    }


def _finished_rows(score_column: int | str, class_column: int | str, box_params: Fields) -> list[Fields]:
    """A network's own suppression leaves a number of rows that depends on the data, and `select` needs a fixed one."""
    return [
        node("padded", "pad_rows", {"data": "rows"}),
        select(["padded"], THRESHOLD | {"first_channel": score_column, "class_count": 1}),
        decode(["padded"], box_params),
        channels("class_numbers", "padded", {"first_channel": class_column}),
        integers("classes", "class_numbers"),
    ]


PIPELINES: dict[str, Fields] = {
    "detr_detect": _queries(
        "Boxes from DETR's logits and normalised boxes.",
        "[B, queries, classes + 1].",
        {"activation": "softmax", "background": "last", "multi_label": False},
        [[4, 0, 1], [0, 0, 5]],
    ),
    "rtdetr_detect": _queries(
        "Boxes from the logits and normalised boxes of RT-DETR, D-FINE or RF-DETR.",
        "[B, queries, classes].",
        {"activation": "sigmoid", "background": "none", "multi_label": True},
        [[4, -3, -1], [-2, -6, -5]],
    ),
    "labelled_detect": {
        "summary": "Boxes from the labels, boxes and scores of RT-DETR or D-FINE.",
        "inputs": {
            "labels": tensor(2, "[B, queries]: classes."),
            "boxes": {
                "shape": [-1, -1, 4],
                "description": "[B, queries, 4]: corners, in the pixels of orig_target_sizes.",
            },
            "scores": tensor(2, "[B, queries]."),
            **UNCLIPPED_IMAGE_SIZES,
        },
        # With `image_sizes`, `input_size` is the height and width that orig_target_sizes gave.
        "params": _QUERY_DEFAULTS | {"input_size": None, "normalized": False, "order": "xy", "clip": "never"} | STRICT,
        "nodes": [
            node("columns", "strided_slice", {"data": "scores"}, {"index": "..., None"}),
            select(["columns"], THRESHOLD | {"layout": "nhwc"}),
            decode(["boxes"], passed("order", layout="nhwc", encoding="corners")),
            integers("integers", "labels"),
            node("flat", "reshape", {"data": "integers"}, {"shape": [-1]}),
            gather("classes", "flat", "candidates.indices"),
            *keep(SORTING, classes="classes"),
            restore(passed("normalized", "clip")),
        ],
        "outputs": DETECTIONS,
        "example": example(
            {"labels": [[17, 3]], "boxes": [[[100, 120, 200, 260], [0, 0, 50, 50]]], "scores": [[0.9, 0.1]]}
        ),
    },
    "decoded_detect": {
        "summary": "Boxes from decoded boxes and scores that come apart, as in YOLO-NAS.",
        "inputs": {"boxes": tensor(3, "[B, N, 4]: corners."), "scores": tensor(3, "[B, N, classes]: probabilities.")}
        | IMAGE_SIZES,
        "params": SUPPRESSING_DEFAULTS
        | {"encoding": "corners", "order": "xy", "activation": "none", "background": "none"}
        | {"layout": "nhwc", "score_layout": "nhwc", "normalized": False, **SPLIT_DEFAULTS},
        "nodes": detect(
            ["scores"],
            _SCORE_ROWS | {"layout": "$score_layout"},
            ["boxes"],
            quantisation("box_") | BOX_FORM | passed("layout", only_boxes=True),
        ),
        "outputs": DETECTIONS,
        "example": example(
            {"boxes": [[[60, 170, 140, 230], [370, 255, 430, 345]]], "scores": [[[0.9, 0.1, 0], [0.1, 0.6, 0]]]}
        ),
    },
    "rows_detect": {
        "summary": "Boxes from finished rows for a whole batch, as in YOLO-NAS with its suppression.",
        "inputs": {
            "rows": {
                "shape": [-1, 7],
                "description": "[K, 7]: the image, then corners, score and class in some order.",
            },
            **IMAGE_SIZES,
        },
        "params": SORTING_DEFAULTS
        | {"box_column": 1, "score_column": 5, "class_column": 6}
        | {"normalized": False, "encoding": "corners", "order": "xy", **STRICT},
        "nodes": [
            *_finished_rows("$score_column", "$class_column", BOX_FORM | {"first_channel": "$box_column"}),
            channels("image_numbers", "padded", {"first_channel": 0}),
            integers("images", "image_numbers"),
            *keep(SORTING, classes="classes", images="images"),
            restore(),
        ],
        "outputs": DETECTIONS,
        "example": example({"rows": [[0, 100, 120, 200, 260, 0.9, 17]]}),
    },
    "paddle_detect": {
        "summary": "Boxes from the finished rows of PaddleDetection, for one image.",
        "inputs": {
            "rows": {"shape": [-1, 6], "description": "[K, 6]: class, score, then corners in the image's own pixels."}
        },
        "params": {"score_threshold": 0.5, "max_detections": 300, **STRICT},
        "nodes": [
            *_finished_rows(1, 0, {"first_channel": 2, "encoding": "corners"}),
            *keep(SORTING, classes="classes"),
        ],
        "outputs": {"boxes": "kept_boxes", "scores": "kept_scores", "classes": "kept_classes"},
        "example": example({"rows": [[17, 0.9, 100, 120, 200, 260], [3, 0.1, 0, 0, 50, 50]]}),
    },
    "ssd_detect": {
        "summary": "Boxes and keypoints from an SSD's regressors, scores and anchors. The defaults are BlazeFace's.",
        "inputs": {
            "regressors": tensor(3, "[B, N, 4 + 2 * keypoints]."),
            "scores": tensor(3, "[B, N, classes]."),
            "anchors": {"description": "[N, 4]: centre and size, as fractions of the input."},
            **IMAGE_SIZES,
        },
        "params": SUPPRESSING_DEFAULTS
        | {"score_threshold": 0.5, "iou_threshold": 0.3, "input_size": 128}
        | {"activation": "sigmoid", "background": "none", "encoding": "offsets", "weights": [128, 128, 128, 128]}
        | {"keypoints": 6, "order": "xy", "anchor_format": "center", "normalized": True, **SPLIT_DEFAULTS},
        "nodes": [
            select(["scores"], _SCORE_ROWS),
            decode(
                ["regressors"],
                _BOX_ROWS | BOX_FORM | passed("weights", "keypoints", "anchor_format"),
                anchors="anchors",
            ),
            *keep(SUPPRESSION),
            gather("kept_points", "decoded.keypoints"),
            restore(),
            restore({"clip": "never"}, "restored_points", "kept_points"),
        ],
        "outputs": DETECTIONS | {"keypoints": "restored_points"},
        "example": {
            "inputs": {
                "regressors": [[[2, -3, 40, 50, -8, -9], [0, 0, 9, 9, 0, 0]]],
                "scores": [[[2.5], [-4]]],
                "anchors": [[0.5, 0.5, 1, 1], [0.25, 0.25, 1, 1]],
            },
            "params": {"keypoints": 1},
        },
    },
}
