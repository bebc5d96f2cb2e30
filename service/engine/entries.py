"""One thing that can be run by name, and how it describes itself."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

from ..compiler.network import free_shape
from ..errors import Code, ServiceError, unknown_name
from ..fields import schema_of
from ..graph.nodes import SingleNode, Source
from ..graph.pipeline import Pipeline
from ..models.model import Model
from ..models.summary import summary_of
from ..tensor import TensorSpec
from .signatures import Signature, signature_of


class Entry:
    """Most commands use one entry of many, so each is loaded when it is first used."""

    def __init__(
        self,
        name: str,
        label: str,
        load: Callable[[], Source],
        describe: Callable[[Any], dict[str, Any]],
        is_shipped: bool = True,
    ) -> None:
        self.name = name
        self.is_shipped = is_shipped
        # Its name in metrics and logs.
        self.label = label
        self._load = load
        self._describe = describe

    @cached_property
    def source(self) -> Source:
        return self._load()

    @cached_property
    def description(self) -> dict[str, Any]:
        return {"name": self.name, **self._describe(self.source)}

    @cached_property
    def signature(self) -> Signature:
        return signature_of(self.source, self.description["example"])


class ModelEntry(Entry):
    def __init__(self, model: Model) -> None:
        def describe(source: Source) -> dict[str, Any]:
            params = {"type": "object", "properties": {}, "additionalProperties": False}
            return {**describe_ports(source), "params": params, **summary_of(model)}

        super().__init__(model.name, f"model/{model.name}", partial(SingleNode, model.network), describe, False)
        self.model = model
        self._file = model.network.file

    @cached_property
    def signature(self) -> Signature:
        inputs, outputs = (
            {
                name: TensorSpec(port.dtype, (-1,) if (shape := free_shape(port)) is None else shape)
                for name, port in ports.items()
            }
            for ports in (self._file.inputs, self._file.outputs)
        )
        return Signature(inputs, outputs)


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


def describe_ports(source: Source) -> dict[str, Any]:
    return {
        "inputs": [
            {**port._asdict(), "dtypes": list(port.dtypes), "shape": None if port.shape is None else list(port.shape)}
            for port in source.ports.values()
        ],
        "outputs": [{"name": name} for name in source.outputs],
    }


def describe_primitive(source: SingleNode) -> dict[str, Any]:
    primitive = source.primitive
    return {
        "summary": primitive.summary,
        **describe_ports(source),
        "params": schema_of(primitive.parameters),
        "variants": [
            {"name": variant.name, "summary": variant.summary, "made_for": list(variant.made_for)}
            for variant in primitive.variants
        ],
        "example": primitive.example,
    }


def describe_pipeline(pipeline: Pipeline) -> dict[str, Any]:
    return {
        "summary": pipeline.description.summary,
        **describe_ports(pipeline),
        "params": {"type": "object", "properties": pipeline.parameter_schemas(), "additionalProperties": False},
        "example": pipeline.description.example,
        "pipeline": pipeline.description.model_dump(mode="json", exclude_unset=True, exclude={"example"}),
    }
