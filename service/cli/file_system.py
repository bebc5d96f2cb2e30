"""The limits that a file system sets on outputs: the length of a name, and room."""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from ..errors import SetupError
from .fingerprints import fingerprint

_MOST_NAME_BYTES = 255


def fitted(stem: str, ending: str) -> str:
    """Both together. A stem that is too long for that is cut, and stays unlike any other."""
    folder, slash, last = stem.rpartition("/")
    if len(os.fsencode(last + ending)) > _MOST_NAME_BYTES:
        ending = f"~{fingerprint(last)}{ending}"
        while last and len(os.fsencode(last + ending)) > _MOST_NAME_BYTES:
            last = last[:-1]
    return folder + slash + last + ending


def close_quietly(file: IO[bytes]) -> None:
    """Of one that is flushed after each write. What it has left to flush failed, and has been reported."""
    with suppress(OSError):
        file.close()


def require_room(path: Path, error: OSError) -> None:
    """A full disk ends the run, since it would spoil every later output too."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
        raise SetupError(f"{path} cannot be written: {error.strerror}.") from None
