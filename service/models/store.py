"""Uploaded models on disk. This layout is a released format.

    models/KEY.json     the format's version, the model's name, and which folder has its files
    files/FOLDER/       model.onnx, with its description, external data, labels and configuration files

An upload fills a new folder, and then one rename of its record makes that the model.
"""

import logging
import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from ..errors import Code, ServiceError, SetupError
from ..files import remove, write_atomically
from .configurations import ModelFile

logger = logging.getLogger("clserve")

FORMAT = 1
NETWORK = "model.onnx"


class _Version(BaseModel):
    format: int


class _Record(BaseModel):
    format: Literal[1] = 1
    name: str
    folder: str = Field(pattern="^[0-9a-f]+$")
    # The file's SHA-256, if Frigate sent it.
    frigate: str | None = Field(None, pattern="^[0-9a-f]{64}$")


class StoredModel(NamedTuple):
    file: ModelFile
    frigate_digest: bytes | None


def _sync(path: Path) -> None:
    """Windows cannot open a folder, and journals its changes anyway."""
    if os.name != "nt" or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def file_in(folder: Path, name: str) -> ModelFile:
    return ModelFile(folder / NETWORK, [folder], names={Path(NETWORK).stem: name}, is_upload=True)


class ModelStore:
    """For any thread. Its methods block. Nothing is made on disk until the first upload."""

    def __init__(self, root: Path) -> None:
        self.root, self._records, self._files = root, root / "models", root / "files"
        # A server that stops gives up its drafts, though another thread may be committing one.
        self._committing = threading.Lock()

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"The server's model store cannot be written: {error.strerror}"
            raise ServiceError(Code.STORE_FULL, f"{cause}. Its --model-store names that folder.") from None

    def _record_path(self, name: str) -> Path:
        """A name is a stranger's text, and a file system may ignore its case."""
        return self._records / f"{sha256(name.encode()).hexdigest()[:32]}.json"

    def _record_paths(self) -> list[Path]:
        """`glob` would take a folder that cannot be read for an empty one."""
        try:
            return sorted(each for each in self._records.iterdir() if each.suffix == ".json")
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _read(self) -> Iterator[_Record | None]:
        """None for one that is damaged or cannot be read."""
        try:
            paths = self._record_paths()
        except OSError as error:
            logger.error("The records of the uploaded models cannot be read: %s", error)
            yield None
            return
        for path in paths:
            try:
                if (version := _Version.model_validate_json(content := path.read_bytes()).format) > FORMAT:
                    raise SetupError(f"{path} has the format {version}, so it needs a later release of clserve.")
                yield _Record.model_validate_json(content)
            except FileNotFoundError:
                continue
            except (OSError, ValidationError):
                logger.error("The record %s of an uploaded model cannot be read.", path)
                yield None

    def models(self) -> list[StoredModel]:
        return [
            StoredModel(file_in(self._files / each.folder, each.name), bytes.fromhex(each.frigate or "") or None)
            for each in filter(None, self._read())
        ]

    def _lock(self, folder: Path) -> FileLock:
        """Held while a folder has no record yet. It ends with its process."""
        return FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A new folder, which is removed again unless it has been committed."""
        folder = self._files / secrets.token_hex(16)
        try:
            with ExitStack() as stack:
                with self.blamed():
                    self.root.mkdir(0o700, parents=True, exist_ok=True)
                    stack.enter_context(self._lock(folder))
                    folder.mkdir()
                yield folder
        finally:
            self.clean([folder])

    def flush(self, folder: Path) -> None:
        """The slow part of a commit."""
        with self.blamed():
            self._records.mkdir(exist_ok=True)
            for path in (*folder.rglob("*"), folder, self._files, self.root):
                _sync(path)

    def commit(self, name: str, folder: Path, frigate_digest: bytes | None) -> None:
        """Of a folder that has been flushed. The version before it stays until it is cleaned away."""
        record = _Record(name=name, folder=folder.name, frigate=frigate_digest.hex() if frigate_digest else None)
        with self.blamed(), self._committing:
            # It may have been given up.
            folder.stat()
            write_atomically(self._record_path(name), record.model_dump_json().encode())
            _sync(self._records)

    def delete(self, name: str) -> None:
        if (path := self._record_path(name)).exists():
            with self.blamed():
                path.unlink()
                _sync(self._records)

    def _is_named(self, folder: Path) -> bool:
        """Also by a record that is damaged. It raises if one cannot be read, which may be for a moment only."""
        for path in self._record_paths():
            with suppress(FileNotFoundError):
                if folder.name.encode() in path.read_bytes():
                    return True
        return False

    def clean(self, folders: list[Path] | None = None) -> None:
        """Removes those of the folders, or of all, that no record names and no upload is filling."""
        if folders is None:
            # A damaged record may be mended by hand, so nothing that it might name is removed.
            found = [] if None in (records := list(self._read())) else self._files.glob("[0-9a-f]" * 32)
            folders = list({*found} - {self._files / each.folder for each in records if each})
        for folder in folders:
            with suppress(Timeout, OSError):
                with self._lock(folder), self._committing:
                    if not self._is_named(folder):
                        remove(folder)
                remove(folder.with_suffix(".lock"))
