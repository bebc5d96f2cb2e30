"""One thing that can be run by name, and how it describes itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
        return {"name": self.name, **_ports(self.source), "params": object_schema({}), **summary_of(self.model)}

    @cached_property
    def signature(self) -> Signature:
        inputs, outputs = (
            {
                name: TensorSpec(port.dtype, (-1,) if (shape := free_shape(port)) is None else shape)
                for name, port in ports.items()
            }
            for ports in (self.model.network.file.inputs, self.model.network.file.outputs)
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


def object_schema(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _ports(source: Source) -> dict[str, Any]:
    return {
        "inputs": [
            {**port._asdict(), "dtypes": list(port.dtypes), "shape": None if port.shape is None else list(port.shape)}
            for port in source.ports.values()
        ],
        "outputs": [{"name": name} for name in source.outputs],
    }


def describe(source: Source) -> dict[str, Any]:
    """Of a pipeline or a primitive."""
    if isinstance(source, Pipeline):
        return {
            "summary": source.description.summary,
            **_ports(source),
            "params": object_schema(source.parameter_schemas()),
            "example": source.description.example,
            "pipeline": source.description.model_dump(mode="json", exclude_unset=True, exclude={"example"}),
        }
    assert isinstance(source, SingleNode)
    return {
        "summary": source.primitive.summary,
        **_ports(source),
        "params": schema_of(source.primitive.parameters),
        "variants": [
            {"name": variant.name, "summary": variant.summary, "made_for": list(variant.made_for)}
            for variant in source.primitive.variants
        ],
        "example": source.primitive.example,
    }
