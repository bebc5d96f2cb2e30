"""One thing that can be run by name, and how it describes itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from ..compiler.lower import lower
from ..compiler.network import free_shape
from ..compiler.schedule import schedule
from ..errors import Code, ServiceError, unknown_name
from ..fields import schema_of
from ..graph.nodes import SingleNode, Source
from ..graph.onnx.file import Port
from ..graph.pipeline import Pipeline
from ..kernels.selector import Candidate
from ..models.model import Model
from ..plan import ANY_DEVICE
from ..tensor import Shape, TensorSpec
from .signatures import Signature, signature_of


@dataclass(eq=False)
class Entry:
    """Most commands use one entry of many, so each is loaded when it is first used."""

    name: str
    # Its name in metrics and logs.
    label: str
    load: Callable[[], Source]
    is_shipped: bool = True

    @cached_property
    def source(self) -> Source:
        return self.load()

    @cached_property
    def description(self) -> dict[str, Any]:
        return {"name": self.name, **describe(self.source)}

    @cached_property
    def signature(self) -> Signature:
        return signature_of(self.source, self.description["example"])


class ModelEntry(Entry):
    def __init__(self, model: Model) -> None:
        super().__init__(model.name, f"model/{model.name}", partial(SingleNode, model.network), is_shipped=False)
        self.model = model

    @cached_property
    def description(self) -> dict[str, Any]:
        network = self.model.network
        return {
            "name": self.name,
            "inputs": _inputs(self.source),
            "outputs": [
                {"name": name, "dtype": port.dtype, "shape": _listed(free_shape(port))}
                for name, port in network.file.outputs.items()
            ],
            "params": object_schema({}),
            "opset": network.file.opset,
            "precision": network.precision,
            "predict": _predictions(self.model),
            "memory": _memory(self.model),
            "unsupported": network.unsupported,
        }

    @cached_property
    def signature(self) -> Signature:
        def spec(port: Port) -> TensorSpec:
            return TensorSpec(port.dtype, (-1,) if (shape := free_shape(port)) is None else shape)

        file = self.model.network.file
        return Signature(*({name: spec(port) for name, port in ports.items()} for ports in (file.inputs, file.outputs)))


class Section(NamedTuple):
    kind: str
    entries: Mapping[str, Entry]
    # What a name stands for, if anything, in whichever section has it.
    kind_of: Callable[[str], str | None] = lambda _: None

    def find(self, name: str) -> Entry:
        if name not in self.entries:
            if kind := self.kind_of(name):
                raise ServiceError(Code.NOT_FOUND, f"{name!r} is a {kind}, and not a {self.kind}.")
            raise ServiceError(Code.NOT_FOUND, unknown_name(self.kind, name, self.entries))
        return self.entries[name]

    def descriptions(self) -> list[dict[str, Any]]:
        return [entry.description for entry in self.entries.values()]


def object_schema(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _listed(shape: Shape | None) -> list[int] | None:
    return None if shape is None else list(shape)


def _inputs(source: Source) -> list[dict[str, Any]]:
    ports = source.ports.values()
    return [port._asdict() | {"dtypes": list(port.dtypes), "shape": _listed(port.shape)} for port in ports]


def describe(source: Source) -> dict[str, Any]:
    """Of a pipeline or a primitive."""
    ports = {"inputs": _inputs(source), "outputs": [{"name": name} for name in source.outputs]}
    if isinstance(source, Pipeline):
        return {
            "summary": source.description.summary,
            **ports,
            "params": object_schema(source.parameter_schemas()),
            "example": source.description.example,
            "pipeline": source.description.model_dump(mode="json", exclude_unset=True, exclude={"example"}),
        }
    assert isinstance(source, SingleNode)
    return {
        "summary": source.primitive.summary,
        **ports,
        "params": schema_of(source.primitive.parameters),
        "variants": [
            {"name": variant.name, "summary": variant.summary, "made_for": list(variant.made_for)}
            for variant in source.primitive.variants
        ],
        "example": source.primitive.example,
    }


def _memory(model: Model) -> dict[str, Any]:
    summary: dict[str, Any] = {"weight_bytes": model.weight_bytes}
    if model.network.unsupported or (specs := model.typical_inputs()) is None:
        return summary
    summary["shapes"] = {name: list(spec.shape) for name, spec in specs.items()}
    try:
        program = lower(SingleNode(model.network).graph({}, specs), specs)
    except ServiceError as error:
        return summary | {"problem": error.message}
    candidates = [Candidate.of(step.operation, step.variants[0], ANY_DEVICE) for step in program.steps]
    plan, _, memory = schedule(program, candidates)
    return summary | memory._asdict() | {"launches": len(plan.launches)}


def _predictions(model: Model) -> dict[str, Any]:
    """A model with two towers has those of its text under `text`."""
    if not model.takes_text:
        return _image_predictions(model) | {"takes": ["image"]}
    try:
        text = model.text_predictor().description
    except ServiceError as error:
        text = {"task": None, "problem": error.message}
    if model.towers.image is None:
        return text | {"takes": ["text"]}
    return _image_predictions(model) | {"takes": ["image", "text"], "text": text}


def _image_predictions(model: Model) -> dict[str, Any]:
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
