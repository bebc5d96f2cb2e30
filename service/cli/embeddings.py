"""The rows that `clserve predict -o` writes for an embedder, with a list of what each is of."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_magic, write_array_header_1_0

from ..errors import SetupError
from .file_system import close_quietly
from .journal import Entry, Journal, before_first_change, read_entries
from .own_files import writing
from .reports import printable

SUFFIX = ".npy"
_TYPE = np.dtype("<f4")


def _on_one_line(name: str) -> str:
    return " ".join(name.splitlines())


class EmbeddingFiles(ExitStack):
    """Written as the run goes, so that memory does not grow, and an interrupted run keeps what it has done."""

    def __init__(self, output: Path, settings: Mapping[str, Any]) -> None:
        """`settings` are all that decides the results."""
        super().__init__()
        self._path = output if output.suffix.lower() == SUFFIX else output / f"embeddings{SUFFIX}"
        self._list, self._settings = self._path.with_suffix(".txt"), settings
        self._journal_path = self._path.with_name(f".{self._path.name}.progress")
        self._journal: Journal | None = None
        self._files: tuple[IO[bytes], IO[bytes]] | None = None
        self._count = self._finished = self._length = 0
        self._had: set[str] = set()

    def resume(self, stamps: Mapping[str | None, str | None]) -> None:
        """`stamps` are those of this run's inputs and texts, by their places."""
        if not (self._path.is_file() and self._path.stat().st_size):
            return
        try:
            with self._path.open("rb") as rows:
                read_magic(rows)
                (_, self._length), _, kind = read_array_header_1_0(rows)
                start, row_bytes = rows.tell(), self._length * _TYPE.itemsize
            if kind != _TYPE or not self._length:
                raise ValueError("clserve did not write them.")
            lines = self._list.read_bytes().split(b"\n")[:-1][: (self._path.stat().st_size - start) // row_bytes]
            entries = read_entries(self._journal_path, self._settings, lambda entry: int(entry.end or 0) <= len(lines))
            entries = before_first_change(self._path, entries, stamps)
            self._count = self._finished = int(entries[-1].end or 0) if entries else 0
            self._had = {each.place for each in entries}
            rows_left, names = self._open("r+b", entries)
            rows_left.truncate(start + self._count * row_bytes)
            names.truncate(names.seek(sum(map(len, lines[: self._count])) + self._count))
            self._write_header()
        except (OSError, ValueError) as error:
            raise SetupError(f"The embeddings in {self._path} cannot be resumed: {error}") from None

    def _open(self, mode: str, entries: list[Entry]) -> tuple[IO[bytes], IO[bytes]]:
        self._journal = self.enter_context(closing(Journal(self._journal_path, self._settings, entries)))
        self._files = self._opened(self._path, mode), self._opened(self._list, mode)
        return self._files

    def _opened(self, path: Path, mode: str) -> IO[bytes]:
        self.callback(close_quietly, file := path.open(mode))
        return file

    def has(self, place: str | None) -> bool:
        """From an earlier run."""
        return place in self._had

    def _require_own_list(self) -> None:
        """The user did not name it, and it may be the very list of the inputs."""
        if self._list.exists() and not (self._path.exists() or self._journal_path.exists()):
            cause = f"The embeddings' list would overwrite {self._list}, which clserve did not write"
            raise SetupError(f"{cause}. Give -o another name, or move that file.")

    def add(self, name: str, embedding: Sequence[float]) -> None:
        name = _on_one_line(name)
        if self._files and len(embedding) != self._length:
            cause = f"The embedding of {printable(name)} has {len(embedding)} values"
            raise SetupError(f"{cause}, and others have {self._length}.")
        with writing("The embeddings"):
            if (files := self._files) is None:
                self._require_own_list()
                self._path.parent.mkdir(parents=True, exist_ok=True)
                files, self._length = self._open("wb", []), len(embedding)
                self._write_header()
            files[0].write(np.array(embedding, _TYPE).tobytes())
            files[1].write(f"{name}\n".encode(errors="replace"))
            self._count += 1
            self._write_header()

    def finish_input(self, place: str, stamp: str | None = None) -> None:
        if self._journal and self._count > self._finished:
            with writing("The embeddings"):
                self._journal.add(Entry(place, "", self._count, stamp))
        self._finished = self._count

    def _write_header(self) -> None:
        """NumPy leaves room in it for the first axis to grow. So the files can be read whenever the run is killed."""
        assert self._files
        rows, names = self._files
        names.flush()
        rows.seek(0)
        write_array_header_1_0(rows, {"descr": _TYPE.str, "fortran_order": False, "shape": (self._count, self._length)})
        rows.seek(0, 2)
