"""The heads of the YOLO family."""

from .parts import (
    BOX_FORM,
    BOX_UNITS,
    CLASS_THRESHOLD,
    DETECTIONS,
    IMAGE_SIZES,
    JOINT_DEFAULTS,
    SORTING,
    SORTING_DEFAULTS,
    SPLIT_DEFAULTS,
    STORAGE,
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
    levels,
    node,
    passed,
    quantisation,
    restore,
    select,
    tensor,
    unquantised,
)

_HEAD = ["head"]
_PROTOTYPES = {"prototypes": tensor(4, "[B, M, h, w].")}
_LEVELS = levels("level", "[B, 4 * bins + classes, H, W], the finest level first.")
_BOXES = levels("boxes", "[B, 4 * bins, H, W], the finest level first.")
_SCORES = levels("scores", "[B, classes, H, W].")
_COEFFICIENTS = levels("coefficients", "[B, M, H, W].")

_COLUMNS: Fields = {"layout": "nchw", "normalized": False}
_ROWS: Fields = {"layout": "nhwc", "normalized": False}
_CENTRES: Fields = {"encoding": "center", "order": "xy"}
_WHOLE_MASKS: Fields = {"mask_size": None, "packed": False}
_DISTANCES: Fields = {"bins": 16, "activation": "sigmoid", "layout": "nchw"}
_DARKNET_DEFAULTS = SUPPRESSING_DEFAULTS | {"score_threshold": 0.5, "input_size": 416, "multi_label": True}
_YOLOV2_ANCHORS = [[0.57273, 0.677385, 1.87446, 2.06253, 3.33843, 5.47434, 7.88282, 3.52778, 9.77052, 9.16828]]
_YOLOV3_ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]

_OBJECTNESS = STORAGE | {"objectness": 4, "first_channel": 5}
_ANCHORED = STORAGE | passed("anchors_per_cell", "anchor_sizes", "input_size")
_KEPT_ANCHORS = gather("kept_anchors", "candidates.indices")
_ROTATE = [
    restore({"clip": "never", "rotated": True}),
    node("turned", "rotate_boxes", {"boxes": "restored", "angles": "kept_angles"}),
]
_ROTATED_DETECTIONS = DETECTIONS | {"boxes": "turned.boxes", "corners": "turned.corners"}
_SPLIT_CANDIDATES = [
    select([*_SCORES], CLASS_THRESHOLD | quantisation("score_") | passed("layout", "activation")),
    decode(
        [*_BOXES], quantisation("box_") | passed("layout", "bins", "input_size", encoding="distances", only_boxes=True)
    ),
]

_PROTOTYPES_EXAMPLE: Fields = {"prototypes": [[[[1, -1], [-1, 1]]]]}
_CELL_EXAMPLE = {"dtype": "float32", "shape": [1, 7, 1, 1], "data": [0, 0, 0, 0, 3, -2, 2]}
_SPLIT_EXAMPLE: Fields = {
    "boxes0": {"dtype": "int8", "shape": [1, 4, 1, 1], "data": [4, 4, 8, 6]},
    "scores0": {"dtype": "int8", "shape": [1, 2, 1, 1], "data": [-90, 30]},
}
_SPLIT_EXAMPLE_PARAMS = {"input_size": 4, "bins": 1, "box_scale": 0.0625, "score_scale": 0.1}


def _candidates(score_params: Fields) -> list[Fields]:
    """Of YOLOv8's head, where a task's own channels follow the classes'."""
    return [
        select(_HEAD, STORAGE | CLASS_THRESHOLD | {"first_channel": 4} | score_params),
        decode(_HEAD, STORAGE | BOX_UNITS | {"encoding": "center"}),
    ]


def _finished_rows(
    score_params: Fields, box_params: Fields, class_channel: int | str = 5, sorting: Fields = SORTING
) -> list[Fields]:
    """Of an end-to-end head, where each row has one score and the number of its class."""
    return [
        select(_HEAD, STORAGE | THRESHOLD | {"first_channel": 4, "class_count": 1} | score_params),
        decode(_HEAD, STORAGE | BOX_UNITS | box_params),
        channels("numbers", "head", STORAGE | {"first_channel": class_channel}),
        integers("classes", "numbers"),
        *keep(sorting, classes="classes"),
    ]


def _keypoints(**params: object) -> list[Fields]:
    return [
        _KEPT_ANCHORS,
        restore(),
        channels("points", "head", STORAGE | passed(shape="$keypoint_shape", **params), "kept_anchors"),
        restore(passed("normalized"), "keypoints", "points"),
    ]


