"""What was worked out about models, kept for the next start. Any entry may be lost, and is then worked out again."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from zlib import crc32

import numpy as np

from .files import BLOCK_BYTES, prune, write_atomically

logger = logging.getLogger("clserve")

# A cache must not be what fills a disk.
_LEAST_FREE_BYTES = 2**30


def _sources(folder: str) -> Iterator[tuple[str, int, int]]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry.path)


@cache
def _program_digest() -> str:
    """The version alone would not show that a checkout has changed."""
    return sha256(repr((np.__version__, sorted(_sources(os.path.dirname(__file__))))).encode()).hexdigest()


class DiskCache:
    """For any thread or process. An entry's key is anything whose `repr` says all that it came from."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self.limit = folder, limit
        self._program, self._bytes_before_pruning = _program_digest(), 0

    def _path(self, key: object) -> Path:
        return self._folder / sha256(repr((self._program, key)).encode()).hexdigest()

    def has(self, key: object) -> bool:
        return self._path(key).exists()

    def read(self, key: object) -> memoryview | None:
        try:
            stored = memoryview((path := self._path(key)).read_bytes())
        except OSError:
            return None
        if stored[:4] != _checksum(path, stored[4:]):
            return None
        with suppress(OSError):
            os.utime(path)
        return stored[4:]

    def write(self, key: object, content: bytes | memoryview) -> None:
        if len(content) > self.limit:
            return
        try:
            # Weights are as private as their model's file may be.
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(self._folder).free > len(content) + _LEAST_FREE_BYTES:
                write_atomically(path := self._path(key), _checksum(path, content), content, syncs=False)
            self._bytes_before_pruning -= max(len(content), BLOCK_BYTES)
            if self._bytes_before_pruning < 0:
                self._bytes_before_pruning = self.limit // 16
                prune(self._folder.iterdir(), self.limit - self.limit // 16)
        except OSError as error:
            logger.debug("A plan cannot be stored: %s", error)


def _checksum(path: Path, content: bytes | memoryview) -> bytes:
    """With the name, so that one entry cannot stand for another."""
    return crc32(content, crc32(path.name.encode())).to_bytes(4)
