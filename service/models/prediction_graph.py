"""One pipeline for a whole prediction: the photograph's preparation, the network and the head."""

from typing import Any

from ..compiler.network import Network
from ..errors import clipped, invalid, unknown_name
from ..fields import validated
from ..graph.format import PipelineDescription
from ..graph.pipeline import Pipeline
from ..kernels import INTERNAL, PRIMITIVES
from ..kernels.detection.prepare_photograph import SIZES, PhotographParameters
from .recipe import Recipe, unreadable

IMAGE, THRESHOLDS = "image", "thresholds"
_DETECTIONS = ("boxes", "scores", "classes")

CLASSIFIER_HEAD = PipelineDescription.model_validate(
    {
        "inputs": {"logits": None},
        "params": {"activation": "softmax"},
        "nodes": [
            {"name": "floats", "primitive": "cast", "inputs": {"data": "logits"}, "params": {"dtype": "float32"}},
            {
                "name": "scores",
                "primitive": "probabilities",
                "inputs": {"logits": "floats"},
                "params": {"activation": "$activation"},
            },
        ],
        "outputs": {"scores": "scores"},
    }
)


class PredictionGraph(Pipeline):
    resizable = frozenset({IMAGE})


def _wiring(network: Network, recipe: Recipe, head: PipelineDescription) -> dict[str, str]:
    """The value behind each of the head's inputs."""
    for port in recipe.outputs.keys() - head.inputs.keys():
        raise invalid(f"params.outputs.{clipped(port)}", unknown_name("input of the head,", port, head.inputs))
    wiring = {port: port for port in head.inputs if port in network.outputs} | dict(recipe.outputs)
    lacking = [
        port for port, each in head.inputs.items() if port not in (*wiring, SIZES) and not (each and each.optional)
    ]
    if len(lacking) == len(network.outputs) == 1 and not wiring:
        wiring[lacking.pop()] = network.outputs[0]
    if lacking:
        cause = f"Which of its outputs, {clipped(', '.join(network.outputs), 200)}, is the head's {lacking[0]!r}?"
        raise unreadable(network.name, cause, f"`outputs: {{{lacking[0]}: OUTPUT}}`")
    return {port: f"network.{output}" for port, output in wiring.items()} | {SIZES: f"preparation.{SIZES}"}


def prediction_graph(
    network: Network, recipe: Recipe, head: PipelineDescription, models: dict[str, Network], filters: bool
) -> PredictionGraph:
    """With `filters`, it has a second input: a threshold for each class."""
    is_detector, given = head is not CLASSIFIER_HEAD, _wiring(network, recipe, head)
    if is_detector and not (head.outputs.keys() >= set(_DETECTIONS) and SIZES in head.inputs):
        cause = f"A head must take {SIZES} and give {', '.join(_DETECTIONS)}, and {recipe.head!r} does not."
        raise unreadable(network.name, cause)
    # The head's own names get a prefix, so that none is one of ours.
    absent = {f"head/{name}": {"optional": True} for name in head.inputs if name not in given}

    def renamed(value: str | list[str]) -> Any:
        return list(map(renamed, value)) if isinstance(value, list) else given.get(value, f"head/{value}")

    preparation = {name: field.default for name, field in PhotographParameters.model_fields.items()}
    steering = {name: f"${name}" for name in preparation}
    if is_detector and "letterbox" not in head.params:
        # It takes its boxes to be shares of the whole image.
        if recipe.params.get("letterbox", "stretch") != "stretch":
            raise invalid("params.letterbox", f"letterbox must be stretch for the head {recipe.head!r}.")
        steering["letterbox"] = "stretch"
        del preparation["letterbox"]
    nodes: list[dict[str, Any]] = [
        {"name": "preparation", "primitive": "prepare_photograph", "inputs": {"image": IMAGE}, "params": steering},
        {
            "name": "input",
            "primitive": "cast",
            "inputs": {"data": "preparation.output"},
            "params": {"dtype": network.inputs[0].bare_dtype},
        },
        {
            "name": "network",
            "model": network.name,
            "inputs": {recipe.input: "input"},
            "params": {"layout": "nhwc" if recipe.channels_first else "nchw"},
        },
    ]
    filtered = False
    for node in head.nodes:
        inputs = {port: renamed(value) for port, value in node.inputs.items()}
        if filters and node.primitive == "nms" and "classes" in inputs:
            filtered, name = True, f"filter/{node.name}"
            reads = {"scores": inputs["scores"], "classes": inputs["classes"], "thresholds": THRESHOLDS}
            nodes.append({"name": name, "primitive": "class_thresholds", "inputs": reads})
            inputs["scores"] = name
        nodes.append(node.model_dump() | {"name": f"head/{node.name}", "inputs": inputs})
    if filters and not filtered:
        raise invalid(
            "params.classes", f"Choosing classes needs a head with nms by class, and {recipe.head!r} has none."
        )
    defaults = preparation | head.params
    description = {
        "inputs": {IMAGE: None, **({THRESHOLDS: None} if filters else {}), **absent},
        "params": {name: recipe.params.get(name, default) for name, default in defaults.items()},
        "constants": {f"head/{name}": tensor for name, tensor in head.constants.items()},
        "nodes": nodes,
        "outputs": {name: renamed(value) for name, value in head.outputs.items() if name in _DETECTIONS},
    }
    return PredictionGraph(
        validated(PipelineDescription, description), models | {network.name: network}, PRIMITIVES | INTERNAL
    )
