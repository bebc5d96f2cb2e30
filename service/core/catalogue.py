"""What can be run by name, and how it describes itself."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from ..compiler.lower import lower
from ..compiler.network import Network, free_shape
from ..errors import Code, ServiceError, SetupError, clipped, invalid, unknown_name
from ..graph.files import SHIPPED, blaming, named_files, read_pipeline
from ..graph.format import PipelineDescription
from ..graph.nodes import SingleNode, Source
from ..graph.pipeline import Pipeline
from ..kernels import PRIMITIVES
from ..models.evidence import CLASSIFY
from ..models.files import model_files
from ..models.model import Model
from ..models.summary import summary_of
from ..tensor import TensorSpec
from .parser import Parser
from .signatures import Signature, signature_of


class Entry:
    """Reading every shipped pipeline takes a second, so an entry is loaded when it is first used."""

    def __init__(
        self, name: str, label: str, load: Callable[[], Source], describe: Callable[[Any], dict[str, Any]]
    ) -> None:
        self.name = name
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

        super().__init__(model.name, f"model/{model.name}", partial(SingleNode, model.network), describe)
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

    def find(self, name: str) -> Entry:
        if name not in self.entries:
            raise ServiceError(Code.NOT_FOUND, unknown_name(self.kind, name, self.entries))
        return self.entries[name]

    def descriptions(self) -> list[dict[str, Any]]:
        return [entry.description for entry in self.entries.values()]


class Catalogue:
    """A change replaces whole sections, so that other threads see one state or the other."""

    def __init__(self, folder: Path | None, models: Iterable[str] = ()) -> None:
        self._folder = folder
        self._networks: dict[str, Network] = {}
        self._models = {name: Model(file, self._head, self._networks) for name, file in model_files(models).items()}
        self._networks |= {name: model.network for name, model in self._models.items()}
        self.models = Section("model", {name: ModelEntry(model) for name, model in self._models.items()})
        primitives = {
            name: Entry(name, name, partial(SingleNode, each), _describe_primitive) for name, each in PRIMITIVES.items()
        }
        self.primitives = Section("primitive", primitives)
        for name in self._models.keys() & primitives.keys():
            raise SetupError(f"The model {self._models[name].path} has a primitive's name; rename the file.")
        self._set({name: self._pipeline_entry(name, path) for name, path in named_files(folder).items()})

    def _set(self, pipelines: Mapping[str, Entry]) -> None:
        self.pipelines = Section("pipeline", pipelines)
        # A user's pipeline hides a primitive, which a later release may have added under the same name.
        self.everything = Section("model", {**self.primitives.entries, **pipelines, **self.models.entries})
        for model in self._models.values():
            model.forget_heads()

    def model(self, name: str) -> Model:
        self.models.find(name)
        return self._models[name]

    def _head(self, name: str) -> PipelineDescription:
        if name not in self.pipelines.entries:
            raise invalid("params.head", unknown_name("head", name, [CLASSIFY, *self.pipelines.entries]))
        pipeline = self.pipelines.entries[name].source
        assert isinstance(pipeline, Pipeline)
        return pipeline.description

    def _pipeline_entry(self, name: str, path: Path) -> Entry:
        entry = Entry(name, f"pipeline/{name}", partial(self.read_file, path), describe_pipeline)
        if path.parent != SHIPPED:
            if name in self._models:
                raise SetupError(f"The pipeline file {path} has a model's name; rename one of them.")
            _ = entry.source
        return entry

    def inline(self, description: PipelineDescription) -> Pipeline:
        """Checks its shapes too, where it says what they are."""
        pipeline = Pipeline(description, self._networks)
        if (fixed := pipeline.fixed_inputs()) is not None:
            lower(pipeline.graph({}, fixed), fixed)
        return pipeline

    def read_file(self, path: Path) -> Pipeline:
        with blaming(path):
            pipeline = self.inline(read_pipeline(path))
        if example := pipeline.description.example:
            try:
                request = Parser(pipeline).read(orjson.dumps(example)).request
                graph = pipeline.graph(request.params, {**request.specs, **request.refs})
                if not request.refs:
                    lower(graph, request.specs)
            except ServiceError as error:
                raise SetupError(f"The example in the pipeline file of {path.stem!r} does not work: {error}") from None
        return pipeline

    def set_pipeline(self, name: str, entry: Entry | None) -> None:
        self._set({key: each for key, each in {**self.pipelines.entries, name: entry}.items() if each})

    def names_on_disk(self) -> list[str]:
        with self._as_refusal():
            return list(named_files(self._folder))

    def read_again(self, name: str) -> Entry | None:
        """None for a primitive or a model, which stay as they are."""
        if name in self._models:
            return None
        with self._as_refusal():
            files = named_files(self._folder)
            if name in files:
                return self._pipeline_entry(name, files[name])
        if name in self.pipelines.entries or name not in self.primitives.entries:
            raise ServiceError(Code.NOT_FOUND, unknown_name("pipeline file", name, files))
        return None

    @contextmanager
    def _as_refusal(self) -> Iterator[None]:
        """A client is told the file's name, but not where the server keeps it."""
        try:
            yield
        except SetupError as error:
            message = str(error).replace(f"{self._folder}{os.sep}", "").replace(str(self._folder), "--pipelines")
            raise invalid(None, clipped(message, 2000)) from None


def describe_ports(source: Source) -> dict[str, Any]:
    return {
        "inputs": [
            {**port._asdict(), "dtypes": list(port.dtypes), "shape": None if port.shape is None else list(port.shape)}
            for port in source.ports.values()
        ],
        "outputs": [{"name": name} for name in source.outputs],
    }


def _describe_primitive(source: SingleNode) -> dict[str, Any]:
    primitive = source.primitive
    return {
        "summary": primitive.summary,
        **describe_ports(source),
        "params": primitive.parameters.model_json_schema(),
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
