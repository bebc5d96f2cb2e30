"""An upload's body, written to a folder as the files that a model has on disk."""

import asyncio
import os
from codecs import BOM_UTF8
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import orjson
from python_multipart import create_form_parser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File

from ..errors import Code, ServiceError, SetupError, clipped, invalid, unknown_name
from ..files import remove
from ..graph.files import parse_document
from ..graph.onnx.file import external_files
from ..models.configurations import CONFIGURATIONS, LABEL_FILES
from ..models.description import SUFFIXES
from ..models.embedders import TEXT_FILES
from ..models.store import NETWORK
from .forms import is_form

_MAX_DESCRIPTION_BYTES = 2**20
_MAX_PARTS = 4096
_WRITTEN_AT_ONCE = 2**20
_FIELDS = ("model", "description", "labels", "files")
_OWN_NAMES = {NETWORK, *(Path(NETWORK).with_suffix(each).name for each in SUFFIXES)}


class _Part(NamedTuple):
    field: str
    file_name: str
    path: Path


class _Form:
    """Its parts go to files as they arrive."""

    def __init__(self, content_type: bytes, folder: Path) -> None:
        self.parts: list[_Part] = []
        self._folder = folder
        on_disk = {"MAX_MEMORY_FILE_SIZE": 0, "UPLOAD_DIR": str(folder), "UPLOAD_DELETE_TMP": False}
        self._parser = create_form_parser(
            {"Content-Type": content_type}, self._add_field, self._add_file, config=on_disk
        )
        self.write, self.close = self._parser.write, self._parser.finalize

    def _add(self, field: bytes | None, file_name: bytes | None) -> Path:
        if len(self.parts) == _MAX_PARTS:
            raise ServiceError(Code.TOO_LARGE, f"The form has more than {_MAX_PARTS} fields.")
        names = ((each or b"").decode(errors="replace") for each in (field, file_name))
        self.parts.append(_Part(next(names), next(names), self._folder / str(len(self.parts))))
        return self.parts[-1].path

    def _add_field(self, field: Field) -> None:
        self._add(field.field_name, None).write_bytes(field.value or b"")

    def _add_file(self, file: File) -> None:
        with closing(file):
            (path := self._add(file.field_name, file.file_name)).touch()
        if file.actual_file_name:
            (self._folder / os.fsdecode(file.actual_file_name)).replace(path)


def _only(parts: list[_Part], field: str) -> _Part | None:
    if len(found := [each for each in parts if each.field == field]) > 1:
        raise invalid(field, f"The form may have only one {field}.")
    return found[0] if found else None


def _labels_file(part: _Part, network: Path) -> str | None:
    """Puts the description in its place. It can name no file but one that came with it."""
    if part.path.stat().st_size > _MAX_DESCRIPTION_BYTES:
        raise invalid("description", f"A description may have at most {_MAX_DESCRIPTION_BYTES} bytes.")
    is_json = (content := part.path.read_bytes()).removeprefix(BOM_UTF8).lstrip()[:2] == b'{"'
    try:
        fields = parse_document(content, is_json, "The description")
    except SetupError as error:
        raise invalid("description", clipped(str(error), 2000)) from None
    # A description on disk is YAML, which has no room for JSON's comments.
    network.with_suffix(SUFFIXES[0]).write_bytes(orjson.dumps(fields) if is_json else content)
    fields = fields if isinstance(fields, dict) else {}
    if fields.get("configuration") not in (None, "."):
        raise invalid("description.configuration", "An upload has no other folder, so send those files with it.")
    return fields["labels"] if isinstance(fields.get("labels"), str) else None


def _plain(name: str) -> str:
    path = PurePosixPath(name)
    is_inside = path.parts and not (
        path.is_absolute() or ".." in path.parts or name[0] == "~" or set(name) & {*"\\:\0"}
    )
    if not is_inside or len(name.encode(errors="replace")) > 255 or path.parts[0].lower() in _OWN_NAMES:
        raise invalid("model", f"An upload cannot have a file named {clipped(name)!r}.")
    return str(path)


def _arrange(parts: list[_Part], folder: Path) -> None:
    """Every further file must be one that the model reads, or a misspelt one would go unnoticed."""
    if (model := _only(parts, "model")) is None:
        names = clipped(", ".join(each.field for each in parts), 200) or "none"
        raise invalid("model", f"The form must have one file named model, and its fields are {names}.")
    network = model.path.replace(folder / NETWORK)
    description = _only(parts, "description")
    labels = _labels_file(description, network) if description else None
    others = [each for each in parts if each not in (model, description)]
    named = [*filter(None, [labels]), *(sorted(external_files(network)) if others else ())]
    usable = [*map(_plain, named), *CONFIGURATIONS, *TEXT_FILES]
    for part in others:
        given = (part.field, part.file_name, *(each for each in usable if PurePosixPath(each).name == part.file_name))
        name = (
            _plain(labels or LABEL_FILES[0])
            if part.field == "labels"
            else next((each for each in given if each in usable), None)
        )
        if name is None and part.file_name and part.field in ("file", "files"):
            cause = f"The model does not read {clipped(part.file_name)!r}"
            raise invalid("files", f"{cause}. It may have {clipped(', '.join(usable), 600)}.")
        if name is None:
            raise invalid(clipped(part.field), unknown_name("field", part.field, _FIELDS))
        if (path := folder / name).exists():
            raise invalid("files", f"The form has {clipped(name)!r} twice.")
        path.parent.mkdir(parents=True, exist_ok=True)
        part.path.replace(path)
    if labels and not (folder / _plain(labels)).is_file():
        raise invalid("description.labels", f"Send {clipped(labels)!r} with the model, or give a list of names.")


async def receive_files(content_type: bytes, chunks: AsyncIterator[bytes], folder: Path) -> None:
    """The body is the ONNX file, or a form."""
    (scratch := folder / ".parts").mkdir()
    try:
        target = _Form(content_type, scratch) if is_form(content_type) else (folder / NETWORK).open("wb")
        with closing(target):
            gathered = bytearray()
            async for chunk in chunks:
                gathered += chunk
                if len(gathered) >= _WRITTEN_AT_ONCE:
                    await asyncio.to_thread(target.write, bytes(gathered))
                    gathered.clear()
            await asyncio.to_thread(target.write, bytes(gathered))
    except (FormParserError, ValueError) as error:
        raise ServiceError(Code.UNREADABLE, f"The form cannot be read: {clipped(str(error), 200)}") from None
    if isinstance(target, _Form):
        await asyncio.to_thread(_arrange, target.parts, folder)
    remove(scratch)
    if not (folder / NETWORK).stat().st_size:
        raise invalid("model", "The body is empty, but it must be the model's file, or a form with that as model.")