def _masks(coefficients: list[str], params: Fields) -> list[Fields]:
    own = passed("input_size", "letterbox", "mask_size", "packed", "prototype_scale", "prototype_zero_point", "layout")
    inputs = {"prototypes": "prototypes", "coefficients": coefficients, "boxes": "kept_boxes"}
    masks = node("masks", "prototype_masks", inputs | {"indices": "kept_anchors"}, own | params)
    return [_KEPT_ANCHORS, restore(), masks]


def _anchor_grids(summary: str, defaults: Fields, encoding: str) -> Fields:
    grids = levels("level", "[B, anchors * (5 + classes), H, W], the finest level first.")
    own = {"anchors_per_cell": 3, "anchor_sizes": _YOLOV3_ANCHORS, "activation": "sigmoid", "layout": "nchw"}
    scores = _OBJECTNESS | passed("anchors_per_cell", "activation")
    return {
        "summary": summary,
        "inputs": grids | IMAGE_SIZES,
        "params": defaults | own | JOINT_DEFAULTS,
        "nodes": detect([*grids], scores, [*grids], _ANCHORED | passed("activation", encoding=encoding)),
        "outputs": DETECTIONS,
        "example": example({"level0": _CELL_EXAMPLE}, input_size=32, anchors_per_cell=1, anchor_sizes=[[16, 20]]),
    }


