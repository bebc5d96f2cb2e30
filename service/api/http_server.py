"""uvicorn's server, with what runs beside it, and a bound on how long stopping takes."""

import asyncio
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import Any, Protocol

import uvicorn
from fastapi import FastAPI

from .connection import Connection
from .server_state import ServerState

logger = logging.getLogger("clserve")

# Longer than proxies keep theirs idle, so that it is they who close it, and never just as they send a request.
_KEEP_ALIVE_SECONDS = 75
# asyncio's own pool goes by the machine's cores, and creeps up to 32 threads, each with a heap of its own.
_HELPER_THREADS = 4


class Companion(Protocol):
    """It shares the server's event loop."""

    def start(self) -> None: ...

    async def stop(self) -> None:
        """Once the server has answered its own requests."""


class HttpServer(uvicorn.Server):
    def __init__(
        self, app: FastAPI, state: ServerState, companions: Sequence[Companion], connection: Any = Connection
    ) -> None:
        config = uvicorn.Config(
            app,
            http=connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            ssl_certfile=state.settings.tls_certificate,
            ssl_keyfile=state.settings.tls_key,
        )
        super().__init__(config)
        self._companions, self._service, self._settings = companions, state.service, state.settings
        self.on_stopping: Callable[[], None] = lambda: None
        # Having shut down, uvicorn raises the signal again, and by default that would skip the cleaning up.
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_HELPER_THREADS, "clserve-pool"))
        await super().startup(sockets)
        for each in self._companions:
            each.start()

    async def on_tick(self, counter: int) -> bool:
        for connection in list(self.server_state.connections) if counter % 5 == 0 else ():
            if isinstance(connection, Connection):
                connection.cut_off_if_loitering(self._settings.transfer_timeout)
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM and not self.should_exit:
            self.config.timeout_lame_duck = self._settings.drain_delay  # type: ignore[assignment]
        self._service.stopping = True
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        grace, delay = self._settings.grace_period, self.config.timeout_lame_duck
        logger.info("Stopping: not ready, but listening for %g s more, and gone within %g s.", delay, grace)
        # Nothing else can end a thread that is stuck in a driver.
        last_resort = threading.Timer(grace - 0.1, os._exit, [1])
        last_resort.daemon = True
        last_resort.start()
        self.config.timeout_graceful_shutdown = grace - delay - 1  # type: ignore[assignment]
        self.on_stopping()
        await super().shutdown(sockets)
        for each in self._companions:
            await each.stop()
