"""A worker: a server with the same models, its own contexts on the devices, and no socket to listen on."""

import asyncio
import ctypes
import gc
import logging
import mmap
import os
import pickle
import signal
import socket
import sys
from math import inf
from time import monotonic

from ...engine.service import Service
from ...host import share_heaps, switch_threads_often
from ..app import create_app
from ..http_server import HttpServer
from ..json_log import JsonLog
from ..server_state import ServerState
from ..shared_usage import SharedUsage
from .channel import Channel, Moved, Report, Setup
from .connection import MovingConnection, prediction_length

_REPORT_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1


class _WorkerConnection(MovingConnection):
    # Of the request that is being read. The parser must not see what a client has sent behind it.
    _bytes_left = 0
    owner: "_Worker"

    def own_part(self, data: bytes) -> bytes:
        if not self._bytes_left and self.is_idle:
            self._bytes_left = (self.owner.is_current and prediction_length(data, self.owner.unloaded)) or 0
            if not self._bytes_left and self.move(self.owner.channel, data):
                return b""
        own, rest = data[: self._bytes_left], data[self._bytes_left :]
        self._bytes_left -= len(own)
        if rest:
            self.postpone(rest)
        return own


class _Worker:
    def __init__(self, setup: Setup, channel: Channel, usage: SharedUsage, log: JsonLog) -> None:
        self.channel, self._version, self._usage, self._log = channel, setup.version, usage, log
        self.unloaded = setup.unloaded
        self._service = service = Service(setup.settings, is_server=True, contents=setup.contents)
        service.warm_up()
        self._reported = monotonic()
        app = create_app(service, setup.settings, setup.access, log)
        self._state: ServerState = app.state.shared
        self._state.admission.shared = usage
        self._state.metrics.batch_length = inf
        self.server = HttpServer(app, self._state, [self])
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_current(self) -> bool:
        """Whether its models are still the server's."""
        return self._usage.version == self._version

    def start(self) -> None:
        asyncio.get_running_loop().add_reader(self.channel.socket, self._read)
        self._tick()

    def _read(self) -> None:
        try:
            for message in self.channel.received():
                if isinstance(message, Moved):
                    self._tasks.add(task := asyncio.create_task(_WorkerConnection.adopt(message, self.server, self)))
                    task.add_done_callback(self._tasks.discard)
        except EOFError:
            os._exit(1)

    def _tick(self) -> None:
        self.report()
        if not self.is_current:
            # Whatever the server moved here, it did before it changed the version.
            self._read()
            connections = list(self.server.server_state.connections)
            for each in connections:
                if isinstance(each, MovingConnection) and each.is_idle and not self._tasks:
                    each.move(self.channel, each.unread)
            if not (connections or self._tasks):
                self.server.should_exit = True
        asyncio.get_running_loop().call_later(_REPORT_SECONDS, self._tick)

    def report(self) -> None:
        since, self._reported = self._reported, monotonic()
        used = self._service.models.used_since(since)
        self.channel.send(Report(self._log.take(), self._state.metrics.take(), self._service.health(), used))

    async def stop(self) -> None:
        """Requests that were cancelled are answered in the loop's next turns."""
        await asyncio.sleep(_REPORT_SECONDS)
        self.report()
        if not self._service.is_lost:
            self._service.close()
        os._exit(0)


def _main() -> None:
    # Even one that hangs ends with its server.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    channel, usage, place = map(int, sys.argv[1:])
    with mmap.mmap(0, 0, access=mmap.ACCESS_READ) as given:
        setup: Setup = pickle.loads(given)
    os.close(0)
    logging.root.handlers = [log := JsonLog(setup.logs_requests, writes=False)]
    # What it would say at the level of `info`, the server has said.
    logging.getLogger("clserve").setLevel("ERROR" if setup.settings.log_level == "error" else "WARNING")
    own = Channel(socket.socket(fileno=channel))
    try:
        worker = _Worker(setup, own, SharedUsage(place, usage), log)
    except Exception as error:
        logging.getLogger("clserve").error("A worker cannot start: %s", error)
        own.send(Report(log.take(), [], {}, []))
        os._exit(1)
    del setup
    switch_threads_often()
    share_heaps()
    gc.freeze()
    worker.server.run([])


if __name__ == "__main__":
    _main()
