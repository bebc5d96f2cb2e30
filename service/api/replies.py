"""Replies: tensors in JSON or binary, and errors."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..errors import Code, ServiceError, drop_tracebacks
from ..tensor import Handle
from ..wire.json_encoder import PIECE_SIZE
from ..wire.messages import LENGTH_HEADER, Outputs, Parts, frame, write_json
from .request_context import context_of

_JOINED_BYTES = 2**16
# Flow control acts only between sends, and some event loops copy what a socket does not take at once.
_SLICE_BYTES = 2**20
ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def json_reply(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content), status, headers, "application/json")


def error_reply(error: ServiceError, headers: Mapping[str, str] | None = None) -> Response:
    return _Refusal(error, ADVICE.get(error.status, headers))


class _Refusal(Response):
    def __init__(self, error: ServiceError, headers: Mapping[str, str] | None) -> None:
        content = {"error": error.message, "code": error.code} | ({"field": error.field} if error.field else {})
        super().__init__(orjson.dumps(content), error.status, headers, "application/json")
        self._content, self._advice = content, headers
        drop_tracebacks(error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = context_of(scope)
        context.refusal = self._content
        if context.is_deepstack:
            status = 400 if self._content["code"] == Code.INVALID else self.status_code
            await json_reply({"success": False, "error": self._content["error"]}, status, self._advice)(
                scope, receive, send
            )
        else:
            await super().__call__(scope, receive, send)


def tensor_reply(outputs: Outputs, rest: Mapping[str, Any], binary: bool, headers: dict[str, str]) -> Response:
    if not binary:
        values = sum(array.size for array in outputs.values() if not isinstance(array, Handle))
        return json_pieces_reply(write_json(outputs, rest), values, headers)
    parts = frame(outputs, rest)
    headers[LENGTH_HEADER] = str(len(parts[0]))
    return bytes_reply(parts, headers)


def json_pieces_reply(pieces: Iterable[bytes], values: int, headers: dict[str, str]) -> Response:
    if values <= PIECE_SIZE:
        return Response(b"".join(pieces), 200, headers, "application/json")
    return _Pieces(pieces, headers, "application/json")


def bytes_reply(parts: Parts, headers: dict[str, str], media_type: str = "application/octet-stream") -> Response:
    length = sum(map(len, parts))
    if length <= _JOINED_BYTES:
        return Response(b"".join(parts), 200, headers, media_type)
    return _Pieces(_sliced(parts), headers | {"Content-Length": str(length)}, media_type)


def _sliced(parts: Iterable[bytes | memoryview]) -> Iterator[bytes | memoryview]:
    for part in parts:
        for start in range(0, len(part), _SLICE_BYTES):
            yield part[start : start + _SLICE_BYTES]


class _Pieces(Response):
    """Sends pieces as they are made, and stops making them once the client has gone."""

    def __init__(self, pieces: Iterable[bytes | memoryview], headers: Mapping[str, str], media_type: str) -> None:
        self._pieces = pieces
        self.media_type = media_type
        self.status_code = 200
        self.background = None
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        context = context_of(scope)
        for piece in self._pieces:
            if context.gone():
                return
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            # A send that does not fill the socket never yields, and would starve other requests.
            await asyncio.sleep(0)
        await send({"type": "http.response.body"})
