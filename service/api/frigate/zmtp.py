"""One connection in ZeroMQ's wire protocol, ZMTP 3.1 with no security: https://rfc.zeromq.org/spec/37/

libzmq takes in a whole message before it shows any of it, however many parts that has, and does not say when it began.
"""

import asyncio
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

_MORE, _LONG, _COMMAND = 1, 2, 4
_MECHANISM = b"NULL".ljust(20, b"\0")
_GREETING = (b"\xff" + bytes(7) + b"\x01\x7f\x03\x01" + _MECHANISM).ljust(64, b"\0")
_READY = b"\x05READY\x0bSocket-Type\0\0\0\x06ROUTER"
_PING, _PONG = b"\x04PING", b"\x04PONG"
_MAX_COMMAND_BYTES = 2**12
# The longest envelope, a header, its content, and one more to show that there were too many.
_KEPT_PARTS = 5
_MAX_PARTS = 4096
# Read without a turn for other connections.
_BYTES_A_TURN, _PARTS_A_TURN = 2**22, 64


class ProtocolError(Exception):
    """The connection cannot go on."""


def _framed(content: bytes, flags: int) -> bytes:
    if len(content) < 256:
        return bytes([flags, len(content)]) + content
    return bytes([flags | _LONG]) + len(content).to_bytes(8) + content


class Connection:
    """For the event loop. The end of the connection is an EOFError or an OSError."""

    def __init__(self, connected: socket.socket, largest: int, note_bytes: Callable[[int], None]) -> None:
        """`largest` is for all the parts of a message together. `note_bytes` hears of each piece of a long part."""
        self._socket, self._largest, self._note_bytes = connected, largest, note_bytes
        # Of the message that is arriving, those that are whole.
        self.parts: list[memoryview] = []

    async def _read(self, size: int) -> memoryview:
        # Its pages take memory only as they are filled.
        target, filled, unbroken = np.empty(size, np.uint8).data, 0, 0
        while filled < size:
            try:
                count = self._socket.recv_into(target[filled:][:_BYTES_A_TURN])
            except BlockingIOError:
                count = await asyncio.get_running_loop().sock_recv_into(self._socket, target[filled:][:_BYTES_A_TURN])
            if not count:
                raise EOFError
            filled, unbroken = filled + count, unbroken + count
            if size > _MAX_COMMAND_BYTES:
                self._note_bytes(count)
            if unbroken >= _BYTES_A_TURN:
                unbroken = await asyncio.sleep(0, 0)
        return target

    async def _next_frame(self, room: int) -> tuple[int, memoryview]:
        flags, size = start = bytes(await self._read(2))
        if flags & _LONG:
            size = int.from_bytes(start[1:] + await self._read(7))
        if size > (_MAX_COMMAND_BYTES if flags & _COMMAND else room):
            raise ProtocolError(f"It has over {self._largest} bytes.")
        return flags, await self._read(size)

    async def greet(self) -> None:
        self._write(_GREETING + _framed(_READY, _COMMAND))
        start = await self._read(11)
        if start[0] != 0xFF or start[10] < 3 or (await self._read(53))[1:21] != _MECHANISM:
            raise ProtocolError("It is not from ZeroMQ 4 or later, with no security.")

    async def next_message(self) -> list[memoryview]:
        """Its first few parts. The peer's own READY is passed over, as any command but a ping is."""
        room = self._largest + _MAX_COMMAND_BYTES
        for number in range(1, _MAX_PARTS + 1):
            flags, content = await self._next_frame(min(room, self._largest))
            if flags & _COMMAND:
                if content[:5] == _PING:
                    self._write(_framed(_PONG + content[7:], _COMMAND))
                if not self.parts:
                    return []
                continue
            room -= len(content)
            self.parts += [content][: _KEPT_PARTS - len(self.parts)]
            if not flags & _MORE:
                parts, self.parts = self.parts, []
                return parts
            if number % _PARTS_A_TURN == 0:
                await asyncio.sleep(0)
        raise ProtocolError(f"It has over {_MAX_PARTS} parts.")

    def send(self, parts: Sequence[bytes]) -> None:
        self._write(b"".join(_framed(each, _MORE * (place < len(parts))) for place, each in enumerate(parts, 1)))

    def _write(self, content: bytes) -> None:
        """Replies are short, so only a peer that reads none can fill the socket. Reading then finds it ended."""
        try:
            if self._socket.send(content) < len(content):
                raise BlockingIOError
        except OSError:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
