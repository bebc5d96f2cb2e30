"""Recognising a network's head, from its file's metadata or from what its last layers prove. A shape proves nothing."""

from collections.abc import Mapping
from math import ceil, prod
from typing import Any, NamedTuple

from ..errors import clipped
from ..graph.layers import Sampling
from ..graph.values import LayerGraph, Value
from ..tensor import Shape
from .advice import shapes_of, unknown_head
from .columns import BoxForm, Columns
from .evidence import CLASSIFY, UnreadableError, UnstatedError
from .faces import face_head
from .image_input import TARGET_SIZES
from .metadata import Metadata
from .paddle import PADDLE_FILES, PADDLE_HEAD, is_paddle_detector
from .preparation import IMAGENET, PRESETS
from .torchvision import torchvision_head, torchvision_preparation
from .tracing import convolutions
from .wiring import MOST_FINISHED_ROWS

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (16, 32), (4, 8, 16, 32))
_YOLO_TASKS = ("detect", "segment", "pose", "obb")
_LAYOUTS = {1: "nchw", 2: "nhwc"}
# Ultralytics' RT-DETR, which calls its task `detect` too.
_QUERIES = {"normalized": True, "letterbox": "stretch"}
# The pipeline need not judge by the shape what metadata or layers have shown.
_PROVEN = {"strict": False}
# No convolutional network starts with a window so wide.
_LEAST_PATCH = 14


class Reading(NamedTuple):
    head: str
    params: Mapping[str, Any] = {}
    # The network's output for each of the head's inputs, where names and shapes would not show it.
    outputs: Mapping[str, str] = {}
    # Where its family has no usual preparation: the refusal, if no source states one.
    unprepared: UnstatedError | None = None


_SCORED_QUERIES = Reading("yolo_detect", _PROVEN | _QUERIES | {"layout": "nhwc", "iou_threshold": 1})


def _of_rank(graph: LayerGraph, rank: int) -> list[Value]:
    return [each for each in graph.outputs.values() if each.rank == rank]


def _samples_its_maps(graph: LayerGraph) -> bool:
    return any(isinstance(each.layer, Sampling) for each in graph.layers())


def strides_for(rows: int, size: Shape, anchors: int = 1) -> Shape | None:
    """Those that give a row for each anchor of each cell."""
    cells = {own: sum(prod(ceil(side / each) for side in size) for each in own) for own in _STRIDES}
    return next((own for own, count in cells.items() if rows == anchors * count), None)


def _one_to_many(task: str, layout: str, classes: int, keypoints: object) -> Reading:
    params: dict[str, Any] = _PROVEN | {"layout": layout}
    if task == "segment" and layout == "nhwc":
        params["prototype_layout"] = "nchw"
    if task in ("pose", "obb"):
        params["class_count"] = classes
    return Reading(f"yolo_{task}", params | ({"keypoint_shape": keypoints} if task == "pose" else {}))


def _end_to_end(graph: LayerGraph, task: str, keypoints: object) -> Reading:
    if task != "detect":
        return Reading(f"yolo_end_to_end_{task}", {"keypoint_shape": keypoints} if task == "pose" else {})
    params = _QUERIES | {"encoding": "center", "clip": "never"} if _samples_its_maps(graph) else {}
    return Reading("yolo_end_to_end", params)


def from_metadata(graph: LayerGraph, metadata: Metadata, size: Shape) -> Reading:
    task, heads, prototypes = metadata.task, _of_rank(graph, 3), _of_rank(graph, 4)
    if task == CLASSIFY:
        fitting = {"letterbox": "crop"} if size[0] == size[1] else {}
        return Reading(CLASSIFY, PRESETS["unit"] | fitting)
    if task not in _YOLO_TASKS:
        raise UnreadableError(f"Its task, {clipped(task or '')!r}, is none of {CLASSIFY}, {', '.join(_YOLO_TASKS)}.")
    classes = max(metadata.evidence.says.labels or {}, default=-1) + 1
    keypoints: Any = metadata.keypoint_shape or [17, 3]
    if len(heads) == len(graph.outputs) - len(prototypes) == 1 and len(prototypes) == (task == "segment"):
        rest = prototypes[0].shape[1] if prototypes else {"detect": 0, "obb": 1}.get(task)
        if rest is None:
            rest = prod(keypoints) if isinstance(keypoints, list | tuple) and {*map(type, keypoints)} == {int} else -1
        if metadata.suppresses and heads[0].shape[2] == 6 + rest:
            reading = _end_to_end(graph, task, keypoints)
            return reading._replace(params={**reading.params, **_PROVEN})
        (_, rows, columns), is_finished = heads[0].shape, bool(Columns(heads[0], 2).finished_row())
        if task == "detect" and columns == 4 + classes and not is_finished and _samples_its_maps(graph):
            return _SCORED_QUERIES
        if columns == 6 + rest and (is_finished or 4 + classes + rest != rows <= MOST_FINISHED_ROWS):
            return _end_to_end(graph, task, keypoints)
        if 4 + classes + rest in (rows, columns) and (rows == 4 + classes + rest or rows > MOST_FINISHED_ROWS):
            return _one_to_many(task, "nchw" if rows == 4 + classes + rest else "nhwc", classes, keypoints)
    cause = f"{shapes_of(graph)} cannot be a head for {task} with {classes} classes, as its metadata says."
    raise UnreadableError(cause, "`head: PIPELINE`")


