"""Bringing a model into memory, where it must fit and is run once, and taking it out again."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

import numpy as np

from ..cancellation import stop_if_cancelled
from ..errors import Code, ServiceError, SetupError, invalid
from ..graph.nodes import SingleNode
from ..host import return_freed_memory
from ..kernels.primitive import Arrays, Specs
from ..models.configurations import ModelFile
from ..models.model import TIMEOUT, Model, ModelParts
from ..models.text import TYPICAL_TEXT
from ..tensor import DTYPES, TensorSpec
from .calls import Call
from .catalogue import ModelChange
from .compilation import RUNS_BEFORE_SPECIALISING
from .engine import Engine
from .entries import ModelEntry
from .predictions import Prediction
from .requests import NO_OPTIONS, Request

if TYPE_CHECKING:
    from .service import Service

logger = logging.getLogger("clserve")

MAX_MODELS = 256
# For free axes. Small images and large ones may get different kinds of convolution.
_GUESSED_LENGTHS = (3, 32, 224)
_UNHURRIED = {TIMEOUT: None}


class NoRoomError(SetupError):
    pass


def _raw_call(engine: Engine, model: Model, specs: Specs) -> Call:
    return engine.compiled(Request(SingleNode(model.network), {}, NO_OPTIONS, specs))


class ModelLoader:
    """For any thread. Uploads and removals come one at a time."""

    def __init__(self, service: "Service", is_server: bool) -> None:
        self._service, self._catalogue, self._is_server = service, service.catalogue, is_server
        self.unloads = 0
        loaded = [each for each in self._catalogue.models.entries.values() if each.model]
        for entry in loaded:
            self._admit_at_start(entry, lambda model: model.weight_bytes)
            entry.is_warming, entry.last_used = is_server and bool(entry.model), monotonic()
        # A server has the collector pass over all that it made as it started.
        self._has_frozen_models = is_server and bool(loaded)

    @property
    def total_bytes(self) -> int:
        return sum(each.size for each in self._catalogue.model_entries())

    def _others(self, entry: ModelEntry) -> list[ModelEntry]:
        """Without the one that it is to replace."""
        unlisted = self._catalogue.unlisted.get(entry.name) is entry
        own = entry if unlisted else self._catalogue.models.entries.get(entry.name)
        return [each for each in self._catalogue.model_entries() if each is not own]

    def _require_room(self, model: Model, total: int) -> None:
        settings, least = self._service.settings, min(engine.device.memory_bytes for engine in self._service.engines)
        for limit, whose in (settings.max_model_bytes, "--max-model-bytes is"), (least, "the device has"):
            if total > limit:
                cause = f"with it, the models take {total} bytes, and {whose} {limit}"
                raise NoRoomError(f"The model {model.origin} does not fit: {cause}.")

    def _admit(self, entry: ModelEntry, model: Model, size: int) -> None:
        with self._catalogue.lock:
            self._require_room(model, size + sum(each.size for each in self._others(entry)))
            entry.size = size

    def _admit_at_start(self, entry: ModelEntry, size_of: Callable[[Model], int]) -> None:
        """One that fits only by itself is left for its first request to load."""
        with self._catalogue.spoiling_only(entry):
            self._require_room(model := entry.loaded, size := size_of(model))
            try:
                self._admit(entry, model, size)
            except NoRoomError:
                logger.info("The model %r is not kept loaded, since the others take its room.", entry.name)
                entry.size = 0
                self._catalogue.set_model(entry, None)
        if entry.model is None:
            self._retire(model)

    def _fit(self, entry: ModelEntry, model: Model, check: Callable[[], object], runs: bool) -> None:
        """Models that nobody is using make room for it, the longest idle first."""
        staying = sum(each.size for each in self._others(entry) if not each.is_spare)
        self._require_room(model, model.weight_bytes + staying)
        check()
        while True:
            try:
                self._admit(entry, model, model.weight_bytes)
                if runs:
                    self._admit(entry, model, self._run_once(model))
                return
            except NoRoomError:
                if not (spare := [each for each in self._others(entry) if each.is_spare]):
                    raise
            self.unload({min(spare, key=lambda each: each.last_used)}.__contains__, "another needs its room")

    def warm_up(self) -> None:
        entries = [each for each in self._catalogue.models.entries.values() if each.model]
        for entry in entries:
            # In a worker, its head may run a model that the server has unloaded.
            if (model := entry.model) and all(each.model for each in self._catalogue.needed_by_head(model, {})):
                self._admit_at_start(entry, self._run_once)
                entry.finds_boxes = None if entry.error else model.finds_boxes
        for entry in entries:
            entry.last_used, entry.is_warming = monotonic(), False

    def _likeliest_call(self, engine: Engine, model: Model) -> tuple[Call, Arrays] | None:
        """With the inputs that must not be zeros. None where nothing says what its inputs might be."""
        photograph = None
        try:
            photograph = TensorSpec("uint8", model.predictor().typical_photograph)
            prediction = Prediction.of(model, _UNHURRIED, photograph.shape, True)
            request = prediction.request(photograph)
            return engine.compiled(request), prediction.step.arrays
        except ServiceError:
            # A description that only leaves something unsaid has been let through already.
            if photograph and model.is_described:
                raise
        if not (specs := model.typical_inputs()):
            return None
        return _raw_call(engine, model, specs), {}

    def _text_call(self, engine: Engine, model: Model) -> tuple[Call, Arrays] | None:
        try:
            prediction = Prediction.of_text(model, _UNHURRIED, TYPICAL_TEXT)
        except ServiceError:
            return None
        return engine.compiled(prediction.request()), prediction.step.arrays

    def _guessed_calls(self, engine: Engine, model: Model) -> Iterator[Call]:
        """Those that the network accepts. They show whether its general kernels work, which serve every length."""
        for specs in filter(None, map(model.typical_inputs, _GUESSED_LENGTHS)):
            with suppress(ServiceError):
                yield _raw_call(engine, model, specs)

    def warm(self, request: Request, arrays: Arrays) -> None:
        """Runs on each device what will be run many times, with zeros for the inputs that are not given."""
        self._service.on_each_engine(lambda engine: self._warm(engine.compiled(request), arrays))

    def _warm(self, call: Call, arrays: Arrays) -> None:
        stop_if_cancelled()
        call.compilation.runs += RUNS_BEFORE_SPECIALISING
        zeros = {name: np.zeros(spec.shape, DTYPES[spec.dtype]) for name, spec in call.specs.items()}
        try:
            self._service.run_here(call, {**zeros, **arrays})
        except ServiceError as error:
            # Zeros may put an index out of range, or fail a head's checks, where no real input would.
            if error.code != Code.INVALID:
                raise

    def _run_once(self, model: Model) -> int:
        """Gives the bytes that this took on a device."""
        return max(self._service.on_each_engine(lambda engine: self._run_once_on(engine, model)))

    def _run_once_on(self, engine: Engine, model: Model) -> int:
        try:
            text = self._text_call(engine, model)
            other = None if text and not model.towers.image else self._likeliest_call(engine, model)
            if not (calls := [each for each in (other, text) if each]):
                for guessed in self._guessed_calls(engine, model):
                    engine.build(guessed)
                return model.weight_bytes
            for call, arrays in calls:
                self._warm(call, arrays)
        except ServiceError as error:
            kind = NoRoomError if error.code == Code.TOO_LARGE else SetupError
            raise kind(f"The model {model.origin} cannot be used. {error}") from None
        compiled = [call.compilation for call, _ in calls]
        return sum(each.constant_bytes + each.schedule.memory.intermediate_bytes for each in compiled)

    def prepare(self, file: ModelFile) -> ModelChange:
        """Blocks until the model can answer. Whatever is serving goes on."""
        if len(self._catalogue.models.entries.keys() | {file.name}) > MAX_MODELS:
            raise invalid("name", f"There are {MAX_MODELS} models already, which is the limit.")
        entry = self._catalogue.entry_for(file)
        entry.model = model = self._catalogue.model_of(entry.read())

        def check() -> None:
            model.require_usable()
            self._catalogue.change_of(entry.name, entry)

        try:
            with self._service.models.lease() as lease:
                for needed in self._catalogue.needed_by_head(model, {}):
                    if needed.name != entry.name:
                        lease.cover_here(needed)
                self._fit(entry, model, check, runs=True)
                entry.finds_boxes = model.finds_boxes
        except BaseException:
            self._retire(model)
            raise
        return ModelChange(entry.name, entry)

    def discard(self, change: ModelChange) -> None:
        """Of one that was prepared, and will not be applied."""
        if change.entry and change.entry.model:
            self._retire(change.entry.model)

    def apply(self, change: ModelChange) -> None:
        with self._catalogue.lock:
            if (old := self._catalogue.models.entries.get(change.name)) and old.model:
                self._retire(old.model)
            if change.entry:
                change.entry.last_used = monotonic()
            self._catalogue.apply(change)

    def load(self, entry: ModelEntry, parts: ModelParts) -> Model:
        """Blocks until the model can be installed.

        A head that runs other models is left for the request to try, since loads that waited for loads might do so
        in a circle.
        """
        model = self._catalogue.model_of(parts)
        stands_alone = not self._catalogue.needed_by_head(model, {})
        runs = stands_alone and self._is_server
        try:
            self._fit(entry, model, model.require_usable if stands_alone else model.network.require_supported, runs)
            entry.finds_boxes = model.finds_boxes if runs else None
        except BaseException:
            self._retire(model)
            raise
        return model

    def install(self, entry: ModelEntry, model: Model) -> None:
        self._catalogue.set_model(entry, model)
        if entry not in self._catalogue.model_entries():
            # It was replaced or removed meanwhile, and serves only those that waited.
            self._retire(model)

    def unload(self, is_due: Callable[[ModelEntry], bool], reason: str) -> None:
        """Of those that no request is using. It blocks until their memory is free."""
        with self._catalogue.lock:
            due = {each: each.loaded for each in self._catalogue.model_entries() if each.is_spare and is_due(each)}
            for entry in due:
                self._catalogue.set_model(entry, None)
                entry.size = 0
        if not due:
            return
        names = [entry.name for entry in due]
        while due:
            self._retire(due.popitem()[1])
        self.free_memory()
        for name in names:
            logger.info("Unloaded the model %r, since %s.", name, reason)
        with self._catalogue.lock:
            self.unloads += len(names)

    def _retire(self, model: Model) -> None:
        for engine in self._service.engines:
            for network in filter(None, {model.network, *model.towers}):
                engine.executables.retire(network)

    def free_memory(self) -> None:
        # A plan that waits to be written holds its weights.
        self._service.plans.flush()
        if self._has_frozen_models:
            gc.unfreeze()
        gc.collect()
        if self._has_frozen_models:
            gc.freeze()
        for engine in self._service.engines:
            # Arenas are pooled, and are no one model's.
            engine.executor.memory.free_idle()
        return_freed_memory()
