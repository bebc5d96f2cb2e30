"""Models that clients bring, by HTTP or from Frigate."""

import asyncio
from collections.abc import Callable

from ..engine.catalogue import ModelChange
from ..engine.entries import ModelEntry
from ..engine.model_loader import NoRoomError
from ..errors import Code, ServiceError, SetupError, clipped, invalid
from ..graph.format import MAX_NAME_LENGTH
from ..graph.onnx.file import MAX_FILE_BYTES
from ..models.model import ModelParts
from ..settings import Settings
from .handler_table import HandlerTable
from .server_state import ServerState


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
    assert change.model is not None
    return change.model
