"""Which of a network's outputs feeds each input of its head, and what their shapes and last layers then say."""

import re
from collections.abc import Collection, Mapping
from math import prod
from typing import Any

from ..errors import clipped, invalid, unknown_name
from ..graph.format import PipelineDescription
from ..graph.values import LayerGraph, Value
from ..kernels.detection.prepare_photograph import SIZES
from ..tensor import Shape
from .columns import Columns
from .evidence import CLASSIFY, UnreadableError, UnstatedError
from .faces import FACE_PREPARATIONS, scrfd_wiring
from .image_input import TARGET_SIZES
from .tracing import first_element

MOST_FINISHED_ROWS = 1000
UNSUPPRESSED = {"iou_threshold": 0.45, "strict": False}

QUERY_HEADS = ("detr_detect", "rtdetr_detect")
_LARGEST_UNPASTED = 112
_RANKS = {"head": 3, "prototypes": 4, "rows": 2}
# The heads that take boxes in any form, and the input that has those.
_BOXES = {
    **dict.fromkeys(("yolo_detect", "yolov5_detect", "yolo_end_to_end"), "head"),
    "decoded_detect": "boxes",
    "rows_detect": "rows",
}


def evident_wiring(outputs: Mapping[str, Value], ports: Collection[str]) -> dict[str, str]:
    """By name, and then by shape. What is not evident is left out."""
    wiring = {port: port for port in ports if port in outputs}
    if "score_8" in ports and not wiring:
        wiring = {port: name for port, name in scrfd_wiring(outputs).items() if port in ports}

    def take(port: str, names: list[str]) -> None:
        names = [name for name in names if name not in wiring.values()]
        if port in ports and port not in wiring and len(names) == 1:
            wiring[port] = names[0]

    for port, rank in _RANKS.items():
        take(port, [name for name, value in outputs.items() if value.rank == rank])
    rows = [name for name, value in outputs.items() if value.rank == 3 or value.shape[2:] == (1, 4)]
    take("boxes", [name for name in rows if name in ("pred_boxes", "dets")])
    take("boxes", [name for name in rows if outputs[name].shape[-1] == 4])
    for port in ("logits", "scores") if "boxes" in wiring else ():
        take(port, rows)
    grids = [name for name, value in outputs.items() if value.rank in (4, 5)]
    if "level0" in ports and not wiring and f"level{len(grids) - 1}" in ports:
        grids.sort(key=lambda name: -outputs[name].spec.size)
        wiring |= {f"level{place}": name for place, name in enumerate(grids)}
    return wiring


def index_to_rank(shape: Shape, rank: int) -> str | None:
    """The slice that adds or drops axes of length 1, as exporters differ in those. Empty if it needs none."""
    if len(shape) <= rank:
        return "None, ..." if len(shape) == rank - 1 == 2 else "" if len(shape) == rank else None
    # The first is the batch's, so it goes last.
    dropped = [axis for axis in reversed(range(len(shape) - 1)) if shape[axis] == 1][: len(shape) - rank]
    is_enough = len(shape) - len(dropped) == rank
    return ", ".join("0" if axis in dropped else ":" for axis in range(len(shape))) if is_enough else None


def wiring_for(outputs: Mapping[str, Value], head: PipelineDescription, given: Mapping[str, str]) -> dict[str, str]:
    for port, output in given.items():
        if port not in head.inputs:
            raise invalid(f"params.outputs.{clipped(port)}", unknown_name("input of the head,", port, head.inputs))
        if output not in outputs:
            raise invalid(f"params.outputs.{clipped(port)}", unknown_name("output", output, outputs))
    unused = {name: value for name, value in outputs.items() if name not in given.values()}
    wiring = evident_wiring(unused, head.inputs.keys() - given.keys() - {SIZES}) | dict(given)
    required = (port for port, each in head.inputs.items() if not (each and each.optional))
    lacking = [port for port in required if port not in (*wiring, SIZES)]
    if len(lacking) == len(outputs) == 1 and not wiring:
        wiring[lacking.pop()] = next(iter(outputs))
    if lacking:
        cause = f"Which of its outputs, {clipped(', '.join(outputs), 200)}, is the head's {lacking[0]!r}?"
        raise UnreadableError(cause, f"`outputs: {{{lacking[0]}: OUTPUT}}`")
    for port, output in wiring.items():
        wanted, shape = getattr(head.inputs[port], "shape", None), outputs[output].shape
        pairs = zip(reversed(wanted or ()), reversed(shape), strict=False)
        if wanted and (index_to_rank(shape, len(wanted)) is None or any(own not in (-1, it) for own, it in pairs)):
            cause = f"Its output {clipped(output)!r} is {list(shape)}, but the head's {port!r} must be {list(wanted)}."
            raise UnreadableError(cause, "`head: PIPELINE`")
    return wiring


def has_a_row_for_each_anchor(columns: Columns) -> bool:
    """Of rows of a box, a score and a class, as DeepStream's exports give them."""
    places = columns.finished_row()
    is_on_a_grid = bool(places and columns.box_form(places["box_column"]) and not columns.are_chosen)
    return is_on_a_grid or columns.rows > MOST_FINISHED_ROWS


