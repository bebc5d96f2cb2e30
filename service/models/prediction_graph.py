"""One pipeline for a whole prediction: the image's preparation, the network and the head."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..compiler.network import Network
from ..errors import invalid
from ..fields import validated
from ..graph.format import NodeDescription, PipelineDescription
from ..graph.nodes import ELSEWHERE, Params
from ..graph.pipeline import Pipeline
from ..kernels import INTERNAL, PRIMITIVES
from ..kernels.detection.prepare_image import NetworkInput
from ..kernels.detection.prepare_photograph import SIZES
from ..tasks.detect import Detect
from ..tasks.task import PREFIX, Task
from ..tensor import Shape
from .evidence import UnreadableError
from .image_input import ImageInput
from .processing import Processing
from .wiring import index_to_rank

IMAGE, THRESHOLDS, IMAGE_NUMBERS = "image", "thresholds", "batch_indices"
# What the whole pipeline calls its network. No model can have this name.
NETWORK = "/"


class PredictionGraph(Pipeline):
    # Whether its head is known to take several images at once. A user's own may take it that there is one.
    is_batchable = False
    # Whether nobody asks if max_candidates or max_detections was reached.
    ignores_limits = False

    def origins(self, node: NodeDescription, reads: Mapping[str, str]) -> dict[str, str]:
        """Its nodes mean nothing to a user, who gave an image and parameters."""
        return super().origins(node, reads) | {ELSEWHERE: "params.input_size" if node.model else "params.head"}


class Preparation(NamedTuple):
    """What an image goes through on its way to the network's input."""

    input: ImageInput
    # With none, the image comes prepared.
    primitive: str | None = None
    params: Mapping[str, Any] = {}
    network_params: Mapping[str, Any] = {}
    # Those of the head's inputs that the primitive takes too.
    head_inputs: Sequence[str] = ()


class HeadPart(NamedTuple):
    """A head as a part of the whole pipeline, in the pipeline format."""

    # Those that nothing feeds.
    inputs: dict[str, Any]
    constants: dict[str, Any]
    nodes: list[dict[str, Any]]
    outputs: dict[str, str]


def wired_head(
    head: PipelineDescription, wiring: Mapping[str, str], wired: Mapping[str, Shape], sizes: str, wanted: Sequence[str]
) -> HeadPart:
    """`wiring` names the network's output for each of its inputs, and `sizes` the value that has the image's size."""
    given, nodes = {port: f"network.{output}" for port, output in wiring.items()} | {SIZES: sizes}, []
    for port, own in wired.items():
        shape = getattr(head.inputs.get(port), "shape", None)
        if shape and (index := index_to_rank(own, len(shape))):
            primitive, params = ("batch_axis", {}) if len(own) < len(shape) else ("strided_slice", {"index": index})
            nodes.append(_node(f"rank/{port}", primitive, {"data": given[port]}, params))
            given[port] = f"rank/{port}"

    def renamed(value: str | list[str]) -> Any:
        return list(map(renamed, value)) if isinstance(value, list) else given.get(value, PREFIX + value)

    for node in head.nodes:
        inputs = {port: renamed(value) for port, value in node.inputs.items()}
        nodes.append(node.model_dump() | {"name": PREFIX + node.name, "inputs": inputs})
    return HeadPart(
        {PREFIX + name: {"optional": True} for name in head.inputs if name not in given},
        {PREFIX + name: tensor for name, tensor in head.constants.items()},
        nodes,
        {name: renamed(value) for name, value in head.outputs.items() if name in (*wanted, IMAGE_NUMBERS)},
    )


