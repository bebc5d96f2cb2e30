"""What FastAPI cannot know of the OpenAPI document, since the tensor routes read their own bodies."""

from typing import Any
from urllib.parse import quote

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from ..engine.catalogue import Catalogue
from ..engine.entries import object_schema
from ..engine.parser import RunRequest
from ..graph.format import MAX_NODES
from ..wire.inference import InferRequest
from .schemas import request_body

Json = dict[str, Any]


def complete_reference(app: FastAPI, catalogue: Catalogue, has_keys: bool) -> None:
    generate = app.openapi

    def openapi() -> Json:
        if app.openapi_schema is None:
            _, schemas = models_json_schema(
                [(RunRequest, "validation"), (InferRequest, "validation")], ref_template="#/components/schemas/{model}"
            )
            document = generate()
            document["components"]["schemas"].update(schemas["$defs"])
            if has_keys:
                document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
                document["security"] = [{"key": []}]
            run, fields = document["paths"]["/v1/run"]["post"], schemas["$defs"]["RunRequest"]["properties"]
            for kind, entries, _ in (catalogue.primitives, catalogue.pipelines, catalogue.models):
                for name, entry in entries.items():
                    operation = run | _operation_of(kind, entry.description, fields)
                    document["paths"][f"/v1/{kind}s/{quote(name)}"] = {"post": operation}
        return generate()

    app.openapi = openapi  # type: ignore[method-assign]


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