def _box_params(head: str, value: Value) -> dict[str, Any]:
    if head in ("yolo_end_to_end", "rows_detect"):
        places = (columns := Columns(value)).finished_row(head == "rows_detect")
        form = columns.box_form(places["box_column"]) if places else None
        suppression = UNSUPPRESSED if places and has_a_row_for_each_anchor(columns) else {}
        return places | (form.params if form else {}) | suppression
    for axis, layout in ((-1, "nhwc"), (1, "nchw")):
        if form := Columns(value, axis).box_form():
            return form.params | {"layout": layout}
    return {}


def evident_params(graph: LayerGraph, head: str, wired: Mapping[str, Value], known: Collection[str]) -> dict[str, Any]:
    """`known` is the head's parameters, since a user's pipeline may have a shipped one's name."""
    params: dict[str, Any] = {}
    if head == CLASSIFY and first_element(wired["logits"]).is_probability:
        params = {"activation": "none"}
    elif head in QUERY_HEADS and wired.keys() >= {"logits", "boxes"}:
        params = {"encoding": "corners"} if Columns(wired["boxes"]).query_form()[0] == "corners" else {}
        params |= {"activation": "none"} if first_element(wired["logits"]).is_probability else {}
    elif "prototypes" in wired and wired["prototypes"].rank == 4:
        # In either layout, if there are the usual 32.
        shape = wired["prototypes"].shape
        params = {"end_channel": -32 if shape[3] == 32 and shape[1] >= 32 else -shape[1]}
    elif head == "labelled_detect" and TARGET_SIZES in graph.inputs:
        # The network is told that the image is 1 by 1.
        params = {"normalized": True}
    elif (boxes := wired.get(_BOXES.get(head, ""))) and boxes.rank > 1:
        params = _box_params(head, boxes)
    return {name: value for name, value in params.items() if name in known}


def require_evident(head: str, graph: LayerGraph, wiring: Mapping[str, str], stated: Mapping[str, Any]) -> None:
    """Refuses outputs whose meaning the head's defaults would only guess."""
    wired = {port: graph.outputs[name] for port, name in wiring.items()}
    if head == CLASSIFY:
        _require_activation(wiring["logits"], wired["logits"], stated.get("activation"))
    elif head == "decoded_detect" and "background" not in stated and "scores" in wired:
        if first_element(wired["scores"]).kind == "softmax":
            cause = "Its scores are a softmax, so one of them may be the background."
            raise UnstatedError(cause, "`params: {background: first}`, or `last` or `none`,")
    elif head == "torchvision_segment" and "masks" in wired and max(wired["masks"].shape[2:]) > _LARGEST_UNPASTED:
        cause = "Its masks are pasted into the image already, and not in the way that torchvision has."
        raise UnstatedError(cause, "`head: torchvision_detect`, for its boxes alone,")
    elif head in QUERY_HEADS and "boxes" in wired and not (form := Columns(wired["boxes"]).query_form())[1]:
        activation, background = ("softmax", "last") if head == "detr_detect" else ("sigmoid", "none")
        params = f"encoding: {form[0]}, activation: {stated.get('activation', activation)}, background: {background}"
        params += ", letterbox: stretch, iou_threshold: 1, score_threshold: 0.5"
        line = f"`head: decoded_detect` and `params: {{{params}}}`"
        raise UnstatedError("Its boxes are scaled to pixels, where DETR's kind gives fractions.", line)


def _require_activation(name: str, scores: Value, activation: object) -> None:
    if "int" in scores.spec.dtype:
        raise UnstatedError(f"Its output is {scores.spec}, and a classifier's scores must be floats.")
    if scores.spec.size == 1 and str(activation or "softmax").lower() == "softmax":
        cause = "Its one output may be a logit, which needs a sigmoid, or a number to give as it is."
        raise UnstatedError(cause, "`params: {activation: sigmoid}`, or `none`,")
    if activation is None and (first_element(scores).kind == "exp" or re.search("(?<!log_)prob", name, re.IGNORECASE)):
        cause = f"Its output {clipped(name)!r} seems to hold probabilities already, but its layers do not prove that."
        raise UnstatedError(cause, "`params: {activation: none}`, or `softmax` if they are logits,")


def count_classes(head: str, wired: Mapping[str, Value], params: Mapping[str, Any]) -> int | None:
    """None where the shapes do not show it. A background that comes first is class 0."""
    if head == CLASSIFY:
        return wired["logits"].spec.size
    if head in FACE_PREPARATIONS:
        return 1
    if head in (*QUERY_HEADS, "decoded_detect"):
        scores = wired.get("logits") or wired["scores"]
        axis = 1 if params.get("score_layout", "nhwc").strip().lower() == "nchw" else -1
        return scores.shape[axis] - int(params.get("background") == "last")
    others = {"yolo_detect": 4, "yolo_obb": 5, "yolov5_detect": 5, "yolox_detect": 5}.get(head)
    if head == "yolo_pose" and isinstance(keypoints := params.get("keypoint_shape"), list):
        others = 4 + prod(keypoints)
    elif head == "yolo_segment" and (params.get("end_channel") or 0) < 0:
        others = 4 - params["end_channel"]
    if others is None or "head" not in wired or wired["head"].rank != 3 or "layout" not in params:
        return None
    return wired["head"].shape[2 if params["layout"].strip().lower() == "nhwc" else 1] - int(others)
