"""Finding the files that --models names."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import SetupError
from ..graph.onnx.file import require_onnx_suffix
from .configurations import ModelFile, are_one_model, has_configurations
from .description import read_description
from .hub import HUB, fetch

logger = logging.getLogger("clserve")


def _visible(folder: Path) -> list[Path]:
    """Hidden files are editors' locks, macOS's metadata and the like."""
    try:
        return sorted(each for each in folder.iterdir() if each.name[0] != ".")
    except OSError as error:
        raise SetupError(f"The models' folder cannot be read: {error}") from None


def _models_in(folder: Path) -> list[Path]:
    return [each for each in _visible(folder) if each.suffix.lower() == ".onnx"]


def _located(folder: Path, paths: list[Path]) -> list[ModelFile]:
    if not has_configurations(folder):
        # As in a clone of a repository from the hub.
        is_above = folder.absolute().name == "onnx" and has_configurations(folder.absolute().parent)
        return [ModelFile(path, [], ".." if is_above else None) for path in paths]
    is_alone = are_one_model(each.name for each in (*_models_in(folder), *paths))
    return [ModelFile(path, [folder], None) if is_alone else ModelFile(path, [], ".") for path in paths]


def _files_of(path: Path) -> list[ModelFile]:
    if not path.is_dir():
        return _located(path.parent, [path])
    if not (found := _models_in(path)):
        for each in _visible(path):
            require_onnx_suffix(each)
        logger.warning("The folder %s has no .onnx file.", path)
    return _located(path, found)


def _next_in_chain(model: Path) -> Path | None:
    """The file beside it that its description names as `then`. A fault in that is reported later."""
    with suppress(SetupError):
        if then := read_description(model).then:
            return next((each for each in _models_in(model.parent) if each.stem == then.name), None)
    return None


class ModelFiles:
    """From files, folders and addresses on the hub. Folders are listed anew each time, and the hub is asked once."""

    def __init__(self, given: Sequence[str]) -> None:
        self._fetched = [fetch(each) for each in given if each.startswith(HUB)]
        self._paths = [Path(each).expanduser() for each in given if not each.startswith(HUB)]
        folders = {
            path if path.is_dir() else path.parent for path in (*self._paths, *(each.path for each in self._fetched))
        }
        # The longest first.
        self.folders = sorted((each for each in folders if each.is_absolute() and each.name), reverse=True)

    def named(self) -> dict[str, ModelFile]:
        named: dict[str, ModelFile] = {}
        for file in (*(file for path in self._paths for file in _files_of(path)), *self._fetched):
            if not file.path.stem.isprintable():
                raise SetupError(f"The model {str(file.path)!r} needs a printable name.")
            if (earlier := named.setdefault(file.path.stem, file)).path.resolve() != file.path.resolve():
                raise SetupError(f"The models {earlier.path} and {file.path} have the same name.")
        pending = list(named.values())
        while pending:
            if (beside := _next_in_chain(pending.pop().path)) and beside.stem not in named:
                pending += _files_of(beside)
                named[beside.stem] = pending[-1]
        return named
