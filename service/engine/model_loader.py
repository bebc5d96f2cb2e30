"""Models that are about to serve: checking that they fit, and running each once."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from ..errors import Code, ServiceError, SetupError, invalid
from ..graph.nodes import SingleNode
from ..kernels.primitive import Arrays, Specs
from ..models.model import Model, ModelParts
from ..models.text import TYPICAL_TEXT
from ..tensor import DTYPES, TensorSpec
from .calls import Call
from .catalogue import ModelChange
from .compilation import RUNS_BEFORE_SPECIALISING
from .engine import Engine
from .predictions import Prediction
from .requests import NO_OPTIONS, Request

if TYPE_CHECKING:
    from .service import Service

MAX_MODELS = 256
# For free axes. Small images and large ones may get different kinds of convolution.
_GUESSED_LENGTHS = (3, 32, 224)


class NoRoomError(SetupError):
    pass


def _raw_call(engine: Engine, model: Model, specs: Specs) -> Call:
    return engine.compiled(Request(SingleNode(model.network), {}, NO_OPTIONS, specs))


class ModelLoader:
    """One change at a time."""

    def __init__(self, service: "Service") -> None:
        self._service, self._catalogue = service, service.catalogue
        # Each model's weights, and once it has run, its arenas too.
        self._sizes: dict[str, int] = {}
        for name in self._catalogue.models.entries:
            self._admit(model := self._catalogue.model(name), model.weight_bytes)

    @property
    def total_bytes(self) -> int:
        return sum(self._sizes.copy().values())

    def _require_room(self, model: Model, size: int) -> None:
        total = size + sum(each for name, each in self._sizes.items() if name != model.name)
        settings, least = self._service.settings, min(engine.device.memory_bytes for engine in self._service.engines)
        for limit, whose in (settings.max_model_bytes, "--max-model-bytes is"), (least, "the device has"):
            if total > limit:
                cause = f"with it, the models take {total} bytes, and {whose} {limit}"
                raise NoRoomError(f"The model {model.origin} does not fit: {cause}.")

    def _admit(self, model: Model, size: int) -> None:
        self._require_room(model, size)
        self._sizes[model.name] = size

    def warm_up(self) -> None:
        for name in self._catalogue.models.entries:
            self._admit(model := self._catalogue.model(name), self._run_once(model))

    def _likeliest_call(self, engine: Engine, model: Model) -> tuple[Call, Arrays] | None:
        """With the inputs that must not be zeros. None where nothing says what its inputs might be."""
        photograph = None
        try:
            photograph = TensorSpec("uint8", model.predictor().typical_photograph)
            prediction = Prediction.of(model, {}, photograph.shape, True)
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
            prediction = Prediction.of_text(model, {}, TYPICAL_TEXT)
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

    def prepare(self, parts: ModelParts) -> ModelChange:
        """Blocks until the model can answer. Whatever is serving goes on."""
        if len(self._sizes.keys() | {parts.name}) > MAX_MODELS:
            raise invalid("name", f"There are {MAX_MODELS} models already, which is the limit.")
        model = self._catalogue.model_of(parts)
        try:
            self._require_room(model, model.weight_bytes)
            model.require_usable()
            change = self._catalogue.change_of(model.name, model)
            self._admit(model, self._run_once(model))
        except BaseException:
            self._retire(model)
            raise
        return change

    def _retire(self, model: Model) -> None:
        for engine in self._service.engines:
            for network in filter(None, {model.network, *model.towers}):
                engine.executables.retire(network)

    def apply(self, change: ModelChange) -> None:
        with suppress(ServiceError):
            self._retire(self._catalogue.model(change.name))
        if change.model is None:
            self._sizes.pop(change.name, None)
        self._catalogue.apply(change)
