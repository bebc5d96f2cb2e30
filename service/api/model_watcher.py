"""Looks at the files of --models every moment, and serves what has changed."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from operator import is_

from ..engine.catalogue import ModelChange
from ..engine.model_loader import MAX_MODELS
from ..errors import ServiceError, SetupError
from ..models.configurations import ModelFile
from ..models.files import Stamp, stamp_of
from .handler_table import HandlerTable
from .server_state import ServerState
from .throttled_log import ThrottledLog

logger = logging.getLogger("clserve")

# File systems of networks and of containers' volumes send no notices.
_LOOKING_SECONDS = 1.0


class ModelWatcher:
    """For the event loop. A file is read once it has been the same at two looks, so not while it is being copied."""

    def __init__(self, state: ServerState, handlers: HandlerTable, started_ns: int) -> None:
        """`started_ns` is from before the server read its models, since the epoch."""
        self._state, self._handlers, self._catalogue = state, handlers, state.service.catalogue
        self._faults = ThrottledLog("Models")
        self._last = {name: stamp for name, (_, stamp) in self._look().items()}
        # What each name's files were like when they were last read.
        self._read = {name: stamp for name, stamp in self._last.items() if not self._is_since(stamp, started_ns)}

    @staticmethod
    def _is_since(stamp: Stamp, time_ns: int) -> bool:
        """A file server's clock may be ahead of ours. Such a file is then read once more."""
        return any(changed > time_ns for *_, changed in stamp)

    def _look(self) -> Mapping[str, tuple[ModelFile, Stamp]]:
        return {name: (file, stamp_of(file)) for name, file in self._catalogue.model_files.named().items()}

    def start(self) -> None:
        self._task = asyncio.create_task(self._watch())

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOKING_SECONDS)
            if self._state.service.status == "ready":
                try:
                    await self._follow(await asyncio.to_thread(self._look))
                except (SetupError, OSError) as error:
                    self._faults.log("listing", f"Changes are not picked up. {error}")
                except Exception:
                    self._faults.log("internal", "Looking for changes failed.", logging.ERROR)

    async def _follow(self, found: Mapping[str, tuple[ModelFile, Stamp]]) -> None:
        last, self._last = self._last, {name: stamp for name, (_, stamp) in found.items()}
        for name, (file, stamp) in found.items():
            if stamp == last.get(name) != self._read.get(name) and stamp and stamp[0][0] == file.path:
                self._read[name] = stamp
                try:
                    await self._serve(file)
                except ServiceError as error:
                    logger.error("The changed model %r is not served. %s", name, error)
        for name in self._read.keys() - found.keys() - last.keys():
            del self._read[name]
            entries = self._catalogue.models.entries
            # A loaded one goes on, since its volume may only be away for a moment.
            if (
                (entry := entries.get(name))
                and entry.error
                and entry.file
                and entry.file.listed_in
                and len(entries) > 1
            ):
                await self._handlers.changes.remove(name, for_good=False, may_replace=partial(is_, entry))

    async def _serve(self, file: ModelFile) -> None:
        """What a client does to the name meanwhile is later than the file's change, and so stands."""
        settings, entries = self._state.settings, self._catalogue.models.entries
        if (old := entries.get(file.name)) is None and (settings.allow_reload or len(entries) >= MAX_MODELS):
            # With --allow-reload, clients say which are served.
            return
        if old and (old.model or old.loading):
            if await self._handlers.changes.load(file, may_replace=partial(is_, old)):
                logger.info("Read the model %r again, since its files have changed.", file.name)
            return
        async with self._handlers.changes.lock:
            if self._catalogue.models.entries.get(file.name) is not old:
                return
            entry = self._catalogue.entry_for(file)
            await asyncio.to_thread(self._catalogue.change_of, file.name, entry)
            self._handlers.apply(ModelChange(file.name, entry))
        is_wanted = (old and old.error) or (old is None and settings.load == "start")
        if is_wanted and (load := self._state.models.begin_loading(entry)):
            await asyncio.wrap_future(load)
