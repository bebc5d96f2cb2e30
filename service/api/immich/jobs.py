"""What a request's `entries` ask for, as parameters of our own predictions, and each answer in Immich's form."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from ...errors import Code, ServiceError, clipped
from ...models.description import Then
from .languages import nllb_code
from .names import CLIP, DETECTION, FACES, RECOGNITION, TEXTUAL, ModelName

# Of faces, or of lines of text. A photograph with more faces is refused, so that none is lost unseen.
_MAX_CROPS = 1000
_LEAST_OCR_SIDE = 32

Reply = Mapping[str, Any]


class MalformedError(ServiceError):
    def __init__(self, cause: str) -> None:
        super().__init__(Code.INVALID, f"entries is not valid: {clipped(cause, 200)}.", "entries")


class _Options(BaseModel):
    """Those that it does not know are passed over, as in Immich."""

    model_config = ConfigDict(defer_build=True)

    min_score: Annotated[float, Field(ge=0, le=1)] | None = Field(None, alias="minScore")
    max_resolution: Annotated[int, Field(ge=1, le=2**14)] = Field(736, alias="maxResolution")
    language: str | None = None

    def least_score(self, usual: float) -> float:
        return usual if self.min_score is None else self.min_score


class _Entry(BaseModel):
    model_config = ConfigDict(defer_build=True)

    name: str = Field(alias="modelName")
    options: _Options = Field(default_factory=lambda: _Options.model_validate({}))


_ENTRIES = TypeAdapter(dict[str, dict[str, _Entry]], config=ConfigDict(defer_build=True))


class Job(NamedTuple):
    model: ModelName
    params: Mapping[str, Any]
    # From our reply to what Immich's has under the task's name.
    answer: Callable[[Reply], object]
    # The model that runs on each thing found.
    then: tuple[ModelName, Then] | None = None
    # A photograph with a shorter side has no predictions.
    least_side: int = 0

    @property
    def models(self) -> list[ModelName]:
        return [self.model, self.then[0]] if self.then else [self.model]


def _embedding(found: Reply) -> str:
    """Immich hands the text to its database as it is."""
    return orjson.dumps(np.asarray(found["embedding"], np.float32), option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _faces(reply: Reply) -> object:
    return [
        {
            "boundingBox": dict(zip(("x1", "y1", "x2", "y2"), np.rint(face["box"]).tolist(), strict=True)),
            "embedding": _embedding(face),
            "score": face["score"],
        }
        for face in reply["predictions"]
        # Keypoints that coincide align no face.
        if "embedding" in face
    ]


def _lines(least_score: float, reply: Reply) -> object:
    lines = [each for each in reply["predictions"] if each.get("text_score", 0) > least_score]
    corners = np.reshape([each["corners"] for each in lines], (-1, 2))
    return {
        "box": (corners / (reply["image"]["width"], reply["image"]["height"])).ravel().tolist(),
        "text": [each["text"] for each in lines],
        "boxScore": [each["score"] for each in lines],
        "textScore": [each["text_score"] for each in lines],
    }


def _clip_job(model: ModelName, options: _Options) -> Job:
    if model.type == TEXTUAL and model.name.startswith("nllb") and options.language:
        return Job(model, {"prefix": nllb_code(options.language)}, _embedding)
    return Job(model, {}, _embedding)


def _chain_job(task: str, models: Mapping[str, ModelName], entries: Mapping[str, _Entry]) -> Job:
    if lacking := {DETECTION, RECOGNITION} - models.keys():
        raise ServiceError(Code.UNREADABLE, f"The task {task} needs a model for {lacking.pop()} too.", "entries", 400)
    finder, reader, options = models[DETECTION], models[RECOGNITION], entries[DETECTION].options
    if task == FACES:
        # InsightFace keeps a score that equals its threshold, and our heads do not.
        threshold = float(np.nextafter(np.float32(options.least_score(0.7)), np.float32(-1)))
        params = {"score_threshold": threshold, "max_detections": _MAX_CROPS + 1}
        return Job(finder, params, _faces, (reader, Then(model=str(reader), crop="face", max_crops=_MAX_CROPS)))
    params = {"score_threshold": options.least_score(0.5), "max_shorter_side": options.max_resolution}
    then = Then(model=str(reader), warp="pillow_bicubic", max_crops=_MAX_CROPS)
    answer = partial(_lines, entries[RECOGNITION].options.least_score(0.9))
    return Job(finder, params, answer, (reader, then), _LEAST_OCR_SIDE)


def jobs_of(text: bytes) -> list[Job]:
    try:
        tasks = _ENTRIES.validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        raise MalformedError(" ".join([".".join(map(str, fault["loc"])), fault["msg"].lower()]).strip()) from None
    jobs = []
    for task, entries in tasks.items():
        models = {kind: ModelName.of(task, entry.name, kind) for kind, entry in entries.items()}
        if task == CLIP:
            jobs += [_clip_job(model, entries[kind].options) for kind, model in models.items()]
        elif models:
            jobs.append(_chain_job(task, models, entries))
    return jobs
