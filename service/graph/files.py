"""Users' files of JSON or YAML, and the pipelines among them."""

import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import orjson
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ..errors import ServiceError, SetupError, as_setup_error
from ..fields import validated
from ..wire.document import finite, without_repeats
from .format import PipelineDescription

SUFFIXES = (".json", ".yaml", ".yml")

_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(_STRING + r"|(?://|#)[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")


def _blanked(match: re.Match[str]) -> str:
    """Keeps the lines and columns, for errors to give."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def rounded_if_huge(digits: str) -> float:
    """transformers writes an integer of 31 digits where it means no limit."""
    return int(digits) if len(digits) < 20 else finite(digits)


def parse_document(content: bytes, is_json: bool, subject: str, parse_int: Callable[[str], float] = int) -> Any:
    """As JSON's types."""
    try:
        text = content.decode("utf-8-sig")
        if is_json:
            text = _LAST_COMMA.sub(_blanked, _COMMENT.sub(_blanked, text))
        else:
            # YAML 1.2, since 1.1 reads the slice 8:16 as a number in base 60.
            text = _bounded_json(YAML(typ="safe", pure=True).load(text), 2**23 + 16 * len(text))
        # The catalogue must be able to give it back as it is, in strict JSON.
        description = json.loads(
            text, object_pairs_hook=without_repeats, parse_constant=str, parse_float=finite, parse_int=parse_int
        )
        orjson.dumps(description)
        return description
    except UnicodeError:
        if content.startswith(b"\x08"):
            raise SetupError(
                f"{subject} is an ONNX model, and not text. Name it .onnx, and give it with --models."
            ) from None
        raise SetupError(f"{subject} is not in UTF-8; save it in that encoding.") from None
    except (ValueError, TypeError, LookupError, AssertionError, RecursionError, YAMLError, ServiceError) as error:
        raise SetupError(f"{subject} cannot be read: {error}") from None


def _bounded_json(value: object, limit: int) -> str:
    """YAML's aliases can repeat a value billions of times."""
    pieces, length = [], 0
    for piece in json.JSONEncoder(default=str).iterencode(value):
        pieces.append(piece)
        if (length := length + len(piece)) > limit:
            raise ValueError("its aliases make it too large")
    return "".join(pieces)


def read_document(path: Path, kind: str, parse_int: Callable[[str], float] = int) -> Any:
    try:
        return parse_document(path.read_bytes(), path.suffix.lower() == ".json", f"The {kind} {path}", parse_int)
    except OSError as error:
        raise SetupError(f"The {kind} {path} cannot be read: {error}") from None


def read_pipeline(path: Path) -> PipelineDescription:
    with blaming(path):
        return validated(PipelineDescription, read_document(path, "pipeline file"), "pipeline")


def blaming(path: Path) -> AbstractContextManager[None]:
    return as_setup_error(f"The pipeline file {path} is not valid:")


def _has_nodes(path: Path) -> bool:
    return isinstance(document := read_document(path, "file"), dict) and "nodes" in document


def pipeline_files(folder: Path, has_others: bool = False) -> dict[str, Path]:
    """Hidden files are editors' locks, macOS's metadata and the like.

    In a folder that `has_others`, a file with no nodes is no pipeline.
    """
    if folder.suffix.lower() == ".onnx" and folder.is_file():
        raise SetupError(f"{folder} is a model, and not a folder of pipelines. Give it with --models.")
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and path.name[0] != ".")
    except OSError as error:
        raise SetupError(f"The pipelines' folder cannot be read: {error}") from None
    if not (paths or has_others) and any(folder.glob("*.onnx")):
        raise SetupError(f"{folder} has models, and no pipelines. Give it with --models.")
    named: dict[str, Path] = {}
    for path in filter(_has_nodes, paths) if has_others else paths:
        if not path.stem.isprintable():
            raise SetupError(f"The pipeline file {str(path)!r} needs a printable name.")
        if named.setdefault(path.stem, path) != path:
            raise SetupError(f"The pipeline files {named[path.stem]} and {path} have the same name.")
    return named
