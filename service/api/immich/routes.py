"""Immich's routes. Each of a request's jobs is one of our own predictions."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette.responses import PlainTextResponse, Response

from ...engine.entries import ModelEntry
from ...errors import Code, ServiceError, SetupError, drop_tracebacks
from ...models.chain import Link
from ...models.description import Then
from ...models.model import Model
from ...models.photograph_file import PhotographFile
from ..body import Chunks
from ..forms import Parts, fields_of, is_form, parts_of
from ..prediction_handler import PredictionHandler, text_of
from ..replies import ADVICE, json_reply
from ..request_context import RequestContext
from ..run_handler import RunHandler, timing_header
from ..schemas import FILE, request_body
from ..server_state import ServerState
from ..throttled_log import ThrottledLog
from .cache import read_model
from .jobs import Job, MalformedError, Reply, jobs_of
from .names import ModelName

GREETING = {"message": "Immich ML"}

_IDLE_SECONDS = 300
_MAX_ENTRIES_BYTES = 2**14
# Of the requests that wait for a load, which may be a long download, and so are outside the budget meanwhile.
_MAX_WAITING_BYTES = 2**27
_FIELDS = {"entries": {"type": "string"}, "image": FILE, "text": {"type": "string"}}
_FORM = {"multipart/form-data": {"schema": {"type": "object", "properties": _FIELDS, "required": ["entries"]}}}
# Immich's container answers these with a 500. Our limits keep their own statuses.
_FAILURES = (Code.INVALID, Code.UNREADABLE, Code.MODEL_FAILED)


class _NoEntriesError(ServiceError):
    def __init__(self) -> None:
        super().__init__(Code.INVALID, "The body must be a form with the field entries.", "entries")


def _detail(error: ServiceError) -> object:
    if isinstance(error, _NoEntriesError):
        return [{"type": "missing", "loc": ["body", "entries"], "msg": "Field required", "input": None}]
    return "Invalid request format." if isinstance(error, MalformedError) else error.message


def _as_failure(error: ServiceError) -> ServiceError:
    return ServiceError(error.code, error.message, error.field, 500) if error.code in _FAILURES else error


def _parts(content_type: bytes, pieces: list[bytes]) -> Parts:
    return parts_of(content_type, pieces) if is_form(content_type) else fields_of(pieces)


class _JobHandler(PredictionHandler):
    """Its chain's second model has no served name."""

    def __init__(self, state: ServerState, entry: ModelEntry, then: tuple[ModelEntry, Then] | None) -> None:
        super().__init__(state, entry)
        self._then = then

    async def _links(self, context: RequestContext, model: Model, params: Mapping[str, Any]) -> list[Link]:
        return [Link(self._then[1], await context.lease.model(self._then[0]))] if self._then else []

    def _open(self, content: bytes) -> PhotographFile:
        return PhotographFile(content, as_stored=True)


class _Handler(RunHandler):
    def __init__(self, state: ServerState, cache: Path) -> None:
        super().__init__(state, None)
        self._label, self._cache = "immich", cache
        self._waiting_bytes = 0
        self._faults = ThrottledLog("Immich")

    def _refusal(self, context: RequestContext, error: ServiceError) -> Response:
        """Immich reads only the status, so the log must tell the cause."""
        self._faults.log(error.code, error.message)
        context.refusal = {"error": error.message, "code": error.code}
        drop_tracebacks(error)
        return json_reply({"detail": _detail(error)}, error.status, ADVICE.get(error.status))

    async def _run(self, context: RequestContext) -> Response:
        jobs, given = await self._read(context)
        answers: dict[str, object] = {}
        try:
            await self._load(context, [self._entry(model) for job in jobs for model in job.models], len(given))
            for job in jobs:
                reply = await self._predict(context, job, given)
                # Writing the embeddings of a crowd would hold up the event loop.
                is_quick = len(reply.get("predictions", ())) <= 16
                answers[job.model.task] = await self._state.host.run(
                    context.owner, partial(job.answer, reply), is_quick
                )
                if size := reply["image"]:
                    answers |= {"imageHeight": size["height"], "imageWidth": size["width"]}
        except ServiceError as error:
            raise _as_failure(error) from None
        return json_reply(answers, headers=timing_header({"timing": context.timing}) if context.timing else None)

    async def _read(self, context: RequestContext) -> tuple[list[Job], bytes | str]:
        """With the image's file, or the text."""
        pieces = [await Chunks(context, self._state.settings, binary=True).read_on(b"", None)]
        context.note_little_to_move()
        kind = context.headers.get(b"content-type", b"")
        form = dict(await self._state.host.run(context.owner, lambda: _parts(kind, pieces)))
        if not (entries := form.get("entries")):
            raise _NoEntriesError
        if len(entries) > _MAX_ENTRIES_BYTES:
            raise MalformedError(f"it has {len(entries)} bytes, and the limit is {_MAX_ENTRIES_BYTES}")
        try:
            jobs = jobs_of(entries)
        except ServiceError as error:
            raise (error if isinstance(error, MalformedError) or error.status == 400 else _as_failure(error)) from None
        if "image" in form:
            return jobs, form["image"]
        if not form.get("text"):
            raise ServiceError(Code.UNREADABLE, "Either image or text must be provided")
        return jobs, text_of(form["text"])

    def _entry(self, model: ModelName) -> ModelEntry:
        idle_seconds = self._state.settings.idle_unload or _IDLE_SECONDS
        return self._state.models.register(f"immich/{model}", partial(read_model, self._cache, model), idle_seconds)

    async def _load(self, context: RequestContext, entries: Sequence[ModelEntry], size: int) -> None:
        if all(entry.model for entry in entries):
            for entry in entries:
                await context.lease.model(entry)
            return
        if self._waiting_bytes and self._waiting_bytes + size > _MAX_WAITING_BYTES:
            raise ServiceError(Code.OVERLOADED, "Too many photographs are waiting for a model to load; try again.")
        context.release()
        self._waiting_bytes += size
        try:
            for entry in entries:
                self._state.models.begin_loading(entry)
            for entry in entries:
                await context.lease.model(entry)
            await context.hold(size)
        finally:
            self._waiting_bytes -= size

    async def _predict(self, context: RequestContext, job: Job, given: bytes | str) -> Reply:
        handler = _JobHandler(self._state, self._entry(job.model), job.then and (self._entry(job.then[0]), job.then[1]))
        if isinstance(given, str):
            return await handler.predict_text(context, given, job.params)
        if job.least_side:
            opening = partial(PhotographFile, given, as_stored=True)
            file = await self._state.host.run(context.owner, opening, PhotographFile.opens_at_once(given))
            if min(file.sides) < job.least_side:
                return {"image": {"height": file.sides[0], "width": file.sides[1]}, "predictions": []}
        return await handler.predict_file(context, given, job.params)


def add_immich_routes(app: FastAPI, state: ServerState, cache: Path) -> None:
    if cache.exists() and not cache.is_dir():
        raise SetupError(f"--immich takes the folder of Immich's model cache, and {cache} is a file.")

    @app.get("/ping", tags=["Immich"], response_class=PlainTextResponse)
    async def ping() -> Response:
        """503 until the server is ready, so that Immich prefers another."""
        state.service.require_open_for_traffic()
        return PlainTextResponse("pong")

    app.add_api_route(
        "/predict",
        _Handler(state, cache).endpoint,
        methods=["POST"],
        name="predict_for_immich",
        tags=["Immich"],
        openapi_extra=request_body(_FORM),
    )
