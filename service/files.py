"""Files that other processes share: writing them whole, and keeping a cache of them within bounds."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from time import time

BLOCK_BYTES = 4096


def write_atomically(path: Path, *parts: bytes | memoryview, syncs: bool = True) -> None:
    """Readers see the old content or the new, even if this process is killed or the disk fills."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}.draft")
    try:
        with draft.open("xb") as file:
            file.writelines(parts)
            if syncs:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def prune(paths: Iterable[Path], limit: int, spared_seconds: float = 0) -> None:
    """Of these files and folders, the least recently used go first."""
    entries = []
    for entry in paths:
        with suppress(OSError):
            files = [path.stat() for path in (entry, *entry.rglob("*"))]
            size = sum(max(file.st_size, BLOCK_BYTES) for file in files)
            entries.append((max(file.st_mtime for file in files), size, entry))
    excess = sum(size for _, size, _ in entries) - limit
    for used, size, entry in sorted(entries):
        if excess > 0 and used < time() - spared_seconds:
            remove(entry)
            excess -= size
