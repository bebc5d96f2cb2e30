"""A connection that moves, between two requests, to the process that is to answer the next."""

import re
from abc import ABC, abstractmethod
from collections.abc import Set
from typing import Any
from urllib.parse import unquote

import uvicorn

from ...wire.messages import LENGTH_HEADER
from ..connection import Connection
from .channel import Channel, Moved

_PREDICTION = re.compile(rb"POST /v1/(?:models/([^/? ]+)/predict|vision/detection|vision/custom/([^/? ]+))[? ]")
_LENGTH = re.compile(rb"\r\ncontent-length:[ \t]*([0-9]{1,12})[ \t]*\r\n")
# A frame may name stored tensors, and the others hide where the request ends.
_STAYING = re.compile(rb"\r\n(?:%b|transfer-encoding|upgrade):" % LENGTH_HEADER.lower().encode())
_RETRY_SECONDS = 0.002


def prediction_length(start: bytes, unloaded: Set[str]) -> int | None:
    """Of the whole request that starts so, if it is one that needs nothing but the loaded models.

    `unloaded` has the names by which a path may ask for the others. The route that names none has an empty one.
    """
    if not (match := _PREDICTION.match(start)) or (end := start.find(b"\r\n\r\n")) < 0:
        return None
    if unloaded and unquote(match[1] or match[2] or b"").lower().removesuffix(".onnx") in unloaded:
        return None
    head = start[: end + 4].lower()
    length = _LENGTH.search(head)
    return len(head) + int(length[1]) if length and not _STAYING.search(head) else None


class MovingConnection(Connection, ABC):
    _is_in_request = _is_postponed = False

    def __init__(self, owner: Any, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.owner = owner

    @classmethod
    async def adopt(cls, moved: Moved, server: uvicorn.Server, owner: Any) -> None:
        connection = cls(owner, config=server.config, server_state=server.server_state, app_state={})
        connection.unread = moved.unread
        await connection.loop.connect_accepted_socket(lambda: connection, moved.client)
        if not (moved.unread or connection.cycle or connection.lost):
            connection.timeout_keep_alive_task = connection.loop.call_later(
                connection.timeout_keep_alive, connection.timeout_keep_alive_handler
            )
        connection.go_on()

    def go_on(self) -> None:
        self._is_postponed = False
        if self.unread and not self.transport.is_closing():
            self.data_received(b"")
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def data_received(self, data: bytes) -> None:
        data, self.unread = self.unread + data, b""
        if own := self.own_part(data):
            super().data_received(own)

    @abstractmethod
    def own_part(self, data: bytes) -> bytes:
        """What is to be parsed here and now. It may move the connection, or leave the rest `unread`."""

    def on_message_begin(self) -> None:
        self._is_in_request = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._is_in_request = False
        super().on_message_complete()

    @property
    def is_idle(self) -> bool:
        is_answering = self.cycle and not self.cycle.response_complete
        transport = self.transport
        return not (self._is_in_request or is_answering or transport.is_closing() or transport.get_write_buffer_size())

    def move(self, channel: Channel, unread: bytes) -> bool:
        """Closing this process's descriptor does not end the connection, since the message holds another."""
        if has_moved := channel.send(unread, self.transport.get_extra_info("socket").fileno()):
            self.transport.abort()
        return has_moved

    def postpone(self, unread: bytes) -> None:
        self.unread = unread
        self.flow.pause_reading()
        if not self._is_postponed:
            self._is_postponed = True
            self.loop.call_later(_RETRY_SECONDS, self.go_on)
