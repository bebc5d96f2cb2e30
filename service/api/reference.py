"""What FastAPI cannot know of the OpenAPI document, since the tensor routes read their own bodies."""

from copy import deepcopy
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from ..engine.catalogue import Catalogue
from ..engine.parser import RunRequest
from ..kernels import PRIMITIVES
from ..kernels.primitive import Input
from ..wire.inference import InferRequest
from .request_schemas import input_description, request_model


def complete_reference(app: FastAPI, catalogue: Catalogue, has_keys: bool) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        if app.openapi_schema is None:
            models: list[type[BaseModel]] = [*map(request_model, PRIMITIVES.values()), RunRequest, InferRequest]
            _, schemas = models_json_schema(
                [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
            )
            document = generate()
            document["components"]["schemas"].update(schemas["$defs"])
            if has_keys:
                document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
                document["security"] = [{"key": []}]
            run, body = document["paths"]["/v1/run"]["post"], schemas["$defs"]["RunRequest"]
            for kind, entries, _ in (catalogue.pipelines, catalogue.models):
                for name, entry in entries.items():
                    document["paths"][f"/v1/{kind}s/{quote(name)}"] = {
                        "post": _operation_of(kind, entry.description, run, body)
                    }
        return generate()

    app.openapi = openapi  # type: ignore[method-assign]


def _operation_of(
    kind: str, entry: dict[str, Any], run_operation: dict[str, Any], run_schema: dict[str, Any]
) -> dict[str, Any]:
    """A pipeline's or a model's operation is that of /v1/run, with its own inputs and parameters in place of any."""
    tensor, ports = (
        run_schema["properties"]["inputs"]["additionalProperties"],
        [Input(**each) for each in entry["inputs"]],
    )
    inputs = {
        "type": "object",
        "properties": {port.name: tensor | {"description": input_description(port)} for port in ports},
        "required": [port.name for port in ports if port.required],
        "additionalProperties": False,
    }
    properties = {"inputs": inputs, "params": entry["params"], "options": run_schema["properties"]["options"]}
    content = {"schema": {"type": "object", "properties": properties, "additionalProperties": False}}
    operation = deepcopy(run_operation)
    operation.update(
        operationId=f"{kind}_{entry['name']}", summary=entry.get("summary", "On raw tensors."), tags=[f"{kind}s"]
    )
    example = {"example": entry["example"]} if entry.get("example") else {}
    operation["requestBody"]["content"]["application/json"] = content | example
    return operation
