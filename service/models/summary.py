"""What `inspect` and the catalogue say of a model."""

from typing import Any

from ..compiler.lower import lower
from ..compiler.network import free_shape
from ..compiler.schedule import schedule
from ..errors import ServiceError
from ..graph.nodes import SingleNode
from ..kernels.selector import Candidate
from ..plan import ANY_DEVICE
from .model import Model


def _memory(model: Model) -> dict[str, Any]:
    summary: dict[str, Any] = {"weight_bytes": model.weight_bytes}
    if model.network.unsupported or (specs := model.typical_inputs()) is None:
        return summary
    summary["shapes"] = {name: list(spec.shape) for name, spec in specs.items()}
    try:
        program = lower(SingleNode(model.network).graph({}, specs), specs)
    except ServiceError as error:
        return summary | {"problem": error.message}
    plan, _, memory = schedule(
        program, [Candidate.of(step.operation, step.variants[0], ANY_DEVICE) for step in program.steps]
    )
    return summary | memory._asdict() | {"launches": len(plan.launches)}


def _predictions(model: Model) -> dict[str, Any]:
    try:
        predictor = model.predictor()
    except ServiceError as error:
        return {"task": None, "problem": error.message}
    processing = predictor.processing
    return {
        "task": predictor.task.name,
        "head": processing.head,
        "outputs": dict(processing.outputs),
        "labels": {str(number): label for number, label in sorted(processing.labels.items())},
        "params": predictor.params,
        "evidence": dict(processing.sources),
    }


def summary_of(model: Model) -> dict[str, Any]:
    file = model.network.file
    return {
        "opset": file.opset,
        "precision": model.network.precision,
        "outputs": [
            {"name": name, "dtype": port.dtype, "shape": None if port.shape is None else list(free_shape(port) or ())}
            for name, port in file.outputs.items()
        ],
        "predict": _predictions(model),
        "memory": _memory(model),
        "unsupported": model.network.unsupported,
    }
