"""What FastAPI cannot know of the OpenAPI document, since the routes read and write their own bodies."""

from typing import Any, Literal
from urllib.parse import quote

from fastapi import FastAPI
from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from ..engine.catalogue import Catalogue
from ..engine.entries import object_schema
from ..engine.parser import RunRequest
from ..errors import Code
from ..graph.format import MAX_NODES
from ..tasks import TASKS
from ..wire.inference import InferRequest

Json = dict[str, Any]


class Output(BaseModel):
    dtype: str
    shape: list[int]
    data: list[float | bool | str] | None = Field(None, description="Flat. Non-finite values are strings.")
    offset: int | None = Field(None, description="In a binary reply, counted from the JSON's end.")
    bytes: int | None = None
    ref: str | None = Field(None, description="The name under which it stays on the device.")


class KernelRun(BaseModel):
    node: str
    variant: str
    cache: Literal["hit", "miss"]
    ms: float
    operations: int | None = Field(
        None, description="For a network's launch, roughly how many multiplications and additions."
    )
    bytes: int | None = Field(None, description="For a network's launch, roughly how many bytes it reads and writes.")


class Timing(BaseModel):
    decode_ms: float
    queue_ms: float
    compile_ms: float
    upload_ms: float
    kernel_ms: float
    download_ms: float
    total_ms: float


class _Report(BaseModel):
    device: str
    timing: Timing
    truncated: list[str] | None = Field(
        None, description="The nodes that found more than `max_candidates`, if any did."
    )
    limited: list[str] | None = Field(None, description="The nodes that found more than `max_detections`, if any did.")
    batch: int | None = Field(None, description="The size of the batch, if it ran in one with other requests.")


class Reply(_Report):
    outputs: dict[str, Output]
    kernels: list[KernelRun] = Field(
        description="One entry for each launch, or network. A diagnostic, which may change."
    )
    selection: list[dict[str, Any]] | None = Field(None, description="With `explain`. A diagnostic, which may change.")
    plan: dict[str, Any] | None = Field(None, description="With `explain`. A diagnostic, which may change.")


class Prediction(BaseModel):
    label: str
    number: int = Field(alias="class")
    score: float
    box: list[float] | None = Field(None, description="x1, y1, x2, y2, in the upright image's pixels.")
    mask: dict[str, Any] | None = Field(None, description="For `segment`: COCO's run lengths, `size` and `counts`.")
    keypoints: list[list[float]] | None = Field(None, description="For `pose`: rows of x, y and score.")
    corners: list[list[float]] | None = Field(None, description="For `obb`: four points.")
    embedding: list[float] | None = Field(None, description="From a chain's second model.")
    text: str | None = Field(None, description="From a chain's second model.")
    text_score: float | None = None
    predictions: "list[Prediction] | None" = Field(None, description="From a chain's second model.")


class ImageSize(BaseModel):
    height: int
    width: int


class PredictionReply(_Report):
    model: str
    task: str = Field(json_schema_extra={"enum": list(TASKS)})
    image: ImageSize | None = Field(description="Null for a text.")
    predictions: list[Prediction] | None = Field(None, description="The best first.")
    embedding: list[float] | None = Field(None, description="For `embed`.")
    text: str | None = Field(None, description="For `read_text`.")
    score: float | None = Field(None, description="For `read_text`.")
    picture: str | None = Field(None, description="For `depth`, `matte` and `image`: a PNG in base 64.")
    range: list[float] | None = Field(None, description="For `depth`: what the levels 0 and 65535 stand for.")


class ErrorReply(BaseModel):
    error: str = Field(description="One sentence with the value and the rule.")
    code: Code
    field: str | None = Field(None, description="The field at fault, where one is.")


ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": ErrorReply}, "5XX": {"model": ErrorReply}}
FILE = {"type": "string", "format": "binary"}
BARE_FILE = {"application/octet-stream": {"schema": FILE}}


def form_with(file: str, **fields: object) -> Json:
    schema = {"type": "object", "properties": {file: FILE, **fields}, "required": [file]}
    return {"multipart/form-data": {"schema": schema}}


def json_like(schema: str, example: object) -> Json:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{schema}"}, "example": example}}


def request_body(content: Json) -> Json:
    return {"requestBody": {"required": True, "content": content}}


def complete_reference(app: FastAPI, catalogue: Catalogue, has_keys: bool) -> None:
    generate, version = app.openapi, catalogue.version

    def openapi() -> Json:
        nonlocal version
        if app.openapi_schema is None or version != catalogue.version:
            app.openapi_schema, version = None, catalogue.version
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
