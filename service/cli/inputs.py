"""Lists what `clserve predict` is to run on: files, folders, globs, a list on standard input, and streams."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePath
from typing import NamedTuple

from ..errors import SetupError
from ..models.images import is_picture_suffix
from .fingerprints import of_input
from .own_files import is_own
from .sources import VIDEO_SUFFIXES, Source, is_video, url_in

# Thumbnails and deleted files, which Synology and Windows keep without a dot before the name.
_SYSTEM_FOLDERS = ("@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information")
_WILDCARD = re.compile(r"[*?[]")
_STANDARD_INPUT = "-"


class Input(NamedTuple):
    """It holds text and not paths, which take several times the memory."""

    given: str
    # With its folder's links followed. None for a stream.
    place: str | None
    # Its path under a folder of outputs, with forward slashes.
    name: str
    is_video: bool
    # It changes when the file does.
    stamp: str | None = None

    @property
    def source(self) -> Source:
        return self.given if self.place is None else Path(self.given)


def _is_readable_kind(name: str) -> bool:
    suffix = PurePath(name).suffix.lower()
    return suffix in VIDEO_SUFFIXES or is_picture_suffix(suffix)


def _is_folder(path: Path) -> bool:
    """Path.is_dir raises for a name that is too long, or in a folder that may not be read."""
    return os.path.isdir(path)


def _listed_on_standard_input() -> list[str]:
    """By lines, or as `find -print0` writes it. Windows puts quotes round a path that is copied."""
    text = os.fsdecode(sys.stdin.buffer.read()).removeprefix("\ufeff")
    lines = text.split("\0") if "\0" in text else re.split(r"\r?\n", text)
    return [line if os.path.lexists(line) else line.strip().strip('"') for line in lines]


class Listing:
    def __init__(self, given: Sequence[str], outputs: Iterable[Path]) -> None:
        """`outputs` are the run's own folders."""
        self._outputs = [each.resolve() for each in outputs]
        self._resolved = cache(Path.resolve)
        self._walked: set[Path] = set()
        # Files in folders that are neither images nor videos, or that are outputs.
        self.passed_over = 0
        self.faults: list[tuple[Path, OSError]] = []
        groups = [list(self._expanded(text)) for text in given]
        self.inputs = [each for group in groups for each in group]
        if len({each.name.casefold() for each in self.inputs}) < len(self.inputs):
            self.inputs = self._from_common_folder(self.inputs)

    @staticmethod
    def _from_common_folder(inputs: list[Input]) -> list[Input]:
        """Cameras use the same names in each day's folder, so the outputs then mirror more of the tree."""
        folders = {each.place.rpartition(os.sep)[0] + os.sep for each in inputs if each.place}
        # commonpath refuses paths on two of Windows' drives.
        start = os.path.commonprefix(list(folders)).rfind(os.sep) + 1  # noqa: RUF071
        return [
            each._replace(name=each.place[start:].replace(os.sep, "/").replace(":/", "/")) if each.place else each
            for each in inputs
        ]

    def _expanded(self, text: str) -> Iterator[Input]:
        self._walked.clear()
        if text == _STANDARD_INPUT:
            named = [each for line in _listed_on_standard_input() if line for each in self._named(line)]
            yield from self._from_common_folder(named)
        elif url_in(text) or not _WILDCARD.search(text) or os.path.exists(Path(text).expanduser()):
            before = len(self.faults)
            yield from (found := list(self._named(text)))
            if not found and _is_folder(Path(text).expanduser()) and not self._is_in_output(Path(text).expanduser()):
                cause = f"cannot be read: {self.faults[-1][1].strerror}" if self.faults[before:] else ""
                raise SetupError(f"The folder {text} {cause or 'has no images or videos'}.")
        else:
            yield from self._matches(Path(text).expanduser())

    def _named(self, text: str) -> Iterator[Input]:
        if url := url_in(text):
            yield Input(url, None, "stream", True)
        elif _is_folder(path := Path(text).expanduser()):
            yield from self._under(path, "")
        else:
            yield from self._file(path, path.name)

    def _matches(self, pattern: Path) -> Iterator[Input]:
        root = Path(*takewhile(lambda part: not _WILDCARD.search(part), pattern.parts))
        # Unlike Path.glob, it passes over hidden files, as a shell does.
        names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)
        if not names:
            raise SetupError(f"No file matches {pattern}.")
        inside = [each for each in self._outputs if self._resolved(root) in each.parents]
        for name in sorted(map(PurePath, names)):
            path, folder = root / name, self._resolved((root / name).parent)
            if not (folder in self._walked or set(name.parts) & set(_SYSTEM_FOLDERS)):
                found = self._entry(path, name.as_posix().replace("../", ""), _is_folder(path))
                yield from self._pass_over(found) if any(map(folder.is_relative_to, inside)) else found

    def _pass_over(self, found: Iterable[Input]) -> tuple[()]:
        # Walking adds to the count too.
        count = sum(1 for _ in found)
        self.passed_over += count
        return ()

    def _entry(self, path: Path, name: str, is_folder: bool) -> Iterator[Input]:
        if is_folder:
            found = self._under(path, f"{name}/")
            yield from self._pass_over(found) if self._resolved(path) in self._outputs else found
        elif _is_readable_kind(path.name):
            yield from self._file(path, name)
        else:
            self.passed_over += 1

    def _under(self, folder: Path, prefix: str) -> Iterator[Input]:
        """By name. Hidden files are thumbnails, macOS's metadata and the like. A link may lead back to its folder."""
        if (place := self._resolved(folder)) in self._walked:
            return
        self._walked.add(place)
        try:
            with os.scandir(folder) as listed:
                entries = sorted((each.name, each.is_dir()) for each in listed)
        except OSError as error:
            self.faults.append((folder, error))
            return
        for name, is_folder in entries:
            if name[0] != "." and name not in _SYSTEM_FOLDERS:
                yield from self._entry(folder / name, prefix + name, is_folder)

    def _is_in_output(self, folder: Path) -> bool:
        return any(self._resolved(folder).is_relative_to(each) for each in self._outputs)

    def _file(self, path: Path, name: str) -> Iterator[Input]:
        if self._outputs and self._is_in_output(path.parent) and is_own(path):
            self.passed_over += 1
        else:
            yield Input(str(path), str(self._resolved(path.parent) / path.name), name, is_video(path), of_input(path))
