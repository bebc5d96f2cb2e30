"""The description to suggest for a head that nothing proves. It has all that the last layers do show."""

import json
from collections.abc import Mapping
from typing import Any

from ..errors import clipped
from ..graph.values import LayerGraph, Value
from .classifiers import AS_EMBEDDING, is_one_row
from .columns import Columns
from .evidence import UnstatedError
from .preparation import IMAGENET
from .tracing import first_element
from .wiring import MOST_FINISHED_ROWS, UNSUPPRESSED, evident_wiring, has_a_row_for_each_anchor

_PREPARATION = (
    "Its images are letterboxed, in RGB from 0 to 1, unless `params` has a `preset`, or its own `mean`, `std`, "
    "`channel_order` and `letterbox`. Check those against the model's own code."
)
_FRACTIONS = "`normalized: true` if the boxes are fractions of the input"
_OTHER = {"center": "`encoding: corners` for corners", "corners": "`encoding: center` for centres and sizes"}
_YOLOX = "`letterbox: top_left`, `channel_order: bgr` and `std: 1`"


def shapes_of(graph: LayerGraph) -> str:
    shapes = clipped(", ".join(str(list(each.shape)) for each in graph.outputs.values()), 200)
    return f"Its output, {shapes}," if len(graph.outputs) == 1 else f"Its outputs, {shapes},"


def _line(head: str, params: Mapping[str, Any]) -> str:
    pairs = ", ".join(f"{name}: {str(value).lower()}" for name, value in params.items())
    return f"`head: {head}`" + f" and `params: {{{pairs}}}`" * bool(params)


def _form(columns: Columns, encoding: str, first: int = 0) -> tuple[dict[str, Any], str]:
    """What differs from the head's own defaults, or else the words for it."""
    if (form := columns.box_form(first)) is None:
        return {}, f" Under `params`, give {_FRACTIONS}, {_OTHER[encoding]}, and `order: yx` if y comes before x."
    usual = {"encoding": encoding, "normalized": False, "order": "xy"}
    return {name: value for name, value in form.params.items() if value != usual[name]}, ""


def _finished_rows(value: Value) -> tuple[str, str]:
    columns = Columns(value)
    has_images = columns.count == 7
    places = columns.finished_row(has_images)
    params, words = _form(columns, "corners", places.get("box_column", has_images))
    cause = f"may be finished rows of {'an image, ' * has_images}a box, a score and a class, in that order."
    if not places:
        cause += " For another order, give `box_column`, `score_column` and `class_column`, which count from 0."
    if not has_images and has_a_row_for_each_anchor(columns):
        params |= UNSUPPRESSED
    return cause + words, _line("rows_detect" if has_images else "yolo_end_to_end", places | params)


def _anchors(value: Value, has_prototypes: bool) -> tuple[str, str]:
    is_turned = value.shape[1] > value.shape[2]
    columns = Columns(value, 2 if is_turned else 1)
    (params, words), layout = _form(columns, "center"), {"layout": "nhwc"} if is_turned else {}
    if has_prototypes:
        return "may be boxes, scores and masks, as from YOLOv8.", _line("yolo_segment", {})
    form = columns.box_form()
    if form and form.width == ["exp"] and form.is_in_pixels("center") and columns.has_objectness:
        yolox = {"letterbox": "top_left", "channel_order": "bgr", "std": 1}
        return "may be YOLOX's, already decoded.", _line("yolov5_detect", params | yolox)
    # Where the layers do not show it, those who put an objectness in also put the channels last.
    if columns.has_objectness or (is_turned and not (form and len(form.width) == 2) and columns.count > 5):
        cause = (
            f"may be boxes, an objectness and scores (yolov5_detect, and for a decoded YOLOX {_YOLOX}), "
            "the same with no objectness (yolo_detect with `layout: nhwc`), "
            "or a YOLOX's that is not decoded (yolox_detect)."
        )
        if columns.count == 6:
            cause += " Corners, a score and a class need yolo_end_to_end, with `iou_threshold` and `strict: false`."
        return cause + words, _line("yolov5_detect", params | ({} if is_turned else {"layout": "nchw"}))
    cause = (
        "may be boxes and scores (yolo_detect), or have an objectness (yolov5_detect), "
        "keypoints (yolo_pose, with `keypoint_shape`) or an angle (yolo_obb) as well."
    )
    return cause + words, _line("yolo_detect", layout | params)


