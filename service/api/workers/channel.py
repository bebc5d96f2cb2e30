"""Messages between a server and one of its workers. A message may bring a client's socket with it."""

import os
import pickle
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ...engine.catalogue import Contents
from ...settings import Settings
from ..access import Access
from ..json_log import Line
from ..metrics import Outcome


class Setup(NamedTuple):
    settings: Settings
    access: Access
    contents: Contents
    version: int
    logs_requests: bool
    # The names in the paths of requests that it is to leave to the server.
    unloaded: frozenset[str]


class Report(NamedTuple):
    """A worker sends its first once it is ready."""

    lines: list[Line]
    outcomes: list[Outcome]
    health: dict[str, Any]
    # The models that have not been idle since the last report.
    used: list[str]


class Moved(NamedTuple):
    """A connection between two requests, with what has been read of the next."""

    unread: bytes
    client: socket.socket


def file_of(message: object) -> int:
    """In memory. Unlike a socket it takes any length at once, so neither side ever waits for the rest of a message."""
    with open(descriptor := os.memfd_create("clserve"), "wb", closefd=False) as file:
        pickle.dump(message, file, pickle.HIGHEST_PROTOCOL)
        file.seek(0)
    return descriptor


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        end.setblocking(False)

    def send(self, message: object, *clients: int) -> bool:
        """False if the other side is gone, or far behind."""
        with suppress(OSError), open(file_of(message), "rb") as file:
            return bool(socket.send_fds(self.socket, [b"."], [file.fileno(), *clients]))
        return False

    def received(self) -> Iterator[object]:
        """Those that are waiting. Raises an EOFError once the other side is gone."""
        with suppress(BlockingIOError):
            while True:
                try:
                    mark, descriptors, _, _ = socket.recv_fds(self.socket, 1, 2)
                except ConnectionError:
                    # The other side left something unread. What it sent comes next.
                    continue
                if not mark:
                    raise EOFError
                # A process that has run out of descriptors gets fewer, and that client's connection is lost.
                for descriptor in descriptors[:1]:
                    with open(descriptor, "rb") as file:
                        message = pickle.load(file)
                    if descriptors[1:]:
                        yield Moved(message, socket.socket(fileno=descriptors[1]))
                    elif not isinstance(message, bytes):
                        yield message
