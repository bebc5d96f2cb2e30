"""One thing that can be run by name, and how it describes itself."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import cached_property
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar

from ..compiler.lower import outline
from ..compiler.network import Network, free_shape
from ..compiler.schedule import schedule
from ..errors import Code, ServiceError, unknown_name
from ..fields import schema_of
from ..graph.format import PipelineDescription
from ..graph.nodes import SingleNode, Source
from ..graph.onnx.file import Port
from ..graph.pipeline import Pipeline, models_named
from ..graph.shipped import shipped_pipeline
from ..kernels import PRIMITIVES
from ..kernels.selector import Candidate
from ..memo import Derived
from ..models.configurations import ModelFile
from ..models.model import Model, ModelParts
from ..plan import ANY_DEVICE
from ..tensor import Shape, TensorSpec
from .signatures import Signature, signature_of

Value = TypeVar("Value")

STATES = ("ready", "unloaded", "loading", "failed")


def _source_of(entry: "Entry") -> Source:
    return entry.make_source()


def _description_of(entry: "Entry") -> dict[str, Any]:
    return {"name": entry.name, **entry.make_description()}


def _signature_of(entry: "Entry") -> Signature:
    return entry.make_signature()


class Entry:
    """Most commands use one entry of many, so each is made when it is first used."""

    def __init__(self, name: str, label: str, is_shipped: bool) -> None:
        self.name, self.is_shipped = name, is_shipped
        # Its name in metrics and logs.
        self.label = label
        self._derived: Derived[Entry] = Derived()

    def derived(self, make: Callable[["Entry"], Value]) -> Value:
        """The one place to keep whatever refers to its networks, since an unloaded model must leave nothing behind."""
        return self._derived.of(self, make)

    def forget(self) -> None:
        self._derived.forget()

    @property
    def source(self) -> Source:
        return self.derived(_source_of)

    @property
    def description(self) -> dict[str, Any]:
        return self.derived(_description_of)

    @property
    def signature(self) -> Signature:
        return self.derived(_signature_of)

    def make_source(self) -> Source:
        raise NotImplementedError

    def make_description(self) -> dict[str, Any]:
        return describe(self.source)

    def make_signature(self) -> Signature:
        return signature_of(self.source, self.description["example"])


class PrimitiveEntry(Entry):
    def __init__(self, name: str) -> None:
        super().__init__(name, name, True)

    def make_source(self) -> Source:
        return SingleNode(PRIMITIVES[self.name])


class PipelineEntry(Entry):
    def __init__(
        self, name: str, own: PipelineDescription | None, networks: Callable[[], Mapping[str, Network | None]]
    ) -> None:
        """With no description of its `own`, it is a shipped one."""
        super().__init__(name, f"pipeline/{name}", own is None)
        self.own, self._networks = own, networks

    @cached_property
    def pipeline(self) -> PipelineDescription:
        return self.own or shipped_pipeline(self.name)

    @property
    def is_read(self) -> bool:
        return self.own is not None or "pipeline" in vars(self)

    def may_run(self, model: str) -> bool:
        return any(node.model == model or (node.model or "").startswith("$") for node in self.pipeline.nodes)

    def make_source(self) -> Source:
        return Pipeline(self.pipeline, self._networks())

    def make_description(self) -> dict[str, Any]:
        try:
            return describe(self.source)
        except ServiceError:
            # It does not fit a model that was loaded after it. That is for its own requests to hear, and not a list.
            return describe(
                Pipeline(self.pipeline, dict.fromkeys([*self._networks(), *models_named(self.pipeline, {})]))
            )


class ModelEntry(Entry):
    """It lasts through loads and unloads, which change it under the catalogue's lock. A replacement is another."""

    def __init__(
        self, name: str, read: Callable[[], ModelParts], idle_seconds: float = 0, file: ModelFile | None = None
    ) -> None:
        super().__init__(name, f"model/{name}", False)
        self.read, self.idle_seconds, self.file = read, idle_seconds, file
        self.model: Model | None = None
        self.loading: Future[None] | None = None
        # Whether a server that is starting has yet to run it.
        self.is_warming = False
        # Of the last load, and the earliest time for another.
        self.error: str | None = None
        self.next_try = -inf
        self.users, self.last_used = 0, -inf
        # Its weights, and once it has run, its arenas too.
        self.size = 0
        # None until that has been found out.
        self.finds_boxes: bool | None = None
        self._last_description: dict[str, Any] = {}

    @property
    def state(self) -> str:
        if self.loading or self.is_warming:
            return "loading"
        return "ready" if self.model else "failed" if self.error else "unloaded"

    @property
    def is_spare(self) -> bool:
        return self.state == "ready" and not self.users

    @property
    def loaded(self) -> Model:
        """It is sure to be so only under a lease."""
        if (model := self.model) is None:
            raise self.failure()
        return model

    def failure(self) -> ServiceError:
        return ServiceError(Code.MODEL_FAILED, self.error or f"The model {self.name!r} is not loaded.")

    def make_source(self) -> Source:
        return SingleNode(self.loaded.network)

    @property
    def description(self) -> dict[str, Any]:
        """It loads nothing, so it may have only what was said before, or next to nothing."""
        state, error = self.state, self.error
        return super().description | {"state": state, "error": error if state == "failed" else None}

    def make_description(self) -> dict[str, Any]:
        if (model := self.model) is None:
            unknown = {"inputs": [], "outputs": [], "params": object_schema({})}
            return self._last_description or unknown | {"predict": {"task": None, "problem": "It is not loaded."}}
        network = model.network
        self._last_description = described = {
            "inputs": _inputs(SingleNode(network)),
            "outputs": [
                {"name": name, "dtype": port.dtype, "shape": _listed(free_shape(port))}
                for name, port in network.file.outputs.items()
            ],
            "params": object_schema({}),
            "opset": network.file.opset,
            "precision": network.precision,
            "predict": _predictions(model),
            "memory": _memory(model),
            "unsupported": network.unsupported,
        }
        return described

    def make_signature(self) -> Signature:
        def spec(port: Port) -> TensorSpec:
            return TensorSpec(port.dtype, (-1,) if (shape := free_shape(port)) is None else shape)

        file = self.loaded.network.file
        return Signature(*({name: spec(port) for name, port in ports.items()} for ports in (file.inputs, file.outputs)))


Kind = TypeVar("Kind", bound=Entry, covariant=True)


class Section(NamedTuple, Generic[Kind]):
    kind: str
    entries: Mapping[str, Kind]
    # What a name stands for, if anything, in whichever section has it.
    kind_of: Callable[[str], str | None] = lambda _: None

    def find(self, name: str) -> Kind:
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
        program = outline(SingleNode(model.network).graph({}, specs), specs)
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
