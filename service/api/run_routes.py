"""The routes that run primitives, pipelines and models, and their catalogues."""

import asyncio
from collections.abc import Callable

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from ..engine.entries import Entry, Section
from ..errors import invalid
from .handler_table import HandlerTable
from .metrics import Metrics
from .prediction_fields import PREDICT, usual_fields
from .replies import json_reply
from .schemas import BARE_FILE, ERRORS, PredictionReply, Reply, form_with, json_like, request_body
from .server_state import ServerState
from .uploads import described

_TEXT_FORM = {
    "application/x-www-form-urlencoded": {
        "schema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    }
}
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


def add_run_routes(app: FastAPI, state: ServerState, handlers: HandlerTable) -> None:
    catalogue = state.service.catalogue

    # The reference lists routes in the order in which they are added.
    @app.post(
        PREDICT,
        tags=["predict"],
        operation_id="predict",
        summary="Finds what is in a photograph",
        responses={200: {"model": PredictionReply}, **ERRORS},
        openapi_extra={"parameters": usual_fields(), **request_body(form_with("image") | BARE_FILE | _TEXT_FORM)},
    )
    async def predict(name: str, request: Request) -> Response:
        """These are the usual parameters. A loaded model's own route, below, has all of its own, with their defaults.

        On a server with API keys, those routes appear once you give a key under Authorize.
        """
        _require_known(state.metrics, catalogue.models, name)
        return await handlers.by_path[PREDICT.format(name=name)].endpoint(request)

    app.post(
        "/v1/run",
        tags=["pipelines"],
        operation_id="run",
        summary="Runs the pipeline in the request.",
        responses={200: {"model": Reply}, **ERRORS},
        openapi_extra=request_body(json_like("RunRequest", _RUN_EXAMPLE)),
    )(handlers.by_path["/v1/run"].endpoint)

    @app.get(
        "/v1/models/{name}",
        tags=["catalogue"],
        operation_id="describe_model",
        summary="Describe a model",
        responses=ERRORS,
    )
    async def describe_model(name: str, request: Request) -> Response:
        """With `?load=true`, a model that is not loaded is loaded first, so that all of it is known."""
        entry, load = catalogue.models.find(name), request.query_params.get("load", "false")
        if load not in ("true", "false"):
            raise invalid("load", "load must be true or false.")
        if load == "false":
            return json_reply(await asyncio.to_thread(lambda: entry.description))
        return json_reply(await described(state, entry))

    for section in (lambda: catalogue.primitives, lambda: catalogue.pipelines, lambda: catalogue.models):
        _add_catalogue(app, state.metrics, section, handlers)


def _require_known(metrics: Metrics, section: Section[Entry], name: str) -> None:
    if name not in section.entries:
        metrics.count("unknown", 404)
    section.find(name)


def _add_catalogue(
    app: FastAPI, metrics: Metrics, section: Callable[[], Section[Entry]], handlers: HandlerTable
) -> None:
    kind = section().kind

    @app.get(f"/v1/{kind}s", tags=["catalogue"], operation_id=f"list_{kind}s", summary=f"List the {kind}s")
    async def list_all() -> Response:
        """The inputs, outputs and parameters of each, and a request that works."""
        return json_reply({f"{kind}s": await asyncio.to_thread(section().descriptions)})

    path = f"/v1/{kind}s/{{name}}"

    async def describe(name: str) -> Response:
        return json_reply(await asyncio.to_thread(lambda: section().find(name).description))

    if kind != "model":
        summary = f"Describe a {kind}"
        app.get(path, tags=["catalogue"], operation_id=f"describe_{kind}", summary=summary, responses=ERRORS)(describe)

    # The reference has an operation for each name in place of this one.
    @app.post(path, include_in_schema=False)
    async def run(name: str, request: Request) -> Response:
        _require_known(metrics, section(), name)
        return await handlers.by_path[f"/v1/{kind}s/{name}"].endpoint(request)
