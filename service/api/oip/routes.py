"""The routes under /v2."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import APIRouter, FastAPI
from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from ...engine.entries import Entry, ModelEntry
from ...errors import Code, ServiceError, clipped, invalid
from ...fields import Flag, Model, ModelType, validated
from ...models.configurations import ModelFile
from ...version import __version__
from ...wire.document import parse_description, split_inference
from ..body import Chunks
from ..handler_table import HandlerTable
from ..replies import json_reply
from ..request_context import context_of
from ..schemas import ERRORS, json_like, request_body
from ..server_state import ServerState
from . import metadata
from .inference_handler import VERSION
from .regions import Regions, Registration

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

_MAX_CONTROL_BYTES = 2**16
_EXTENSIONS = ("binary_tensor_data", "parameters", "model_configuration", "statistics", "model_repository")
# Triton's other extensions, by the part of a path that names them.
_LACKING = ("cudasharedmemory", "trace", "logging", "generate", "generate_stream")
_READY = {"state": "READY", "reason": ""}
_UNLOADED, _NOT_READY = ({"state": "UNAVAILABLE", "reason": reason} for reason in ("unloaded", "not ready"))
_MODEL_STATES = {
    "ready": _READY,
    "loading": {"state": "LOADING", "reason": ""},
    "unloaded": {"state": "UNAVAILABLE", "reason": "unloaded until its next request"},
}
_EXAMPLE = {
    "inputs": [{"name": "indices", "datatype": "INT32", "shape": [2], "data": [0, 2]}],
    "parameters": {"depth": 3},
}
_REGISTRATION = request_body({"application/json": {"schema": Registration.model_json_schema()}})


class _IndexRequest(Model):
    ready: Flag = False


class _ControlRequest(Model):
    parameters: dict[str, Any] = Field({})


def lacking_extension(path: str) -> str | None:
    """The message for an unknown path that Triton would know."""
    if path.startswith("/v2/") and (name := next((part for part in path.split("/") if part in _LACKING), None)):
        return f"{clipped(path)} is of Triton's {name} extension, which is not supported."
    return None


def add_protocol_routes(app: FastAPI, state: ServerState, handlers: HandlerTable) -> None:
    router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"], responses=ERRORS)
    _add_server_routes(router, state)
    _add_model_routes(router, state, handlers)
    _add_repository_routes(router, state, handlers)
    _add_region_routes(router, state, handlers.regions)
    app.include_router(router)


async def _control_body(model: type[ModelType], request: Request, state: ServerState) -> ModelType:
    """Clients send these empty, or under any Content-Type."""
    text = await Chunks(context_of(request.scope), state.settings).read_on(b"", _MAX_CONTROL_BYTES + 1)
    if len(text) > _MAX_CONTROL_BYTES:
        message = f"This route takes at most {_MAX_CONTROL_BYTES} bytes, and never a model's files."
        raise ServiceError(Code.TOO_LARGE, message)
    return validated(model, parse_description(split_inference(text)) if text.strip() else {})


def _add_server_routes(router: APIRouter, state: ServerState) -> None:
    @router.get("")
    async def server_metadata() -> Response:
        extensions = [*_EXTENSIONS, *["system_shared_memory"] * bool(state.settings.shared_memory)]
        return json_reply({"name": "clserve", "version": __version__, "extensions": extensions})

    @router.head("/health/live", include_in_schema=False)
    @router.get("/health/live")
    async def server_live() -> Response:
        state.service.require_live()
        return json_reply({"live": True})

    @router.head("/health/ready", include_in_schema=False)
    @router.get("/health/ready")
    async def server_ready() -> Response:
        state.service.require_open_for_traffic()
        # The protocol's text has the first, and KServe's client reads the second.
        return json_reply({"live": True, "ready": True})


def _add_model_routes(router: APIRouter, state: ServerState, handlers: HandlerTable) -> None:
    catalogue = state.service.catalogue

    def for_a_model(method: str, suffix: str, **operation: Any) -> Callable[[Endpoint], Endpoint]:
        def add(endpoint: Endpoint) -> Endpoint:
            router.add_api_route("/models/{name}" + suffix, endpoint, methods=[method], **operation)
            versioned = "/models/{name}/versions/{version}" + suffix
            router.add_api_route(versioned, endpoint, methods=[method], include_in_schema=False)
            return endpoint

        return add

    def entry_of(name: str, request: Request) -> Entry:
        entry = catalogue.everything.find(name)
        if (version := request.path_params.get("version", VERSION)) != VERSION:
            raise ServiceError(Code.NOT_FOUND, f"There is no version {clipped(version)!r}; the only one is '1'.")
        return entry

    def statistics(*entries: Entry) -> Response:
        each = [metadata.statistics(entry.name, state.metrics.totals(entry.label)) for entry in entries]
        return json_reply({"model_stats": each})

    async def described(describe: Callable[[Entry], dict[str, Any]], entry: Entry) -> Response:
        """Clients ask this just before they infer, and only a model's file has the answer."""
        with state.models.lease() as lease:
            await lease.cover(entry)
            return json_reply(await asyncio.to_thread(describe, entry))

    # Before the metadata of a model with this name.
    @router.get("/models/stats")
    async def all_statistics() -> Response:
        return statistics(*catalogue.everything.entries.values())

    @for_a_model("GET", "")
    async def model_metadata(name: str, request: Request) -> Response:
        return await described(metadata.metadata, entry_of(name, request))

    @for_a_model("GET", "/config")
    async def model_configuration(name: str, request: Request) -> Response:
        return await described(metadata.configuration, entry_of(name, request))

    @for_a_model("GET", "/ready")
    async def model_ready(name: str, request: Request) -> Response:
        """An unloaded model is ready, since a client that waited for it would never send what loads it."""
        entry = entry_of(name, request)
        state.service.require_open_for_traffic()
        if isinstance(entry, ModelEntry) and (error := entry.error):
            # For the same reason, asking has a failed one tried again.
            state.models.begin_loading(entry)
            raise ServiceError(Code.MODEL_FAILED, error)
        return json_reply({"name": name, "ready": True})

    @for_a_model("GET", "/stats")
    async def model_statistics(name: str, request: Request) -> Response:
        return statistics(entry_of(name, request))

    @for_a_model("POST", "/infer", openapi_extra=request_body(json_like("InferRequest", _EXAMPLE)))
    async def infer(name: str, request: Request) -> Response:
        """Each primitive and each named pipeline is a model too. The example is for `one_hot`."""
        try:
            entry_of(name, request)
        except ServiceError:
            state.metrics.count("unknown", 404)
            raise
        return await handlers.by_path[f"/v2/models/{name}/infer"].endpoint(request)


