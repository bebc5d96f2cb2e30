"""The routes of DeepStack and CodeProject.AI, which Blue Iris, Agent DVR and Home Assistant call."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from fastapi import APIRouter, FastAPI
from starlette.requests import Request
from starlette.responses import Response

from ..clock import elapsed_ms
from ..errors import Code, ServiceError, SetupError, clipped, invalid, unknown_name
from ..models.images import FIELD
from ..tasks import TASKS
from ..version import __version__
from ..wire.parameters import parameters_of
from .access import DEEPSTACK_STATUS, Access
from .body import Chunks
from .forms import Parts, fields_of, file_in, is_form, parts_of
from .handler_table import HandlerTable
from .prediction_handler import PredictionHandler
from .replies import json_reply
from .request_context import RequestContext, context_of
from .run_handler import timing_header
from .schemas import form_with, request_body
from .server_state import ServerState
from .throttled_log import ThrottledLog

_LEAST_CONFIDENCE = 0.4
# Frigate fails on one more.
_MOST_PREDICTIONS = 20
# A form is read before its key is known. So that strangers take nothing from the budget, these have their own bound.
_MAX_FORM_BYTES = 2**25
_MAX_ARRIVING_BYTES = 2**27
_MODULE = {"moduleId": "clserve", "moduleName": "clserve"}
_PHOTOGRAPH = request_body(form_with(FIELD, min_confidence={"type": "number"}, api_key={"type": "string"}))


def _confidence(text: str) -> float:
    """Programs for Windows write it as their user's language does."""
    if not text.strip():
        return _LEAST_CONFIDENCE
    is_number = re.fullmatch(r"\s*([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e-[0-9]+)?\s*", text[:100], re.IGNORECASE)
    if not is_number or (confidence := float(text[:100].replace(",", "."))) > 1:
        raise invalid("min_confidence", f"min_confidence is {clipped(text)!r}, but it must be a number from 0 to 1.")
    return confidence


def _parameters(context: RequestContext, parts: Parts) -> dict[str, Any]:
    """The URL is all that most clients let their users change, so clserve's own parameters go in its query."""
    pairs = context.query_pairs()
    sent = [value.decode(errors="replace") for name, value in parts if name == "min_confidence"]
    confidences = [text for name, text in pairs if name == "min_confidence"] + sent
    params = parameters_of(pair for pair in pairs if pair[0] != "min_confidence")
    return {"score_threshold": _confidence(confidences[0] if confidences else "")} | params


def _prediction(found: Mapping[str, Any], image: Mapping[str, int]) -> dict[str, Any]:
    edges = zip(("x_min", "y_min", "x_max", "y_max"), found["box"], (image["width"], image["height"]) * 2, strict=True)
    # In this order, `max` makes NaN 0.
    box = {name: round(min(max(0, edge), side)) for name, edge, side in edges}
    return {"label": found["label"], "confidence": found["score"], **box}


