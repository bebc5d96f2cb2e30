"""nms: greedy non-maximum suppression, within each class of each image."""

from collections.abc import Iterator
from math import inf, log
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, Strict

from ...fields import Count, Flag
from ...plan import COUNT_SPEC
from ...tensor import NUMBER_TYPES, Array, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import COUNT, Arrays, Input, Parameters, Sample, Specs, rows_of
from ..variant import WorstCase
from .operation import DetectionPrimitive, KernelCall
from .values import (
    MAX_IMAGES,
    Real,
    above,
    bound_of,
    count_boxes,
    index_input,
    require_bearable,
    require_inside,
    require_rows,
    threshold_key,
)

# For each box and for each 32 kept ones, in nms_suppress.cl's workspace.
_BOX_WORDS, _BLOCK_WORDS = 11, 160
_FEWER_BOXES = "Send fewer boxes, or lower a pipeline's max_candidates"


class NmsParameters(Parameters):
    iou_threshold: Annotated[float, Strict(), Field(ge=0, le=1)] = Field(
        0.5, description="A box is suppressed when its overlap with a better one is above this."
    )
    score_threshold: Real | None = Field(None, description="Only boxes that score above this take part.")
    max_detections: Count | None = Field(None, description="The most that are kept in each image.")
    min_size: Real | None = Field(None, description="Only boxes at least this wide and this high take part.")
    class_agnostic: Flag = Field(False, description="Boxes suppress each other whatever their classes.")


def _images(specs: Specs) -> int:
    return bound_of(specs["batch_indices"]) or MAX_IMAGES if "batch_indices" in specs else 1


def _most(params: NmsParameters, boxes: int) -> int:
    return boxes if params.max_detections is None else min(boxes, params.max_detections)


def _overlaps(box: Array, others: Array) -> Array:
    sides = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0)
    shared, areas = sides.prod(axis=1), (others[:, 2:] - others[:, :2]).prod(axis=1)
    ratios: Array = shared / ((box[2:] - box[:2]).prod() + areas - shared)
    return ratios


def _nearest(params: NmsParameters) -> float:
    """The Bhattacharyya distance at which Ultralytics' probabilistic overlap is the threshold."""
    return -log(1 + 1e-7 - (1 - params.iou_threshold) ** 2)


def _rotated_survivors(params: NmsParameters, boxes: Array, angles: Array, scores: Array, groups: Array) -> Array:
    """The scores, with NaN for each box that a better one in its group overlaps."""
    sizes, centres = boxes[:, 2:] - boxes[:, :2], (boxes[:, :2] + boxes[:, 2:]) / 2
    turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    spreads = (turns * sizes[:, None] ** 2 / 12) @ turns.transpose(0, 2, 1)
    areas, survivors, numbers = np.abs(sizes.prod(axis=1)) / 12, scores.copy(), np.arange(len(scores))
    for row, score in enumerate(scores):
        rivals = ((scores > score) | ((scores == score) & (numbers < row))) & (groups == groups[row]).all(axis=1)
        (across, shared), (_, down) = (spreads[rivals] + spreads[row]).transpose(1, 2, 0)
        (x, y), joint = (centres[rivals] - centres[row]).T, np.maximum(across * down - shared**2, 0)
        offsets = (across * y**2 + down * x**2 - 2 * shared * x * y) / (joint + 1e-7)
        distances = offsets / 4 + np.log(joint / (4 * areas[rivals] * areas[row] + 1e-7) + 1e-7) / 2
        is_near = 3 * (x**2 + y**2) <= _nearest(params) * (sizes[rivals] ** 2 + sizes[row] ** 2).sum(axis=1)
        if (is_near & (distances < _nearest(params))).any():
            survivors[row] = np.nan
    return survivors


