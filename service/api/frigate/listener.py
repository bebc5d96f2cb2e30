"""Answers Frigate's detectors. Frigate sees only zeros when something is wrong, so the log and the metrics say what."""

import asyncio
import logging
from collections.abc import Coroutine
from time import perf_counter
from typing import Any

from ...clock import elapsed_ms
from ...errors import CLIENT_LEFT, Code, ServiceError, SetupError, clipped, drop_tracebacks
from ...models.frigate_types import MismatchError
from ...settings import is_loopback
from ..handler_table import HandlerTable
from ..server_state import ServerState
from ..throttled_log import ThrottledLog
from ..uploads import largest_upload
from .detectors import Detectors
from .handshakes import Handshakes
from .messages import Detection, Greeting, Upload, read_message
from .router import Message, Peer, Router

logger = logging.getLogger("clserve")

_CAUSES = (
    *("unknown_model", "upload", "layout", "size", "type", "range", "head"),
    *("malformed", "not_greeted", "abandoned", "unavailable", "internal"),
)


class FrigateListener:
    def __init__(self, state: ServerState, handlers: HandlerTable, has_keys: bool) -> None:
        settings, endpoint = state.settings, str(state.settings.zmq)
        self._is_open = endpoint.startswith("tcp://") and not is_loopback(endpoint[6:].rpartition(":")[0])
        if self._is_open and has_keys and not settings.zmq_without_keys:
            raise SetupError(
                f"Frigate's protocol has no keys, so anyone who can reach {endpoint} would get round the API keys. "
                "Listen on loopback or ipc://, or give --zmq-without-keys if this is meant."
            )
        self._state, self._catalogue = state, state.service.catalogue
        self._detectors = Detectors(state)
        self._handshakes = Handshakes(state, handlers, self._detectors, self._begin, self._fault)
        self._largest = min(settings.max_binary_bytes, largest_upload(settings))
        self._router = Router(endpoint, self._largest, self._note_leaving)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._faults = ThrottledLog("Frigate")
        for cause in _CAUSES:
            state.metrics.frigate_faults.labels(cause)
        state.metrics.frigate_detectors.set_function(lambda: sum(bool(each.model) for each in self._router.peers()))

    def start(self) -> None:
        logger.info("Listening for Frigate on %s.", self._router.endpoint)
        if self._is_open:
            logger.warning("Anyone who can reach %s can use it: Frigate's protocol has no keys.", self._router.endpoint)
        self._begin(self._listen())

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._router.close()

    def _begin(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _fault(self, cause: str, text: str, level: int = logging.WARNING) -> None:
        self._state.metrics.frigate_faults.labels(cause).inc()
        self._faults.log(cause, text, level)

    def _note_leaving(self, peer: Peer) -> None:
        """ZeroMQ closes the connection of a message that is too large, and does not say so."""
        if peer.owes is not None:
            limit = f"If it has over {self._largest} bytes, raise --max-binary-bytes, or serve it with --models."
            self._fault("upload", f"A detector left without sending the model {clipped(peer.owes)!r}. {limit}")
        self._handshakes.stop_awaiting(peer)

    async def _listen(self) -> None:
        async for message in self._router.messages():
            self._begin(self._answer(message))
            # It may hold a model's file.
            del message

    async def _answer(self, message: Message) -> None:
        reply: bytes | None = Detection.reply()
        try:
            match read_message(message.frames):
                case _ if message.is_abandoned():
                    self._note_abandoned()
                case Greeting(file):
                    # Should this fail, Frigate must still get the kind of reply that it reads.
                    reply = Greeting.reply(False)
                    reply = Greeting.reply(await self._handshakes.greet(message, self._catalogue.name_of(file)))
                case Upload(file, content):
                    reply, name = Upload.reply(False), self._catalogue.name_of(file)
                    reply = Upload.reply(await self._handshakes.upload(message.peer, name, content))
                case Detection() as detection:
                    reply = await self._detect(message, detection)
        except ServiceError as error:
            self._fault("malformed", error.message)
        except Exception as error:
            self._fault("internal", "A message could not be answered.", logging.ERROR)
            drop_tracebacks(error)
        if reply is not None:
            await self._router.reply(message, reply)

    def _note_abandoned(self) -> None:
        advice = "If that keeps happening, raise its `request_timeout_ms`, or use a smaller model or fewer detectors."
        self._fault("abandoned", f"A detector gave up before it was answered. {advice}")

    async def _detect(self, message: Message, detection: Detection) -> bytes | None:
        name, arrived, metrics = self._handshakes.model_of(message.peer), perf_counter(), self._state.metrics
        if name is None:
            # With no answer, Frigate connects anew and greets. That is how it finds its way back after a restart.
            text = "A detector has no model here, as after a restart. It gets no answer, so that it greets again."
            self._fault("not_greeted", text, logging.INFO)
            return None
        if self._handshakes.make_greet(message.peer, name):
            logger.info("Frigate: A frame gets no answer, so that its detector greets and sends %r again.", name)
            return None
        if self._handshakes.is_outdated(name):
            text = "Frigate's changed file was refused, and the old one is not run in its place."
            self._fault("upload", f"The model {name!r} finds nothing. {text} Mend the file, and restart Frigate.")
            return detection.reply()
        label = self._catalogue.models.entries[name].label
        try:
            async with self._state.models.using(name) as model:
                reply = await self._detectors.detect(model, *detection, arrived, message.is_abandoned)
        except MismatchError as error:
            metrics.count_failure(label, ServiceError(Code.INVALID, str(error)), elapsed_ms(arrived))
            self._fault(error.cause, f"The model {name!r} finds nothing. {error}")
        except ServiceError as error:
            drop_tracebacks(error)
            metrics.count_failure(label, error, elapsed_ms(arrived))
            if error.status == CLIENT_LEFT:
                self._note_abandoned()
            else:
                self._fault("unavailable" if error.status > 500 else "head", f"The model {name!r} did not run. {error}")
        else:
            metrics.record(label, reply["timing"])
            if message.is_abandoned():
                self._note_abandoned()
            return detection.reply(reply["predictions"])
        return detection.reply()