class _Routes:
    def __init__(self, state: ServerState, access: Access, handlers: HandlerTable) -> None:
        self._state, self._access, self._handlers = state, access, handlers
        self._catalogue = state.service.catalogue
        self._arriving = 0
        self._faults = ThrottledLog("DeepStack")
        self._uses_gpu = any(engine.device.kind == "gpu" for engine in state.service.engines)

    @asynccontextmanager
    async def _form(self, context: RequestContext) -> AsyncIterator[Parts]:
        """Refuses one without a key. It is admitted only as the block ends, so that a load there holds up no others."""
        settings, kind = self._state.settings, context.headers.get(b"content-type", b"")
        chunks = Chunks(context, settings, limit=(min(_MAX_FORM_BYTES, settings.max_binary_bytes), "these routes"))
        pieces, size = [], 0
        try:
            async for piece in chunks.outside_the_budget():
                pieces.append(piece)
                size, self._arriving = size + len(piece), self._arriving + len(piece)
                if self._arriving > _MAX_ARRIVING_BYTES:
                    raise ServiceError(Code.OVERLOADED, "Too many forms are arriving at once; try again.")
            parts = await asyncio.to_thread(parts_of, kind, pieces) if is_form(kind) else fields_of(pieces)
            self._access.check_form(context, dict(parts).get("api_key", b""))
            yield parts
            await context.hold(size)
        finally:
            self._arriving -= size

    async def _detectors(self, passes_over_failures: bool) -> list[str]:
        """A model that has never been loaded must be, once, to tell what it is."""
        entries = self._catalogue.models.entries
        for entry in entries.values():
            if entry.finds_boxes is None:
                try:
                    async with self._state.models.using(entry) as model:
                        entry.finds_boxes = await asyncio.to_thread(lambda: model.finds_boxes)
                except ServiceError:
                    if not passes_over_failures:
                        raise
        return [name for name, entry in entries.items() if entry.finds_boxes]

    async def _default_model(self) -> str:
        if name := self._state.settings.default_model:
            return name
        # One that cannot be loaded may be the detector that is meant.
        if len(names := await self._detectors(False) or list(self._catalogue.models.entries)) == 1:
            return names[0]
        if not names:
            raise ServiceError(Code.NOT_FOUND, "The server has no model. Start it with --models.")
        listed = clipped(", ".join(names), 200)
        raise invalid(None, f"The server has several models ({listed}). Choose one with --default-model.")

    async def _detect(self, request: Request, file: str | None) -> Response:
        context = context_of(request.scope)
        try:
            async with self._form(context) as parts:
                name = self._catalogue.name_of(file or await self._default_model())
                with self._state.models.lease() as lease:
                    model = await lease.model(name)
                    # Whatever is wrong with its chain is for the prediction to say.
                    with suppress(ServiceError):
                        await lease.links(model, parameters_of(context.query_pairs()))
            self._catalogue.models.find(name)
        except ServiceError as error:
            self._state.metrics.count("unknown", error.status)
            self._faults.log(error.code, error.message)
            raise
        handler = self._handlers.by_path[f"/v1/models/{name}/predict"]

        async def run(context: RequestContext) -> Response:
            assert isinstance(handler, PredictionHandler)
            try:
                params = _parameters(context, parts)
                reply = await handler.predict_file(context, file_in(parts, FIELD), params)
                if not TASKS[reply["task"]].finds_boxes:
                    raise invalid(None, f"The model {name!r} is a classifier, and these routes need boxes.")
            except ServiceError as error:
                self._faults.log(error.code, error.message)
                raise
            if reply["predictions"] and all(each["label"] == str(each["class"]) for each in reply["predictions"]):
                advice = "Camera software looks for names, such as person. Give `labels` in its description."
                self._faults.log("labels", f"The labels of the model {name!r} are numbers. {advice}")
            found = reply["predictions"][: None if "max_detections" in params else _MOST_PREDICTIONS]
            predictions = [_prediction(each, reply["image"]) for each in found]
            content = self._reply(predictions, reply["timing"]["kernel_ms"], context.arrived)
            return json_reply(content | {"command": "custom" if file else "detect"}, headers=timing_header(reply))

        return await handler.answer(context, run)

    def _reply(self, predictions: list[dict[str, Any]], kernel_ms: float, arrived: float) -> dict[str, Any]:
        labels, ms = dict.fromkeys(each["label"] for each in predictions), round(elapsed_ms(arrived))
        return {
            "success": True,
            "predictions": predictions,
            "count": len(predictions),
            "message": f"Found {', '.join(labels)}" if labels else "No objects found",
            **dict.fromkeys(("duration", "processMs", "analysisRoundTripMs"), ms),
            "inferenceMs": round(kernel_ms),
            "executionProvider": "GPU" if self._uses_gpu else "CPU",
            "canUseGPU": self._uses_gpu,
            **_MODULE,
        }

    async def detection(self, request: Request) -> Response:
        """With the model of `--default-model`, or the only detector."""
        return await self._detect(request, None)

    async def custom_model(self, name: str, request: Request) -> Response:
        return await self._detect(request, name)

    async def list_models(self, request: Request) -> Response:
        """Those that find boxes."""
        async with self._form(context_of(request.scope)):
            names = await self._detectors(True)
        return json_reply({"success": True, "models": names, **_MODULE})

    async def status(self) -> Response:
        self._state.service.require_live()
        major, minor, patch = map(int, re.findall("[0-9]+", __version__)[:3])
        version = {"major": major, "minor": minor, "patch": patch}
        return json_reply({"success": True, "message": __version__, "version": version, "updateAvailable": False})


def add_deepstack_routes(app: FastAPI, state: ServerState, access: Access, handlers: HandlerTable) -> None:
    settings, catalogue = state.settings, state.service.catalogue
    name, may_come_later = settings.default_model, settings.expects_changes
    if name and catalogue.name_of(name) not in catalogue.models.entries and not may_come_later:
        unknown = unknown_name("model", name, catalogue.models.entries)
        raise SetupError(f"--default-model must be one of --models. {unknown}")
    routes, router = _Routes(state, access, handlers), APIRouter(tags=["DeepStack and CodeProject.AI"])
    router.add_api_route("/v1/vision/detection", routes.detection, methods=["POST"], openapi_extra=_PHOTOGRAPH)
    router.add_api_route("/v1/vision/custom/list", routes.list_models, methods=["POST"])
    router.add_api_route("/v1/vision/custom/{name}", routes.custom_model, methods=["POST"], openapi_extra=_PHOTOGRAPH)
    for path in DEEPSTACK_STATUS:
        router.add_api_route(path, routes.status, include_in_schema=path == DEEPSTACK_STATUS[0])
    app.include_router(router)