PIPELINES: dict[str, Fields] = {
    "yolo_detect": {
        "summary": "Boxes from the head of YOLOv8 or YOLO11.",
        "inputs": {"head": tensor(3, "[B, 4 + classes, N]: centre, size, then probabilities.")} | IMAGE_SIZES,
        "params": SUPPRESSING_DEFAULTS | _COLUMNS | _CENTRES | JOINT_DEFAULTS,
        "nodes": detect(_HEAD, STORAGE | passed("input_size", first_channel=4), _HEAD, STORAGE | BOX_FORM),
        "outputs": DETECTIONS,
        "example": example(
            {
                "head": [
                    [[100, 104, 400], [200, 200, 300], [80, 80, 60], [60, 60, 90], [0.9, 0.8, 0.1], [0.1, 0.1, 0.6]]
                ],
                "image_sizes": [[720, 1280]],
            }
        ),
    },
    "yolo_obb": {
        "summary": "Rotated boxes from the head of YOLOv8 or YOLO11.",
        "inputs": {"head": tensor(3, "[B, 4 + classes + 1, N]: centre, size, probabilities, angle.")}
        | UNCLIPPED_IMAGE_SIZES,
        "params": SUPPRESSING_DEFAULTS | {"class_count": None} | _COLUMNS | JOINT_DEFAULTS,
        "nodes": [
            *_candidates(passed("class_count", trailing_shape=[1])),
            channels("angles", "head", STORAGE),
            *keep(SUPPRESSION, angles="angles"),
            gather("kept_angles", "angles"),
            *_ROTATE,
        ],
        "outputs": _ROTATED_DETECTIONS,
        "example": example({"head": [[[100], [200], [80], [60], [0.9], [0.5]]]}),
    },
    "yolo_pose": {
        "summary": "Boxes and keypoints from the head of YOLOv8 or YOLO11.",
        "inputs": {"head": tensor(3, "[B, 4 + classes + P * D, N]: centre, size, probabilities, keypoints.")}
        | IMAGE_SIZES,
        "params": SUPPRESSING_DEFAULTS | {"keypoint_shape": [17, 3], "class_count": None} | _COLUMNS | JOINT_DEFAULTS,
        "nodes": [
            *_candidates(passed("class_count", trailing_shape="$keypoint_shape")),
            *keep(SUPPRESSION),
            *_keypoints(),
        ],
        "outputs": DETECTIONS | {"keypoints": "keypoints"},
        "example": example({"head": [[[100], [200], [80], [60], [0.9], [90], [190], [0.8]]]}, keypoint_shape=[1, 3]),
    },
    "yolo_segment": {
        "summary": "Boxes and masks from the head and prototypes of YOLOv8 or YOLO11.",
        "inputs": {"head": tensor(3, "[B, 4 + classes + M, N]: centre, size, probabilities, coefficients.")}
        | _PROTOTYPES
        | IMAGE_SIZES,
        # `end_channel` is minus M.
        "params": SUPPRESSING_DEFAULTS
        | {"end_channel": -32, "layout": "nchw", "prototype_layout": None, "normalized": False}
        | {**unquantised(""), **_WHOLE_MASKS, **unquantised("prototype_"), **STRICT},
        "nodes": [
            *_candidates(passed("end_channel")),
            *keep(SUPPRESSION),
            *_masks(_HEAD, STORAGE | passed("prototype_layout", first_channel="$end_channel")),
        ],
        "outputs": DETECTIONS | {"masks": "masks"},
        "example": example(
            {"head": [[[2], [2], [4], [3], [0.9], [1]]]} | _PROTOTYPES_EXAMPLE, input_size=4, end_channel=-1
        ),
    },
    "yolo_end_to_end": {
        "summary": "Boxes from a head that needs no suppression: YOLOv10 or YOLO26.",
        "inputs": {"head": tensor(3, "[B, N, 6]: corners, score, class.")} | IMAGE_SIZES,
        # No overlap is above 1, so by default nothing is suppressed.
        "params": {"score_threshold": 0.25, "iou_threshold": 1, **SORTING_DEFAULTS, **_ROWS}
        | {"encoding": "corners", "order": "xy", "box_column": 0, "score_column": 4, "class_column": 5}
        | {"clip": "restored", **JOINT_DEFAULTS},
        "nodes": [
            *_finished_rows(
                {"first_channel": "$score_column", "channel_count": 6},
                BOX_FORM | {"first_channel": "$box_column"},
                "$class_column",
                passed("max_detections", "iou_threshold"),
            ),
            restore(passed("clip")),
        ],
        "outputs": DETECTIONS,
        "example": example({"head": [[[100, 120, 200, 260, 0.9, 17], [0, 0, 50, 50, 0.1, 3]]]}),
    },
    "yolo_end_to_end_obb": {
        "summary": "Rotated boxes from YOLO26's end-to-end head.",
        "inputs": {"head": tensor(3, "[B, N, 7]: centre, size, score, class, angle.")} | UNCLIPPED_IMAGE_SIZES,
        "params": SORTING_DEFAULTS | _ROWS | JOINT_DEFAULTS,
        "nodes": [
            *_finished_rows({"trailing_shape": [2]}, {"encoding": "center"}),
            _KEPT_ANCHORS,
            channels("kept_angles", "head", STORAGE, "kept_anchors"),
            *_ROTATE,
        ],
        "outputs": _ROTATED_DETECTIONS,
        "example": example({"head": [[[100, 200, 80, 60, 0.9, 3, 0.5]]]}),
    },
    "yolo_end_to_end_pose": {
        "summary": "Boxes and keypoints from YOLO26's end-to-end head.",
        "inputs": {"head": tensor(3, "[B, N, 6 + P * D]: corners, score, class, keypoints.")} | IMAGE_SIZES,
        "params": SORTING_DEFAULTS | _ROWS | {"keypoint_shape": [17, 3]} | JOINT_DEFAULTS,
        "nodes": [*_finished_rows({}, {"encoding": "corners"}), *_keypoints(first_channel=6, exact=True)],
        "outputs": DETECTIONS | {"keypoints": "keypoints"},
        "example": example({"head": [[[100, 120, 200, 260, 0.9, 0, 150, 130, 0.8]]]}, keypoint_shape=[1, 3]),
    },
    "yolo_end_to_end_segment": {
        "summary": "Boxes and masks from YOLO26's end-to-end head and prototypes.",
        "inputs": {"head": tensor(3, "[B, N, 6 + M]: corners, score, class, coefficients.")}
        | _PROTOTYPES
        | IMAGE_SIZES,
        "params": {**SORTING_DEFAULTS, **_ROWS, **JOINT_DEFAULTS, **_WHOLE_MASKS}
        | {"prototype_layout": "nchw", **unquantised("prototype_")},
        "nodes": [
            *_finished_rows({}, {"encoding": "corners"}),
            *_masks(_HEAD, STORAGE | passed("prototype_layout", first_channel=6)),
        ],
        "outputs": DETECTIONS | {"masks": "masks"},
        "example": example({"head": [[[0, 0, 4, 3, 0.9, 2, 1]]]} | _PROTOTYPES_EXAMPLE, input_size=4),
    },
    "yolo_levels_detect": {
        "summary": "Boxes from YOLOv8 or YOLO11, cut before its decoding: one tensor for each level.",
        "inputs": _LEVELS | IMAGE_SIZES,
        # `first_channel` is 4 * bins.
        "params": SUPPRESSING_DEFAULTS | {"bins": 16, "first_channel": 64} | _DISTANCES | JOINT_DEFAULTS,
        "nodes": detect(
            [*_LEVELS],
            STORAGE | passed("activation", "first_channel"),
            [*_LEVELS],
            STORAGE | passed("bins", "input_size", encoding="distances"),
        ),
        "outputs": DETECTIONS,
        "example": {
            "inputs": {"level0": {"dtype": "float32", "shape": [1, 5, 1, 1], "data": [0.25, 0.25, 0.5, 0.5, 2]}},
            "params": {"input_size": 32, "bins": 1, "first_channel": 4},
        },
    },
    "yolo_split_detect": {
        "summary": "Boxes from YOLOv8 or YOLO11 as NPUs export it: boxes and scores apart, for each level.",
        "inputs": _BOXES | _SCORES | IMAGE_SIZES,
        "params": SUPPRESSING_DEFAULTS | _DISTANCES | SPLIT_DEFAULTS,
        "nodes": [*_SPLIT_CANDIDATES, *keep(SUPPRESSION), restore()],
        "outputs": DETECTIONS,
        "example": example(_SPLIT_EXAMPLE, **_SPLIT_EXAMPLE_PARAMS),
    },
    "yolo_split_segment": {
        "summary": "Boxes and masks from YOLOv8 or YOLO11 as NPUs export it: three tensors for each level.",
        "inputs": _BOXES | _SCORES | _COEFFICIENTS | _PROTOTYPES | IMAGE_SIZES,
        "params": {**SUPPRESSING_DEFAULTS, **_DISTANCES, **unquantised("box_", "score_", "coefficient_")}
        | {**_WHOLE_MASKS, **unquantised("prototype_"), **STRICT},
        "nodes": [*_SPLIT_CANDIDATES, *keep(SUPPRESSION), *_masks([*_COEFFICIENTS], quantisation("coefficient_"))],
        "outputs": DETECTIONS | {"masks": "masks"},
        "example": example(
            _SPLIT_EXAMPLE | {"coefficients0": [[[[1]]]]} | _PROTOTYPES_EXAMPLE, **_SPLIT_EXAMPLE_PARAMS
        ),
    },
    "yolov2_detect": {
        "summary": "Boxes from the raw grid of YOLOv2.",
        "inputs": {"head": {"description": "[B, anchors * (5 + classes), H, W]."}} | IMAGE_SIZES,
        "params": _DARKNET_DEFAULTS
        | {"anchors_per_cell": 5, "anchor_sizes": _YOLOV2_ANCHORS, "layout": "nchw"}
        | JOINT_DEFAULTS,
        "nodes": detect(
            _HEAD,
            _OBJECTNESS | passed("anchors_per_cell", activation="softmax"),
            _HEAD,
            _ANCHORED | {"encoding": "yolov2"},
        ),
        "outputs": DETECTIONS,
        "example": example({"head": _CELL_EXAMPLE}, input_size=32, anchors_per_cell=1, anchor_sizes=[[0.5, 0.75]]),
    },
    "yolov3_detect": _anchor_grids("Boxes from the raw grids of YOLOv3.", _DARKNET_DEFAULTS, "yolov3"),
    "yolov5_levels_detect": _anchor_grids(
        "Boxes from the raw grids of YOLOv5 or YOLOv7.", SUPPRESSING_DEFAULTS, "yolov5"
    ),
    "yolov5_detect": {
        "summary": "Boxes from the decoded head of YOLOv5.",
        "inputs": {"head": tensor(3, "[B, N, 5 + classes]: centre, size, objectness, then probabilities.")}
        | IMAGE_SIZES,
        "params": SUPPRESSING_DEFAULTS | _ROWS | _CENTRES | JOINT_DEFAULTS,
        "nodes": detect(_HEAD, _OBJECTNESS | {"size_range": [0, 1e30]}, _HEAD, STORAGE | BOX_FORM),
        "outputs": DETECTIONS,
        "example": example(
            {
                "head": [
                    [
                        [100, 200, 80, 60, 0.9, 0.9, 0.1],
                        [104, 200, 80, 60, 0.8, 0.9, 0.1],
                        [400, 300, 60, 90, 0.7, 0.1, 0.8],
                    ]
                ]
            }
        ),
    },
    "yolox_detect": {
        "summary": "Boxes from the head of YOLOX, which is not yet decoded.",
        "inputs": {"head": tensor(3, "[B, N, 5 + classes]: offset, logarithm of the size, objectness, probabilities.")}
        | IMAGE_SIZES,
        "params": SUPPRESSING_DEFAULTS
        | {"letterbox": "top_left", "strides": [8, 16, 32], "layout": "nhwc"}
        | JOINT_DEFAULTS,
        "nodes": detect(
            _HEAD,
            _OBJECTNESS | {"size_range": [-20, 20]},
            _HEAD,
            STORAGE | passed("input_size", "strides", encoding="yolox"),
        ),
        "outputs": DETECTIONS,
        "example": example({"head": [[[0.5, 0.5, -0.7, 0, 0.9, 0.1, 0.8]]]}, input_size=32, strides=[32]),
    },
}
