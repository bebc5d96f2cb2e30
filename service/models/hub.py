"""Fetching a model from Hugging Face, with every file that goes with it."""

import posixpath
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from time import sleep
from typing import TypeVar
from urllib.parse import unquote

from ..errors import SetupError, clipped
from ..files import write_atomically
from ..graph.onnx.file import external_files, require_onnx_suffix
from .configurations import CONFIGURATIONS, ModelFile, are_one_model
from .description import SUFFIXES, description_fields
from .embedders import TEXT_FILES
from .tokenising import TOKENIZER_FILE

Value = TypeVar("Value")

HUB = "hf://"
# As the hub's own library reads it. Any other revision with a slash has that as %2F.
_ADDRESS = re.compile(r"([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?/([^/]+(?:/[^/]+)*)")
_PAUSES_IN_SECONDS = (1, 2, 4, 8)


def _status_of(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def cause_of(error: Exception) -> str:
    """The library's own message blames the connection, whatever the hub answered."""
    status = _status_of(error.__cause__ or error)
    return f"the hub answered {status}. " * bool(status and not _status_of(error)) + clipped(str(error), 300)


def _patiently(ask: Callable[[], Value]) -> Value:
    """The hub's library tries again only when it asks what a file is, and then gives an error with no status."""
    for pause in _PAUSES_IN_SECONDS:
        try:
            return ask()
        except Exception as error:
            if (status := _status_of(error)) is None or (status != 429 and status < 500):
                raise
        sleep(pause)
    return ask()


class _Snapshot:
    """One commit of a repository, so that all its files agree."""

    def __init__(self, repository: str, revision: str | None, file: str) -> None:
        from huggingface_hub import hf_hub_download

        self._repository = repository
        self.model = Path(_patiently(lambda: hf_hub_download(repository, file, revision=revision)))
        self.root = self.model.parents[file.count("/")]

    def fetch(self, file: str) -> bool:
        """Whether it has such a file. Any doubt is an error, since a missing configuration changes the answers."""
        from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

        file = posixpath.normpath(file)
        if file.startswith(("/", "~")) or ".." in file.split("/") or "\\" in file:
            raise ValueError(f"it names {clipped(file)!r}, which is outside its repository")
        # The cache also remembers the files that a commit lacks.
        cached = try_to_load_from_cache(self._repository, file, revision=self.root.name)
        if cached is not None or constants.HF_HUB_OFFLINE:
            return isinstance(cached, str)
        try:
            _patiently(lambda: hf_hub_download(self._repository, file, revision=self.root.name))
        except Exception as error:
            # Some mirrors leave out the header from which the hub's library learns that the file is missing.
            if 404 in (_status_of(error), _status_of(error.__cause__ or error)):
                return False
            raise
        return True

    def models(self) -> list[str]:
        """The list is kept, so that a start with no network gives the same answers."""
        from huggingface_hub import cached_assets_path, constants, list_repo_files

        kept = cached_assets_path("clserve", self._repository) / self.root.name
        if kept.is_file():
            return kept.read_text("utf-8").splitlines()
        files = []
        try:
            if not constants.HF_HUB_OFFLINE:
                files = _patiently(lambda: list_repo_files(self._repository, revision=self.root.name))
        except Exception as error:
            # Some mirrors serve only files.
            if _status_of(error) not in (404, 405):
                raise
        models = [file for file in files if file.lower().endswith(".onnx")]
        if models:
            write_atomically(kept, "\n".join(models).encode())
        return models or [path.relative_to(self.root).as_posix() for path in self.root.rglob("*.onnx")]


def _with_companions(snapshot: _Snapshot, file: PurePosixPath) -> ModelFile:
    folder = file.parent
    for location in external_files(snapshot.model):
        snapshot.fetch(str(folder / location))
    for suffix in SUFFIXES:
        snapshot.fetch(str(file.with_suffix(suffix)))
    fields = description_fields(snapshot.model)
    named = {key: fields.get(key) if isinstance(fields, dict) else None for key in ("labels", "configuration")}
    if isinstance(named["labels"], str):
        snapshot.fetch(str(folder / named["labels"]) if named["labels"][:1] != "~" else named["labels"])

    def has_configurations(place: PurePosixPath) -> bool:
        fetched = [name for name in CONFIGURATIONS if snapshot.fetch(str(place / name))]
        for name in TEXT_FILES if TOKENIZER_FILE in fetched else ():
            snapshot.fetch(str(place / name))
        return bool(fetched)

    if isinstance(place := named["configuration"], str):
        has_configurations(folder / place if place[:1] != "~" else PurePosixPath(place))
        return ModelFile(snapshot.model, [])
    own, unclaimed = [], None
    for place in filter(has_configurations, (folder, *folder.parents)):
        below = (PurePosixPath(each) for each in snapshot.models())
        if are_one_model(str(each.relative_to(place)) for each in below if each.is_relative_to(place)):
            own.append(snapshot.root / place)
        elif not own:
            unclaimed = unclaimed or posixpath.relpath(place, folder)
    return ModelFile(snapshot.model, own, unclaimed)


def fetch(address: str) -> ModelFile:
    if (parts := _ADDRESS.fullmatch(address.removeprefix(HUB))) is None or ".onnx@" in parts[3].lower():
        forms = f"{HUB}OWNER/REPOSITORY/FILE.onnx or {HUB}OWNER/REPOSITORY@REVISION/FILE.onnx"
        raise SetupError(f"{address} must be like {forms}.")
    repository, revision, file = parts.groups()
    require_onnx_suffix(Path(file))
    try:
        return _with_companions(_Snapshot(repository, revision and unquote(revision), file), PurePosixPath(file))
    except SetupError:
        raise
    except Exception as error:
        raise SetupError(f"{address} cannot be fetched: {cause_of(error)}") from None
