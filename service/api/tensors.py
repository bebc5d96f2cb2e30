"""The routes under /v1/tensors."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any, ParamSpec

import numpy as np
from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from ..engine.requests import Upload
from ..errors import Code, ServiceError
from ..fields import validated
from ..tensor import Array
from ..wire import npy
from ..wire.document import parse_description, split_tensor
from ..wire.json_decoder import read_values
from ..wire.messages import Scatter, write_tensor
from ..wire.tensors import InJson, Tensor, described, in_json
from .body import Chunks
from .replies import bytes_reply, json_pieces_reply, json_reply
from .request_context import RequestContext, context_of
from .schemas import BARE_FILE, ERRORS, Output, json_like, request_body
from .server_state import ServerState

Arguments = ParamSpec("Arguments")

_JSON = json_like("Tensor", {"dtype": "int32", "data": [0, 2, 1]})
_TTL = {"name": "ttl", "in": "query", "schema": Upload.model_json_schema()["properties"]["ttl"]}
_UPLOAD = {"parameters": [_TTL], **request_body(_JSON | BARE_FILE)}


def add_tensor_routes(app: FastAPI, state: ServerState) -> None:
    service, settings, metrics = state.service, state.settings, state.metrics

    def counted(endpoint: Callable[Arguments, Awaitable[Response]]) -> Callable[Arguments, Awaitable[Response]]:
        @wraps(endpoint)
        async def counting(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Response:
            try:
                reply = await endpoint(*arguments, **keywords)
            except Exception as error:
                metrics.count_failure("tensors", error)
                raise
            metrics.count("tensors", reply.status_code)
            return reply

        return counting

    def answering(status: int, **reply: Any) -> dict[str, Any]:
        return {"tags": ["tensors"], "status_code": status, "responses": {status: reply, **ERRORS}}

    @app.get("/v1/tensors", **answering(200))
    @counted
    async def list_tensors(request: Request) -> Response:
        """The tensors on the device. Listing them does not count as using them."""
        return json_reply({"tensors": service.store.listing(context_of(request.scope).owner)})

    # A slash is matched, so that it can be refused for what it is.
    @app.put("/v1/tensors/{name:path}", openapi_extra=_UPLOAD, **answering(200, model=Output))
    @counted
    async def put_tensor(name: str, request: Request) -> Response:
        """Stores a .npy file or a JSON tensor, until it has gone unused for `ttl` seconds."""
        service.require_ready()
        upload = validated(Upload, {**request.query_params, "name": name})
        context = context_of(request.scope)
        chunks = Chunks(context, settings, binary=True)
        start = await chunks.read_on(b"", npy.PREFIX_BYTES)
        staged = await (_receive_file if npy.is_npy(start) else _receive_json)(state, context, name, chunks, start)
        put = partial(service.put, name, staged, upload.ttl, context.owner)
        return json_reply(await service.on_device_thread(put, staged.nbytes, context.owner))

    @app.get("/v1/tensors/{name:path}", **answering(200, model=Output, content=BARE_FILE))
    @counted
    async def get_tensor(name: str, request: Request) -> Response:
        """A .npy file, or JSON for `Accept: application/json`."""
        context = context_of(request.scope)
        resident = service.store.use(name, context.owner)
        await context.hold(size := resident.spec.nbytes)
        array = await service.on_device_thread(lambda: service.fetch(resident), size, context.owner, resident.block)
        headers = {"Vary": "Accept"}
        if "application/json" in request.headers.get("accept", "").lower():
            return json_pieces_reply(write_tensor(array), array.size, headers)
        return bytes_reply(npy.file_parts(array), headers)

    @app.delete("/v1/tensors/{name:path}", **answering(204))
    @counted
    async def delete_tensor(name: str, request: Request) -> Response:
        """Requests in flight keep the values that they started with."""
        service.store.delete(name, context_of(request.scope).owner)
        return Response(status_code=204)


async def _receive_file(state: ServerState, context: RequestContext, name: str, chunks: Chunks, start: bytes) -> Array:
    service = state.service
    start = await chunks.read_on(start, npy.header_length(start))
    header = npy.read_header(start)
    if chunks.length is not None:
        header.require_values(chunks.length - header.length)
    chunks.require_within_limit(header.length + header.spec.nbytes)
    service.accept_upload(name, header.spec, context.owner)
    rearranged = header.swapped or header.fortran_order
    await context.hold(header.spec.nbytes * (2 if rearranged else 1))
    staged = await service.first.stage(header.spec)
    scatter = Scatter([(header.length, staged)])
    await chunks.scatter(start, scatter)
    header.require_values(scatter.received - header.length)
    if rearranged:
        stored, staged = header.as_stored(staged), await service.first.stage(header.spec)
        await state.host.run(context.owner, lambda: np.copyto(staged, stored))
    return staged


async def _receive_json(state: ServerState, context: RequestContext, name: str, chunks: Chunks, start: bytes) -> Array:
    chunks.expect_json()
    text = await chunks.read_on(start, None)
    spec, values = await state.host.with_json(context.owner, len(text), lambda: _json_tensor(text))
    state.service.accept_upload(name, spec, context.owner)
    await context.hold(2 * len(text) + spec.nbytes)
    staged = await state.service.first.stage(spec)
    await state.host.with_json(context.owner, len(text), lambda: read_values(values, staged, "tensor"))
    return staged


def _json_tensor(text: bytes) -> InJson:
    try:
        document = split_tensor(text, "tensor")
        fields = parse_description(document)
    except ServiceError as error:
        if error.code != Code.UNREADABLE or text.lstrip()[:1] in (b"{", b"["):
            raise
        raise ServiceError(Code.UNREADABLE, "The body is neither a .npy file nor a JSON tensor.") from None
    return in_json(validated(Tensor, described("float32", fields), "tensor"), "tensor", document.values)
