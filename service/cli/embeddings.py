"""The rows that `clserve predict -o` writes for an embedder, with a list of what each is of."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_magic, write_array_header_1_0

from ..errors import SetupError
from .reports import printable

SUFFIX = ".npy"
_TYPE = np.dtype("<f4")


def _on_one_line(name: str) -> str:
    return " ".join(name.splitlines())


class EmbeddingFiles(ExitStack):
    """Written as the run goes, so that memory does not grow, and an interrupted run keeps what it has done."""

    def __init__(self, output: Path, resumes: bool) -> None:
        super().__init__()
        self._path = output if output.suffix.lower() == SUFFIX else output / f"embeddings{SUFFIX}"
        self._list = self._path.with_suffix(".txt")
        self._files: tuple[IO[bytes], IO[bytes]] | None = None
        self._count = self._length = 0
        self._had: set[str] = set()
        if resumes and self._path.is_file() and self._path.stat().st_size:
            try:
                self._resume()
            except (OSError, ValueError) as error:
                raise SetupError(f"The embeddings in {self._path} cannot be resumed: {error}") from None

    def _resume(self) -> None:
        """The last video is done again, since nothing shows that it is whole."""
        rows, names = self._files = self._opened("r+b")
        read_magic(rows)
        (_, self._length), _, kind = read_array_header_1_0(rows)
        if kind != _TYPE or not self._length:
            raise ValueError("clserve did not write them.")
        row_bytes = self._length * _TYPE.itemsize
        lines = names.read().split(b"\n")[:-1][: (self._path.stat().st_size - rows.tell()) // row_bytes]
        frame = re.fullmatch(rb"(.*#)\d+", lines[-1]) if lines else None
        while frame and lines and lines[-1].startswith(frame[1]):
            lines.pop()
        self._count, self._had = len(lines), set(map(bytes.decode, lines))
        rows.truncate(rows.tell() + self._count * row_bytes)
        names.truncate(names.seek(sum(map(len, lines)) + self._count))
        self._write_header()

    def _opened(self, mode: str) -> tuple[IO[bytes], IO[bytes]]:
        return self.enter_context(self._path.open(mode)), self.enter_context(self._list.open(mode))

    def has(self, name: str) -> bool:
        """From an earlier run."""
        return _on_one_line(name) in self._had

    def add(self, name: str, embedding: Sequence[float]) -> None:
        name = _on_one_line(name)
        if self._files and len(embedding) != self._length:
            cause = f"The embedding of {printable(name)} has {len(embedding)} values"
            raise SetupError(f"{cause}, and others have {self._length}.")
        try:
            if self._files is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._files, self._length = self._opened("wb"), len(embedding)
                self._write_header()
            self._files[0].write(np.array(embedding, _TYPE).tobytes())
            self._files[1].write(f"{name}\n".encode(errors="replace"))
            self._count += 1
            self._write_header()
        except OSError as error:
            raise SetupError(f"The embeddings cannot be written: {error}") from None

    def _write_header(self) -> None:
        """NumPy leaves room in it for the first axis to grow. So the files can be read whenever the run is killed."""
        assert self._files
        rows, names = self._files
        names.flush()
        rows.seek(0)
        write_array_header_1_0(rows, {"descr": _TYPE.str, "fortran_order": False, "shape": (self._count, self._length)})
        rows.seek(0, 2)
