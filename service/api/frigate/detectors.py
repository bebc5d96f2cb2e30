"""The models that Frigate uses, made ready to answer at once. Frigate waits only 200 ms for a detection."""

import asyncio
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from ...engine.calls import Call
from ...engine.entries import ModelEntry
from ...engine.predictions import Prediction, Reply
from ...errors import Code, ServiceError
from ...models.frigate_detector import TASK, first_step, likely_tensors, white_of
from ...models.frigate_types import MismatchError, require_levels
from ...models.model import Model
from ...models.prediction_graph import IMAGE
from ...tensor import Array, TensorSpec
from ..admission import Ticket
from ..server_state import ServerState
from ..shedding import Turn, take_turn
from .router import Message

# In place of a key's digest, so that the detectors never queue behind HTTP clients that have no key either.
OWNER = b"frigate"
_KINDS_FOR_EACH_MODEL = 8
_MAX_WAITING_COMPILATIONS = 8


class Detector(NamedTuple):
    """For one model, model type and kind of tensor."""

    prediction: Prediction
    # The brightest level that the model takes, where that is known.
    white: int | None


class _Prepared:
    """What has been made for one model, or is being made. It must not hold the model, which is its weak key."""

    def __init__(self) -> None:
        self.likely: asyncio.Future[list[tuple[str, TensorSpec]]] | None = None
        # A refusal is kept as its cause and message.
        self.kinds: LRUCache[tuple[str, TensorSpec], asyncio.Task[Detector | tuple[str, str]]]
        self.kinds = LRUCache(_KINDS_FOR_EACH_MODEL)


class Detectors:
    """For the event loop."""

    def __init__(self, state: ServerState) -> None:
        self._state, self._service = state, state.service
        self._prepared: WeakKeyDictionary[Model, _Prepared] = WeakKeyDictionary()
        self._compilations = 0
        # One at a time, which leaves the other helper threads to HTTP.
        self._compiling = asyncio.Lock()

    def _of(self, model: Model) -> _Prepared:
        return self._prepared.get(model) or self._prepared.setdefault(model, _Prepared())

    async def prepare(self, entry: ModelEntry) -> None:
        """For the tensors that Frigate is likely to send, and those that it has sent. A detection reports any fault."""
        with suppress(ServiceError):
            async with self._state.models.using(entry) as model:
                await self._prepare(model)

    async def _prepare(self, model: Model) -> None:
        prepared = self._of(model)
        prepared.likely = prepared.likely or asyncio.ensure_future(asyncio.to_thread(likely_tensors, model))
        for kind in dict.fromkeys([*await asyncio.shield(prepared.likely), *prepared.kinds]):
            with suppress(MismatchError, ServiceError):
                await self._detector(model, *kind)

    async def _detector(self, model: Model, model_type: str, spec: TensorSpec) -> Detector:
        kinds = self._of(model).kinds
        if (task := kinds.get((model_type, spec))) is None:
            if self._compilations >= _MAX_WAITING_COMPILATIONS:
                message = f"{self._compilations} other tensor shapes are waiting to be compiled."
                raise ServiceError(Code.OVERLOADED, message)
            self._compilations += 1
            kinds[model_type, spec] = task = asyncio.create_task(self._compile(model, model_type, spec))
        if not isinstance(outcome := await asyncio.shield(task), Detector):
            raise MismatchError(*outcome)
        return outcome

    async def _compile(self, model: Model, model_type: str, spec: TensorSpec) -> Detector | tuple[str, str]:
        def compiled() -> Detector:
            step = first_step(model, model_type, spec, self._service.catalogue.head)
            prediction = Prediction(model.name, TASK, *step)
            self._service.loader.warm(prediction.request(spec), prediction.step.arrays)
            return Detector(prediction, white_of(model, model_type))

        try:
            async with self._compiling:
                return await asyncio.to_thread(compiled)
        except MismatchError as error:
            return error.cause, str(error)
        except Exception as error:
            if isinstance(error, ServiceError) and error.status < 500:
                advice = "Check `model_type`, `width` and `height` under `model` in Frigate's configuration."
                return "head", f"The model cannot be read as {model_type} on {spec}. {error} {advice}"
            # It may go better next time.
            self._of(model).kinds.pop((model_type, spec), None)
            raise
        finally:
            self._compilations -= 1

    async def detect(self, entry: ModelEntry, model: Model, model_type: str, tensor: Array, message: Message) -> Reply:
        service, admission, ticket = self._service, self._state.admission, Ticket()
        shedder, turn = self._state.shedder(entry, OWNER), Turn(message.arrived, None, message.peer.was_answered)
        ticket.owner, has_turn = OWNER, False
        try:
            admission.note_little_to_move(ticket)
            await admission.hold(ticket, tensor.nbytes)
            prediction, white = await self._detector(model, model_type, spec := TensorSpec.of(tensor))
            has_turn = True
            await take_turn(shedder, turn, admission, ticket)
            require_levels(tensor, white)
            given = prediction.request(spec), message.arrived, OWNER, message.is_abandoned
            call = service.accept_if_compiled(*given) or await asyncio.to_thread(service.accept, *given)
            await admission.hold(ticket, tensor.nbytes + sum(call.compilation.schedule.memory))
            staged = await call.engine.stage(spec)
            np.copyto(staged, tensor)

            async def admit(part: Call) -> None:
                await admission.hold(ticket, max(ticket.size, tensor.nbytes + part.request.nbytes + part.working_bytes))

            reply = prediction.after(await service.run(call, {IMAGE: staged, **prediction.step.arrays}, admit))
            assert not isinstance(reply, Prediction)
            return reply
        finally:
            admission.release(ticket)
            if has_turn:
                shedder.end(turn, message.is_abandoned())
