"""What can be run by name, and how that changes while a server runs."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import orjson

from ..compiler.lower import lower
from ..compiler.network import Network
from ..disk_cache import DiskCache
from ..errors import Code, ServiceError, SetupError, as_setup_error, clipped, invalid, unknown_name
from ..graph.files import blaming, pipeline_files, read_pipeline
from ..graph.format import PipelineDescription
from ..graph.nodes import Params
from ..graph.onnx.file import require_onnx_suffix
from ..graph.pipeline import Pipeline, models_named
from ..graph.shipped import SHIPPED
from ..kernels import PRIMITIVES
from ..memo import Derived
from ..models.configurations import ModelFile
from ..models.files import ModelFiles
from ..models.folders import models_in, visible
from ..models.model import Model, ModelParts
from ..models.processing import HeadPipeline
from ..tasks import TASKS, task_with_head
from .entries import Entry, ModelEntry, PipelineEntry, PrimitiveEntry, Section
from .parser import Parser

logger = logging.getLogger("clserve")

Value = TypeVar("Value")


class ModelChange(NamedTuple):
    name: str
    # None to remove it.
    entry: ModelEntry | None


class Contents(NamedTuple):
    """What users have put in a catalogue, for another process."""

    # With how each is read, and its file. The parts are those of the ones that are loaded.
    models: dict[str, tuple[Callable[[], ModelParts], ModelFile | None, ModelParts | None]]
    # None for a shipped one.
    pipelines: dict[str, PipelineDescription | None]


class Catalogue:
    """A change replaces whole sections, so that other threads see one state or the other."""

    def __init__(
        self,
        folder: Path | None,
        models: Sequence[str] = (),
        precision: str = "model",
        cache: DiskCache | None = None,
        loads: bool = True,
        idle_seconds: float = 0,
        uploads: Sequence[ModelFile] = (),
    ) -> None:
        """`uploads` are listed, so that pipelines and chains may name them, but are not loaded."""
        self._precision, self._cache, self._idle_seconds = precision, cache, idle_seconds
        self._folder = folder
        # For every change of a model.
        self.lock = threading.RLock()
        # It grows whenever a served model comes, goes, is loaded or is unloaded.
        self.version = 0
        self._derived: Derived[Catalogue] = Derived()
        # Of the served models that are loaded. Always this one object, which the models hold.
        self.networks: dict[str, Network] = {}
        # Models that only the server's own code can name.
        self.unlisted: dict[str, ModelEntry] = {}
        self.model_files = ModelFiles(models, list(PRIMITIVES))
        self._are_asked_for, self._awaits_model = bool(models), False
        entries = {name: self.entry_for(file) for name, file in self.model_files.named().items()}
        self.models = Section("model", entries, self._kind_of)
        self.primitives = Section("primitive", {name: PrimitiveEntry(name) for name in PRIMITIVES}, self._kind_of)
        self.pipelines: Section[PipelineEntry] = Section("pipeline", {})
        for name, entry in entries.items():
            if loads:
                with self.spoiling_only(entry):
                    entry.model = self.model_of(entry.read())
                    self.networks[name] = entry.model.network
            elif entry.file and not entry.file.path.exists():
                logger.warning("The model %s does not exist. Its requests will fail until it does.", entry.file.path)
        paths = self._pipeline_files()
        for file in uploads:
            if file.name in {*entries, *PRIMITIVES, *paths}:
                logger.warning("The upload %r is not served, since the server has its own of that name.", file.name)
            else:
                entries[file.name] = self.entry_for(file)
        # A user's file hides a shipped pipeline, so that a release which ships more breaks nobody.
        files = {name: self._file_entry(name, path) for name, path in paths.items()}
        self._set({name: self._pipeline_entry(name, None) for name in SHIPPED} | files)

    @contextmanager
    def spoiling_only(self, entry: ModelEntry) -> Iterator[None]:
        """For start-up, which a bad model stops if it was named outright, or is the last of its folder."""
        try:
            yield
        except SetupError as error:
            if not (entry.file and (folder := entry.file.listed_in)):
                raise
            others = [each for each in self.models.entries.values() if each is not entry and each.file]
            if all(each.error for each in others if each.file and each.file.listed_in == folder):
                raise SetupError(f"{error} The folder {folder} has no model that can be used.") from None
            logger.error("%s The other models are served.", error)
            self.set_model(entry, None)
            entry.size, entry.error = 0, self.failure_of(entry, str(error))

    def failure_of(self, entry: ModelEntry, cause: str) -> str:
        return f"The model {entry.name!r} cannot be loaded. {clipped(self.without_folders(cause, entry.file), 2000)}"

    def require_models_in_folders(self, may_be_empty: bool) -> None:
        """A folder that holds the pipelines needs none."""
        filled = {each.file.listed_in for each in self.models.entries.values() if each.file}
        for folder in (each for each in self.model_files.paths if each.is_dir() and each not in filled):
            if self._folder and folder.samefile(self._folder) and self._pipeline_files():
                continue
            if models_in(folder) and self.models.entries:
                # They were named outright too, or by another path.
                continue
            for each in visible(folder):
                require_onnx_suffix(each)
            if not may_be_empty:
                raise SetupError(f"The folder {folder} has no .onnx file, nor a subfolder with one.")
            logger.warning("The folder %s has no model yet.", folder)
            self._awaits_model = not self.models.entries

    @property
    def lacks_models(self) -> bool:
        """Whether some were asked for, and none can be used. One that a client has removed was not asked for."""
        entries = self.models.entries.values()
        return self._awaits_model or (self._are_asked_for and bool(entries) and all(each.error for each in entries))

    def derived(self, make: Callable[["Catalogue"], Value]) -> Value:
        """As an entry's, for what may refer to any of the networks."""
        return self._derived.of(self, make)

    def _kind_of(self, name: str) -> str | None:
        sections = self.models, self.pipelines, self.primitives
        return next((each.kind for each in sections if name in each.entries), None)

    def _pipeline_files(self) -> dict[str, Path]:
        """One folder may hold both pipelines and models, as KServe's does."""
        if self._folder is None:
            return {}
        files = self.model_files.named().values()
        folders = {each.resolve() for file in files for each in (file.path.parent, file.listed_in) if each}
        return pipeline_files(self._folder, self._folder.resolve() in folders)

    def _set(self, pipelines: Mapping[str, PipelineEntry]) -> None:
        self.pipelines = Section("pipeline", pipelines, self._kind_of)
        self._hiding = [each for name, each in pipelines.items() if each.own and name in SHIPPED]
        # A user's pipeline hides a primitive, which a later release may have added under the same name.
        everything: dict[str, Entry] = {**self.primitives.entries, **pipelines, **self.models.entries}
        self.everything = Section("model", everything)

    def contents(self) -> Contents:
        with self.lock:
            entries = self.models.entries.items()
            models = {name: (each.read, each.file, each.model.parts if each.model else None) for name, each in entries}
        return Contents(models, {name: each.own for name, each in self.pipelines.entries.items()})

    def take_over(self, contents: Contents) -> None:
        """The models get no idle time, since the other process sees to that."""
        self._set({name: self._pipeline_entry(name, own) for name, own in contents.pipelines.items()})
        for name, (read, file, parts) in contents.models.items():
            entry = ModelEntry(name, read, file=file)
            entry.model = self.model_of(parts) if parts else None
            self.apply(ModelChange(name, entry))

    def model_of(self, parts: ModelParts) -> Model:
        return Model(parts, self.head, self.networks, self._precision, self._cache)

    def entry_for(self, file: ModelFile) -> ModelEntry:
        """Not loaded, and not yet in the catalogue."""
        return ModelEntry(file.name, partial(ModelParts.read, file), self._idle_seconds, file)

    def model_entries(self) -> list[ModelEntry]:
        """The unlisted ones too."""
        return [*self.models.entries.values(), *self.unlisted.copy().values()]

    @property
    def is_all_loaded(self) -> bool:
        return len(self.networks) == len(self.models.entries)

    def _served_networks(self) -> dict[str, Network | None]:
        return {name: self.networks.get(name) for name in self.models.entries}

    def change_of(self, name: str, entry: ModelEntry | None) -> ModelChange:
        """Refuses one that would break a pipeline."""
        taken = self.pipelines.entries.get(name)
        if entry and (name in self.primitives.entries or (taken and not taken.is_shipped)):
            raise invalid("name", f"{name!r} is the name of a {'pipeline' if taken else 'primitive'}; choose another.")
        networks = {key: each for key, each in self._served_networks().items() if key != name}
        networks |= {name: entry.model.network if entry.model else None} if entry else {}
        for key, each in self.pipelines.entries.items():
            if each.may_run(name):
                try:
                    self.inline(each.pipeline, networks)
                except ServiceError as error:
                    raise invalid("name", f"The pipeline {key!r} needs this model as it is. {error}") from None
        return ModelChange(name, entry)

    def apply(self, change: ModelChange) -> None:
        """The entry that goes keeps its model, for the requests that have found it."""
        name, entry = change
        with self.lock:
            entries = {key: each for key, each in {**self.models.entries, name: entry}.items() if each}
            self.models = Section("model", entries, self._kind_of)
            self._set(self.pipelines.entries)
            self._set_network(name, entry.model if entry else None)
            self._awaits_model = False

    def set_model(self, entry: ModelEntry, model: Model | None) -> None:
        """As it is loaded or unloaded."""
        with self.lock:
            entry.model = model
            entry.forget()
            if self.models.entries.get(entry.name) is entry:
                self._set_network(entry.name, model)

    def _set_network(self, name: str, model: Model | None) -> None:
        old = self.networks.get(name)
        if model:
            self.networks[name] = model.network
        else:
            self.networks.pop(name, None)
        self.version += 1
        self._derived.forget()
        # One that is not read has nothing to forget, and reading it would hold the lock.
        users = [each for each in self.pipelines.entries.values() if each.is_read and each.may_run(name)]
        for each in users:
            each.forget()
        # No shipped head runs a model.
        if any(each.own for each in users):
            for other in self.model_entries():
                if other.model and other.model is not model:
                    other.model.forget_heads(None if model else old)
                    other.forget()

    def needed_by(self, pipeline: PipelineDescription, params: Params) -> list[ModelEntry]:
        """A name that is no model's is left for the pipeline to refuse."""
        entries = self.models.entries
        return [entries[name] for name in models_named(pipeline, params) if name in entries]

    def needed_by_head(self, model: Model | None, params: Params) -> list[ModelEntry]:
        """Which head a model has is known only once the head is made, unless something names it."""
        pipelines = self.pipelines.entries
        if model is None:
            return []
        if named := params.get("head") or model.description.head:
            heads = [pipelines[named]] if isinstance(named, str) and named in pipelines else []
        else:
            heads = self._hiding
        return [
            entry
            for head in heads
            if head.own
            for given in (model.description.params, {**model.description.params, **params})
            for entry in self.needed_by(head.own, given)
        ]

    def model(self, name: str) -> Model:
        """Where nothing is ever unloaded. Anything else takes a lease."""
        return self.models.find(name).loaded

    def name_of(self, file: str) -> str:
        """Other programs name a model by its file, with or without the suffix."""
        return file[:-5] if file not in self.models.entries and file.lower().endswith(".onnx") else file

    def head(self, name: str) -> HeadPipeline:
        if (entry := self.pipelines.entries.get(name)) is None:
            raise invalid(
                "params.head", unknown_name("head", name, [*filter(task_with_head, TASKS), *self.pipelines.entries])
            )
        return HeadPipeline(entry.pipeline, entry.is_shipped)

    def _pipeline_entry(self, name: str, own: PipelineDescription | None) -> PipelineEntry:
        return PipelineEntry(name, own, self._served_networks)

    def _file_entry(self, name: str, path: Path) -> PipelineEntry:
        if name in self.models.entries:
            raise SetupError(f"The pipeline file {path} has a model's name; rename one of them.")
        return self._pipeline_entry(name, self.read_file(path).description)

    def inline(
        self, description: PipelineDescription, networks: Mapping[str, Network | None] | None = None
    ) -> Pipeline:
        """Checks its shapes too, where it says what they are and its models are loaded."""
        pipeline = Pipeline(description, self._served_networks() if networks is None else networks)
        if (fixed := pipeline.fixed_inputs()) is not None and not pipeline.unloaded_models({}):
            lower(pipeline.graph({}, fixed), fixed)
        return pipeline

    def read_file(self, path: Path) -> Pipeline:
        with blaming(path):
            pipeline = self.inline(read_pipeline(path))
        if example := pipeline.description.example:
            with as_setup_error(f"The example in the pipeline file of {path.stem!r} does not work:"):
                request = Parser(pipeline).read(orjson.dumps(example)).request
                if pipeline.unloaded_models(request.params):
                    return pipeline
                graph = pipeline.graph(request.params, {**request.specs, **request.refs})
                if not request.refs:
                    lower(graph, request.specs)
        return pipeline

    def set_pipeline(self, name: str, entry: PipelineEntry | None) -> None:
        with self.lock:
            self._set({key: each for key, each in {**self.pipelines.entries, name: entry}.items() if each})
            if entry:
                # A model may have been loaded or unloaded since it was read.
                entry.forget()
            for other in self.model_entries():
                if other.model:
                    other.model.forget_heads()
                    other.finds_boxes = None

    def names_on_disk(self) -> list[str]:
        with self.as_refusal():
            return [*(SHIPPED | self._pipeline_files()), *self.model_files.named()]

    def model_on_disk(self, name: str) -> ModelFile | None:
        with self.as_refusal():
            return self.model_files.named().get(name)

    def read_again(self, name: str) -> PipelineEntry | None:
        """A pipeline. None for a primitive or an uploaded model, which stay as they are."""
        if name in self.models.entries:
            return None
        with self.as_refusal():
            files = self._pipeline_files()
            if name in files:
                return self._file_entry(name, files[name])
        if name in SHIPPED:
            return self._pipeline_entry(name, None)
        if name in self.pipelines.entries or name not in self.primitives.entries:
            raise ServiceError(Code.NOT_FOUND, unknown_name("pipeline or model file", name, self.names_on_disk()))
        return None

    def without_folders(self, message: str, file: ModelFile | None = None) -> str:
        """A client is told the file's name, but not where the server keeps it."""
        if self._folder:
            message = message.replace(f"{self._folder}{os.sep}", "").replace(str(self._folder), "--pipelines")
        if file and file.is_upload:
            message = message.replace(str(file.path), repr(file.name)).replace(f"{file.path.parent}{os.sep}", "")
        for folder in self.model_files.folders:
            message = message.replace(f"{folder}{os.sep}", "").replace(str(folder), "--models")
        return message

    @contextmanager
    def as_refusal(self) -> Iterator[None]:
        try:
            yield
        except SetupError as error:
            raise invalid(None, clipped(self.without_folders(str(error)), 2000)) from None
