"""uvicorn's HTTP connection, with what ASGI cannot do: say that a client has gone, and bound what one may hold.

Extending that class pins uvicorn's version. It pays when many clients send tensors: see `benchmarks.connections`.
"""

import asyncio
import os
from collections.abc import Callable, Sized
from contextlib import suppress
from time import monotonic
from typing import Any

import httptools
import orjson
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT, FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from ..errors import Code

SCOPE_KEY = "clserve.connection"

_MAX_HEADER_BYTES = 2**20
_TLS_CLOSING_SECONDS = 1


class _Flow(FlowControl):
    """Reads no further while pipelined requests wait, or they would pile up without end."""

    def __init__(self, transport: asyncio.Transport, waiting: Callable[[], Sized]) -> None:
        super().__init__(transport)
        self._waiting = waiting

    def resume_reading(self) -> None:
        if not self._waiting():
            super().resume_reading()


class Connection(HttpToolsProtocol):
    lost = False
    # Whether its last request to run something succeeded.
    was_answered = False
    on_lost: Callable[[], object] | None = None
    # Read from the socket, and held back from the parser.
    unread = b""
    # The one being answered. With pipelining, `cycle` is a later one.
    running: RequestResponseCycle | None = None
    _header_bytes = 0
    # Of a declared length, and whether some of that body has gone past the parser, which has then lost count.
    _body_left = 0
    _bypassing = False
    _declining_upgrade = False
    _loitering: tuple[object, float] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport, lambda: self.pipeline or self.unread)
        # A send then waits until the socket has all of the last, so no reply's memory outlives its request.
        if self.scheme == "http":
            transport.set_write_buffer_limits(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost = True
        if self.on_lost:
            self.on_lost()
        if self.running and not self.running.response_complete:
            self.running.disconnected = True
            self.running.message_event.set()
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self.running = cycle
        super()._start_asgi_task(cycle, app)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        if self._bypassing:
            data = self._past_the_parser(data)
        # Any body resets this, which leaves the request's line, its headers and its trailers.
        self._header_bytes += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self.send_400_response("The request is not valid HTTP/1.1.")
                return
        if self._header_bytes > _MAX_HEADER_BYTES:
            self.send_400_response(f"The request's headers are over the limit of {_MAX_HEADER_BYTES} bytes.")

    def _without_upgrade(self, rest: bytes) -> bytes:
        """Clients offer HTTP/2 in an ordinary request. The parser stops before its body, so it is read again."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self.send_400_response("This server is no proxy.")
            return b""
        self._declining_upgrade = False
        self._replace_parser()
        fields = [b"%b: %b" % field for field in self.headers if field[0] != b"upgrade"]
        return b"\r\n".join([b"%b %b HTTP/%b" % (method, self.url, version), *fields, b"", rest])

    def _replace_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def read_waiting(self, target: memoryview) -> int:
        """Moves the body's next bytes straight from the socket, if any wait there, which spares three copies of them.

        The last byte is left to arrive in the usual way, and so to end the request.
        """
        count, is_next = 0, self.cycle is self.running and not self.cycle.body and not self.transport.is_closing()
        if is_next and self._body_left > HIGH_WATER_LIMIT and self.scheme == "http" and hasattr(os, "readv"):
            # After an error the event loop finds the connection ended.
            with suppress(OSError):
                count = os.readv(self.transport.get_extra_info("socket").fileno(), [target[: self._body_left - 1]])
        self._body_left -= count
        self._bypassing |= count > 0
        return count

    def _past_the_parser(self, data: bytes) -> bytes:
        """Returns what follows the body, which is dropped after a connection's last request."""
        body, rest = data[: self._body_left], data[self._body_left :]
        if body:
            self.on_body(body)
            if not self._body_left:
                self._bypassing = not self.cycle.keep_alive
                self._replace_parser()
                self.on_message_complete()
        return b"" if self._bypassing else rest

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            body = orjson.dumps({"error": msg, "code": Code.UNREADABLE})
            head = b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n"
            if self.running is None or self.running.response_complete or not self.running.response_started:
                self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))
            self.transport.close()
            if self.running:
                self.running.disconnected = True

    def on_headers_complete(self) -> None:
        self._declining_upgrade = self.parser.should_upgrade()
        if not self._declining_upgrade:
            self.scope[SCOPE_KEY] = self  # type: ignore[literal-required]
            # The parser has refused a length that is no number, comes twice or comes with chunks.
            self._body_left = int(dict(self.headers).get(b"content-length", 0))
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """uvicorn copies each piece into a buffer and out again. A long one is passed on as it is."""
        self._header_bytes, cycle = 0, self.cycle
        self._body_left -= len(body)
        if len(body) <= HIGH_WATER_LIMIT or cycle.body or cycle.response_complete:
            super().on_body(body)
            return
        cycle.body = body  # type: ignore[assignment]
        self.flow.pause_reading()
        cycle.message_event.set()

    def on_message_complete(self) -> None:
        if not self._declining_upgrade:
            self._header_bytes = 0
            super().on_message_complete()
            # Only a socket that is being read shows that its client has left.
            self.flow.resume_reading()

    def expect_unframed(self, length: int) -> None:
        """HTTP/1.0 has no chunks, and ends a reply of unknown length by closing."""
        if self.running:
            self.running.chunked_encoding, self.running.expected_content_length = False, length

    def shutdown(self) -> None:
        super().shutdown()
        # Closing TLS waits for a word from the client, which an idle one never sends.
        if self.scheme == "https" and self.transport.is_closing():
            self.loop.call_later(_TLS_CLOSING_SECONDS, self._abort)

    def _abort(self) -> None:
        if not self.lost:
            self.transport.abort()

    def cut_off_if_loitering(self, seconds: float) -> None:
        """uvicorn times only a connection that is idle after a reply, and not one that never finishes its headers."""
        between_requests = self.cycle is None or self.cycle.response_complete
        if not between_requests or (self.timeout_keep_alive_task and not self.transport.get_write_buffer_size()):
            self._loitering = None
        elif self._loitering is None or self._loitering[0] is not self.cycle:
            self._loitering = self.cycle, monotonic()
        elif monotonic() - self._loitering[1] > seconds:
            self.transport.abort()
