"""Uploading and deleting models."""

import asyncio

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from ..errors import SetupError, clipped, invalid, unknown_name
from ..graph.onnx.file import parse_onnx
from ..models.description import parse_description
from ..models.model import ModelParts
from .body import Chunks
from .forms import file_and_fields
from .handler_table import HandlerTable
from .replies import json_reply
from .request_context import context_of
from .schemas import BARE_FILE, ERRORS, FILE, form_with, request_body
from .server_state import ServerState
from .uploads import add_model, largest_upload, require_model_name, require_uploads

_MAX_DESCRIPTION_BYTES = 2**20


def _parts_of(name: str, content_type: bytes, pieces: list[bytes]) -> ModelParts:
    content, fields = file_and_fields(content_type, pieces, "model")
    for key, value in fields:
        if key != "description":
            raise invalid(clipped(key), unknown_name("field", key, ["model", "description"]))
        if len(fields) > 1 or len(value) > _MAX_DESCRIPTION_BYTES:
            raise invalid(key, f"There may be one description, of at most {_MAX_DESCRIPTION_BYTES} bytes.")
    try:
        description = parse_description(fields[0][1] if fields else b"")
    except SetupError as error:
        raise invalid("description", clipped(str(error), 2000)) from None
    return ModelParts(name, repr(name), parse_onnx(content, repr(name)), description)


def add_model_routes(app: FastAPI, state: ServerState, handlers: HandlerTable) -> None:
    service = state.service

    def require_allowed() -> None:
        require_uploads(state.settings)
        service.require_ready()

    @app.put(
        "/v1/models/{name}",
        tags=["models"],
        operation_id="put_model",
        summary="Adds or replaces a model",
        responses=ERRORS,
        openapi_extra=request_body(form_with("model", description=FILE) | BARE_FILE),
    )
    async def put_model(name: str, request: Request) -> Response:
        """It serves once it can answer, and until the server stops. The reply is its entry in the catalogue."""
        require_allowed()
        require_model_name(name)
        context = context_of(request.scope)
        chunks = Chunks(context, state.settings, limit=(largest_upload(state.settings), "a model"))
        async with handlers.changing:
            pieces = [piece async for piece in chunks.outside_the_budget()]
            kind = context.headers.get(b"content-type", b"")
            entry = await add_model(state, handlers, lambda: _parts_of(name, kind, pieces))
        return json_reply(await asyncio.to_thread(lambda: entry.description))

    @app.delete("/v1/models/{name}", tags=["models"], operation_id="delete_model", status_code=204, responses=ERRORS)
    async def delete_model(name: str) -> Response:
        """Requests under way finish."""
        require_allowed()
        async with handlers.changing:
            service.catalogue.models.find(name)
            handlers.apply(await asyncio.to_thread(service.catalogue.change_of, name, None))
        return Response(status_code=204)