def from_names(graph: LayerGraph, metadata: Metadata, size: Shape) -> Reading | None:
    """YOLOv5's exporter, which YOLOv9 took over, writes the classes and the stride, but no task."""
    classes = len(metadata.evidence.says.labels or ())
    # Some files also give the raw grids, in which YOLOv9 has 64 channels for a box.
    decoded = {
        name: each.shape
        for name, each in graph.outputs.items()
        if each.rank != 5 and (each.rank, each.shape[1:2]) != (4, (64 + classes,))
    }
    match list(decoded.values()):
        case [(1, rows, columns)] if columns == 5 + classes and strides_for(rows, size, 3):
            return Reading("yolov5_detect")
        case [(1, rows, columns), *others] if rows == 4 + classes and strides_for(columns, size):
            # YOLOv9 gives its auxiliary head first, and then the one that it predicts with.
            if others in ([], [(1, rows, columns)]):
                return Reading("yolo_detect", outputs={"head": list(decoded)[-1]})
    return None


def _task_of(graph: LayerGraph, columns: Columns, first: int, form: BoxForm) -> tuple[str, object] | None:
    """From the columns that follow the scores. With the keypoints' shape."""
    rest = columns.count - first
    if prototypes := _of_rank(graph, 4):
        return ("segment", None) if [each.shape[1] for each in prototypes] == [rest] else None
    if form.is_rotated or not rest:
        return ("obb" if rest else "detect", None) if rest == form.is_rotated else None
    # A keypoint moves with its cell, as the box does.
    depth = 3 if columns.at(first + 2).kind == "sigmoid" else 2
    step, own = (columns.at(each, 1).constant - columns.at(each).constant for each in (0, first))
    return ("pose", [rest // depth, depth]) if rest % depth == 0 and abs(own - step) < columns.slack * step else None


def _from_queries(graph: LayerGraph, columns: Columns) -> Reading | None:
    """Ultralytics' RT-DETR gives each box as four sigmoids."""
    if not (_samples_its_maps(graph) and (scored := columns.probabilities_from(0)) > 4):
        return None
    if scored == columns.count:
        return _SCORED_QUERIES
    return _end_to_end(graph, "detect", None) if (columns.count, columns.at(5).kind) == (6, "integer") else None


def _from_undecoded(columns: Columns, size: Shape) -> Reading | None:
    """YOLOX has one convolution for the boxes, one for the objectness and one for the classes."""
    box, objectness = columns.at(0).term, columns.at(4).term
    if not (box and objectness and box.kind == "convolution" and (strides := strides_for(columns.rows, size))):
        return None
    is_yolox = [each.value.shape[1:2] for each in (box, objectness)] == [(4,), (1,)]
    if is_yolox and columns.probabilities_from(4) == columns.count - 4 > 1:
        return Reading("yolox_detect", {"strides": list(strides)})
    return None


def _from_decoded(graph: LayerGraph, columns: Columns, axis: int) -> Reading | None:
    if (form := columns.box_form()) is None:
        return None
    # Ultralytics and YOLOv6 find the distances from a cell to the two sides of its box.
    has_distances, has_masks = len(form.width) == 2, bool(_of_rank(graph, 4))
    if columns.are_chosen:
        is_finished = axis == 2 and columns.finished_row().get("class_column") == 5
        if is_finished and has_distances and form.is_in_pixels("center" if form.is_rotated else "corners"):
            task = _task_of(graph, columns, 6, form)
            return task and _end_to_end(graph, *task)
    elif form.is_in_pixels("center"):
        is_constant = columns.at(4) == (1, {})
        scored = columns.probabilities_from(4 + is_constant)
        # YOLOv5 and v7 square a sigmoid for the size. YOLOv6 gives every box an objectness of 1.
        if (form.width == ["square"] and scored > 1) or (has_distances and is_constant and scored):
            is_whole = 4 + is_constant + scored == columns.count and not has_masks
            return Reading("yolov5_detect", _PROVEN | {"layout": _LAYOUTS[axis]}) if is_whole else None
        if has_distances and scored and (task := _task_of(graph, columns, 4 + scored, form)):
            return _one_to_many(task[0], _LAYOUTS[axis], scored, task[1])
    return None


def _yolo_nas(graph: LayerGraph) -> Reading | None:
    """By the names that super-gradients gives to what its suppression leaves, in either of its formats."""
    names = {name.removeprefix("graph2_"): name for name in graph.outputs}
    has_bytes = all(each.spec.dtype == "uint8" for each in graph.inputs.values())
    line = f"`params: {{letterbox: center{'' if has_bytes else ', mean: 0, std: 255'}}}`, as for its weights for COCO,"
    unprepared = UnstatedError("It is YOLO-NAS's kind, but nothing says how its images are prepared.", line)
    params = {"letterbox": "center", "resize": "opencv", "score_threshold": 0.25}
    if names.keys() == {"flat_predictions"} and graph.outputs[names["flat_predictions"]].shape[1:] == (7,):
        return Reading("rows_detect", params, unprepared=unprepared)
    if names.keys() == {"num_predictions", "pred_boxes", "pred_scores", "pred_classes"}:
        outputs = {"labels": names["pred_classes"], "boxes": names["pred_boxes"], "scores": names["pred_scores"]}
        # The rows that are not in use hold -1.
        return Reading("labelled_detect", params | {"clip": "restored", "strict": False}, outputs, unprepared)
    return None


def from_structure(graph: LayerGraph, size: Shape, is_free: bool) -> Reading:
    """`size` is the input's, which `is_free` to have another."""
    outputs, heads = graph.outputs, _of_rank(graph, 3)
    if head := face_head(graph, size):
        return Reading(head)
    if is_paddle_detector(graph):
        cause = (
            f"It is from PaddleDetection, but has no {PADDLE_FILES[0]} of its own beside it to state its preparation."
        )
        levels = f"mean: {IMAGENET['mean']}, std: {IMAGENET['std']}"
        line = f"`params: {{{levels}, resize: cubic}}`, as for PicoDet (PP-YOLOE+ has a mean of 0 and a std of 255),"
        return Reading(PADDLE_HEAD, unprepared=UnstatedError(cause, line))
    if reading := _yolo_nas(graph):
        return reading
    if whole := torchvision_head(graph):
        return Reading(whole[0], torchvision_preparation(graph, is_free), whole[1])
    if outputs.keys() == {"labels", "boxes", "scores"} and TARGET_SIZES in graph.inputs:
        if any(each.inputs[1].shape[2] >= _LEAST_PATCH for each in convolutions(graph)):
            cause = "It is exported as D-FINE is, but has a vision transformer, whose images may be normalised."
            params = f"`params: {{mean: {IMAGENET['mean']}, std: {IMAGENET['std']}}}`, as for DEIMv2,"
            raise UnstatedError(cause, f"`head: labelled_detect` and {params}")
        return Reading("labelled_detect")
    if outputs.keys() == {"dets", "labels"} and len(heads) == 2 and outputs["dets"].shape[2] == 4:
        # RF-DETR and LW-DETR.
        return Reading("rtdetr_detect", IMAGENET)
    if len(heads) == 1 and len(heads) + len(_of_rank(graph, 4)[:1]) + len(_of_rank(graph, 5)) == len(outputs):
        across, down = Columns(heads[0], 2), Columns(heads[0], 1)
        reading = _from_decoded(graph, down, 1) or _from_decoded(graph, across, 2)
        if not (reading or _of_rank(graph, 4)):
            reading = _from_queries(graph, across) or _from_undecoded(across, size)
        if reading:
            return reading
    raise unknown_head(graph)