def _add_repository_routes(router: APIRouter, state: ServerState, handlers: HandlerTable) -> None:
    catalogue = state.service.catalogue

    async def require_control(request: Request, *allowed: str) -> None:
        if not state.settings.allow_reload:
            message = "Loading and unloading are off; the server's --allow-reload turns them on."
            raise ServiceError(Code.FORBIDDEN, message)
        for name in (await _control_body(_ControlRequest, request, state)).parameters.keys() - allowed:
            message = f"Parameter {clipped(name)!r} is not supported: models come only from the server's files."
            raise invalid(f"parameters.{clipped(name)}", message)

    def file_of(name: str) -> ModelFile | None:
        """An upload that is being served stays as it is."""
        is_served = name in catalogue.models.entries
        return catalogue.model_on_disk(name) or (None if is_served else handlers.changes.stored_file(name))

    @router.post("/repository/index")
    async def repository_index(request: Request) -> Response:
        only_ready = (await _control_body(_IndexRequest, request, state)).ready
        warm = state.service.status == "ready"
        states = dict.fromkeys(await asyncio.to_thread(catalogue.names_on_disk), _UNLOADED)
        states |= dict.fromkeys(catalogue.everything.entries, _READY if warm else _NOT_READY)
        for name, entry in catalogue.models.entries.items() if warm else ():
            states[name] = _MODEL_STATES.get(entry.state) or {"state": "UNAVAILABLE", "reason": entry.error or ""}
        names = [name for name in sorted(states) if states[name] is _READY or not only_ready]
        return json_reply([{"name": name, "version": VERSION, **states[name]} for name in names])

    @router.post("/repository/models/{name}/load")
    async def load_model(name: str, request: Request) -> Response:
        """Reads the model's or the pipeline's file again. If it is bad, the version that was serving goes on."""
        await require_control(request)
        if file := await asyncio.to_thread(file_of, name):
            state.service.require_ready()
            # An upload that is answered meanwhile is newer than the stored file.
            await handlers.changes.load(file, context_of(request.scope).gone, lambda old: not (old and file.is_upload))
            return json_reply({})
        async with handlers.changes.lock:
            if entry := await asyncio.to_thread(catalogue.read_again, name):
                catalogue.set_pipeline(name, entry)
                handlers.refresh()
        return json_reply({})

    @router.post("/repository/models/{name}/unload")
    async def unload_model(name: str, request: Request) -> Response:
        """Requests under way finish."""
        await require_control(request, "unload_dependents")
        if name in catalogue.models.entries:
            state.service.require_ready()
            await handlers.changes.remove(name, for_good=False)
            return json_reply({})
        async with handlers.changes.lock:
            on_disk = await asyncio.to_thread(catalogue.names_on_disk)
            if name in catalogue.pipelines.entries and not await asyncio.to_thread(catalogue.model_on_disk, name):
                catalogue.set_pipeline(name, None)
                handlers.refresh()
            elif name not in on_disk:
                catalogue.everything.find(name)
                raise invalid("name", f"{name!r} is a primitive, which cannot be unloaded.")
        return json_reply({})


def _add_region_routes(router: APIRouter, state: ServerState, regions: Regions) -> None:
    def owner_of(request: Request) -> bytes:
        regions.require_enabled()
        return context_of(request.scope).owner

    @router.get("/systemsharedmemory/status")
    async def list_regions(request: Request) -> Response:
        return json_reply(regions.status(None, owner_of(request)))

    @router.get("/systemsharedmemory/region/{name}/status")
    async def region_status(name: str, request: Request) -> Response:
        return json_reply(regions.status(name, owner_of(request)))

    @router.post("/systemsharedmemory/region/{name}/register", openapi_extra=_REGISTRATION)
    async def register_region(name: str, request: Request) -> Response:
        owner = owner_of(request)
        regions.register(name, await _control_body(Registration, request, state), owner)
        return json_reply({})

    @router.post("/systemsharedmemory/unregister")
    async def unregister_regions(request: Request) -> Response:
        regions.unregister(None, owner_of(request))
        return json_reply({})

    @router.post("/systemsharedmemory/region/{name}/unregister")
    async def unregister_region(name: str, request: Request) -> Response:
        regions.unregister(name, owner_of(request))
        return json_reply({})
