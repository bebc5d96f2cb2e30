"""Which of a network's outputs feeds each input of its head, and what their shapes then say."""

from collections.abc import Collection, Mapping
from math import prod
from typing import Any

from ..graph.values import Value
from .evidence import CLASSIFY
from .last_layers import is_probabilities

_RANKS = {"head": 3, "prototypes": 4, "rows": 2}


def evident_wiring(outputs: Mapping[str, Value], ports: Collection[str]) -> dict[str, str]:
    """By name, and then by shape. What is not evident is left out."""
    wiring = {port: port for port in ports if port in outputs}

    def take(port: str, names: list[str]) -> None:
        names = [name for name in names if name not in wiring.values()]
        if port in ports and port not in wiring and len(names) == 1:
            wiring[port] = names[0]

    for port, rank in _RANKS.items():
        take(port, [name for name, value in outputs.items() if value.rank == rank])
    rows = [name for name, value in outputs.items() if value.rank == 3]
    take("boxes", [name for name in rows if name in ("pred_boxes", "dets")])
    take("boxes", [name for name in rows if outputs[name].shape[2] == 4])
    for port in ("logits", "scores") if "boxes" in wiring else ():
        take(port, rows)
    grids = sorted(
        (name for name in outputs if outputs[name].rank in (4, 5)), key=lambda name: -outputs[name].spec.size
    )
    if "level0" in ports and not wiring and f"level{len(grids) - 1}" in ports:
        wiring |= {f"level{place}": name for place, name in enumerate(grids)}
    return wiring


def evident_params(head: str, wired: Mapping[str, Value], known: Collection[str]) -> dict[str, Any]:
    """`known` is the head's parameters, since a user's pipeline may have a shipped one's name."""
    if head == CLASSIFY and is_probabilities(wired["logits"]):
        return {"activation": "none"}
    if "end_channel" in known and "prototypes" in wired and wired["prototypes"].rank == 4:
        # In either layout, if there are the usual 32.
        shape = wired["prototypes"].shape
        return {"end_channel": -32 if shape[3] == 32 and shape[1] >= 32 else -shape[1]}
    # The network is told that the image is 1 by 1.
    return {"normalized": True} if head == "labelled_detect" and "normalized" in known else {}


def count_classes(head: str, wired: Mapping[str, Value], params: Mapping[str, Any]) -> int | None:
    """None where the shapes do not show it."""
    if head == CLASSIFY:
        return wired["logits"].spec.size
    others = {"yolo_detect": 4, "yolo_obb": 5, "yolov5_detect": 5, "yolox_detect": 5}.get(head)
    if head == "yolo_pose" and isinstance(keypoints := params.get("keypoint_shape"), list):
        others = 4 + prod(keypoints)
    elif head == "yolo_segment" and (params.get("end_channel") or 0) < 0:
        others = 4 - params["end_channel"]
    if others is None or "head" not in wired or wired["head"].rank != 3 or "layout" not in params:
        return None
    return wired["head"].shape[2 if params["layout"].strip().lower() == "nhwc" else 1] - int(others)
