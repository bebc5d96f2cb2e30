"""What a ROUTER socket does: it takes messages from any number of peers, and sends each reply back to its own."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

from .endpoint import endpoint_of
from .zmtp import Connection, ProtocolError

_GREETING_SECONDS = 30
# For the frames that arrive beside the largest message.
_SPARE_BYTES = 2**28
# After running out of descriptors.
_PAUSE_SECONDS = 0.1


class Peer:
    """Frigate closes its connection when it gives up on an answer, and comes back as another peer."""

    connection: Connection | None = None
    # The model that it greeted with, or else one that it has been asked to send.
    model: str | None = None
    owes: str | None = None
    # When it was asked, on the clock of `perf_counter`.
    asked = 0.0
    # How many files the server had received when it greeted. Any later one shows what Frigate has now.
    uploads_before = 0
    messages = replies = 0
    # Of the long parts of a message that is not whole yet.
    arriving_bytes = 0
    was_answered = False
    # That of its last frame, which is dropped if it leaves.
    detection: asyncio.Task[Any] | None = None

    @property
    def is_connected(self) -> bool:
        return self.connection is not None


class Message(NamedTuple):
    peer: Peer
    # Its place among the peer's.
    number: int
    # What a reply must start with, to reach the sender.
    envelope: list[bytes]
    frames: list[memoryview]
    # On the clock of `perf_counter`.
    arrived: float

    @classmethod
    def of(cls, peer: Peer, number: int, parts: list[memoryview]) -> "Message":
        # A REQ socket ends the envelope with an empty part.
        body = next((place + 1 for place, part in enumerate(parts[:2]) if not len(part)), 0)
        return cls(peer, number, [bytes(each[:255]) for each in parts[:body]], parts[body:], perf_counter())

    def is_abandoned(self) -> bool:
        """For any thread."""
        return not self.peer.is_connected or self.number < self.peer.messages

    def reply(self, content: bytes) -> None:
        """Only the first counts."""
        if (connection := self.peer.connection) and not self.is_abandoned() and self.peer.replies < self.number:
            self.peer.replies = self.number
            connection.send([*self.envelope, content])


def arriving_message(peer: Peer) -> Message | None:
    """With the parts that have come so far. A REQ socket takes its reply even while it is still sending."""
    parts = peer.connection.parts if peer.connection else []
    return Message.of(peer, peer.messages + 1, parts) if any(map(len, parts)) else None


class Router:
    """For the event loop."""

    def __init__(
        self,
        listening: socket.socket,
        largest: int,
        on_message: Callable[[Message], None],
        on_leaving: Callable[[Peer, ProtocolError | None], None],
    ) -> None:
        """`largest` is the most bytes of a message."""
        self._listening, self._largest, self._on_message, self._on_leaving = listening, largest, on_message, on_leaving
        self.endpoint = endpoint_of(listening)
        self.peers: dict[Peer, asyncio.Task[None]] = {}
        self._arriving_bytes = 0

    def start(self) -> None:
        if self._listening.fileno() >= 0:
            asyncio.get_running_loop().add_reader(self._listening, self._accept)

    def close_listener(self) -> None:
        if self._listening.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._listening)
            self._listening.close()

    async def stop(self) -> None:
        self.close_listener()
        for task in self.peers.values():
            task.cancel()
        await asyncio.gather(*self.peers.values(), return_exceptions=True)

    def _accept(self) -> None:
        try:
            while True:
                connected, _ = self._listening.accept()
                peer = Peer()
                self.peers[peer] = task = asyncio.create_task(self._serve(peer, connected))
                task.add_done_callback(lambda _, own=connected: own.close())  # type: ignore[misc]
        except (BlockingIOError, ConnectionError):
            pass
        except OSError:
            asyncio.get_running_loop().remove_reader(self._listening)
            asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self.start)

    def _note_bytes(self, peer: Peer, count: int) -> None:
        peer.arriving_bytes, self._arriving_bytes = peer.arriving_bytes + count, self._arriving_bytes + count
        if count > 0 and self._arriving_bytes > self._largest + _SPARE_BYTES:
            if (largest := max(self.peers, key=lambda each: each.arriving_bytes)) is peer:
                raise ProtocolError("Too many large messages are arriving at once.")
            self.peers[largest].cancel()

    async def _serve(self, peer: Peer, connected: socket.socket) -> None:
        fault = None
        peer.connection = connection = Connection(connected, self._largest, lambda count: self._note_bytes(peer, count))
        try:
            connected.setblocking(False)
            # Otherwise the connection of a machine that was switched off would stay for ever.
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            with suppress(OSError):
                connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.timeout(_GREETING_SECONDS):
                await connection.greet()
            while True:
                if parts := await connection.next_message():
                    self._note_bytes(peer, -peer.arriving_bytes)
                    peer.messages += 1
                    self._on_message(Message.of(peer, peer.messages, parts))
                # It may hold a model's file.
                del parts
                # What is waiting is read without a turn of the loop, so a flood would starve HTTP.
                await asyncio.sleep(0)
        except ProtocolError as error:
            fault = error.with_traceback(None)
        except (EOFError, OSError):
            pass
        finally:
            peer.connection = None
            self._note_bytes(peer, -peer.arriving_bytes)
            del self.peers[peer]
            self._on_leaving(peer, fault)
