"""torchvision's detectors, which are exported whole: they prepare their own image, and paste their own masks."""

from hashlib import sha256

import numpy as np

from ..compiler.network import Network
from ..graph.budget import limited
from ..graph.layers import Reducing
from ..graph.onnx.file import OnnxFile, Port, in_order
from ..graph.onnx.operator import OnnxNode
from ..graph.onnx.probing import Prober
from ..graph.onnx.translation import evaluate
from ..graph.typed_layers import Calling
from ..graph.values import LayerGraph
from ..kernels.detection.paste_masks import PasteMasks, PasteMasksParameters
from .tracing import input_arithmetic

_UNPASTED = " before pasting"
_PROBE_SIZE = 41, 53
# Of a fixed image. A probe's masks are as large.
_MOST_PIXELS = 2**23


def _with_batch(file: OnnxFile) -> OnnxFile:
    """For a module that was given a list of one image."""
    ((name, port),) = file.inputs.items()
    if len(port.shape or ()) != 3:
        return file
    alone = f"\0{name} alone"
    nodes = (
        node._replace(inputs=tuple(alone if each == name else each for each in node.inputs)) for node in file.nodes
    )
    first = OnnxNode("Squeeze for one image", "Squeeze", file.opset, (name,), (alone,), {"axes": [0]})
    return file._replace(inputs={name: port._replace(shape=(1, *(port.shape or ())))}, nodes=(first, *nodes))


def _small_masks(file: OnnxFile, output: str) -> str | None:
    """The value that the output is pasted from, if paste_masks would paste it alike into the first output's boxes."""
    prober, ((image, port),) = Prober(file, evaluate), file.inputs.items()
    loop = prober.makers.get(prober.makers[output].inputs[0]) if prober.makers[output].inputs else None
    pads = [prober.makers.get(name) for name in loop.inputs] if loop and loop.operator == "Loop" else []
    declared = port.shape or ()
    size = [own if isinstance(own, int) else free for own, free in zip(declared[-2:], _PROBE_SIZE, strict=True)]
    if not (small := next((each.inputs[0] for each in pads if each and each.operator == "Pad"), None)):
        return None
    if size[0] * size[1] > _MOST_PIXELS:
        return None
    boxes = np.array([[2.5, 3.25, 30.5, 21], [0, 0, 12.75, 40]], np.float32)
    masks = np.random.default_rng(0).random((len(boxes), 1, 28, 28), np.float32)
    pixels = np.zeros((*[1] * (len(declared) - 3), 3, *size), np.float32)
    found = prober.result(output, {small: masks, next(iter(file.outputs)): boxes, image: pixels})
    params = PasteMasksParameters(mask_size=size, activation="none")
    expected = PasteMasks().define(params, {"masks": masks, "boxes": boxes})[:, None]
    return small if found is not None and np.array_equal(found > 0.5, expected) else None


def _unpasted(file: OnnxFile) -> OnnxFile:
    """A pasted mask is a float for each pixel. A head pastes it as a bit, and only if its box is wanted."""
    *others, last = file.outputs
    if len(others) != 3 or not any(last in node.outputs for node in file.nodes):
        return file
    if not (small := _small_masks(file, last)):
        return file
    outputs = {name: file.outputs[name] for name in others} | {last + _UNPASTED: Port("float32", None)}
    named = OnnxNode("Identity for masks", "Identity", file.opset, (small,), (last + _UNPASTED,), {})
    return file._replace(outputs=outputs, nodes=in_order([*file.nodes, named], set(), outputs)[0])


def for_prediction(network: Network) -> Network:
    """Any other network as it is."""
    file, types = network.file, sorted(port.dtype for port in network.file.outputs.values())
    shapes = [port.shape or () for port in file.inputs.values()]
    takes_an_image = len(shapes) == 1 and len(shapes[0]) in (3, 4) and shapes[0][-3] == 3
    if network.unsupported or not (takes_an_image and types[-3:] == ["float32", "float32", "int64"]):
        return network
    with limited(network.weight_bytes):
        own = _with_batch(_unpasted(file))
    if own is file:
        return network
    digest = file.digest and sha256(file.digest + b"for prediction").digest()
    return Network(network.name, own._replace(digest=digest), network.precision)


def _primitives(graph: LayerGraph) -> set[str]:
    return {each.layer.primitive.name for each in graph.layers(Calling) if isinstance(each.layer, Calling)}


def torchvision_head(graph: LayerGraph) -> tuple[str, dict[str, str]] | None:
    """With its wiring, if the network takes pixels from 0 to 1 and suppresses its own boxes, as torchvision's do."""
    wiring = {}
    for name, value in graph.outputs.items():
        match value.spec.dtype, value.shape[1:]:
            case "int64", ():
                wiring["labels"] = name
            case "float32", ():
                wiring["scores"] = name
            case "float32", (4,) if "boxes" not in wiring:
                wiring["boxes"] = name
            case "float32", (1, _, _) if name.endswith(_UNPASTED):
                wiring["masks"] = name
            case "float32", (_, 3):
                wiring["keypoints"] = name
    # Keypoint R-CNN also gives the heights of its heatmaps' peaks.
    is_all_known = len(wiring) + ("keypoints" in wiring) == len(graph.outputs)
    if not (is_all_known and wiring.keys() >= {"boxes", "scores", "labels"} and "nms" in _primitives(graph)):
        return None
    gain, offset = input_arithmetic(graph)
    if not (gain > 1.5 and 0.2 < -offset / gain < 0.8):
        return None
    return f"torchvision_{'segment' if 'masks' in wiring else 'pose' if 'keypoints' in wiring else 'detect'}", wiring


def torchvision_preparation(graph: LayerGraph, is_free: bool) -> dict[str, object]:
    """Given the photograph as it is, it resizes that as the library does. A fixed size needs a fit first."""
    if is_free:
        return {"sizing": {"mode": "none"}}
    # An SSD, which has a softmax and pools no boxes, stretches. The others keep the proportions.
    has_softmax = any(each.operator == "Softmax" for each in graph.layers(Reducing))
    stretches = has_softmax and "pyramid_roi_align" not in _primitives(graph)
    return {"letterbox": "stretch" if stretches else "top_left", "resize": "linear"}
