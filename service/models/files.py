"""Finding the files that --models names."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from ..errors import SetupError
from .configurations import CONFIGURATIONS, ModelFile
from .description import SUFFIXES, Then, description_fields, read_description
from .embedders import TEXT_FILES
from .folders import located, models_in, onnx_files, too_deep, visible
from .hub import HUB, fetch

logger = logging.getLogger("clserve")

_DATA_SUFFIXES = (".bin", ".data", ".weights")
_REMEMBERED_DESCRIPTIONS = 1024

# For each of a model's files: its path, inode, size and the time of its last change.
Stamp = tuple[tuple[Path, int, int, int], ...]


def _files_of(path: Path, warn: Callable[[str], object] = bool) -> list[ModelFile]:
    if not path.is_dir():
        return located(path.parent, [path])
    return [each._replace(listed_in=path) for each in models_in(path, warn)]


def _stamp(paths: Iterable[Path]) -> Stamp:
    """Of those that exist."""
    stamp = []
    for path in dict.fromkeys(paths):
        with suppress(OSError, ValueError):
            found = path.stat()
            stamp.append((path, found.st_ino, found.st_size, found.st_ctime_ns))
    return tuple(stamp)


def _description_paths(model: Path) -> list[Path]:
    return [model.with_suffix(each) for each in SUFFIXES]


# A server looks at its files every second, and parsing a long list of labels holds the GIL for a tenth of that. So
# these two parse a description again only once its stamp has changed.
@lru_cache(_REMEMBERED_DESCRIPTIONS)
def _then(model: Path, stamp: Stamp) -> Then | None:
    return read_description(model).then


@lru_cache(_REMEMBERED_DESCRIPTIONS)
def _labels_and_configuration(model: Path, stamp: Stamp) -> tuple[list[Path], list[Path]]:
    """The file and the folder that its description names."""
    fields = description_fields(model)

    def named(key: str) -> list[Path]:
        given = fields.get(key) if isinstance(fields, dict) else None
        return [model.parent / os.path.expanduser(given)] if isinstance(given, str) else []

    return named("labels"), named("configuration")


def _next_in_chain(model: ModelFile) -> Path | None:
    """The file beside it that its description names as `then`. A fault in that is reported later."""
    with suppress(SetupError):
        if not model.names and (then := _then(model.path, _stamp(_description_paths(model.path)))):
            return next((each for each in onnx_files(model.path.parent) if each.stem == then.name), None)
    return None


def _may_be_data_of(file: ModelFile, path: Path) -> bool:
    """Only reading the model would show. Exporters name external data after it, unless it has a folder of its own."""
    return path.name.startswith(file.path.name) or (
        path.suffix in _DATA_SUFFIXES and (path.stem == file.path.stem or bool(file.names))
    )


def stamp_of(file: ModelFile) -> Stamp:
    """It differs once the network, its description, its labels or a configuration file does."""
    descriptions = _description_paths(file.path)
    folders, paths = file.folders, [file.path, *descriptions]
    with suppress(SetupError, OSError):
        paths += [each for each in visible(file.path.parent) if _may_be_data_of(file, each)]
        labels, places = _labels_and_configuration(file.path, _stamp(descriptions))
        paths, folders = paths + labels, folders + places
    return _stamp([*paths, *(each / name for each in folders for name in (*CONFIGURATIONS, *TEXT_FILES))])


class ModelFiles:
    """From files, folders and addresses on the hub. Folders are listed anew each time, and the hub is asked once."""

    def __init__(self, given: Sequence[str], reserved: Sequence[str] = ()) -> None:
        """`reserved` are the primitives' names."""
        self._fetched = [fetch(each) for each in given if each.startswith(HUB)]
        self.paths = [Path(each).expanduser() for each in given if not each.startswith(HUB)]
        self._reserved, self._warn_once = reserved, cache(logger.warning)
        folders = {
            path if path.is_dir() else path.parent for path in (*self.paths, *(each.path for each in self._fetched))
        }
        # The longest first.
        self.folders = sorted((each for each in folders if each.is_absolute() and each.name), reverse=True)

    def _fault_of_name(self, file: ModelFile, earlier: ModelFile | None) -> str | None:
        if not file.name.isprintable():
            return f"The model {str(file.path)!r} needs a printable name."
        if file.name in self._reserved:
            return f"The model {file.path} has a primitive's name; rename the file."
        if earlier and earlier.path.resolve() != file.path.resolve():
            return f"The models {earlier.path} and {file.path} have the same name."
        return None

    def warn_of_deep_files(self) -> None:
        """For a server's start, since it is too slow for each look."""
        for folder in filter(Path.is_dir, self.paths):
            for path in too_deep(folder, self.named().values()):
                logger.warning("%s is not served, since it lies too deep. Give its folder to --models.", path)

    def named(self) -> dict[str, ModelFile]:
        """A folder's model with an unusable name is left out. Two of --models may not give one name."""
        named: dict[str, ModelFile] = {}
        files = [*(file for path in self.paths for file in _files_of(path, self._warn_once)), *self._fetched]
        for file in sorted(files, key=lambda each: bool(each.names)):
            earlier = named.get(file.name)
            if (fault := self._fault_of_name(file, earlier)) is None:
                named[file.name] = earlier if earlier and file.listed_in else file
            elif file.listed_in and (file.names or not earlier or earlier.listed_in == file.listed_in):
                self._warn_once("%s It is not served.", fault)
            else:
                raise SetupError(fault)
        pending = list(named.values())
        while pending:
            if (beside := _next_in_chain(pending.pop())) and beside.stem not in named:
                pending += _files_of(beside)
                named[beside.stem] = pending[-1]
        return named
