"""When models are in memory: each is loaded for the requests that need it, and unloaded once it has been idle."""

import asyncio
import logging
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from math import inf
from time import monotonic
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ..cancellation import Cancelled, is_cancelled
from ..errors import Code, ServiceError, SetupError, drop_tracebacks, stopping
from ..graph.nodes import Params, Source
from ..graph.pipeline import Pipeline
from ..host import free_bytes
from ..models.chain import Link, next_then
from ..models.model import Model, ModelParts
from .entries import STATES, Entry, ModelEntry, PipelineEntry
from .model_loader import MAX_MODELS

if TYPE_CHECKING:
    from .service import Service

logger = logging.getLogger("clserve")

_NO_PARAMS: Params = MappingProxyType({})
# A failure stands for so many times as long as it took, so that a large bad file is not read without a pause.
_PAUSE_FACTOR, _LONGEST_PAUSE_SECONDS = 4, 30
_LOOKING_SECONDS, _IDLE_SECONDS, _LEAST_FREE_BYTES = 2, 60, 2**28


class Lease:
    """The models of one request. None of them is unloaded until it ends."""

    def __init__(self, manager: "ModelManager") -> None:
        self._manager, self._catalogue = manager, manager.catalogue
        self._held: list[ModelEntry] = []

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        while self._held:
            self._manager.release(self._held.pop())

    def _holding(self, entries: list[ModelEntry]) -> Iterator[Future[None]]:
        """The caller waits for what this yields, in its own way. The models load side by side."""
        loads = []
        for entry in entries:
            if entry not in self._held or entry.model is None:
                loads.append((entry, self._manager.acquire(entry)))
                self._held.append(entry)
        for entry, load in loads:
            if load:
                yield load
            if entry.model is None:
                raise entry.failure()

    def _for_model(self, entry: ModelEntry, params: Params) -> Iterator[Future[None]]:
        yield from self._holding([entry])
        yield from self._holding(self._catalogue.needed_by_head(entry.model, params))

    def _for_source(self, source: Entry | Source, params: Params) -> Iterator[Future[None]]:
        if isinstance(source, PipelineEntry | Pipeline):
            description = source.pipeline if isinstance(source, PipelineEntry) else source.description
            return self._holding(self._catalogue.needed_by(description, params))
        return self._holding([source] if isinstance(source, ModelEntry) else [])

    async def model(self, wanted: str | ModelEntry, params: Params = _NO_PARAMS) -> Model:
        """For a prediction with these parameters, so with any models that its head runs."""
        entry = self._catalogue.models.find(wanted) if isinstance(wanted, str) else wanted
        for load in self._for_model(entry, params):
            await asyncio.wrap_future(load)
        return entry.loaded

    def model_here(self, wanted: str | ModelEntry, params: Params = _NO_PARAMS) -> Model:
        """As `model`, but it blocks the caller."""
        entry = self._catalogue.models.find(wanted) if isinstance(wanted, str) else wanted
        for load in self._for_model(entry, params):
            load.result()
        return entry.loaded

    async def links(self, first: Model, params: Params) -> list[Link]:
        """The further models of its chain."""
        links: list[Link] = []
        while then := next_then(first, params, links, self._catalogue.models.find):
            links.append(Link(then, await self.model(then.name, then.params)))
        return links

    def links_here(self, first: Model, params: Params) -> list[Link]:
        links: list[Link] = []
        while then := next_then(first, params, links, self._catalogue.models.find):
            links.append(Link(then, self.model_here(then.name, then.params)))
        return links

    async def cover(self, source: Entry | Source, params: Params = _NO_PARAMS) -> None:
        """Takes the models that it runs on raw tensors."""
        for load in self._for_source(source, params):
            await asyncio.wrap_future(load)

    def cover_here(self, source: Entry | Source, params: Params = _NO_PARAMS) -> None:
        for load in self._for_source(source, params):
            load.result()


