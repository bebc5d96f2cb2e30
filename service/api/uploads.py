"""Models that clients bring, by HTTP or from Frigate, and the routes that upload and delete them."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, FastAPI
from starlette.requests import Request
from starlette.responses import Response

from ..engine.catalogue import ModelChange
from ..engine.entries import ModelEntry
from ..engine.model_loader import NoRoomError
from ..errors import Code, ServiceError, SetupError, clipped, invalid, unknown_name
from ..graph.format import MAX_NAME_LENGTH
from ..graph.onnx.file import MAX_FILE_BYTES, parse_onnx
from ..models.description import parse_description
from ..models.model import ModelParts
from ..settings import Settings
from .body import Chunks
from .forms import file_and_fields
from .handler_table import HandlerTable
from .replies import json_reply
from .request_context import context_of
from .schemas import BARE_FILE, ERRORS, FILE, form_with, request_body
from .server_state import ServerState

_MAX_DESCRIPTION_BYTES = 2**20
_UPLOAD = request_body(form_with("model", description=FILE) | BARE_FILE)


def require_uploads(settings: Settings) -> None:
    if not settings.allow_model_upload:
        raise ServiceError(Code.FORBIDDEN, "Changing models is off; the server's --allow-model-upload turns it on.")


def require_model_name(name: str) -> None:
    if not (name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH) or name != name.strip() or "/" in name:
        rule = f"1 to {MAX_NAME_LENGTH} printable characters, with no slash, and no space at either end"
        raise invalid("name", f"A model's name must have {rule}.")


def largest_upload(settings: Settings) -> int:
    return min(MAX_FILE_BYTES, settings.max_model_bytes)


async def add_model(state: ServerState, handlers: HandlerTable, read: Callable[[], ModelParts]) -> ModelEntry:
    """The caller holds `handlers.changing`."""

    def prepared() -> ModelChange:
        try:
            return state.service.loader.prepare(read())
        except SetupError as error:
            code = Code.TOO_LARGE if isinstance(error, NoRoomError) else Code.INVALID
            raise ServiceError(code, clipped(str(error), 2000), "model") from None

    handlers.apply(change := await asyncio.to_thread(prepared))
    assert change.entry is not None
    return change.entry


async def described(state: ServerState, entry: ModelEntry) -> dict[str, Any]:
    """In full, for which it is loaded."""
    async with state.models.using(entry):
        return await asyncio.to_thread(lambda: entry.description)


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
    service, router = state.service, APIRouter(prefix="/v1/models", tags=["models"], responses=ERRORS)

    def require_allowed() -> None:
        require_uploads(state.settings)
        service.require_ready()

    @router.put("/{name}", operation_id="put_model", summary="Adds or replaces a model", openapi_extra=_UPLOAD)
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
        return json_reply(await described(state, entry))

    @router.delete("/{name}", operation_id="delete_model", status_code=204)
    async def delete_model(name: str) -> Response:
        """Requests under way finish."""
        require_allowed()
        async with handlers.changing:
            service.catalogue.models.find(name)
            handlers.apply(await asyncio.to_thread(service.catalogue.change_of, name, None))
        return Response(status_code=204)

    app.include_router(router)