class Nms(DetectionPrimitive[NmsParameters]):
    name = "nms"
    summary = "Keeps the best of each group of overlapping boxes, by image and then by score."
    inputs = (
        Input("boxes", "[N, 4]: x1, y1, x2, y2.", NUMBER_TYPES),
        Input("scores", "[N].", NUMBER_TYPES, shape=(-1,)),
        index_input("classes", "[N]: only boxes of one class suppress each other."),
        index_input("batch_indices", f"[N]: each box's image, from 0 to {MAX_IMAGES - 1}."),
        Input("angles", "[N]: turns each box about its centre, in radians.", NUMBER_TYPES, False, shape=(-1,)),
    )
    outputs = ("indices",)
    row_ports = ("boxes", "scores", "classes", "batch_indices", "angles")
    output_dtype = "int64"
    scalars = frozenset({"iou_threshold", "score_threshold", "min_size"})
    kernel_dtypes: ClassVar = dict.fromkeys(("classes", "batch_indices"), ("int64", "uint64"))
    example: ClassVar[dict[str, Any]] = {
        "inputs": {"boxes": [[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]], "scores": [0.8, 0.9, 0.7]},
        "params": {"iou_threshold": 0.5},
    }

    def infer(self, params: NmsParameters, specs: Specs) -> TensorSpec:
        boxes = count_boxes(specs)
        require_rows(specs, boxes, "scores", "classes", "batch_indices", "angles")
        if "angles" in specs:
            require_bearable(boxes**2, 2**35, f"{_FEWER_BOXES}. With angles, their number squared", "inputs.boxes")
        most, images = _most(params, boxes), min(_images(specs), boxes)
        pairs = "Give a lower max_detections. The number of boxes times the number that may be kept"
        require_bearable(boxes * most, 2**34, pairs, "params.max_detections")
        scans = "The number of boxes times the number of images (4096, unless they come from select)"
        require_bearable(boxes * images, 2**32, scans, "inputs.batch_indices")
        return TensorSpec("int64", (min(boxes, most * _images(specs)),))

    def check_values(self, params: NmsParameters, specs: Specs, inputs: Arrays) -> None:
        require_inside(inputs, "batch_indices", 0, MAX_IMAGES)

    def worst_case(self, params: NmsParameters, specs: Specs) -> WorstCase:
        """All the boxes may be in one image, which one compute unit suppresses."""
        boxes = count_boxes(specs)
        if "angles" in specs:
            # One work item compares a box with all the others.
            return WorstCase(6 * boxes**2, ceiling(boxes, 64), remedy=_FEWER_BOXES, gpu_serial_nanoseconds=1400 * boxes)
        each = 70 + 1.8 * _most(params, boxes) + 3 * min(_images(specs), boxes)
        return WorstCase(boxes * each, 1, remedy="Lower max_detections or a pipeline's max_candidates")

    def calls(self, params: NmsParameters, specs: Specs) -> list[KernelCall]:
        boxes, images = count_boxes(specs), _images(specs)
        classes = None if params.class_agnostic else "classes"
        reads = ["boxes", "scores", classes, "batch_indices" if images > 1 else None, rows_of("boxes")]
        calls = []
        if is_rotated := "angles" in specs:
            grid, survivors = Grid(ceiling(boxes, 64), ceiling(boxes, 64), 64), {"survivors": specs["scores"]}
            arguments = pack(boxes, _nearest(params))
            calls.append(KernelCall("nms_rotated", ["boxes", "angles", *reads[1:]], survivors, grid, arguments))
            reads[1] = "survivors"
        results = {"indices": self.infer(params, specs), COUNT: COUNT_SPEC}
        lists = {"lists": TensorSpec("int64", (boxes,)), "summary": TensorSpec("uint32", (images, 2))}
        workspace = TensorSpec("uint32", (_BOX_WORDS * boxes + _BLOCK_WORDS * (boxes // 32 + images),))
        arguments = pack(
            boxes,
            images,
            _most(params, boxes),
            threshold_key(params.score_threshold),
            # No overlap is above 1, so the survivors are then only sorted and cut.
            1.0 if is_rotated else params.iou_threshold,
            -inf if params.min_size is None else params.min_size,
        )
        writes = {**(lists if images > 1 else results), "workspace": workspace}
        suppress = KernelCall("nms_suppress", reads, writes, Grid(images, min(images, 128), 512), arguments)
        if images == 1:
            return [*calls, suppress]
        return [*calls, suppress, KernelCall("nms_collect", [*lists], results, Grid(1, min(images, 128)), pack(images))]

    def define(self, params: NmsParameters, inputs: Arrays) -> Array:
        boxes, scores = inputs["boxes"].astype(np.float32).reshape(-1, 4), inputs["scores"].astype(np.float32)
        zeros = np.zeros(len(boxes), int)
        images = inputs.get("batch_indices", zeros)
        classes = zeros if params.class_agnostic else inputs.get("classes", zeros)
        threshold = np.float32(1 if "angles" in inputs else params.iou_threshold)
        if "angles" in inputs:
            groups = np.stack([images, classes], axis=1, dtype=int, casting="unsafe")
            scores = _rotated_survivors(params, boxes, inputs["angles"].astype(np.float32), scores, groups)
        takes_part = above(scores, params.score_threshold) & (images >= 0) & (images < MAX_IMAGES)
        if params.min_size is not None:
            takes_part &= (boxes[:, 2:] - boxes[:, :2] >= np.float32(params.min_size)).all(axis=1)
        order, kept = np.argsort(-scores, kind="stable"), []
        for image in np.unique(images[takes_part]):
            waiting = order[(takes_part & (images == image))[order]]
            for _ in range(_most(params, len(waiting))):
                if len(waiting):
                    best, waiting = waiting[0], waiting[1:]
                    kept.append(best)
                    close = _overlaps(boxes[best], boxes[waiting]) > threshold
                    waiting = waiting[~(close & (classes[waiting] == classes[best]))]
        return np.array(kept, np.int64)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        for count, images, params in (
            (700, 0, {}),
            (150, 3, {"max_detections": 20, "score_threshold": 0.1, "min_size": 20}),
        ):
            corners = random.integers(0, 8, (count, 2)) * 30 + random.uniform(0, 12, (count, 2))
            inputs: dict[str, Array] = {
                "boxes": np.hstack([corners, corners + random.uniform(18, 45, (count, 2))]).astype(np.float32),
                "scores": random.integers(0, 99, count).astype(np.float32) / 99,
                "classes": random.integers(0, 2, count),
            }
            yield Sample(params, inputs | ({"batch_indices": random.integers(0, images, count)} if images else {}))
        yield Sample({"iou_threshold": 0.4}, inputs | {"angles": random.standard_normal(count, np.float32)})
