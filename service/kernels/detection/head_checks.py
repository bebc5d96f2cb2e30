"""Telling from a head's shape that it is of another kind, and naming the shipped pipelines that would take it."""

from math import ceil, prod

from ...tensor import Shape
from .head import Head

# Strides of 8, 16 and 32 give this many cells for each of the coarsest.
_CELLS = 21
_COCO_CLASSES = 80
_COEFFICIENTS = 32


def advice_for(shape: Shape) -> str:
    return f"{_pipelines_for(shape)} If this is the right one, give strict: false."


def _pipelines_for(shape: Shape) -> str:
    if len(shape) == 2:
        return "For rows_detect, score_column and class_column say what is where."
    if len(shape) != 3:
        return "For raw grids there are yolo_levels_detect, yolo_split_detect and yolov5_levels_detect."
    _, first, second = shape
    if first < second and not _is_end_to_end(first, second):
        return (
            "For [B, 4 + classes, N] use yolo_detect, or if more channels follow, yolo_segment, yolo_pose or yolo_obb."
        )
    if second == 6 or _is_end_to_end(first, second):
        return (
            "For rows of corners, a score and a class use yolo_end_to_end, or if more columns follow, "
            "yolo_end_to_end_segment, yolo_end_to_end_pose or yolo_end_to_end_obb."
        )
    return (
        "For [B, N, 5 + classes] use yolov5_detect, or if its boxes are not decoded, yolox_detect. "
        "For [B, N, 4 + classes] use yolo_detect with the layout nhwc."
    )


def _is_end_to_end(rows: int, columns: int) -> bool:
    """Such a head has its best few hundred detections."""
    return rows % 100 == 0 and 6 <= columns < rows <= 1000


def mistaken_shape(
    head: Head, first_class: int, has_objectness: bool, has_trailing: bool, frame: Shape | None
) -> str | None:
    """What shows that a head of boxes and then any number of classes, in one tensor, is not that."""
    channels, anchors = head.channels - first_class, head.anchors
    cells = sum(prod(ceil(side / stride) for side in frame) for stride in (8, 16, 32)) if frame else None
    is_turned = _is_end_to_end(head.channels, anchors) and (head.channels == 300 or anchors % _CELLS)
    if is_turned or (head.channels_last and (anchors, head.channels) == (300, 6)):
        return "which is the shape of an end-to-end head"
    if has_trailing and channels in (_COCO_CLASSES, _COCO_CLASSES + _COEFFICIENTS):
        return "which is the shape of a head for COCO's boxes or masks; if it is not one, give class_count"
    if head.channels_last and anchors > 1000 and anchors % _CELLS == 0:
        is_for_coco = channels == _COCO_CLASSES + 1 and anchors % (3 * _CELLS) == 0 and anchors != cells
        if not has_objectness and (is_for_coco or anchors / 3 == cells):
            return "which is the shape of YOLOv5's head, where one of them is objectness"
        if has_objectness and channels == _COCO_CLASSES - 1 and anchors % (3 * _CELLS):
            return "which is the shape of YOLOv8's head, where none of them is objectness"
    return None


def mistaken_rows(head: Head) -> str | None:
    """The same for a head that has one score in each row. With a stride of 64 too, there are 85 cells for 21."""
    if head.channels_last and head.anchors > 1000 and not (head.anchors % _CELLS and head.anchors % 85):
        return "which is a row for every cell, and not for each detection"
    return None
