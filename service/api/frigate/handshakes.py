"""Which model each detector runs, and when it is asked for its file.

Frigate names its model and sends no hash, so only the file itself shows whether it has changed.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from ...engine.entries import ModelEntry
from ...errors import Code, ServiceError, clipped, drop_tracebacks, unknown_name
from ...models.store import NETWORK
from ..handler_table import HandlerTable
from ..server_state import ServerState
from ..uploads import require_model_name, require_uploads
from .detectors import OWNER, Detectors
from .messages import Upload
from .router import Message, Peer, arriving_message

logger = logging.getLogger("clserve")

# Frigate gives up for good 30 s after it sent a message, and a greeting may have been long on its way. Past these it
# is told that its model is loaded, and the loading goes on. An upload's count from when it was asked for.
_GREETING_SECONDS, _UPLOAD_SECONDS = 3, 20
# Frigate greets after every time-out too, and a busy server must not be sent the file each time.
_SECONDS_BETWEEN_UPLOADS = 60
# How long one detector has to send the file, before another is asked.
_SENDING_SECONDS = 10
# Frigate sends its file again at once, which a full disk must not be offered without a pause.
_SECONDS_AFTER_FAILURE = 5
# Each holds its file in memory.
_MAX_WAITING_UPLOADS = 8


@dataclass
class _SentFile:
    """Of a model that came from Frigate."""

    digest: bytes
    # The number and the time of the last upload under its name, whatever came of it.
    upload: int
    received: float
    sender: Peer
    # That upload was another file, which is being loaded or was refused.
    is_outdated: bool = False
    # A detector has been made to greet again, and has until then to do so.
    awaited_until: float = 0


def answer_unfinished_upload(peer: Peer) -> None:
    """Frigate then sends a frame, gets no answer and greets again. With no reply at all, it would stop."""
    if peer.owes is not None and (message := arriving_message(peer)):
        message.reply(Upload.reply(True))


class Handshakes:
    """For the event loop."""

    def __init__(
        self,
        state: ServerState,
        handlers: HandlerTable,
        detectors: Detectors,
        begin: Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]],
        fault: Callable[[str, str], None],
    ) -> None:
        self._state, self._handlers, self._catalogue = state, handlers, state.service.catalogue
        self._detectors, self._begin, self._fault = detectors, begin, fault
        # By entry and not by name, so that one which is replaced over HTTP is no longer Frigate's.
        self._files: WeakKeyDictionary[ModelEntry, _SentFile] = WeakKeyDictionary(
            {
                entry: _SentFile(digest, 0, monotonic(), Peer())
                for entry, digest in handlers.changes.frigate_digests().items()
            }
        )
        # The detectors that owe a file, each with a task that ends when its time to send it does.
        self._asked: dict[Peer, asyncio.Task[None]] = {}
        # The uploads that have not ended, by model.
        self._loading: dict[str, asyncio.Task[bool]] = {}
        self._uploads = self._waiting_uploads = 0
        self._installing = asyncio.Lock()

    def _is_served(self, name: str) -> bool:
        return name in self._catalogue.models.entries

    def _file(self, name: str) -> _SentFile | None:
        return self._files.get(self._catalogue.models.find(name)) if self._is_served(name) else None

    def _awaited(self, name: str) -> asyncio.Task[Any] | None:
        sending = (task for peer, task in self._asked.items() if peer.owes == name and not task.done())
        return self._loading.get(name) or next(sending, None)

    def _is_arriving(self, name: str) -> bool:
        return any(peer.owes == name and peer.arriving_bytes and not task.done() for peer, task in self._asked.items())

    def _wants_file(self, name: str) -> bool:
        if (file := self._file(name)) is None:
            return not self._is_served(name)
        # After a refusal there is no model to offer, and the user may have mended the file.
        return file.is_outdated or monotonic() >= file.received + _SECONDS_BETWEEN_UPLOADS

    def stop_awaiting(self, peer: Peer) -> None:
        """The next detector that waits for the same file is asked for it."""
        peer.owes = None
        if task := self._asked.pop(peer, None):
            task.cancel()

    async def greet(self, message: Message, name: str) -> bool:
        """Whether the model is available. Of detectors that start together, one sends the file and the others wait."""
        peer, clock = message.peer, asyncio.get_running_loop().time
        self.stop_awaiting(peer)
        peer.model, peer.uploads_before, deadline = None, self._uploads, clock() + _GREETING_SECONDS
        while (awaited := self._awaited(name)) and clock() < deadline:
            await asyncio.wait([awaited], timeout=deadline - clock())
        if message.is_abandoned():
            return False
        if name not in self._loading and not self._is_arriving(name):
            if self._wants_file(name):
                self._ask(peer, name)
                return False
            preparing = self._begin(self._detectors.prepare(entry := self._catalogue.models.find(name)))
            await self._state.shedder(entry, OWNER).back_off(max(deadline - clock(), 0))
            await asyncio.wait([preparing], timeout=max(deadline - clock(), 0))
        if (file := self._file(name)) and file.sender.is_connected:
            # The Frigate that sent the file is still running, so this is another of its detectors.
            peer.uploads_before = 0
        peer.model = name
        return True

    def _ask(self, peer: Peer, name: str) -> None:
        if self._state.settings.allow_model_upload:
            peer.owes, self._asked[peer] = name, self._begin(asyncio.sleep(_SENDING_SECONDS))
            peer.asked, loop = perf_counter(), asyncio.get_running_loop()
            loop.call_later(_UPLOAD_SECONDS, answer_unfinished_upload, peer)
        else:
            advice = (
                "The name is that of `path` under `model` in Frigate's configuration. Serve that file with --models, "
                "or let Frigate send it with --allow-model-upload. Then restart Frigate."
            )
            self._fault("unknown_model", f"{unknown_name('model', name, self._catalogue.models.entries)} {advice}")

    async def upload(self, message: Message, name: str, content: memoryview) -> bool:
        """Whether the model is loaded."""

        def forget(task: asyncio.Task[bool]) -> None:
            if self._loading.get(name) is task:
                del self._loading[name]

        peer = message.peer
        sent = message.arrived if peer.owes is None else peer.asked
        self.stop_awaiting(peer)
        self._uploads += 1
        self._loading[name] = loading = self._begin(self._load(name, content, self._uploads, peer))
        loading.add_done_callback(forget)
        await asyncio.wait([loading], timeout=max(sent + _UPLOAD_SECONDS - perf_counter(), 0))
        is_usable = loading.result() if loading.done() else True
        # A refused detector that goes on sending frames must be answered, or it would send its file after each.
        peer.model = name if is_usable or self._file(name) else None
        return is_usable

    async def _load(self, name: str, content: memoryview, number: int, sender: Peer) -> bool:
        self._waiting_uploads += 1
        try:
            require_uploads(self._state.settings)
            require_model_name(name)
            if self._waiting_uploads > _MAX_WAITING_UPLOADS:
                raise ServiceError(Code.OVERLOADED, f"{_MAX_WAITING_UPLOADS} uploads are waiting already.")
            sent = _SentFile(await asyncio.to_thread(lambda: sha256(content).digest()), number, monotonic(), sender)
            if file := self._file(name):
                file.upload, file.received, file.sender = number, sent.received, sender
                file.is_outdated = file.digest != sent.digest
            if not self._has_usable(name, sent):
                await self._install(name, content, sent)
        except ServiceError as error:
            drop_tracebacks(error)
            self._fault("upload", f"Its upload of {clipped(name)!r} was refused. {error}")
            if (is_passing := error.status >= 500) and error.code not in (Code.OVERLOADED, Code.STOPPING):
                await asyncio.sleep(_SECONDS_AFTER_FAILURE)
            was_accepted_before = (
                (file := self._file(name)) is not None and file.upload == number and not file.is_outdated
            )
            # The file is then not at fault, and is asked for again at a later greeting.
            return is_passing or was_accepted_before
        finally:
            self._waiting_uploads -= 1
        if entry := self._catalogue.models.entries.get(name):
            await self._detectors.prepare(entry)
        return True

    def _has_usable(self, name: str, sent: _SentFile) -> bool:
        """The store's copy of the same file may have been damaged or lost."""
        file = self._file(name)
        return file is not None and file.digest == sent.digest and not self._catalogue.models.find(name).error

    async def _install(self, name: str, content: memoryview, sent: _SentFile) -> None:
        async def fill(folder: Path) -> None:
            await asyncio.to_thread((folder / NETWORK).write_bytes, content)

        def may_replace(old: ModelEntry | None) -> bool:
            return old is None or old in self._files

        async with self._installing:
            if self._file(name) is None and self._is_served(name):
                logger.warning("Frigate sent the model %r, but the server has its own, which is kept.", name)
            elif self._has_usable(name, sent):
                # A detector that was slow to send was overtaken by one with the same file.
                self._files[self._catalogue.models.find(name)] = sent
            elif entry := await self._handlers.changes.upload(name, fill, bool, sent.digest, may_replace):
                self._files[entry] = sent
                logger.info("Frigate sent the model %r.", name)

    def model_of(self, peer: Peer) -> str | None:
        """The name of the model for a detector's frame. None while that is absent, or about to be replaced."""
        if peer.owes is not None:
            # It cannot read its file any more, and goes on with the model that it had. Asking again would not help.
            peer.model, peer.uploads_before = peer.owes, 0
            self.stop_awaiting(peer)
        if (name := peer.model) is None or not self._is_served(name):
            return None
        return None if name in self._loading and self.is_outdated(name) else name

    def is_outdated(self, name: str) -> bool:
        return (file := self._file(name)) is not None and file.is_outdated

    def make_greet(self, peer: Peer, name: str) -> bool:
        """Whether to leave this frame unanswered. That is the only way to be greeted, and so to ask for the file.

        A detector that greeted too soon after an upload to be asked may have restarted with another file.
        """
        if (file := self._file(name)) is None or (peer.uploads_before < file.upload and not file.is_outdated):
            return False
        if monotonic() < max(file.received + _SECONDS_BETWEEN_UPLOADS, file.awaited_until) or self._awaited(name):
            return False
        file.awaited_until = monotonic() + _SENDING_SECONDS
        return True
