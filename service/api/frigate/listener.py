"""Answers Frigate's detectors. Frigate sees only zeros when something is wrong, so the log and the metrics say what."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from ...clock import elapsed_ms
from ...errors import CLIENT_LEFT, Code, ServiceError, client_left, clipped, drop_tracebacks
from ...models.frigate_types import MismatchError
from ..handler_table import HandlerTable
from ..server_state import ServerState
from ..throttled_log import ThrottledLog
from .detectors import Detectors
from .endpoint import Endpoint, is_open_to_others
from .handshakes import Handshakes, answer_unfinished_upload
from .messages import Detection, Greeting, Upload, read_message
from .router import Message, Peer, Router
from .zmtp import ProtocolError

logger = logging.getLogger("clserve")

_LAST_WORDS_SECONDS = 0.05
_CAUSES = (
    *("unknown_model", "upload", "layout", "size", "type", "range", "head"),
    *("malformed", "not_greeted", "abandoned", "unavailable", "internal"),
)


class FrigateListener:
    def __init__(self, state: ServerState, handlers: HandlerTable, endpoint: Endpoint) -> None:
        listening, self._taken_over, self._largest = endpoint
        self._state, self._catalogue = state, state.service.catalogue
        self._detectors = Detectors(state)
        self._handshakes = Handshakes(state, handlers, self._detectors, self._begin, self._fault)
        self._router = Router(listening, self._largest, self._receive, self._note_leaving)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._faults = ThrottledLog("Frigate")
        self._is_stopping = False
        for cause in _CAUSES:
            state.metrics.frigate_faults.labels(cause)
        state.metrics.frigate_detectors.set_function(lambda: sum(bool(each.model) for each in self._router.peers))

    def start(self) -> None:
        self._taken_over.set()
        self._router.start()
        logger.info("Listening for Frigate on %s.", self._router.endpoint)
        if is_open_to_others(self._router.endpoint):
            logger.warning("Anyone who can reach %s can use it: Frigate's protocol has no keys.", self._router.endpoint)

    async def stop(self) -> None:
        """Every handshake under way is answered, or its detector would not come back."""
        self._router.close_listener()
        self._is_stopping = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        # Detectors whose frames were just dropped, or that were just asked for their files, are about to speak.
        await asyncio.sleep(_LAST_WORDS_SECONDS if self._router.peers else 0)
        for peer in self._router.peers:
            answer_unfinished_upload(peer)
        await self._router.stop()

    def _begin(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _fault(self, cause: str, text: str, level: int = logging.WARNING) -> None:
        self._state.metrics.frigate_faults.labels(cause).inc()
        self._faults.log(cause, text, level)

    def _note_leaving(self, peer: Peer, fault: ProtocolError | None) -> None:
        if peer.owes is not None and not self._is_stopping:
            limit = f"If it has over {self._largest} bytes, raise --max-binary-bytes, or serve it with --models."
            self._fault("upload", f"A detector left without sending the model {clipped(peer.owes)!r}. {limit}")
        elif fault:
            self._fault("malformed", f"A message was refused, and its connection closed. {fault}")
        self._handshakes.stop_awaiting(peer)
        if peer.detection:
            peer.detection.cancel(CLIENT_LEFT)

    def _receive(self, message: Message) -> None:
        if earlier := message.peer.detection:
            earlier.cancel(CLIENT_LEFT)
        try:
            content = read_message(message.frames)
        except ServiceError as error:
            self._fault("malformed", error.message)
            message.reply(Detection.reply())
            return
        if isinstance(content, Detection):
            message.peer.detection = None if self._is_stopping else self._begin(self._answer(message, content))
        elif self._is_stopping:
            message.reply(content.reply(True))
        else:
            # If it is cancelled or fails, Frigate is left to send a frame, and so to greet again.
            self._begin(self._answer(message, content)).add_done_callback(lambda _: message.reply(content.reply(True)))

    async def _answer(self, message: Message, content: Greeting | Upload | Detection) -> None:
        try:
            if isinstance(content, Greeting):
                message.reply(
                    Greeting.reply(await self._handshakes.greet(message, self._catalogue.name_of(content.file)))
                )
            elif isinstance(content, Upload):
                name = self._catalogue.name_of(content.file)
                message.reply(Upload.reply(await self._handshakes.upload(message, name, content.content)))
            elif (reply := await self._detect(message, content)) is not None:
                message.peer.was_answered = True
                message.reply(reply)
        except Exception as error:
            self._fault("internal", "A message could not be answered.", logging.ERROR)
            drop_tracebacks(error)
            if isinstance(content, Detection):
                message.reply(Detection.reply())

    def _note_abandoned(self) -> None:
        advice = "If that keeps happening, raise its `request_timeout_ms`, or use a smaller model or fewer detectors."
        self._fault("abandoned", f"A detector gave up before it was answered. {advice}")

    async def _detect(self, message: Message, detection: Detection) -> bytes | None:
        name, arrived, metrics = self._handshakes.model_of(message.peer), message.arrived, self._state.metrics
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
        label = (entry := self._catalogue.models.entries[name]).label
        try:
            async with self._state.models.using(entry) as model:
                reply = await self._detectors.detect(entry, model, *detection, message)
        except asyncio.CancelledError as cancellation:
            if cancellation.args != (CLIENT_LEFT,):
                raise
            drop_tracebacks(cancellation)
            metrics.count_failure(label, client_left(), elapsed_ms(arrived))
            self._note_abandoned()
            return None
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
