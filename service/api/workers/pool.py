"""The server's side: when workers run, which gets a connection, and what they report."""

import asyncio
import logging
import socket
import subprocess
import sys
from collections.abc import Coroutine
from dataclasses import dataclass, field
from functools import partial
from math import inf
from time import monotonic, thread_time
from typing import Any

from ...host import copies_that_fit, python_module, usable_cores
from ..access import Access
from ..http_server import HttpServer
from ..server_state import ServerState
from ..shared_usage import SharedUsage
from .channel import Channel, Moved, Report, Setup, file_of
from .connection import MovingConnection, prediction_length

logger = logging.getLogger("clserve")

# Each has a context on the GPU, which takes turns with the others', so more of them gain little.
_MOST_BY_DEFAULT, _CORES_FOR_EACH = 6, 2.5
_CONTEXT_BYTES = 2**29
_LOOK_SECONDS = 0.5
# An event loop that works for this share of the time has little left, since it also waits for the GIL.
_BUSY_SHARE, _BUSY_PREDICTIONS = 0.35, 100 * _LOOK_SECONDS
_IDLE_SECONDS, _SECONDS_AFTER_FAULT = 300, 60


class _ServerConnection(MovingConnection):
    owner: "WorkerPool"

    def own_part(self, data: bytes) -> bytes:
        channel = prediction_length(data, self.owner.unloaded) and self.is_idle and self.owner.next_channel()
        return b"" if channel and self.move(channel, data) else data


@dataclass(eq=False)
class _Worker:
    process: subprocess.Popen[bytes]
    channel: Channel
    place: int
    # Empty until it is ready.
    health: dict[str, Any] = field(default_factory=dict)
    last_report: float = inf


