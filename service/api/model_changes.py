"""Changes to a running server's models: uploads, files that are read again, and removals."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from ..cancellation import Cancelled, is_cancelled
from ..engine.catalogue import ModelChange
from ..engine.entries import ModelEntry
from ..engine.model_loader import NoRoomError
from ..errors import Code, ServiceError, SetupError, client_left, clipped, stopping
from ..models.configurations import ModelFile
from ..models.store import ModelStore, file_in
from .server_state import ServerState

logger = logging.getLogger("clserve")

# Each has its files on disk, and waits for its turn to be loaded.
_MAX_UPLOADS = 16
_LOOKING_SECONDS = 0.05

# It is given what has the name when the change is about to take effect, which may not be what had it at first.
Condition = Callable[[ModelEntry | None], bool]


def _always(_: ModelEntry | None) -> bool:
    return True


class ModelChanges:
    """For the event loop. One model is prepared at a time, and that holds up no removal."""

    def __init__(self, state: ServerState, apply: Callable[[ModelChange], None]) -> None:
        self._service, self._catalogue, self._apply = state.service, state.service.catalogue, apply
        self.store = ModelStore(folder) if (folder := state.settings.store_folder) else None
        # Held while a change is checked against the pipelines and takes effect.
        self.lock, self._preparing = asyncio.Lock(), asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._thread: threading.Thread | None = None
        self._uploads = 0
        self._may_write = state.settings.allow_model_upload
        if self.store and self._may_write:
            self.store.clean()

    def frigate_digests(self) -> dict[ModelEntry, bytes]:
        """The stored models that Frigate sent and may replace, each with its file's digest."""
        stored, entries = self.store.models() if self.store and self._may_write else [], self._catalogue.models.entries
        return {
            entries[file.name]: digest
            for file, digest in stored
            if digest and file.name in entries and entries[file.name].file == file
        }

    def stored_file(self, name: str) -> ModelFile | None:
        """It blocks."""
        return next((file for file, _ in (self.store.models() if self.store else ()) if file.name == name), None)

    def _begin(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def upload(
        self,
        name: str,
        fill: Callable[[Path], Awaitable[None]],
        gone: Callable[[], bool] = bool,
        frigate_digest: bytes | None = None,
        may_replace: Condition = _always,
    ) -> ModelEntry | None:
        """`fill` puts its files in a folder. It returns once the model serves and is safe on disk.

        None if it was not to replace the model that has its name.
        """
        store = self.store
        assert store is not None
        if self._uploads >= _MAX_UPLOADS:
            raise ServiceError(Code.OVERLOADED, f"{_MAX_UPLOADS} uploads are under way already; try again.")
        self._uploads += 1
        draft, unwanted = ExitStack(), threading.Event()

        async def clean_up() -> None:
            self._uploads -= 1
            await asyncio.to_thread(draft.close)

        async def install(folder: Path) -> ModelEntry | None:
            try:
                await asyncio.to_thread(store.flush, folder)
                commit = partial(store.commit, name, folder, frigate_digest)
                return await self._install(file_in(folder, name), unwanted, commit, may_replace)
            finally:
                await clean_up()

        try:
            with store.blamed():
                await fill(folder := draft.enter_context(store.draft()))
        except BaseException:
            await clean_up()
            raise
        return await self._while_wanted(install(folder), unwanted, gone)

    async def load(
        self, file: ModelFile, gone: Callable[[], bool] = bool, may_replace: Condition = _always
    ) -> ModelEntry | None:
        """If it is bad, the version that was serving goes on. None if it was not to replace that."""
        unwanted = threading.Event()
        return await self._while_wanted(self._install(file, unwanted, may_replace=may_replace), unwanted, gone)

    async def _while_wanted(
        self, work: Coroutine[Any, Any, ModelEntry | None], unwanted: threading.Event, gone: Callable[[], bool]
    ) -> ModelEntry | None:
        """The work is a task of its own, so that nothing interrupts it between the store and the catalogue."""
        task = self._begin(work)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            while not (await asyncio.wait([task], timeout=_LOOKING_SECONDS))[0]:
                if self._service.stopping or gone():
                    raise stopping() if self._service.stopping else client_left()
            return task.result()  # type: ignore[no-any-return]
        finally:
            unwanted.set()

    async def _install(
        self,
        file: ModelFile,
        unwanted: threading.Event,
        commit: Callable[[], object] = bool,
        may_replace: Condition = _always,
    ) -> ModelEntry | None:
        async with self._preparing:
            if unwanted.is_set() or (change := await self._prepared(file, unwanted)) is None:
                return None
            try:
                async with self.lock:
                    old = self._catalogue.models.entries.get(file.name)
                    # A pipeline may have changed meanwhile.
                    await asyncio.to_thread(self._catalogue.change_of, *change)
                    if unwanted.is_set() or not may_replace(old):
                        return None
                    await asyncio.to_thread(commit)
                    self._apply(change)
            finally:
                if self._catalogue.models.entries.get(file.name) is not change.entry:
                    self._service.loader.discard(change)
        await self._clean_after(old)
        return change.entry

    async def _prepared(self, file: ModelFile, unwanted: threading.Event) -> ModelChange | None:
        outcome: Future[ModelChange | None] = Future()
        outcome.set_running_or_notify_cancel()

        def prepare() -> None:
            is_cancelled.set(unwanted.is_set)
            try:
                outcome.set_result(self._service.loader.prepare(file))
            except Cancelled:
                logger.info("Loading the model %r was cancelled.", file.name)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

        # Not a pool's thread, for which the process would wait as it ends.
        self._thread = threading.Thread(target=prepare, name="clserve-prepare", daemon=True)
        self._thread.start()
        try:
            return await asyncio.wrap_future(outcome)
        except SetupError as error:
            code = Code.TOO_LARGE if isinstance(error, NoRoomError) else Code.INVALID
            message = self._catalogue.without_folders(str(error), file)
            raise ServiceError(code, clipped(message, 2000), "model") from None

    async def remove(self, name: str, for_good: bool, may_replace: Condition = _always) -> None:
        """Requests under way finish. Unless it is `for_good`, an upload stays in the store."""
        async with self.lock:
            if not may_replace(self._catalogue.models.entries.get(name)):
                return
            is_withdrawn = for_good and name not in self._catalogue.models.entries
            if self.store and is_withdrawn and (file := await asyncio.to_thread(self.stored_file, name)):
                await asyncio.to_thread(self.store.delete, name)
                await asyncio.to_thread(self.store.clean, [file.path.parent])
                return
            old = self._catalogue.models.find(name)
            change = await asyncio.to_thread(self._catalogue.change_of, name, None)
            if for_good and self.store:
                await asyncio.to_thread(self.store.delete, name)
            self._apply(change)
        await self._clean_after(old)

    async def _clean_after(self, old: ModelEntry | None) -> None:
        """Requests that found the old version may have yet to read its files."""

        async def clean() -> None:
            while old and (old.users or old.loading):
                await asyncio.sleep(_LOOKING_SECONDS)
            if old and old.file and old.file.is_upload and self.store and self._may_write:
                await asyncio.to_thread(self.store.clean, [old.file.path.parent])
            await asyncio.to_thread(self._service.loader.free_memory)

        if old:
            cleaning = self._begin(clean())
            if not (old.users or old.loading):
                await asyncio.wait([cleaning])

    def has_ended(self, seconds: float) -> bool:
        """Waits for the preparation that was cancelled as the server stopped. A kernel cannot be interrupted."""
        if self._thread:
            self._thread.join(seconds)
        return not (self._thread and self._thread.is_alive())
