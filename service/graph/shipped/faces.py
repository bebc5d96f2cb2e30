"""The heads of face detectors, which give five keypoints for each face."""

from ...kernels.detection.decode_faces import ANCHORS_PER_CELL, STRIDES
from .parts import STRICT, THRESHOLD, UNCLIPPED_IMAGE_SIZES, Fields, example, gather, node, passed, select

# The inputs of each head, without their strides: how many channels each has, and what they hold.
PARTS = {
    "scrfd_detect": {
        "score": (1, "probabilities"),
        "bbox": (4, "distances to the left, top, right and bottom, in cells"),
        "kps": (10, "five points from the cell's corner, in cells"),
    },
    "yunet_detect": {
        "cls": (1, "probabilities"),
        "obj": (1, "probabilities"),
        "bbox": (4, "the centre from the cell's corner, and the logarithm of the size, in cells"),
        "kps": (10, "five points from the cell's corner, in cells"),
    },
}


def _levels(part: str) -> list[str]:
    return [f"{part}_{stride}" for stride in STRIDES]


def _head(encoding: str, summary: str, scoring: list[Fields], iou_threshold: float, resized: bool) -> Fields:
    parts = PARTS[f"{encoding}_detect"]
    ports = [(f"{part}_{stride}", stride, *own) for part, own in parts.items() for stride in STRIDES]
    levels = {"boxes": _levels("bbox"), "keypoints": _levels("kps")}
    rows = {name: f"candidates.{name}" for name in ("scores", "classes", "batch_indices")}
    # Only the one cell of the coarsest level has a face.
    values = {
        name: [[[0.9 if stride == 32 else 0] * channels] * (ANCHORS_PER_CELL[encoding] * (32 // stride) ** 2)]
        for name, stride, channels, _ in ports
    }
    outputs = {"boxes": "decoded.boxes", **rows, "keypoints": "decoded.keypoints"}
    return {
        "summary": summary,
        "inputs": {
            name: {"shape": [-1, -1, channels], "description": f"[B, N, {channels}]: {meaning}."}
            for name, _, channels, meaning in ports
        }
        | UNCLIPPED_IMAGE_SIZES,
        "params": {"score_threshold": 0.5, "iou_threshold": iou_threshold, "max_detections": 300, "input_size": 640}
        | {"resized": resized, "max_candidates": 30000, **STRICT},
        "nodes": [
            *scoring,
            node(
                "decoded",
                "decode_faces",
                levels | {"indices": "candidates.indices", "image_sizes": "image_sizes"},
                passed("input_size", "resized", encoding=encoding),
            ),
            node("kept", "nms", {"boxes": "decoded.extents", **rows}, passed("iou_threshold", "max_detections")),
            *(gather(f"kept_{name}", value) for name, value in outputs.items()),
        ],
        "outputs": {name: f"kept_{name}" for name in outputs},
        "example": example(values, input_size=32),
    }


_SELECTION = THRESHOLD | passed("max_candidates", layout="nhwc")

PIPELINES: dict[str, Fields] = {
    "scrfd_detect": _head(
        "scrfd",
        "Faces and their five keypoints from SCRFD, as InsightFace decodes and suppresses them.",
        [select(_levels("score"), _SELECTION)],
        iou_threshold=0.4,
        resized=True,
    ),
    "yunet_detect": _head(
        "yunet",
        "Faces and their five keypoints from YuNet.",
        [
            *(
                node(f"both_{each}", "concat", {"data": [f"cls_{each}", f"obj_{each}"]}, {"axis": 2})
                for each in STRIDES
            ),
            select(_levels("both"), _SELECTION | {"class_count": 1, "objectness": 1}),
        ],
        iou_threshold=0.45,
        resized=False,
    ),
}