class WorkerPool:
    """For the event loop. Workers are given the models as they are, and make way for new ones when those change.

    That includes each load and unload. The server answers for the models that they were not given, and so loads those.
    """

    server: HttpServer

    def __init__(self, state: ServerState, access: Access) -> None:
        self._state, self._access = state, access
        self.connection = partial(_ServerConnection, self)
        self._usage = SharedUsage()
        self._workers: list[_Worker] = []
        self._version = self._predictions = 0
        # Of the catalogue, as the workers were given it.
        self._models_version = 0
        self.unloaded: frozenset[str] = frozenset()
        self._last_prediction = self._paused_until = 0.0
        self._tasks: set[asyncio.Task[None]] = set()
        state.on_change = self._usage.advance

    @staticmethod
    def most(state: ServerState) -> int:
        """On a CPU, or a GPU that is a part of one, the device is the limit long before the interpreter is."""
        settings = state.settings
        if settings.workers is not None or sys.platform != "linux" or settings.tls_certificate:
            return settings.workers or 0
        is_discrete = not any(engine.device.traits.shares_host_memory for engine in state.service.engines)
        count = min(int(usable_cores() / _CORES_FOR_EACH), _MOST_BY_DEFAULT)
        return count if is_discrete and count > 1 else 0

    def _fitting(self) -> int:
        """Each has its own copy of the models, on the host and on the devices."""
        service, settings = self._state.service, self._state.settings
        models, device = service.loader.total_bytes, min(engine.device.memory_bytes for engine in service.engines)
        counts = [self.most(self._state), settings.max_model_bytes // max(models, 1) - 1]
        if settings.workers is None:
            counts += [device // 2 // (models + _CONTEXT_BYTES) - 1, copies_that_fit(settings.memory_budget)]
        return min(counts)

    def _unloaded(self) -> frozenset[str]:
        """As `prediction_length` takes them."""
        catalogue, default = self._state.service.catalogue, self._state.settings.default_model
        entries = {name: each for name, each in catalogue.models.entries.items() if each.model is None}
        names = {name.lower().removesuffix(".onnx") for name in entries}
        if any(each.finds_boxes is None for each in entries.values()):
            names.add("list")
        may_be_default = [name for name, each in entries.items() if each.finds_boxes is not False]
        if catalogue.name_of(default) in entries if default else may_be_default:
            names.add("")
        return frozenset(names)

    def _follow_loads(self) -> None:
        """They happen on other threads, and the version may change only between two moves of a connection."""
        if self._models_version != (version := self._state.service.catalogue.version):
            self._models_version = version
            self._usage.advance()

    def next_channel(self) -> Channel | None:
        self._predictions += 1
        self._follow_loads()
        if not self._workers or self._version != self._usage.version or self._state.service.stopping:
            return None
        # They take turns only once all are ready, or the first would get every connection that is open.
        is_ready = all(each.health for each in self._workers)
        return self._workers[self._predictions % len(self._workers)].channel if is_ready else None

    def start(self) -> None:
        self._begin(self._watch())

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _watch(self) -> None:
        service, is_asked = self._state.service, self._state.settings.workers is not None
        while not service.stopping:
            began, worked, predictions = monotonic(), thread_time(), self._predictions
            await asyncio.sleep(_LOOK_SECONDS)
            self._follow_loads()
            now, predictions = monotonic(), self._predictions - predictions
            for worker in self._workers:
                if began > worker.last_report + self._state.settings.kernel_timeout:
                    worker.process.kill()
            is_busy = predictions >= _BUSY_PREDICTIONS and thread_time() - worked >= _BUSY_SHARE * (now - began)
            is_possible = service.status == "ready" and service.catalogue.networks and now >= self._paused_until
            if not self._workers and is_possible and (is_asked or is_busy):
                await self._start_workers()
            elif self._workers and not is_asked and now > self._last_prediction + _IDLE_SECONDS:
                self._usage.advance()

    async def _start_workers(self) -> None:
        state, settings, count = self._state, self._state.settings, self._fitting()
        self._version, self._last_prediction = self._usage.version, inf
        if count < 1 + (settings.workers is None):
            logger.warning("No workers are started, since memory or --max-model-bytes has no room for their models.")
            self._paused_until = monotonic() + _IDLE_SECONDS
            return
        own = {
            "device": tuple(str(engine.device.index) for engine in state.service.engines),
            "models": (),
            "pipelines": None,
            "model_store": None,
            "allow_model_upload": False,
            # So that a worker never unloads what it was given.
            "load": "start",
            "max_queue": -(-settings.max_queue // count),
            "pool_bytes": min(settings.pool_bytes, settings.memory_budget) // count,
        }
        is_logged = state.log is not None and state.log.notes_requests
        with state.service.catalogue.lock:
            contents, self.unloaded = state.service.catalogue.contents(), self._unloaded()
        setup = Setup(settings.model_copy(update=own), self._access, contents, self._version, is_logged, self.unloaded)
        state.admission.shared = self._usage
        try:
            with open(await asyncio.to_thread(file_of, setup), "rb") as given:
                for place in range(1, count + 1):
                    if not state.service.stopping:
                        self._spawn(place, given.fileno())
        except OSError as error:
            self._note_fault(f"cannot start: {error}")
        else:
            logger.info("Starting %d workers, which will answer predictions.", count)

    def _spawn(self, place: int, setup: int) -> None:
        own, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            given = theirs.fileno(), self._usage.descriptor
            command, environment = python_module(f"{__package__}.process")
            command += map(str, (*given, place))
            # In a group of its own, a terminal's Ctrl-C reaches it only through this process.
            process = subprocess.Popen(command, stdin=setup, pass_fds=given, env=environment, process_group=0)
        self._workers.append(worker := _Worker(process, Channel(own), place))
        asyncio.get_running_loop().add_reader(own, self._read, worker)

    def _read(self, worker: _Worker) -> None:
        try:
            for message in worker.channel.received():
                if isinstance(message, Moved):
                    self._begin(_ServerConnection.adopt(message, self.server, self))
                elif isinstance(message, Report):
                    self._note(worker, message)
        except EOFError:
            asyncio.get_running_loop().remove_reader(worker.channel.socket)
            worker.channel.socket.close()
            self._usage.clear(worker.place)
            self._begin(self._reap(worker))

    def _note(self, worker: _Worker, report: Report) -> None:
        if report.outcomes or not worker.health:
            self._last_prediction = monotonic()
        state, worker.health, worker.last_report = self._state, report.health, monotonic()
        state.worker_health = [each.health for each in self._workers if each.health]
        # A model that has been deleted leaves no metrics behind.
        labels = {"unknown", *(each.label for each in state.service.catalogue.models.entries.values())}
        state.metrics.add(each for each in report.outcomes if each.primitive in labels)
        entries = state.service.catalogue.models.entries
        # A worker loads for itself what only a head or a chain names. The next workers should be given that.
        for name in entries.keys() & report.used if not state.service.stopping else ():
            state.models.begin_loading(entries[name])
        if state.log:
            state.log.add(*report.lines)
        if report.health.get("status") == "lost":
            state.service.first.executor.lost = True

    async def _reap(self, worker: _Worker) -> None:
        if (status := await asyncio.to_thread(worker.process.wait)) and not self._state.service.stopping:
            self._note_fault(f"has ended with status {status}")
        self._workers.remove(worker)
        self._state.worker_health = [each.health for each in self._workers if each.health]
        # The others then make way too, so that a full set starts again.
        if self._version == self._usage.version:
            self._usage.advance()

    def _note_fault(self, fault: str) -> None:
        logger.error("A worker %s. This process answers every request for the next %d s.", fault, _SECONDS_AFTER_FAULT)
        self._paused_until = monotonic() + _SECONDS_AFTER_FAULT

    def begin_stopping(self) -> None:
        for worker in self._workers:
            (worker.process.terminate if worker.health else worker.process.kill)()

    async def stop(self) -> None:
        """A worker may have handed a request back at the last moment."""
        while (self._workers or self.server.server_state.tasks) and not self.server.force_exit:
            await asyncio.sleep(0.02)
