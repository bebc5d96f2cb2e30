"""The routes that upload and delete models."""

import asyncio
from functools import partial
from typing import Any

from fastapi import APIRouter, FastAPI
from starlette.requests import Request
from starlette.responses import Response

from ..engine.entries import ModelEntry
from ..errors import Code, ServiceError, invalid
from ..graph.format import MAX_NAME_LENGTH
from ..settings import Settings
from .body import Chunks
from .handler_table import HandlerTable
from .replies import json_reply
from .request_context import context_of
from .schemas import BARE_FILE, ERRORS, FILE, form_with, request_body
from .server_state import ServerState
from .upload_files import receive_files

_FORM = form_with("model", description=FILE, labels=FILE, files={"type": "array", "items": FILE})
_UPLOAD = request_body(_FORM | BARE_FILE)


def require_uploads(settings: Settings) -> None:
    if not settings.allow_model_upload:
        raise ServiceError(Code.FORBIDDEN, "Changing models is off; the server's --allow-model-upload turns it on.")


def require_model_name(name: str) -> None:
    if not (name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH) or name != name.strip() or "/" in name:
        rule = f"1 to {MAX_NAME_LENGTH} printable characters, with no slash, and no space at either end"
        raise invalid("name", f"A model's name must have {rule}.")


async def described(state: ServerState, entry: ModelEntry) -> dict[str, Any]:
    """In full, for which it is loaded."""
    async with state.models.using(entry):
        return await asyncio.to_thread(lambda: entry.description)


def add_model_routes(app: FastAPI, state: ServerState, handlers: HandlerTable) -> None:
    service, router = state.service, APIRouter(prefix="/v1/models", tags=["models"], responses=ERRORS)

    def require_allowed() -> None:
        require_uploads(state.settings)
        service.require_ready()

    @router.put("/{name}", operation_id="put_model", summary="Adds or replaces a model", openapi_extra=_UPLOAD)
    async def put_model(name: str, request: Request) -> Response:
        """The reply, its entry in the catalogue, comes once it serves and is stored. It is there after a restart."""
        require_allowed()
        require_model_name(name)
        context = context_of(request.scope)
        chunks = Chunks(context, state.settings, limit=(state.settings.max_model_bytes, "a model"))
        fill = partial(receive_files, context.headers.get(b"content-type", b""), chunks.outside_the_budget())
        entry = await handlers.changes.upload(name, fill, context.gone)
        assert entry is not None
        return json_reply(await described(state, entry))

    @router.delete("/{name}", operation_id="delete_model", status_code=204)
    async def delete_model(name: str) -> Response:
        """Requests under way finish."""
        require_allowed()
        await handlers.changes.remove(name, for_good=True)
        return Response(status_code=204)

    app.include_router(router)
