"""A model's description, which says what its file does not. Users keep these, so later releases must read format 1."""

from collections.abc import Mapping
from os.path import expanduser
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from ..errors import SetupError, as_setup_error, clipped, invalid, unknown_name
from ..fields import Model, Precision, validated
from ..graph.files import read_document
from ..kernels.detection.warps import LineMethod

MAX_CLASSES = 2**20
SUFFIXES = (".yaml", ".yml")

Labels = dict[int, str]


def _numbered(given: object) -> object:
    """YAML reads a label such as 7 as a number."""
    pairs = enumerate(given) if isinstance(given, list) else given.items() if isinstance(given, dict) else None
    if pairs is None:
        raise ValueError("should be a list of names, or a map from class numbers to names")
    return {number: str(label) if isinstance(label, int | float) else label for number, label in pairs}


def _listed(given: object) -> object:
    return given if isinstance(given, list) else [given]


Classes = Annotated[list[Any], BeforeValidator(_listed), Field(max_length=4096)]


class Then(Model):
    model: Annotated[str, Field(min_length=1, max_length=256)] = Field(description="A name, or a file beside this one.")
    classes: Classes | None = Field(None, description="The only ones that it runs on.")
    margin: Annotated[float, Field(ge=0, le=2)] = Field(0, description="Added on each side, as a share of the box.")
    crop: Literal["box", "corners", "face"] | None = None
    warp: LineMethod = "opencv_cubic"
    max_crops: Annotated[int, Field(ge=1, le=4096)] | None = None
    params: dict[str, Any] = Field({}, description="For that model, as a request's are for this one.")

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_name(cls, given: object) -> object:
        return {"model": given} if isinstance(given, str) else given

    @property
    def name(self) -> str:
        return self.model[:-5] if self.model.lower().endswith(".onnx") else self.model


class Description(Model):
    format: Literal[1] = 1
    task: str | None = Field(None, description="What the network is for, where nothing else says.")
    head: str | None = Field(None, description="A pipeline's name, or `classify`.")
    outputs: dict[str, str] | None = Field(None, description="The network's output for each of the head's inputs.")
    labels: Annotated[dict[Annotated[int, Field(ge=0, lt=MAX_CLASSES)], str], BeforeValidator(_numbered)] | None = None
    precision: Precision | None = None
    configuration: str | None = Field(None, description="The folder of its configuration files, from the model's own.")
    params: dict[str, Any] = Field({})
    then: Then | None = Field(None, description="Another model, which runs on each prediction.")


class ClassNumbers:
    def __init__(self, labels: Labels, count: int) -> None:
        self._labels, self._count = labels, count
        self._numbers: dict[str, list[int]] = {}
        for number, label in labels.items():
            self._numbers.setdefault(label.strip().casefold(), []).append(number)

    def of(self, given: object, field: str) -> list[int]:
        """A label, a class number, or text with several of either between commas."""
        if isinstance(given, str):
            if found := self._numbers.get(given.strip().casefold()):
                return found
            if "," in given:
                return [number for part in given.split(",") if part.strip() for number in self.of(part, field)]
            if not (given.strip().isdecimal() and len(given) < 12):
                raise invalid(field, unknown_name("label", given, self._labels.values()))
            given = int(given)
        if type(given) is not int or not 0 <= given < self._count:
            rule = f"which is no label, nor a class from 0 to {self._count - 1}"
            raise invalid(field, f"{field} has {clipped(repr(given))}, {rule}.")
        return [given]


def reads_text(fields: Mapping[str, Any]) -> bool:
    """Of a description or a request, before it is checked."""
    return "read_text" in (fields.get("task"), fields.get("head"))


def read_labels(path: Path, are_characters: bool = False) -> list[str]:
    """One on each line, so that a label's line is its class. A text reader's may be spaces, even on the last line."""
    try:
        text = path.read_text(encoding="utf-8-sig").rstrip("\n" if are_characters else None)
        return [line.strip(" \t") for line in text.splitlines()]
    except (OSError, UnicodeError) as error:
        raise SetupError(f"The labels in {path} cannot be read: {error}") from None


def description_fields(model: Path) -> Any:
    """Of the model at this path, from beside it, as they are written."""
    paths = [path for suffix in SUFFIXES if (path := model.with_suffix(suffix)).is_file()]
    if len(paths) > 1:
        raise SetupError(f"{paths[0]} and {paths[1]} both describe one model.")
    return (paths and read_document(paths[0], "description")) or {}


def read_description(model: Path) -> Description:
    fields = description_fields(model)
    if isinstance(fields, dict) and isinstance(labels := fields.get("labels"), str):
        fields["labels"] = read_labels(model.parent / expanduser(labels), reads_text(fields))
    with as_setup_error(f"The description of {model} is not valid:"):
        return validated(Description, fields)
