"""One pipeline for a whole prediction: the photograph's preparation, the network and the head."""

from collections.abc import Mapping
from typing import Any

from ..compiler.network import Network
from ..errors import invalid
from ..fields import validated
from ..graph.format import NodeDescription, PipelineDescription
from ..graph.nodes import ELSEWHERE
from ..graph.pipeline import Pipeline
from ..kernels import INTERNAL, PRIMITIVES
from ..kernels.detection.prepare_image import NetworkInput
from ..kernels.detection.prepare_photograph import SIZES
from ..tasks.task import Task
from .evidence import UnreadableError
from .head_part import DETECTIONS, NETWORK, HeadPart
from .processing import Processing

IMAGE, THRESHOLDS, IMAGE_NUMBERS = "image", "thresholds", "batch_indices"


class PredictionGraph(Pipeline):
    resizable = frozenset({IMAGE})
    # Whether its head is known to take several images at once. A user's own may take it that there is one.
    is_batchable = False
    # Whether nobody asks if max_candidates or max_detections was reached.
    ignores_limits = False

    def origins(self, node: NodeDescription, reads: Mapping[str, str]) -> dict[str, str]:
        """Its nodes mean nothing to a user, who gave a photograph and parameters."""
        return super().origins(node, reads) | {ELSEWHERE: "params.input_size" if node.model else "params.head"}


def prediction_graph(
    network: Network, processing: Processing, task: Task, models: dict[str, Network], filters: bool
) -> PredictionGraph:
    """With `filters`, it has a further input: a threshold for each class."""
    head, image = processing.pipeline, processing.input
    given = {port: f"network.{output}" for port, output in processing.outputs.items()} | {SIZES: f"preparation.{SIZES}"}
    if task.finds_boxes and not (head.outputs.keys() >= set(DETECTIONS) and SIZES in head.inputs):
        cause = f"A head must take {SIZES} and give {', '.join(DETECTIONS)}, and {processing.head!r} does not."
        raise UnreadableError(cause)
    if not head.params.keys() >= (needed := task.head_params((1, 1))).keys():
        cause = f"A head with {task.outputs[-1]} must take {' and '.join(needed)}, and {processing.head!r} does not."
        raise UnreadableError(cause)
    preparation = {name: field.default for name, field in NetworkInput.model_fields.items()} | {"sizing": None}
    steering: dict[str, Any] = {name: f"${name}" for name in preparation}
    steering |= {"layout": "nhwc", "channels": image.channels}
    if task.finds_boxes and "letterbox" not in head.params:
        # It takes its boxes to be shares of the whole image.
        if processing.params.get("letterbox", "stretch") != "stretch":
            raise invalid("params.letterbox", f"letterbox must be stretch for the head {processing.head!r}.")
        steering["letterbox"] = "stretch"
        del preparation["letterbox"]
    if image.port.bare_dtype == "uint8":
        steering["dtype"] = "uint8"
    others = {each.name: each.name for each in image.others}
    nodes: list[dict[str, Any]] = [
        {"name": "preparation", "primitive": "prepare_photograph", "inputs": {"image": IMAGE}, "params": steering},
        {
            "name": "input",
            "primitive": "cast",
            "inputs": {"data": "preparation.output"},
            "params": {"dtype": image.port.bare_dtype},
        },
        {
            "name": "network",
            "model": NETWORK,
            "inputs": {image.port.name: "input", **others},
            "params": {"layout": image.params.layout, "precision": processing.precision},
        },
    ]
    part, filtered = HeadPart.of(head, given, processing.wired), False
    for node in part.nodes:
        inputs = node["inputs"]
        if filters and node["primitive"] == "nms" and "classes" in inputs:
            filtered, name = True, f"filter/{node['name']}"
            reads = {"scores": inputs["scores"], "classes": inputs["classes"], "thresholds": THRESHOLDS}
            nodes.append({"name": name, "primitive": "class_thresholds", "inputs": reads})
            inputs["scores"] = name
        nodes.append(node)
    if filters and not filtered:
        raise invalid(
            "params.classes", f"Choosing classes needs a head with nms by class, and {processing.head!r} has none."
        )
    defaults = preparation | head.params
    wanted = *task.outputs, IMAGE_NUMBERS
    description = {
        "inputs": {IMAGE: None, **dict.fromkeys([*others, *[THRESHOLDS] * filters]), **part.inputs},
        "params": {name: processing.params.get(name, default) for name, default in defaults.items()},
        "constants": part.constants,
        "nodes": nodes,
        "outputs": {name: value for name, value in part.outputs.items() if name in wanted},
    }
    graph = PredictionGraph(
        validated(PipelineDescription, description), models | {NETWORK: network}, PRIMITIVES | INTERNAL
    )
    graph.is_batchable = not task.finds_boxes or (processing.is_shipped and IMAGE_NUMBERS in graph.outputs)
    return graph
