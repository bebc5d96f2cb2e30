"""Serving: listen at once so that probes get an answer, turn ready when the kernels are warm, and stop gracefully."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from time import perf_counter
from types import FrameType

import uvicorn

from ..engine.service import Service
from ..errors import SetupError
from ..settings import Settings
from .access import Access
from .app import create_app
from .connection import Connection
from .frigate.listener import FrigateListener
from .json_log import JsonLog

logger = logging.getLogger("clserve")

# Longer than proxies keep theirs idle, so that it is they who close it, and never just as they send a request.
_KEEP_ALIVE_SECONDS = 75
# asyncio's own pool goes by the machine's cores, and creeps up to 32 threads, each with a heap of its own.
_HELPER_THREADS = 4
# libuv accepts one connection from a descriptor in each turn of the loop, so a probe would wait behind a crowd.
_ACCEPTS_PER_TURN = 8
# While a thread compiles a graph or checks a kernel, the others wait this long each time that they want the GIL back.
# That is dozens of times a request, and Python's own interval is 5 ms.
_SWITCH_SECONDS = 0.00025


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, service: Service, settings: Settings, frigate: FrigateListener | None
    ) -> None:
        super().__init__(config)
        self._frigate = frigate
        self._service = service
        self._settings = settings

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_HELPER_THREADS, "clserve-pool"))
        await super().startup(sockets)
        if self._frigate:
            self._frigate.start()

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
        await super().shutdown(sockets)
        if self._frigate:
            await self._frigate.stop()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((str(address[0]), port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise SetupError(f"Cannot listen on {host} port {port}: {error}. Choose with --host and --port.") from None
    # Connections inherit this; asyncio's own loop sets it only on sockets that it made.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _require_usable_tls(settings: Settings) -> None:
    if settings.tls_key and not settings.tls_certificate:
        raise SetupError("--tls-key needs --tls-certificate.")
    if certificate := settings.tls_certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, settings.tls_key, password="")
        except OSError as error:
            files = f"{certificate} and {settings.tls_key}" if settings.tls_key else str(certificate)
            raise SetupError(
                f"TLS needs a certificate and its unencrypted key in PEM, but {files} gave: {error}"
            ) from None


@contextmanager
def _log(settings: Settings) -> Iterator[JsonLog]:
    with ExitStack() as stack:
        trace = None
        if settings.otlp_endpoint:
            try:
                from .traces import Tracing
            except ImportError:
                raise SetupError("--otlp-endpoint needs OpenTelemetry: pip install 'clserve[traces]'.") from None
            tracing = Tracing(settings.otlp_endpoint)
            trace = tracing.trace
            stack.callback(tracing.finish)
        log = JsonLog(logger.isEnabledFor(logging.INFO), trace)
        stack.callback(log.finish)
        if not sys.stderr.isatty():
            logging.root.handlers = [log]
        yield log


def serve(settings: Settings) -> None:
    started, access = perf_counter(), Access(settings)
    sys.setswitchinterval(_SWITCH_SECONDS)
    _require_usable_tls(settings)
    with _log(settings) as log:
        service = Service(settings, is_server=True)
        try:
            _serve(service, settings, access, log, started)
        finally:
            if service.is_lost:
                # Releasing anything of the driver's could hang.
                log.finish()
                os._exit(1)


def _serve(service: Service, settings: Settings, access: Access, log: JsonLog, started: float) -> None:
    listener = _listen(settings.host, settings.port)
    host, port = listener.getsockname()[:2]
    url = f"http{'s' * bool(settings.tls_certificate)}://{f'[{host}]' if ':' in host else host}:{port}"
    app = create_app(service, settings, access, log)
    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
    )
    server = _Server(config, service, settings, app.state.frigate)
    failures: list[Exception] = []

    def warm_up() -> None:
        try:
            expects_models = settings.allow_model_upload or (settings.allow_reload and bool(settings.models))
            # Frigate cannot be told to come back later.
            service.warm_up(expects_models, yields=bool(settings.zmq))
        except Exception as failure:
            failures.append(failure)
            server.should_exit = True
        if not server.should_exit:
            # What start-up made lives for ever, and walking it would pause some request for tens of milliseconds.
            gc.freeze()
            logger.info("Ready on %s after %.1f s. Open it in a browser to try a model.", url, perf_counter() - started)
            if service.catalogue.models.entries:
                # The models have what they need. Other requests may come, and this spares them a wait.
                with suppress(SetupError):
                    service.pin_general_kernels(for_models=True, yields=True)

    # Having shut down, uvicorn raises the signal again, and by default that would skip the cleaning up below.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    logger.info("Listening on %s and building kernels.", url)
    if not (access.has_keys or settings.on_loopback):
        logger.warning("Anyone who can reach %s can use this server, since it has no --api-key.", url)
    # Frigate is served during the warm-up, and must not wait for a walk over all that was imported.
    gc.freeze()
    warming = threading.Thread(target=warm_up, name="clserve-warm-up")
    warming.start()
    try:
        server.run([listener, *(listener.dup() for _ in range(_ACCEPTS_PER_TURN - 1))])
    finally:
        if not service.is_lost:
            service.close()
            warming.join()
    if failures:
        raise failures[0]
