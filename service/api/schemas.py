"""What FastAPI cannot know of the OpenAPI document, since the routes read and write their own bodies."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from ..errors import Code
from ..tasks import TASKS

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
