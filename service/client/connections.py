"""HTTP exchanges on kept connections, repeated while the server is busy or restarting.

The pool is our own because a small call takes the client over 1.4 times the processor time with urllib3's, and over
twice with httpx's. Neither reads a reply straight into an array. `python -m benchmarks.connections` compares them.
"""

import http.client
import os
import re
import secrets
import selectors
import socket
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from time import sleep, time
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import orjson

from ..errors import Code, ServiceError, clipped
from ..tensor import Array
from ..wire.messages import Parts

Progress = Callable[[str, int, int], object]

MAX_IDLE = 64
_BUSY = (429, 503)
# For a reply that is not clserve's, such as a proxy's.
_FOREIGN = "http_error"
_RESTARTING = (Code.STARTING, Code.STOPPING, _FOREIGN)
# Long enough for a server to stop, and to build its kernels again.
_RESTART_SECONDS = 120
_PAUSE_SECONDS = 0.5
_JOINED_BYTES = 2**16
# The timeout is for each send, and progress is told after each.
_SLICE_BYTES = 2**22


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: Array


class _UnsentError(ConnectionError):
    """The server cannot have acted on the request."""


class Connections:
    def __init__(
        self,
        url: str,
        timeout: float,
        retries: int,
        affinity: str | None,
        progress: Progress | None,
        api_key: str | None,
    ) -> None:
        address = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ValueError(f"The server's address is {url!r}, but it must be like http://127.0.0.1:8000.")
        kind = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        host, port = address.hostname, address.port or kind.default_port
        self._connect = partial(kind, host, port, timeout=timeout)
        self._url = f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
        self._prefix = address.path.rstrip("/")
        self._timeout = timeout
        self._retries = retries
        self._headers = {"X-Affinity": affinity or secrets.token_hex(8)}
        if api_key is not None:
            # http.client would put a bad one in its error.
            if not re.fullmatch(r"[\x21-\x7e]+", api_key.strip()):
                raise ValueError("The API key must be one or more ASCII characters, with no spaces.")
            self._headers["Authorization"] = f"Bearer {api_key.strip()}"
        self._progress = progress
        self._idle: deque[http.client.HTTPConnection] = deque()
        self._process = os.getpid()
        self._has_answered = False

    def exchange(self, method: str, path: str, parts: Parts, headers: Mapping[str, str], stores: bool = False) -> Reply:
        """Raises the server's error, or a ConnectionError or TimeoutError if there is no answer.

        A request that `stores` something is never sent again once it may have arrived.
        """
        headers = {**headers, "Content-Length": str(sum(map(len, parts))), **self._headers}
        patience = min(self._timeout, _RESTART_SECONDS) if self._has_answered and self._retries else 0
        attempts, has_broken = 0, False
        while True:
            try:
                reply = self._once(method, self._prefix + path, parts, headers)
            except ConnectionError as error:
                # One that the server died on might kill it again, so it gets only one more chance.
                may_have_arrived = not isinstance(error, _UnsentError)
                if patience <= 0 or (may_have_arrived and (stores or has_broken)):
                    raise ConnectionError(str(error)) from error.__cause__
                has_broken |= may_have_arrived
                seconds, patience = _PAUSE_SECONDS, patience - _PAUSE_SECONDS
            else:
                if reply.status < 300:
                    self._has_answered = True
                    return reply
                refusal, seconds = _error_of(reply), _seconds_to_wait(reply.headers.get("Retry-After", ""), attempts)
                self._has_answered |= refusal.code != _FOREIGN
                is_lost = refusal.code == Code.DEVICE_LOST
                may_have_run = is_lost or (refusal.code == _FOREIGN and reply.status == 503)
                if reply.status not in _BUSY or (stores and may_have_run) or (is_lost and has_broken):
                    raise refusal
                has_broken |= is_lost
                if refusal.code in _RESTARTING and reply.status == 503 and patience > 0 and seconds <= self._timeout:
                    seconds = max(seconds, _PAUSE_SECONDS)
                    patience -= seconds
                elif (attempts := attempts + 1) > self._retries or seconds > self._timeout:
                    raise refusal
            sleep(seconds)

    def _connection(self) -> http.client.HTTPConnection:
        if self._process != os.getpid():
            # After a fork, the parent and the other children have these sockets too, and would get our replies.
            self._process = os.getpid()
            self.close()
        try:
            connection = self._idle.pop()
        except IndexError:
            return self._connect()
        if connection.sock and _is_readable(connection.sock):
            # The server has closed it while it idled. It opens again when it is used.
            connection.close()
        return connection

    def _once(self, method: str, path: str, parts: Parts, headers: Mapping[str, str]) -> Reply:
        connection, is_sent = self._connection(), False
        try:
            body = b"".join(parts) if sum(map(len, parts)) <= _JOINED_BYTES else self._sliced(parts)
            connection.request(method, path, body, headers)
            is_sent = True
            response = connection.getresponse()
            reply = Reply(response.status, response.headers, self._receive(response))
        except BaseException as error:
            connection.close()
            if isinstance(error, TimeoutError):
                raise TimeoutError(f"The server at {self._url} was silent for {self._timeout:g} s.") from error
            if isinstance(error, OSError | http.client.HTTPException):
                kind = ConnectionError if is_sent else _UnsentError
                raise kind(f"No answer came from {self._url}: {error}") from error
            raise
        if len(self._idle) < MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()
        return reply

    def _sliced(self, parts: Parts) -> Iterator[bytes | memoryview]:
        sent, total = 0, sum(map(len, parts))
        for part in parts:
            for start in range(0, len(part), _SLICE_BYTES):
                yield (piece := part[start : start + _SLICE_BYTES])
                sent += len(piece)
                if self._progress:
                    self._progress("upload", sent, total)

    def _receive(self, response: http.client.HTTPResponse) -> Array:
        """Straight into the memory that the caller's arrays will be views of."""
        if not response.length:
            return np.frombuffer(bytearray(response.read()), np.uint8)
        body, received = np.empty(response.length, np.uint8), 0
        while received < len(body):
            count = response.readinto(body[received : received + _SLICE_BYTES].data)
            if not count:
                raise ConnectionError(f"the reply ended after {received} of {len(body)} bytes")
            received += count
            if self._progress and len(body) > _JOINED_BYTES:
                self._progress("download", received, len(body))
        return body

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


def _is_readable(connection: socket.socket) -> bool:
    # select() refuses descriptors above 1023, and Windows has nothing else.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        selector.register(connection, selectors.EVENT_READ)
        return bool(selector.select(0))


def _seconds_to_wait(retry_after: str, attempts: int) -> float:
    """The header holds seconds or a date."""
    if retry_after.strip().isdecimal():
        return int(retry_after)
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time(), 0)
    except ValueError:
        return 0.1 * 2.0**attempts


def _error_of(reply: Reply) -> ServiceError:
    try:
        content = orjson.loads(reply.body.data)
        return ServiceError(content["code"], content["error"], content.get("field"), reply.status)
    except (ValueError, LookupError, TypeError):
        text = clipped(reply.body[:200].tobytes().decode(errors="replace"), 200)
        message = f"Something other than clserve answered {reply.status}: {text}"
        return ServiceError(_FOREIGN, message, None, reply.status)
