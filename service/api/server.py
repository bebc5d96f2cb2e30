"""Serving: listen at once so that probes get an answer, turn ready when the kernels are warm, and stop gracefully."""

import gc
import logging
import os
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import perf_counter, time_ns

from ..engine.service import Service
from ..errors import SetupError
from ..settings import Settings
from .access import Access
from .app import create_app
from .frigate.early import greet_until
from .frigate.endpoint import Endpoint, listen
from .http_server import HttpServer
from .json_log import JsonLog
from .model_watcher import ModelWatcher
from .workers.pool import WorkerPool

logger = logging.getLogger("clserve")

# libuv accepts one connection from a descriptor in each turn of the loop, so a probe would wait behind a crowd.
_ACCEPTS_PER_TURN = 8
_CANCELLING_SECONDS = 1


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
    _require_usable_tls(settings)
    if settings.workers and (settings.tls_certificate or sys.platform != "linux"):
        raise SetupError("--workers needs Linux, and plain HTTP. Put a proxy in front of the server for TLS.")
    with _log(settings) as log, _listen(settings.host, settings.port) as listener:
        if frigate := listen(settings, access.has_keys) if settings.zmq else None:
            greet_until(*frigate)
        # The usual model store goes by the port.
        service = Service(settings := settings.model_copy(update={"port": listener.getsockname()[1]}), is_server=True)
        try:
            _serve(service, settings, access, log, started, listener, frigate)
        finally:
            if service.is_lost:
                # Releasing anything of the driver's could hang.
                log.finish()
                os._exit(1)


def _serve(
    service: Service,
    settings: Settings,
    access: Access,
    log: JsonLog,
    started: float,
    listener: socket.socket,
    frigate: Endpoint | None,
) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http{'s' * bool(settings.tls_certificate)}://{f'[{host}]' if ':' in host else host}:{port}"
    app = create_app(service, settings, access, log, frigate)
    state, handlers, companions = app.state.shared, app.state.handlers, [app.state.frigate] * bool(frigate)
    if settings.models:
        companions.append(ModelWatcher(state, handlers, time_ns() - int(1e9 * (perf_counter() - started))))
    if WorkerPool.most(state):
        pool = WorkerPool(state, access)
        pool.server = server = HttpServer(app, state, [*companions, pool], pool.connection)
        server.on_stopping = pool.begin_stopping
    else:
        server = HttpServer(app, state, companions)
    failures: list[Exception] = []

    def warm_up() -> None:
        try:
            expects_models = settings.allow_model_upload or (settings.allow_reload and bool(settings.models))
            # Frigate cannot be told to come back later.
            service.warm_up(expects_models, yields=bool(settings.zmq), has_unlisted=bool(settings.immich))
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
        if not (service.is_lost or failures or handlers.changes.has_ended(_CANCELLING_SECONDS)):
            # Nothing of that model was kept, so nothing is lost with the thread.
            log.finish()
            os._exit(0)
        if not service.is_lost:
            service.close()
            warming.join()
    if failures:
        raise failures[0]
