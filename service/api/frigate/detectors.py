"""The models that Frigate uses, made ready to answer at once. Frigate waits only 200 ms for a detection."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from ...engine.requests import NO_OPTIONS, Request
from ...errors import Code, ServiceError
from ...kernels.primitive import Arrays
from ...models.frigate_detector import Detector, likely_tensors
from ...models.frigate_tensors import MismatchError
from ...models.model import Model
from ...models.prediction_graph import IMAGE
from ...tensor import Array, TensorSpec
from ..admission import Ticket
from ..server_state import ServerState

# In place of a key's digest, so that the detectors never queue behind HTTP clients that have no key either.
_OWNER = b"frigate"
_KINDS_FOR_EACH_MODEL = 8
_MAX_WAITING_COMPILATIONS = 8


def _request(detector: Detector) -> Request:
    return Request(detector.graph, {}, NO_OPTIONS, detector.specs)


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

    async def prepare(self, model: Model) -> None:
        """For the tensors that Frigate is likely to send, and those that it has sent. A detection reports any fault."""
        prepared = self._of(model)

        def likely() -> list[tuple[str, TensorSpec]]:
            with suppress(MismatchError, ServiceError):
                return likely_tensors(model)
            return []

        prepared.likely = prepared.likely or asyncio.ensure_future(asyncio.to_thread(likely))
        for kind in dict.fromkeys([*await asyncio.shield(prepared.likely), *prepared.kinds]):
            with suppress(MismatchError, ServiceError):
                await self._detector(model, *kind)

    async def _detector(self, model: Model, model_type: str, spec: TensorSpec) -> Detector:
        kinds = self._of(model).kinds
        if (task := kinds.get((model_type, spec))) is None:
            if self._compilations >= _MAX_WAITING_COMPILATIONS:
                raise ServiceError(
                    Code.OVERLOADED, f"{self._compilations} other tensor shapes are waiting to be compiled."
                )
            self._compilations += 1
            kinds[model_type, spec] = task = asyncio.create_task(self._compile(model, model_type, spec))
        if isinstance(outcome := await asyncio.shield(task), tuple):
            raise MismatchError(*outcome)
        return outcome

    async def _compile(self, model: Model, model_type: str, spec: TensorSpec) -> Detector | tuple[str, str]:
        def compiled() -> Detector:
            detector = Detector(model, model_type, spec, self._service.catalogue.head)
            self._service.loader.warm(_request(detector), detector.arrays)
            return detector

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

    async def detect(
        self, model: Model, model_type: str, tensor: Array, arrived: float, gone: Callable[[], bool]
    ) -> tuple[Array, dict[str, float]]:
        """The rows, and the time of each stage."""
        service, admission, ticket = self._service, self._state.admission, Ticket()
        ticket.owner = _OWNER
        try:
            admission.note_little_to_move(ticket)
            await admission.hold(ticket, tensor.nbytes)
            detector = await self._detector(model, model_type, TensorSpec.of(tensor))
            detector.require_levels(tensor)
            given = _request(detector), arrived, _OWNER, gone
            call = service.accept_if_compiled(*given) or await asyncio.to_thread(service.accept, *given)
            await admission.hold(ticket, tensor.nbytes + sum(call.compilation.schedule.memory))
            staged = await call.engine.stage(TensorSpec.of(tensor))
            np.copyto(staged, tensor)
            outputs, report = await service.run(call, {IMAGE: staged, **detector.arrays})
            return detector.rows(cast(Arrays, outputs)), report["timing"]
        finally:
            admission.release(ticket)