class _Use:
    def __init__(self, lease: Lease, wanted: str | ModelEntry, params: Params) -> None:
        self._lease, self._wanted, self._params = lease, wanted, params

    def __enter__(self) -> Model:
        try:
            return self._lease.model_here(self._wanted, self._params)
        except BaseException:
            self.__exit__()
            raise

    async def __aenter__(self) -> Model:
        try:
            return await self._lease.model(self._wanted, self._params)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._lease.__exit__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


class ModelManager:
    """For any thread, the event loop's included: the catalogue's lock is never held over slow work."""

    def __init__(self, service: "Service", watches_memory: bool = False) -> None:
        self._watches_memory = watches_memory and sys.platform == "linux"
        self.catalogue, self._loader, self._settings = service.catalogue, service.loader, service.settings
        self._lock = self.catalogue.lock
        self._is_closed = False
        self._unloader: threading.Thread | None = None
        self._wake = threading.Event()
        # Of the loads that have read their files. The others, which may be downloading, are not waited for at the end.
        self._on_device: set[threading.Thread] = set()
        self._loads = self._failures = 0
        if self._settings.idle_unload or self._watches_memory:
            self._watch_idleness()

    def lease(self) -> Lease:
        return Lease(self)

    def using(self, wanted: str | ModelEntry, params: Params = _NO_PARAMS) -> _Use:
        """A lease of one model, by a served name or a registered entry. It is for `async with`, and `with` blocks."""
        return _Use(Lease(self), wanted, params)

    def register(self, name: str, read: Callable[[], ModelParts], idle_seconds: float | None = None) -> ModelEntry:
        """A model that is neither listed nor routed. A name that is registered already keeps its entry.

        `read` is called for each load, on a thread of its own. The idle time is by default that of --idle-unload.
        """
        with self._lock:
            unlisted = self.catalogue.unlisted
            if name not in unlisted:
                if len(unlisted) >= MAX_MODELS:
                    spare = [each for each in unlisted.values() if not (each.model or each.loading or each.users)]
                    if not spare:
                        raise ServiceError(Code.OVERLOADED, f"{MAX_MODELS} models are loaded already; try again.")
                    del unlisted[min(spare, key=lambda each: each.last_used).name]
                idle_seconds = self._settings.idle_unload if idle_seconds is None else idle_seconds
                unlisted[name] = ModelEntry(name, read, idle_seconds)
                if idle_seconds:
                    self._watch_idleness()
            return unlisted[name]

    def acquire(self, entry: ModelEntry) -> Future[None] | None:
        """For `Lease`. Gives the load to wait for, if there is one."""
        with self._lock:
            if entry.loading and entry.users >= self._settings.max_queue:
                message = f"{entry.users} requests are waiting for the model {entry.name!r} to load; try again."
                raise ServiceError(Code.OVERLOADED, message)
            load = self.begin_loading(entry)
            entry.users += 1
            return load

    def release(self, entry: ModelEntry) -> None:
        with self._lock:
            entry.users -= 1
            entry.last_used = monotonic()

    def begin_loading(self, entry: ModelEntry) -> Future[None] | None:
        """Unless it is loaded, or has just failed. It counts as a use."""
        with self._lock:
            entry.last_used = now = monotonic()
            if entry.model is None and entry.loading is None and now >= entry.next_try:
                if self._is_closed:
                    raise stopping()
                load: Future[None] = Future()
                # One that is running cannot be cancelled by a request that gives up.
                load.set_running_or_notify_cancel()
                threading.Thread(target=self._load, args=(entry, load), name="clserve-load", daemon=True).start()
                entry.loading = load
            return entry.loading

    def _load(self, entry: ModelEntry, load: Future[None]) -> None:
        began, model, cause = monotonic(), None, "The server's log has the cause."
        is_cancelled.set(lambda: self._is_closed)
        try:
            parts = entry.read()
            with self._lock:
                if self._is_closed:
                    raise stopping()
                self._on_device.add(threading.current_thread())
            model = self._loader.load(entry, parts)
        except (SetupError, ServiceError, OSError) as error:
            cause = str(error)
            drop_tracebacks(error)
        except Cancelled:
            cause = str(stopping())
        except Exception as error:
            logger.exception("Loading the model %r failed.", entry.name)
            drop_tracebacks(error)
        finally:
            self._end_load(entry, model, cause, monotonic() - began)
            load.set_result(None)

    def _end_load(self, entry: ModelEntry, model: Model | None, cause: str, seconds: float) -> None:
        error = None if model else self.catalogue.failure_of(entry, cause)
        if model:
            logger.info("Loaded the model %r in %.1f s.", entry.name, seconds)
        elif error != entry.error and not self._is_closed:
            logger.error("%s", error)
        with self._lock:
            if model:
                self._loads += 1
                self._loader.install(entry, model)
            else:
                self._failures += 1
                entry.size, entry.next_try = 0, monotonic() + min(seconds * _PAUSE_FACTOR, _LONGEST_PAUSE_SECONDS)
            entry.error, entry.loading, entry.last_used = error, None, monotonic()
            self._on_device.discard(threading.current_thread())

    def load_uploads(self) -> None:
        """One after another, for start-up. A failure spoils only its own model."""
        for entry in self.catalogue.models.entries.values():
            if entry.file and entry.file.is_upload and not self._is_closed and (load := self.begin_loading(entry)):
                load.result()

    def _watch_idleness(self) -> None:
        if self._unloader is None:
            self._unloader = threading.Thread(target=self._unload_idle, name="clserve-unload", daemon=True)
            self._unloader.start()
        self._wake.set()

    def _unload_idle(self) -> None:
        while not self._is_closed:
            try:
                self._loader.unload(lambda entry: _seconds_left(entry) <= 0, "it was idle")
                self._relieve_memory()
            except Exception:
                logger.exception("Unloading idle models failed.")
            # A model that is loaded or let go meanwhile has at least its whole idle time left.
            seconds = min(map(_seconds_left, self.catalogue.model_entries()), default=inf)
            self._wake.wait(max(min(seconds, self._settings.idle_unload or inf, _LOOKING_SECONDS), 0.05))
            self._wake.clear()

    def _relieve_memory(self) -> None:
        """One at each look, the longest idle first. One that is in regular use would only be loaded again."""
        spare = [each for each in self.catalogue.model_entries() if each.is_spare]
        oldest = min(spare, key=lambda each: each.last_used, default=None)
        if (
            self._watches_memory
            and oldest
            and monotonic() - oldest.last_used > _IDLE_SECONDS
            and free_bytes() < _LEAST_FREE_BYTES
        ):
            self._loader.unload({oldest}.__contains__, "memory is short")

    def used_since(self, time: float) -> list[str]:
        """The served models. It is on the clock of `monotonic`."""
        entries: Mapping[str, ModelEntry] = self.catalogue.models.entries
        return [name for name, each in entries.items() if each.users or each.last_used >= time]

    def health(self) -> dict[str, Any]:
        states = [each.state for each in self.catalogue.model_entries()]
        served = self.catalogue.models.entries.items()
        return {
            "states": {state: states.count(state) for state in STATES},
            "failed": [{"name": name, "error": each.error} for name, each in served if each.state == "failed"],
            "bytes": self._loader.total_bytes,
            "max_bytes": int(self._settings.max_model_bytes),
            "loads": self._loads,
            "failed_loads": self._failures,
            "unloads": self._loader.unloads,
        }

    def begin_closing(self) -> None:
        with self._lock:
            self._is_closed = True
        self._wake.set()
        if self._unloader:
            self._unloader.join()

    def close(self) -> None:
        """After the engines, which end the builds that loads are waiting for."""
        for thread in self._on_device.copy():
            thread.join()


def _seconds_left(entry: ModelEntry) -> float:
    """The least time until it is due to be unloaded."""
    if not entry.idle_seconds:
        return inf
    return entry.last_used + entry.idle_seconds - monotonic() if entry.is_spare else entry.idle_seconds
