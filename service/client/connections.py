"""HTTP exchanges on kept connections, repeated while the server says that it is busy."""

import http.client
import re
import secrets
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

from ..errors import ServiceError, clipped
from ..tensor import Array
from ..wire.messages import Parts

Progress = Callable[[str, int, int], object]

MAX_IDLE = 64
_BUSY = (429, 503)
_JOINED_BYTES = 2**16
# The timeout is for each send, and progress is told after each.
_SLICE_BYTES = 2**22


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: Array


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

    def exchange(self, method: str, path: str, parts: Parts, headers: Mapping[str, str]) -> Reply:
        """Raises the server's error, or a ConnectionError or TimeoutError if there is no answer."""
        headers = {**headers, "Content-Length": str(sum(map(len, parts))), **self._headers}
        attempts = 0
        while (reply := self._once(method, self._prefix + path, parts, headers)).status >= 300:
            seconds = _seconds_to_wait(reply.headers.get("Retry-After", ""), attempts)
            if reply.status not in _BUSY or attempts >= self._retries or seconds > self._timeout:
                raise _error_of(reply)
            attempts += 1
            sleep(seconds)
        return reply

    def _once(self, method: str, path: str, parts: Parts, headers: Mapping[str, str]) -> Reply:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect()
        try:
            was_open = connection.sock is not None
            try:
                response = self._send(connection, method, path, parts, headers)
            except OSError as error:
                # The server may have closed it while it idled, in which case it never saw this request.
                if not was_open or isinstance(error, TimeoutError):
                    raise
                connection.close()
                response = self._send(connection, method, path, parts, headers)
            reply = Reply(response.status, response.headers, self._receive(response))
        except BaseException as error:
            connection.close()
            if isinstance(error, TimeoutError):
                raise TimeoutError(f"The server at {self._url} was silent for {self._timeout:g} s.") from error
            if isinstance(error, OSError | http.client.HTTPException):
                raise ConnectionError(f"No answer came from {self._url}: {error}") from error
            raise
        if len(self._idle) < MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()
        return reply

    def _send(
        self, connection: http.client.HTTPConnection, method: str, path: str, parts: Parts, headers: Mapping[str, str]
    ) -> http.client.HTTPResponse:
        total = sum(map(len, parts))
        connection.request(method, path, b"".join(parts) if total <= _JOINED_BYTES else self._sliced(parts), headers)
        return connection.getresponse()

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
        return ServiceError(
            "http_error", f"Something other than clserve answered {reply.status}: {text}", None, reply.status
        )
