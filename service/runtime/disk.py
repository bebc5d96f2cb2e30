"""The folder of compiled kernels: finding one that can be written, and keeping it within bounds."""

import atexit
import errno
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import time

from ..errors import SetupError
from ..files import prune, remove

logger = logging.getLogger("clserve")

# PoCL aborts the process when it cannot write, and the general kernels take a tenth of this.
_LEAST_FREE_BYTES = 2**25
# A younger entry may be some process's build under way.
_SETTLED_SECONDS = 120


def require_room(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    if (free := shutil.disk_usage(folder).free) < _LEAST_FREE_BYTES:
        raise OSError(errno.ENOSPC, f"Only {free} bytes are free, and {_LEAST_FREE_BYTES} are needed", str(folder))


def lack_of_room(folder: Path) -> str | None:
    """As the cause of a build's failure. It is too late for another folder, since the drivers have been told."""
    for each in (folder, pocl_folder(folder)):
        try:
            require_room(each)
        except OSError as error:
            return f"the cache folder is full or cannot be written ({error}); make room, or give another --cache-dir."
    return None


@cache
def prepare_cache_folder(wanted: Path, limit: int) -> Path:
    """Points the drivers' caches at a writable folder. PoCL lists no device without one, and reads this only once."""
    folder = wanted
    try:
        require_room(wanted / "pocl")
    except OSError as error:
        try:
            folder = Path(tempfile.mkdtemp(prefix="clserve-"))
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            require_room(folder)
        except OSError:
            message = (
                f"The cache folder cannot be written ({error}), nor a temporary one; give another with --cache-dir."
            )
            raise SetupError(message) from None
        logger.warning("The cache folder cannot be written (%s), so kernels go to %s for this run.", error, folder)
    os.environ.setdefault("POCL_CACHE_DIR", str(folder / "pocl"))
    os.environ.setdefault("CUDA_CACHE_PATH", str(folder / "nvidia"))
    # NVIDIA's driver prunes its own, and takes at most 4 GiB here.
    os.environ.setdefault("CUDA_CACHE_MAXSIZE", str(min(limit, 2**32)))
    return folder


def pocl_folder(folder: Path) -> Path:
    return Path(os.environ.get("POCL_CACHE_DIR") or folder / "pocl")


def _entries(folder: Path) -> list[Path]:
    """One for each program and each check that passed, and PoCL's forgotten temporary files."""
    return [
        path for pattern in ("pocl/??/*", "pocl/tempfile*", "programs/*", "passed/*") for path in folder.glob(pattern)
    ]


def driver_files(folder: Path, entry: str, built_after: float) -> list[Path]:
    """What PoCL has stored for the programs with this kernel that it has built since then.

    It has no query for a program's folder, but touches a file there at each build. File times lag the clock a little.
    """
    files = []
    for kernel in pocl_folder(folder).glob(f"??/*/{entry}"):
        with suppress(OSError):
            if (kernel.parent / "last_accessed").stat().st_mtime >= built_after - 0.02:
                files += [kernel.parent / "program.bc", *kernel.glob(f"*/{entry}.so")]
    return files


def prune_kernels(folder: Path, limit: int) -> None:
    """PoCL compiles again what a running process then misses."""
    prune(_entries(folder), limit, _SETTLED_SECONDS)


def discard_programs(files: Iterable[Path]) -> None:
    """Those that `driver_files` gave these files for."""
    for file in files:
        if file.name == "program.bc":
            remove(file.parent)


def discard_kernel(folder: Path, entry: str) -> None:
    """Whatever a driver may have stored for kernels of this name, and for programs that it never finished."""
    for program in pocl_folder(folder).glob("??/*"):
        with suppress(OSError):
            is_unfinished = not any(program.glob("*/")) and program.stat().st_mtime < time() - _SETTLED_SECONDS
            if (program / entry).exists() or is_unfinished:
                remove(program)
    if stored := list(folder.glob("nvidia/*")):
        # Its files do not say which kernel they hold. One that still had its pass would be compiled in the server.
        for path in (*stored, *folder.glob("passed/*")):
            remove(path)
