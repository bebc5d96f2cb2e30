"""What the formats share: writing as the run goes, to a file or to a folder, and resuming."""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, NamedTuple

from ...client import Predictions
from ...errors import SetupError
from ...tasks import TASKS
from ..file_system import close_quietly
from ..inputs import Input
from ..journal import Entry, Journal, before_first_change, is_current, read_entries
from ..own_files import writing
from ..sources import shown
from .names import Names


class Result(NamedTuple):
    input: Input
    found: Predictions
    # Of a video's frame.
    frame: int | None = None
    seconds: float | None = None


class Job(NamedTuple):
    inputs: Sequence[Input]
    # All that decides the results. A run is resumed only with the same.
    settings: Mapping[str, Any]
    labels: Mapping[int, str]
    annotations: Path | None
    resumes: bool


class Export(ExitStack, ABC):
    """It leaves what is at its path alone until the first result has shown that the run works."""

    name: ClassVar[str]
    is_folder: ClassVar[bool]

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._journal: Journal | None = None
        self._earlier: list[Entry] = []
        self._is_resumed, self._checksum = False, 0
        self._had: set[str] = set()
        # Of the input whose results are being written.
        self._current: Entry | None = None

    @property
    def _journal_path(self) -> Path:
        return (
            self.path / f".{self.name}.progress"
            if self.is_folder
            else self.path.with_name(f".{self.path.name}.progress")
        )

    def _blamed(self) -> AbstractContextManager[None]:
        return writing(f"The export to {self.path}")

    def prepare(self, job: Job) -> None:
        """It changes nothing, since another output may yet refuse."""
        self._settings = {"export": self.name, **job.settings}
        with self._blamed():
            if self.path.exists() and not (self.path.is_dir() if self.is_folder else self.path.is_file()):
                kind = "folder" if self.is_folder else "regular file"
                raise SetupError(f"--export {self.name} takes a {kind}, which {self.path} is not.")
            if job.resumes and self._journal_path.exists():
                entries = read_entries(self._journal_path, self._settings, self._is_whole)
                self._earlier = self._still_true(entries, {each.place: each.stamp for each in job.inputs})
                self._is_resumed = True
            elif job.resumes and self.path.is_file() and self.path.stat().st_size:
                cause = f"{self.path} cannot be resumed, since {self._journal_path}, the record of what it has, is gone"
                raise SetupError(f"{cause}. Without --resume, it is written afresh.")
        self._had = {each.place for each in self._earlier}
        self._taken = self.enter_context(closing(Names()))
        for each in self._earlier:
            self._taken.claim(each.name)

    def begin(self) -> None:
        """A resumed export drops what is unfinished or stale at once, since nothing may be left to write."""
        if self._is_resumed:
            with self._blamed():
                self._start()

    def _start(self) -> None:
        self._journal_path.parent.mkdir(parents=True, exist_ok=True)
        self._journal = self.enter_context(closing(Journal(self._journal_path, self._settings, self._earlier)))
        self._open(self._earlier[-1] if self._earlier else None)

    def has(self, each: Input) -> bool:
        """From an earlier run."""
        return each.place in self._had

    def takes(self, found: Predictions) -> bool:
        return "box" in TASKS[found.task].geometry

    def rendered(self, result: Result) -> Any:
        """The slow part of writing, which any thread may do."""
        if not self.takes(result.found):
            raise SetupError(f"--export {self.name} cannot hold what the task {result.found.task} gives.")
        return self._render(result)

    def write(self, result: Result, rendered: Any) -> None:
        with self._blamed():
            if self._journal is None:
                self._start()
            if self._current is None:
                each = result.input
                name = next(filter(self._taken.claim, self._names(each)))
                self._current = Entry(each.place or shown(each.source), name, None, each.stamp)
                self._begin_input(name, each)
            end = self._write(self._current.name, result, rendered)
            self._current = self._current._replace(end=self._current.end if end is None else end)

    def finish_input(self) -> None:
        if self._journal and self._current:
            with self._blamed():
                self._journal.add(self._current._replace(checksum=self._checksum))
        self._current = None

    def _names(self, each: Input) -> Iterator[str]:
        """The input gets the first that no other has."""
        bare = [] if each.is_video else [str(PurePosixPath(each.name).with_suffix(""))]
        return chain(bare, [each.name], (f"{each.name}.{number}" for number in count(2)))

    def _begin_input(self, name: str, each: Input) -> None:
        return

    @abstractmethod
    def _still_true(self, entries: list[Entry], stamps: Mapping[str | None, str | None]) -> list[Entry]: ...

    @abstractmethod
    def _is_whole(self, entry: Entry) -> bool:
        """Whether the export still has what its journal says."""

    @abstractmethod
    def _open(self, last: Entry | None) -> None: ...

    @abstractmethod
    def _render(self, result: Result) -> Any: ...

    @abstractmethod
    def _write(self, name: str, result: Result, rendered: Any) -> int | str | None:
        """Gives the journal's `end`."""


def _checksum_of(path: Path, length: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(min(length - file.tell(), 2**20)):
            checksum = zlib.crc32(block, checksum)
    return checksum


class FileExport(Export):
    """After each result, it is a whole file of its format."""

    is_folder = False
    head: ClassVar[bytes]
    tail: ClassVar[bytes] = b""

    def prepare(self, job: Job) -> None:
        place = os.path.realpath(self.path)
        read = (each.place for each in job.inputs), [job.annotations and os.path.realpath(job.annotations)]
        if place in chain(*read):
            raise SetupError(f"--export {self.name} would overwrite {self.path}, which is an input.")
        self._length = self.path.stat().st_size if self.path.is_file() else 0
        super().prepare(job)

    def _still_true(self, entries: list[Entry], stamps: Mapping[str | None, str | None]) -> list[Entry]:
        if entries and _checksum_of(self.path, int(entries[-1].end or 0)) != entries[-1].checksum:
            cause = f"{self.path} cannot be resumed, since another program has changed it"
            raise SetupError(f"{cause}. Without --resume, it is written afresh.")
        return before_first_change(self.path, entries, stamps)

    def _is_whole(self, entry: Entry) -> bool:
        return isinstance(entry.end, int) and entry.end <= self._length

    def _open(self, last: Entry | None) -> None:
        self._file = self.path.open("r+b" if last else "wb")
        self.callback(close_quietly, self._file)
        self._end, self._checksum = (int(last.end or 0), last.checksum) if last else (0, 0)
        self._file.truncate(self._end)
        self._append(b"" if last else self.head)

    def _append(self, content: bytes) -> int:
        self._file.seek(self._end)
        self._file.write(content + self.tail)
        self._file.flush()
        self._end, self._checksum = self._end + len(content), zlib.crc32(content, self._checksum)
        return self._end


class FolderExport(Export):
    is_folder = True

    def _still_true(self, entries: list[Entry], stamps: Mapping[str | None, str | None]) -> list[Entry]:
        return [each for each in entries if is_current(each, stamps)]

    def _is_whole(self, entry: Entry) -> bool:
        return entry.end is None or (self.path / str(entry.end)).exists()

    def _open(self, last: Entry | None) -> None:
        return

    @staticmethod
    def _stem(name: str, result: Result) -> str:
        """A video's frames have a folder, with the video's name."""
        return name if result.frame is None else f"{name}/{result.frame:06}"

    def _refusal(self, path: Path) -> SetupError:
        cause = f"--export {self.name} would overwrite {path}, which clserve did not write"
        return SetupError(f"{cause}. Give another folder, or move that file.")

    def _save(self, name: str, content: bytes) -> str:
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return name
