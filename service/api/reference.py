"""The OpenAPI document: in full for those who may use the server, and without users' names for the rest."""

from functools import cached_property
from urllib.parse import quote

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..engine.catalogue import Catalogue
from ..engine.entries import Entry, Section, object_schema
from ..engine.parser import RunRequest
from ..graph.format import MAX_NODES
from ..wire.inference import InferRequest
from .access import REFERENCE, Access
from .prediction_fields import PREDICT, fields_of_model
from .replies import json_reply
from .request_context import context_of
from .schemas import Json, request_body


class Reference:
    def __init__(self, app: FastAPI, catalogue: Catalogue, access: Access) -> None:
        """It takes the place of FastAPI's own route, which gives everyone the same."""
        self._app, self._catalogue, self._access = app, catalogue, access
        self._version: int | None = None
        routes = app.router.routes
        routes[:] = [each for each in routes if not (isinstance(each, Route) and each.path == REFERENCE)]
        app.add_api_route(REFERENCE, self._answer, methods=["GET", "HEAD"], include_in_schema=False)

    async def _answer(self, request: Request) -> Response:
        return json_reply(self.document_for(request), headers={"Cache-Control": "no-store"})

    def document_for(self, request: Request) -> Json:
        return self._full() if self._access.is_trusted(context_of(request.scope)) else self._open

    @cached_property
    def _open(self) -> Json:
        """It has no shipped pipeline either, since a user's own may hide one."""
        _, schemas = models_json_schema(
            [(RunRequest, "validation"), (InferRequest, "validation")], ref_template="#/components/schemas/{model}"
        )
        document = self._app.openapi()
        document["components"]["schemas"].update(schemas["$defs"])
        if self._access.has_keys:
            document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"key": []}]
        document["paths"] |= _run_paths(document, self._catalogue.primitives)
        return document

    def _full(self) -> Json:
        """`HandlerTable` clears the app's copy when a pipeline changes."""
        app, catalogue, document = self._app, self._catalogue, self._open
        if app.openapi_schema is None or self._version != catalogue.version:
            version = catalogue.version
            paths = document["paths"] | _run_paths(document, catalogue.pipelines)
            paths |= _prediction_paths(document, catalogue.models) | _run_paths(document, catalogue.models)
            app.openapi_schema, self._version = document | {"paths": paths}, version
        return app.openapi_schema


def _run_paths(document: Json, section: Section[Entry]) -> Json:
    run, fields = document["paths"]["/v1/run"]["post"], document["components"]["schemas"]["RunRequest"]["properties"]
    return {
        f"/v1/{section.kind}s/{quote(name)}": {"post": run | _operation_of(section.kind, entry.description, fields)}
        for name, entry in section.entries.items()
    }


def _prediction_paths(document: Json, models: Section[Entry]) -> Json:
    """Only a model that has been loaded is known to have a task."""
    general, paths = document["paths"][PREDICT]["post"], {}
    for name, entry in models.entries.items():
        if (predict := entry.description.get("predict") or {}).get("task"):
            own = {
                "operationId": f"predict_{name}",
                "summary": f"Its task is {predict['task']}.",
                "description": "A field that is left empty has the model's default.",
                "parameters": fields_of_model(predict.get("text", {}).get("params", {}) | predict["params"]),
            }
            paths[PREDICT.format(name=quote(name))] = {"post": general | own}
    return paths


def _operation_of(kind: str, entry: Json, run_fields: Json) -> Json:
    """How it differs from that of /v1/run: it has its own inputs and parameters in place of any."""
    tensor = run_fields["inputs"]["additionalProperties"]
    inputs = object_schema({port["name"]: _input(port, tensor) for port in entry["inputs"]})
    inputs["required"] = [port["name"] for port in entry["inputs"] if port["required"]]
    schema = object_schema({"inputs": inputs, "params": entry["params"], "options": run_fields["options"]})
    schema["required"] = ["inputs"] if inputs["required"] else []
    example = {"example": entry["example"]} if entry.get("example") else {}
    return {
        "operationId": entry["name"] if kind == "primitive" else f"{kind}_{entry['name']}",
        "summary": entry.get("summary", "On raw tensors."),
        "tags": [f"{kind}s"],
        **request_body({"application/json": {"schema": schema, **example}}),
    }


def _input(port: Json, tensor: Json) -> Json:
    schema = {"type": "array", "items": tensor, "minItems": 1, "maxItems": MAX_NODES} if port["variadic"] else tensor
    return schema | {"description": f"{port['description']} A bare list is `{port['bare_dtype']}`.".lstrip()}
