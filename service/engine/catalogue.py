"""What can be run by name, and how that changes while a server runs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import orjson

from ..compiler.lower import lower
from ..compiler.network import Network
from ..disk_cache import DiskCache
from ..errors import Code, ServiceError, SetupError, as_setup_error, clipped, invalid, unknown_name
from ..graph.files import blaming, pipeline_files, read_pipeline
from ..graph.format import PipelineDescription
from ..graph.nodes import SingleNode
from ..graph.pipeline import Pipeline
from ..graph.shipped import SHIPPED, shipped_pipeline
from ..kernels import PRIMITIVES
from ..models.configurations import ModelFile
from ..models.files import ModelFiles
from ..models.model import Model, ModelParts
from ..models.processing import HeadPipeline
from ..tasks import TASKS, task_with_head
from .entries import Entry, ModelEntry, Section
from .parser import Parser


class ModelChange(NamedTuple):
    name: str
    # None to remove it.
    model: ModelEntry | None
    # Those that have model nodes, made anew.
    pipelines: dict[str, Entry]


class Contents(NamedTuple):
    """What users have put in a catalogue, for another process."""

    models: list[ModelParts]
    # None for a shipped one.
    pipelines: dict[str, PipelineDescription | None]


class Catalogue:
    """A change replaces whole sections, so that other threads see one state or the other."""

    def __init__(
        self, folder: Path | None, models: Sequence[str] = (), precision: str = "model", cache: DiskCache | None = None
    ) -> None:
        self._precision, self._cache = precision, cache
        self._folder = folder
        # Always this one object, which the models hold.
        self.networks: dict[str, Network] = {}
        self._model_files = ModelFiles(models)
        self._models = {name: self.model_of(ModelParts.read(file)) for name, file in self._model_files.named().items()}
        self.networks |= {name: model.network for name, model in self._models.items()}
        self.models = Section("model", {name: ModelEntry(model) for name, model in self._models.items()}, self._kind_of)
        primitives = {name: Entry(name, name, partial(SingleNode, each)) for name, each in PRIMITIVES.items()}
        self.primitives = Section("primitive", primitives, self._kind_of)
        for name in self._models.keys() & primitives.keys():
            raise SetupError(f"The model {self._models[name].origin} has a primitive's name; rename the file.")
        # A user's file hides a shipped pipeline, so that a release which ships more breaks nobody.
        files = {name: self._file_entry(name, path) for name, path in self._pipeline_files().items()}
        self._set({name: self._shipped_entry(name) for name in SHIPPED} | files)

    def _kind_of(self, name: str) -> str | None:
        sections = self.models, self.pipelines, self.primitives
        return next((each.kind for each in sections if name in each.entries), None)

    def _pipeline_files(self) -> dict[str, Path]:
        """One folder may hold both pipelines and models, as KServe's does."""
        if self._folder is None:
            return {}
        folders = {file.path.parent.resolve() for file in self._model_files.named().values()}
        return pipeline_files(self._folder, self._folder.resolve() in folders)

    def _set(self, pipelines: Mapping[str, Entry]) -> None:
        self.pipelines = Section("pipeline", pipelines, self._kind_of)
        # A user's pipeline hides a primitive, which a later release may have added under the same name.
        self.everything = Section("model", {**self.primitives.entries, **pipelines, **self.models.entries})

    def contents(self) -> Contents:
        entries = self.pipelines.entries
        pipelines = {name: None if each.is_shipped else self.head(name).description for name, each in entries.items()}
        return Contents([each.parts for each in self._models.values()], pipelines)

    def take_over(self, contents: Contents) -> None:
        def entry(name: str, description: PipelineDescription) -> Entry:
            return Entry(name, f"pipeline/{name}", partial(self.inline, description), is_shipped=False)

        self._set(
            {name: entry(name, own) if own else self._shipped_entry(name) for name, own in contents.pipelines.items()}
        )
        for parts in contents.models:
            self.apply(ModelChange(parts.name, ModelEntry(self.model_of(parts)), {}))

    def model_of(self, parts: ModelParts) -> Model:
        return Model(parts, self.head, self.networks, self._precision, self._cache)

    def change_of(self, name: str, model: Model | None) -> ModelChange:
        """Refuses one that would break a pipeline."""
        entry = self.pipelines.entries.get(name)
        if model and (name in self.primitives.entries or (entry and not entry.is_shipped)):
            raise invalid("name", f"{name!r} is the name of a {'pipeline' if entry else 'primitive'}; choose another.")
        networks = {key: each for key, each in {**self.networks, name: model and model.network}.items() if each}
        pipelines = {}
        for key, entry in self.pipelines.entries.items():
            description = self.head(key).description
            if any(node.model == name or (node.model or "").startswith("$") for node in description.nodes):
                pipelines[key] = replace(entry, load=partial(self.inline, description, networks))
                try:
                    _ = pipelines[key].source
                except ServiceError as error:
                    raise invalid("name", f"The pipeline {key!r} needs this model as it is. {error}") from None
        return ModelChange(name, ModelEntry(model) if model else None, pipelines)

    def apply(self, change: ModelChange) -> None:
        name, entry, pipelines = change
        old = self.networks.get(name)
        entries = {key: each for key, each in {**self.models.entries, name: entry}.items() if each}
        if entry:
            self._models[name], self.networks[name] = entry.model, entry.model.network
        else:
            del self._models[name], self.networks[name]
        self.models = Section("model", entries, self._kind_of)
        self._set({**self.pipelines.entries, **pipelines})
        for model in self._models.values() if old else ():
            model.forget_heads(old)

    def model(self, name: str) -> Model:
        self.models.find(name)
        return self._models[name]

    def name_of(self, file: str) -> str:
        """Other programs name a model by its file, with or without the suffix."""
        return file[:-5] if file not in self._models and file.lower().endswith(".onnx") else file

    def head(self, name: str) -> HeadPipeline:
        if name not in self.pipelines.entries:
            raise invalid(
                "params.head", unknown_name("head", name, [*filter(task_with_head, TASKS), *self.pipelines.entries])
            )
        pipeline = self.pipelines.entries[name].source
        assert isinstance(pipeline, Pipeline)
        return HeadPipeline(pipeline.description, self.pipelines.entries[name].is_shipped)

    def _shipped_entry(self, name: str) -> Entry:
        return Entry(name, f"pipeline/{name}", lambda: Pipeline(shipped_pipeline(name), self.networks))

    def _file_entry(self, name: str, path: Path) -> Entry:
        if name in self._models:
            raise SetupError(f"The pipeline file {path} has a model's name; rename one of them.")
        entry = Entry(name, f"pipeline/{name}", partial(self.read_file, path), is_shipped=False)
        _ = entry.source
        return entry

    def inline(self, description: PipelineDescription, networks: Mapping[str, Network] | None = None) -> Pipeline:
        """Checks its shapes too, where it says what they are."""
        pipeline = Pipeline(description, self.networks if networks is None else networks)
        if (fixed := pipeline.fixed_inputs()) is not None:
            lower(pipeline.graph({}, fixed), fixed)
        return pipeline

    def read_file(self, path: Path) -> Pipeline:
        with blaming(path):
            pipeline = self.inline(read_pipeline(path))
        if example := pipeline.description.example:
            with as_setup_error(f"The example in the pipeline file of {path.stem!r} does not work:"):
                request = Parser(pipeline).read(orjson.dumps(example)).request
                graph = pipeline.graph(request.params, {**request.specs, **request.refs})
                if not request.refs:
                    lower(graph, request.specs)
        return pipeline

    def set_pipeline(self, name: str, entry: Entry | None) -> None:
        self._set({key: each for key, each in {**self.pipelines.entries, name: entry}.items() if each})
        for model in self._models.values():
            model.forget_heads()

    def names_on_disk(self) -> list[str]:
        with self.as_refusal():
            return [*(SHIPPED | self._pipeline_files()), *self._model_files.named()]

    def model_on_disk(self, name: str) -> ModelFile | None:
        with self.as_refusal():
            return self._model_files.named().get(name)

    def read_again(self, name: str) -> Entry | None:
        """A pipeline. None for a primitive or an uploaded model, which stay as they are."""
        if name in self._models:
            return None
        with self.as_refusal():
            files = self._pipeline_files()
            if name in files:
                return self._file_entry(name, files[name])
        if name in SHIPPED:
            return self._shipped_entry(name)
        if name in self.pipelines.entries or name not in self.primitives.entries:
            raise ServiceError(Code.NOT_FOUND, unknown_name("pipeline or model file", name, self.names_on_disk()))
        return None

    @contextmanager
    def as_refusal(self) -> Iterator[None]:
        """A client is told the file's name, but not where the server keeps it."""
        try:
            yield
        except SetupError as error:
            message = str(error).replace(f"{self._folder}{os.sep}", "").replace(str(self._folder), "--pipelines")
            for folder in self._model_files.folders:
                message = message.replace(f"{folder}{os.sep}", "").replace(str(folder), "--models")
            raise invalid(None, clipped(message, 2000)) from None