def _apart(boxes: Value, scores: Value) -> tuple[str, str]:
    params, words = _form(Columns(boxes), "corners")
    if first_element(scores).kind == "softmax":
        cause = (
            "may be boxes, and a softmax whose first column is the background. For the last, give `background: last`."
        )
        return cause + words, _line("decoded_detect", {"background": "first"} | params)
    cause = "may be boxes and scores. If a column of the scores is the background, give `background: first` or `last`."
    return cause + words, _line("decoded_detect", params)


def _suggestion(graph: LayerGraph) -> tuple[str, str] | None:
    """For the heads whose names say nothing of how images are prepared."""
    outputs, ranks = list(graph.outputs.values()), sorted(each.rank for each in graph.outputs.values())
    first = min(outputs, key=lambda each: each.rank)
    columns = Columns(first) if len(outputs) == 1 and first.shape[-1:] in ((6,), (7,)) else None
    if columns and first.spec.size == columns.count * columns.rows:
        is_scored = columns.probabilities_from(4) == columns.count - 4
        if first.rank != 3 or columns.finished_row() or (columns.rows <= MOST_FINISHED_ROWS and not is_scored):
            return _finished_rows(first)
    if len(apart := evident_wiring(graph.outputs, ("boxes", "scores"))) == 2:
        return _apart(graph.outputs[apart["boxes"]], graph.outputs[apart["scores"]])
    if ranks in ([3], [3, 4]) or (ranks[0] == 3 and set(ranks[1:]) == {5}):
        return _anchors(first, 4 in ranks)
    return None


def unknown_head(graph: LayerGraph) -> UnstatedError:
    outputs, shapes = graph.outputs, shapes_of(graph)
    apart = [outputs[name] for name in evident_wiring(outputs, ("boxes", "logits")).values()]
    if len(apart) == 2 and "scores" not in outputs and apart[0].shape[1] <= MOST_FINISHED_ROWS:
        is_scored = any(first_element(each).is_probability and each.shape[-1] != 4 for each in apart)
        if not is_scored:
            cause = (
                "may be DETR's, with a softmax, or those of RT-DETR or D-FINE, with sigmoids. Conditional DETR, "
                f"Deformable DETR and RF-DETR need rtdetr_detect with `mean: {IMAGENET['mean']}` and "
                f"`std: {IMAGENET['std']}`. Boxes in pixels need decoded_detect. "
                "An SSD's need a copy of ssd_detect that has the anchors as a constant."
            )
            return UnstatedError(f"{shapes} {cause}", "`head: detr_detect` or `head: rtdetr_detect`")
    if suggestion := _suggestion(graph):
        return UnstatedError(f"{shapes} {suggestion[0]} {_PREPARATION}", suggestion[1])
    last = [*outputs.values()][-1]
    are_alike = len(outputs) > 1 and all(each.shape == last.shape for each in outputs.values())
    if are_alike and last.rank == 3 and Columns(last, 1).box_form():
        cause = "may be several heads. YOLOv9 gives its auxiliary head first, and predicts with the last."
        line = f"`outputs: {{head: {json.dumps(clipped([*outputs][-1], 200))}}}` and {_anchors(last, False)[1]}"
        return UnstatedError(f"{shapes} {cause} {_PREPARATION}", line)
    if len(outputs) > 1 and all(each.rank in (4, 5) for each in outputs.values()):
        cause = (
            "may be the raw grids of YOLOv5 or v7 (yolov5_levels_detect, with its `anchor_sizes`), "
            "of YOLOv3 (yolov3_detect) or of YOLOv8 (yolo_levels_detect or yolo_split_detect)."
        )
        return UnstatedError(f"{shapes} {cause}", "`head: yolov5_levels_detect`, or the right pipeline,")
    if any(map(is_one_row, outputs.values())):
        line = "`head: classify` and `outputs: {logits: OUTPUT}`, if one of them has a classifier's scores,"
        return UnstatedError(f"{shapes} may hold embeddings. {AS_EMBEDDING}", line)
    return UnstatedError(f"{shapes} can be no head that is known.", "`head: PIPELINE`")
