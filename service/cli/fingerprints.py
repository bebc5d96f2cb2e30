"""What a run's results depend on, in a form that a later run can compare with its own."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..models.description import SUFFIXES

_DIGITS = 16


def fingerprint(value: object) -> str:
    # Unlike orjson, it takes the names that are not UTF-8.
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_DIGITS]


def of_content(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]
    return None


def of_input(path: Path) -> str | None:
    """By its size and its time, since reading every input would take as long as a fast device does."""
    with suppress(OSError, ValueError):
        return f"{(status := path.stat()).st_size}:{status.st_mtime_ns}"
    return None


def of_model(described: Mapping[str, Any], file: Path | None) -> str:
    """Its name will not do, since every training run calls its weights best.onnx. A server's model has no `file`."""
    stated = {key: value for key, value in (described.get("predict") or {}).items() if key != "evidence"}
    files = [file, *map(file.with_suffix, SUFFIXES), Path(f"{file}.data"), Path(f"{file}_data")] if file else []
    return fingerprint([stated, described.get("precision"), [of_content(each) for each in files]])
