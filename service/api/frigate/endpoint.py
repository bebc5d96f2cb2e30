"""The socket that --zmq names."""

import os
import socket
import stat
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...errors import SetupError
from ...graph.onnx.file import MAX_FILE_BYTES
from ...settings import Settings, is_loopback

_BACKLOG = 1024


class Endpoint(NamedTuple):
    listening: socket.socket
    # Set once the server itself takes its connections.
    taken_over: threading.Event
    # The most bytes of a message.
    largest: int


def is_open_to_others(endpoint: str) -> bool:
    return endpoint.startswith("tcp://") and not is_loopback(endpoint[6:].rpartition(":")[0])


def _on_path(path: str) -> socket.socket:
    """A socket that a server has left behind is replaced."""
    if path.startswith("@"):
        return socket.create_server(f"\0{path[1:]}", family=socket.AF_UNIX, backlog=_BACKLOG)
    with suppress(FileNotFoundError, ConnectionRefusedError), socket.socket(socket.AF_UNIX) as probe:
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise OSError("a file that is no socket has that name")
        probe.connect(path)
        raise OSError("another program is listening there")
    Path(path).unlink(missing_ok=True)
    return socket.create_server(path, family=socket.AF_UNIX, backlog=_BACKLOG)


def _on_port(host: str, port: int) -> socket.socket:
    if host.startswith("["):
        return socket.create_server(
            (host.strip("[]"), port), family=socket.AF_INET6, backlog=_BACKLOG, dualstack_ipv6=True
        )
    return socket.create_server(("" if host == "*" else host, port), backlog=_BACKLOG)


def listen(settings: Settings, has_keys: bool) -> Endpoint:
    scheme, _, address = (endpoint := str(settings.zmq)).partition("://")
    if is_open_to_others(endpoint) and has_keys and not settings.zmq_without_keys:
        raise SetupError(
            f"Frigate's protocol has no keys, so anyone who can reach {endpoint} would get round the API keys. "
            "Listen on loopback or ipc://, or give --zmq-without-keys if this is meant."
        )
    try:
        host, _, port = address.rpartition(":")
        listening = _on_path(address) if scheme == "ipc" else _on_port(host, int(port))
    except (OSError, UnicodeError, TypeError) as error:
        raise SetupError(f"Cannot listen for Frigate on {endpoint}: {error}. Choose with --zmq.") from None
    listening.setblocking(False)
    return Endpoint(
        listening, threading.Event(), min(settings.max_binary_bytes, settings.max_model_bytes, MAX_FILE_BYTES)
    )


def endpoint_of(listening: socket.socket) -> str:
    if isinstance(address := listening.getsockname(), tuple):
        return f"tcp://{f'[{address[0]}]' if ':' in address[0] else address[0]}:{address[1]}"
    return f"ipc://{os.fsdecode(address).replace(chr(0), '@')}"