def prediction_graph(
    preparation: Preparation, head: HeadPart, defaults: Params, networks: Mapping[str, Network]
) -> PredictionGraph:
    """`networks` has the model's own as NETWORK, and those that the head may use."""
    port, others = preparation.input.port, {each.name: each.name for each in preparation.input.others}
    nodes, prepared = [], IMAGE
    if preparation.primitive:
        reads = {"image": IMAGE} | {name: PREFIX + name for name in preparation.head_inputs}
        nodes.append(_node("preparation", preparation.primitive, reads, preparation.params))
        prepared = "preparation.output"
    inputs = {port.name: "input", **others}
    nodes.append(_node("input", "cast", {"data": prepared}, {"dtype": port.bare_dtype}))
    nodes.append({"name": "network", "model": NETWORK, "inputs": inputs, "params": preparation.network_params})
    description = {
        "inputs": {IMAGE: None, **dict.fromkeys(others), **head.inputs},
        "params": defaults,
        "constants": head.constants,
        "nodes": nodes + head.nodes,
        "outputs": head.outputs,
    }
    return PredictionGraph(validated(PipelineDescription, description), networks, PRIMITIVES | INTERNAL)


def _node(name: str, primitive: str, inputs: Mapping[str, str], params: Params) -> dict[str, Any]:
    return {"name": name, "primitive": primitive, "inputs": inputs, "params": params}


def photograph_graph(
    network: Network, processing: Processing, task: Task, models: dict[str, Network], filters: bool
) -> PredictionGraph:
    """It takes an image of any size. With `filters`, it has a further input: a threshold for each class."""
    head, image = processing.pipeline, processing.input
    is_restored = SIZES in head.inputs or image.is_told_its_scale
    if task.finds_boxes and not (head.outputs.keys() >= set(Detect.outputs) and is_restored):
        cause = f"A head must take {SIZES} and give {', '.join(Detect.outputs)}, and {processing.head!r} does not."
        raise UnreadableError(cause)
    if not head.params.keys() >= (needed := task.head_params((1, 1))).keys():
        cause = f"A head with {task.outputs[-1]} must take {' and '.join(needed)}, and {processing.head!r} does not."
        raise UnreadableError(cause)
    defaults = {name: field.default for name, field in NetworkInput.model_fields.items()} | {"sizing": None}
    defaults |= dict.fromkeys(task.usual_params.keys() & {"earlier_sizings"})
    steering = {name: f"${name}" for name in defaults} | {"layout": "nhwc", "channels": image.channels}
    if task.finds_boxes and "letterbox" not in head.params:
        # It takes its boxes to be shares of the whole image.
        if processing.params.get("letterbox", "stretch") != "stretch":
            raise invalid("params.letterbox", f"letterbox must be stretch for the head {processing.head!r}.")
        steering["letterbox"] = "stretch"
        del defaults["letterbox"]
    if image.port.bare_dtype == "uint8":
        steering["dtype"] = "uint8"
    network_params = {"layout": image.params.layout, "precision": processing.precision}
    part = wired_head(head, processing.outputs, processing.wired, f"preparation.{SIZES}", task.outputs)
    graph = prediction_graph(
        Preparation(image, task.preparation, steering, network_params, list(INTERNAL[task.preparation].ports)[1:]),
        _with_thresholds(part, processing.head) if filters else part,
        {name: processing.params.get(name, default) for name, default in (defaults | head.params).items()},
        models | {NETWORK: network},
    )
    graph.resizable = frozenset({IMAGE})
    graph.is_batchable = not task.finds_boxes or (processing.is_shipped and IMAGE_NUMBERS in graph.outputs)
    return graph


def _with_thresholds(head: HeadPart, name: str) -> HeadPart:
    nodes = []
    for node in head.nodes:
        if node["primitive"] == "nms" and "classes" in (inputs := node["inputs"]):
            reads = {"scores": inputs["scores"], "classes": inputs["classes"], "thresholds": THRESHOLDS}
            inputs["scores"] = f"filter/{node['name']}"
            nodes.append(_node(inputs["scores"], "class_thresholds", reads, {}))
        nodes.append(node)
    if len(nodes) == len(head.nodes):
        raise invalid("params.classes", f"Choosing classes needs a head with nms by class, and {name!r} has none.")
    return head._replace(inputs={THRESHOLDS: None, **head.inputs}, nodes=nodes)
