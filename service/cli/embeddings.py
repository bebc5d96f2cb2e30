"""The rows that `clserve predict -o` writes for an embedder, with a list of what each is of."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib.format import write_array_header_1_0

from ..errors import SetupError
from .reports import printable

SUFFIX = ".npy"


class EmbeddingFiles(ExitStack):
    """Written as the run goes, so that memory does not grow, and an interrupted run keeps what it has done."""

    def __init__(self, output: Path) -> None:
        super().__init__()
        self._path = output if output.suffix.lower() == SUFFIX else output / f"embeddings{SUFFIX}"
        self._files: tuple[IO[bytes], IO[str]] | None = None
        self._count = self._length = 0

    def add(self, name: str, embedding: Sequence[float]) -> None:
        name = " ".join(name.splitlines())
        if self._count and len(embedding) != self._length:
            cause = f"The embedding of {printable(name)} has {len(embedding)} values"
            raise SetupError(f"{cause}, and others have {self._length}.")
        try:
            if self._files is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                names = self.enter_context(self._path.with_suffix(".txt").open("w", encoding="utf-8"))
                self._files, self._length = (self.enter_context(self._path.open("wb")), names), len(embedding)
                self._write_header()
                self.callback(self._write_header)
            self._files[0].write(np.array(embedding, "<f4").tobytes())
            self._files[1].write(f"{name}\n")
        except OSError as error:
            raise SetupError(f"The embeddings cannot be written: {error}") from None
        self._count += 1

    def _write_header(self) -> None:
        """NumPy leaves room in it for the first axis to grow."""
        assert self._files
        self._files[0].seek(0)
        header = {"descr": "<f4", "fortran_order": False, "shape": (self._count, self._length)}
        write_array_header_1_0(self._files[0], header)
