"""The routes that run primitives, pipelines and models, and their catalogues."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from ..engine.entries import Section
from ..engine.parser import RunRequest
from ..kernels import PRIMITIVES
from .handler_table import HandlerTable
from .metrics import Metrics
from .replies import json_reply
from .request_schemas import request_model
from .schemas import ERRORS, PredictionReply, Reply
from .server_state import ServerState

_RUN_EXAMPLE = {
    "pipeline": {
        "inputs": {"rows": {}},
        "nodes": [
            {"name": "odd", "primitive": "strided_slice", "inputs": {"data": "rows"}, "params": {"index": ":, 1::2"}},
            {"name": "columns", "primitive": "transpose", "inputs": {"data": "odd"}},
        ],
        "outputs": {"output": "columns"},
    },
    "inputs": {"rows": [[0, 1, 2, 3], [4, 5, 6, 7]]},
}
_FILE = {"type": "string", "format": "binary"}
_PHOTOGRAPH = {
    "multipart/form-data": {"schema": {"type": "object", "properties": {"image": _FILE}, "required": ["image"]}},
    "application/octet-stream": {"schema": _FILE},
}


def add_run_routes(app: FastAPI, state: ServerState, handlers: HandlerTable) -> None:
    def add(path: str, model: type, example: object, **operation: Any) -> None:
        content = {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}, "example": example}
        app.add_api_route(
            path,
            handlers.by_path[path].endpoint,
            methods=["POST"],
            responses={200: {"model": Reply}, **ERRORS},
            openapi_extra={"requestBody": {"required": True, "content": {"application/json": content}}},
            **operation,
        )

    for name, primitive in PRIMITIVES.items():
        operation = {"tags": ["primitives"], "operation_id": name, "summary": primitive.summary}
        add(f"/v1/primitives/{name}", request_model(primitive), primitive.example, **operation)
    operation = {"tags": ["pipelines"], "operation_id": "run", "summary": "Runs the pipeline in the request."}
    add("/v1/run", RunRequest, _RUN_EXAMPLE, **operation)
    # A file's name is no pattern for a router, so named pipelines have no route of their own.
    catalogue = state.service.catalogue
    for section in (lambda: catalogue.primitives, lambda: catalogue.pipelines, lambda: catalogue.models):
        _add_catalogue(app, state.metrics, section, handlers)

    @app.post(
        "/v1/models/{name}/predict",
        tags=["models"],
        operation_id="predict",
        summary="Finds what is in a photograph",
        responses={200: {"model": PredictionReply}, **ERRORS},
        openapi_extra={"requestBody": {"required": True, "content": _PHOTOGRAPH}},
    )
    async def predict(name: str, request: Request) -> Response:
        """Parameters go in the query. `GET /v1/models/{name}` lists a model's, with their defaults."""
        _require_known(state.metrics, catalogue.models, name)
        return await handlers.by_path[f"/v1/models/{name}/predict"].endpoint(request)


def _require_known(metrics: Metrics, section: Section, name: str) -> None:
    if name not in section.entries:
        metrics.count("unknown", 404)
    section.find(name)


def _add_catalogue(app: FastAPI, metrics: Metrics, section: Callable[[], Section], handlers: HandlerTable) -> None:
    kind = section().kind

    @app.get(f"/v1/{kind}s", tags=["catalogue"], operation_id=f"list_{kind}s", summary=f"List the {kind}s")
    async def list_all() -> Response:
        """The inputs, outputs and parameters of each, and a request that works."""
        return json_reply({f"{kind}s": await asyncio.to_thread(section().descriptions)})

    path = f"/v1/{kind}s/{{name}}"

    @app.get(path, tags=["catalogue"], operation_id=f"describe_{kind}", summary=f"Describe a {kind}", responses=ERRORS)
    async def describe(name: str) -> Response:
        return json_reply(await asyncio.to_thread(lambda: section().find(name).description))

    @app.post(path, include_in_schema=False)
    async def run(name: str, request: Request) -> Response:
        _require_known(metrics, section(), name)
        return await handlers.by_path[f"/v1/{kind}s/{name}"].endpoint(request)
