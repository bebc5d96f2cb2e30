"""A model's description, which says what its file does not. Users keep these, so later releases must read format 1."""

from codecs import BOM_UTF8
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ..errors import ServiceError, SetupError
from ..fields import Model, Precision, validated
from ..graph.files import parse_document, read_document

MAX_CLASSES = 2**20

Labels = dict[int, str]


def _numbered(given: object) -> object:
    """YAML reads a label such as 7 as a number."""
    pairs = enumerate(given) if isinstance(given, list) else given.items() if isinstance(given, dict) else None
    if pairs is None:
        raise ValueError("should be a list of names, or a map from class numbers to names")
    return {number: str(label) if isinstance(label, int | float) else label for number, label in pairs}


class Description(Model):
    format: Literal[1] = 1
    head: str | None = Field(None, description="A pipeline's name, or `classify`.")
    outputs: dict[str, str] | None = Field(None, description="The network's output for each of the head's inputs.")
    labels: Annotated[dict[Annotated[int, Field(ge=0, lt=MAX_CLASSES)], str], BeforeValidator(_numbered)] | None = None
    precision: Precision | None = None
    params: dict[str, Any] = Field({})


def read_labels(path: Path) -> list[str]:
    """One on each line, so that a label's line is its class."""
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").rstrip().splitlines()]
    except (OSError, UnicodeError) as error:
        raise SetupError(f"The labels in {path} cannot be read: {error}") from None


def read_description(model: Path) -> Description:
    """Of the model at this path, from beside it."""
    paths = [path for suffix in (".yaml", ".yml") if (path := model.with_suffix(suffix)).is_file()]
    if not paths:
        return Description()
    if len(paths) > 1:
        raise SetupError(f"{paths[0]} and {paths[1]} both describe one model.")
    fields = read_document(paths[0], "description") or {}
    if isinstance(fields, dict) and isinstance(labels := fields.get("labels"), str):
        fields["labels"] = read_labels(model.parent / Path(labels).expanduser())
    try:
        return validated(Description, fields)
    except ServiceError as error:
        raise SetupError(f"The description {paths[0]} is not valid: {error}") from None


def parse_description(content: bytes) -> Description:
    """Of an upload, in YAML or JSON. It can name no file."""
    fields = parse_document(content, content.removeprefix(BOM_UTF8).lstrip()[:2] == b'{"', "The description")
    return validated(Description, fields or {}, "description")
