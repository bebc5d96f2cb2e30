"""How one model's images are prepared and its outputs are read, from all the evidence, and with no silent guess."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..compiler.network import Network, NetworkParameters
from ..errors import ServiceError, clipped, invalid, unknown_name
from ..fields import validated
from ..graph.layers import Casting, Chain, Joining, Reducing, ViewLayer
from ..graph.values import Value
from ..kernels.detection.prepare_image import NetworkInput
from ..tensor import TensorSpec
from .description import Description, Labels
from .evidence import CLASSIFY, METADATA, Evidence

USUAL = "what is usual for this head"

_IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375], "resize": "pillow_bilinear"}
_USUAL_PARAMS: dict[str, dict[str, Any]] = {
    CLASSIFY: _IMAGENET | {"input_size": 224, "letterbox": "crop", "crop_fraction": 0.875},
    "detr_detect": _IMAGENET | {"input_size": 800, "letterbox": "stretch"},
    "yolo_detect": {"input_size": 640, "mean": 0, "std": 255},
}


class Recipe(NamedTuple):
    # The network's input, and whether its channels come before its rows.
    input: str
    channels_first: bool
    head: str
    outputs: Mapping[str, str]
    labels: Labels
    # None where the head does not show it.
    classes: int | None
    params: Mapping[str, Any]
    # Where the head, the outputs, the labels and each parameter came from.
    sources: Mapping[str, str]


def unreadable(name: str, cause: str, line: str | None = None) -> ServiceError:
    advice = f" Add {line} to {name}.yaml beside the model, or give it as a parameter." if line else ""
    return invalid(
        "params.head", f"Model {name!r} cannot make predictions. {cause}{advice} It still runs on raw tensors."
    )


def _image_input(network: Network) -> tuple[str, bool, list[int]]:
    """Its name, whether its channels come first, and its sides, where -1 is free."""
    port, shape = network.inputs[0], network.inputs[0].shape or ()
    if len(network.inputs) > 1 or len(shape) != 4 or shape[0] not in (1, -1) or "float" not in port.bare_dtype:
        taken = ", ".join(f"{each.bare_dtype} {list(each.shape or ())}" for each in network.inputs)
        raise unreadable(network.name, f"It takes {clipped(taken, 200)}, and not one image of floats.")
    if shape[1] != 3 and shape[3] == 3:
        return port.name, False, list(shape[1:3])
    if shape[1] not in (3, -1):
        raise unreadable(network.name, f"Its input, {list(shape)}, does not have three channels.")
    return port.name, True, list(shape[2:])


def _computed(value: Value) -> Value:
    while isinstance(value.layer, ViewLayer | Casting):
        value = value.inputs[0]
    return value


def _is_sigmoid(value: Value) -> bool:
    return isinstance(layer := _computed(value).layer, Chain) and layer.functions[-1].name == "sigmoid"


def _detr_outputs(outputs: Mapping[str, Value]) -> dict[str, str] | None:
    names = [name for name, value in outputs.items() if value.rank == 3]
    boxes = [name for name in names if outputs[name].shape[2] == 4 and name != "logits"]
    others = ["logits"] if "logits" in names else [name for name in names if name not in boxes]
    return {"logits": others[0], "boxes": boxes[0]} if len(boxes) == len(others) == 1 else None


def _head_from_shapes(name: str, outputs: Mapping[str, Value]) -> str:
    first, shapes = (
        next(iter(outputs.values())),
        clipped(", ".join(str(list(each.shape)) for each in outputs.values()), 200),
    )
    if len(outputs) == 1 and first.rank >= 2 and first.spec.size == first.shape[1] > 1:
        return CLASSIFY
    if len(outputs) == 1 and first.rank == 3:
        joined = _computed(first)
        parts = joined.inputs if joined.shape == first.shape and joined.layer == Joining(1) else ()
        if len(parts) == 2 and parts[0].shape[1] == 4 and _is_sigmoid(parts[1]):
            return "yolo_detect"
        cause = f"Its output, {shapes}, may be YOLOv8's (yolo_detect), YOLOv5's (yolov5_detect) or another head."
        raise unreadable(name, cause, "`head: yolo_detect`, or the right pipeline,")
    if _detr_outputs(outputs):
        cause = f"Its outputs, {shapes}, may be DETR's, with a softmax, or those of a later family, with sigmoids."
        raise unreadable(
            name, cause, "`head: detr_detect`, and for sigmoids `params: {activation: sigmoid, background: none}`,"
        )
    raise unreadable(name, f"Its outputs, {shapes}, fit no head that is known.", "`head: PIPELINE`")


def _said(evidence: Sequence[Evidence], key: str) -> Iterator[tuple[Any, str]]:
    return ((getattr(each.says, key), each.source) for each in evidence if getattr(each.says, key) is not None)


def recipe_of(network: Network, evidence: Sequence[Evidence]) -> Recipe:
    """The evidence that counts most comes first."""
    network.require_supported()
    if not network.inputs:
        raise unreadable(network.name, "It has no input.")
    name, channels_first, sides = _image_input(network)
    for each in evidence:
        if each.says.head:
            break
        if each.obstacle:
            raise unreadable(network.name, each.obstacle)
    head, head_source = next(_said(evidence, "head"), (None, "the outputs' shapes"))
    own = [each for each in evidence if each.is_users]
    fixed = [Evidence("the input's shape", Description(params={"input_size": sides}))] if min(sides) > 0 else []

    def merged(head: str | None) -> tuple[dict[str, Any], dict[str, str]]:
        usual = Evidence(USUAL, Description(params=_USUAL_PARAMS.get(head or "", {"input_size": 640})))
        pairs = [
            (key, value, each.source)
            for each in (usual, *evidence[::-1], *fixed, *own[::-1])
            for key, value in each.says.params.items()
        ]
        return {key: value for key, value, _ in pairs}, {key: source for key, _, source in pairs}

    size = validated(NetworkInput, {"input_size": merged(head)[0]["input_size"]}, "params").input_size
    spec = TensorSpec(network.inputs[0].bare_dtype, (1, *size, 3))
    outputs = network.layers(NetworkParameters(layout="nhwc" if channels_first else "nchw"), {name: spec}).outputs
    head = head or _head_from_shapes(network.name, outputs)
    params, sources = merged(head)
    labels, sources["labels"] = next(_said(evidence, "labels"), ({}, "nowhere"))
    evident = _detr_outputs(outputs) if head == "detr_detect" else None
    wiring, sources["outputs"] = next(_said(evidence, "outputs"), (evident or {}, "the outputs' names and shapes"))
    for port, output in wiring.items():
        if output not in outputs:
            raise invalid(f"params.outputs.{clipped(port)}", unknown_name("output", output, outputs))

    classes, first = None, outputs[next(iter(wiring.values()), next(iter(outputs)))]
    if head == CLASSIFY:
        classes, last = first.spec.size, _computed(first).layer
        if "activation" not in params and (
            _is_sigmoid(first) or (isinstance(last, Reducing) and last.mode == "softmax")
        ):
            params["activation"], sources["activation"] = "none", "the network's last layer"
    elif head == "yolo_detect" and first.rank == 3:
        classes = first.shape[2 if params.get("layout") == "nhwc" else 1] - 4
        # Ultralytics calls its end-to-end heads, and RT-DETR's, `detect` too. They have their boxes in rows.
        if head_source == METADATA and (len(outputs) > 1 or (classes + 4 > first.shape[2] and classes != len(labels))):
            cause = f"Its output, {list(first.shape)}, is not the [1, 4 + classes, anchors] of yolo_detect."
            raise unreadable(network.name, f"{cause} Export it with neither nms nor end2end.")
    if (
        labels
        and classes is not None
        and max(labels) + 1 != classes
        and (max(labels) >= classes or len(labels) == max(labels) + 1)
    ):
        message = (
            f"There are {max(labels) + 1} labels, from {sources['labels']}, but the network has {classes} classes."
        )
        raise invalid("params.labels", message)
    return Recipe(name, channels_first, head, wiring, labels, classes, params, sources | {"head": head_source})
