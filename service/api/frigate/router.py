"""The ROUTER socket, and which of its peers are still connected."""

import asyncio
import os
import socket
import stat
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from itertools import count
from typing import NamedTuple, cast

import zmq
import zmq.asyncio
from cachetools import LRUCache
from zmq.utils.monitor import parse_monitor_message

from ...errors import SetupError

# Frigate waits for each answer before it sends again.
_QUEUED_MESSAGES = 2
_REMEMBERED_PEERS = 1024
# The longest envelope, a header, its content, and one more to show that there were too many.
_KEPT_FRAMES = 6
# About a millisecond's work.
_FRAMES_A_TURN = 1000


class Peer:
    """Frigate closes its connection when it gives up on an answer, and comes back as another peer."""

    is_connected = True
    # The model that it greeted with, or else one that it has been asked to send.
    model: str | None = None
    owes: str | None = None
    # How many files the server had received when it greeted. Any later one shows what Frigate has now.
    uploads_before = 0
    messages = 0


class Message(NamedTuple):
    peer: Peer
    # Its place among the peer's.
    number: int
    # What a reply must start with, to reach the sender.
    envelope: list[zmq.Frame]
    frames: list[memoryview]

    def is_abandoned(self) -> bool:
        """For any thread."""
        return not self.peer.is_connected or self.number != self.peer.messages


def _require_free(path: str) -> None:
    """ZeroMQ would delete whatever is there."""
    with suppress(FileNotFoundError, ConnectionRefusedError), socket.socket(socket.AF_UNIX) as probe:
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise OSError("a file that is no socket has that name")
        probe.connect(path)
        raise OSError("another program is listening there")


class Router:
    def __init__(self, endpoint: str, largest_frame: int, on_leaving: Callable[[Peer], None]) -> None:
        self._on_leaving = on_leaving
        self._context = zmq.asyncio.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.maxmsgsize, self._socket.ipv6 = largest_frame, "[" in endpoint
        self._socket.rcvhwm = _QUEUED_MESSAGES
        # The same socket, read with no future for each frame. A message arrives whole, so this never waits.
        self._reader: zmq.Socket[bytes] = zmq.Socket.shadow(self._socket.underlying)
        # Otherwise the connection of a machine that was switched off would stay for ever.
        self._socket.tcp_keepalive = 1
        self._monitor = self._socket.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        # By file descriptor, which is all that the monitor and the messages have in common, and then by identity.
        self._connections: dict[int, dict[bytes, Peer]] = {}
        # A peer's last message may be read after its descriptor has gone to another.
        self._departed: LRUCache[bytes, None] = LRUCache(_REMEMBERED_PEERS)
        try:
            if endpoint.startswith("ipc://"):
                _require_free(endpoint.removeprefix("ipc://"))
            self._socket.bind(endpoint)
        except (OSError, zmq.ZMQError) as error:
            self.close()
            raise SetupError(f"Cannot listen for Frigate on {endpoint}: {error}. Choose with --zmq.") from None
        self.endpoint = self._socket.get_string(zmq.LAST_ENDPOINT)

    async def messages(self) -> AsyncIterator[Message]:
        poller = zmq.asyncio.Poller()
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._monitor, zmq.POLLIN)
        while True:
            is_waiting = self._socket in dict(await poller.poll())
            frames = await self._receive() if is_waiting else []
            # After the message, since its connection's event was queued before it was.
            await self._follow_connections()
            if frames:
                yield self._message(frames)
            # What is ready is returned without a turn of the loop, so a flood would starve HTTP.
            await asyncio.sleep(0)

    async def _receive(self) -> list[zmq.Frame]:
        """ZeroMQ sets no limit on the number of frames in a message, and each must be read to get past it."""
        frames: list[zmq.Frame] = []
        for number in count(1):
            frame = self._reader.recv(zmq.NOBLOCK, copy=False)
            if number <= _KEPT_FRAMES:
                frames.append(frame)
            if not frame.more:
                break
            if number % _FRAMES_A_TURN == 0:
                await asyncio.sleep(0)
        return frames

    async def _follow_connections(self) -> None:
        while cast(int, self._monitor.get(zmq.EVENTS)) & zmq.POLLIN:
            event = parse_monitor_message(await self._monitor.recv_multipart())
            for identity, peer in self._connections.pop(event["value"], {}).items():
                peer.is_connected, self._departed[identity] = False, None
                self._on_leaving(peer)
            if event["event"] == zmq.EVENT_ACCEPTED:
                self._connections[event["value"]] = {}

    def peers(self) -> list[Peer]:
        return [peer for peers in self._connections.values() for peer in peers.values()]

    def _message(self, frames: list[zmq.Frame]) -> Message:
        identity, peers = frames[0].bytes, self._connections.get(frames[-1].get(zmq.SRCFD))
        # ZeroMQ's own identities start with a zero, and are not used again. A client's own may be.
        if peers is None or (identity in self._departed and identity[0] == 0):
            peer = Peer()
            peer.is_connected = False
        else:
            peer = peers.setdefault(identity, Peer())
        peer.messages += 1
        # A REQ socket ends the envelope with an empty frame.
        body = next((place for place, frame in enumerate(frames[:3]) if not len(frame)), 0) + 1
        return Message(peer, peer.messages, frames[:body], [frame.buffer for frame in frames[body:]])

    async def reply(self, message: Message, content: bytes) -> None:
        """It never waits: a ROUTER drops what it cannot send."""
        if not message.is_abandoned():
            await self._socket.send_multipart([*message.envelope, content])

    def close(self) -> None:
        self._context.destroy(linger=0)
