"""Where `clserve predict -o` draws each input."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from ..client import Predictions
from ..errors import SetupError
from ..models.images import is_picture_suffix
from .file_system import fitted, require_room
from .fingerprints import fingerprint
from .inputs import Input
from .own_files import COMMENT, encoded, is_foreign, is_own
from .sources import VIDEO_SUFFIXES

# Those that can hold H.264 with any times.
_VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv")
# Path.is_symlink raises for a name that is too long, or in a folder that may not be read.
_is_link = os.path.islink


def _usual_name(each: Input, is_lossless: bool) -> str:
    photographs = (".png",) if is_lossless else (".jpg", ".jpeg", ".png")
    kept, added = (_VIDEO_SUFFIXES, ".mp4") if each.is_video else (photographs, ".png")
    return each.name if each.name.lower().endswith(kept) else fitted(each.name, added)


class DrawnFiles:
    """No two share a name, and none replaces a file of the user's. For one video, `output` may be the file itself."""

    def __init__(self, output: Path, inputs: Sequence[Input], settings: Mapping[str, Any]) -> None:
        """`settings` are all that decides the results."""
        self._folder, self._inputs, self._settings, self._is_named = output, inputs, fingerprint(settings), False
        suffix = output.suffix.lower()
        names_a_file = (suffix in VIDEO_SUFFIXES or is_picture_suffix(suffix)) and not output.is_dir()
        if names_a_file and any(each.is_video for each in inputs):
            if len(inputs) > 1 or suffix not in _VIDEO_SUFFIXES:
                kinds = ", ".join(_VIDEO_SUFFIXES)
                raise SetupError(f"-o takes a folder, or for one video a file that ends in {kinds}.")
            self._folder, self._inputs = output.parent, [inputs[0]._replace(name=output.name)]
            self._is_named = True
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"The folder {self._folder} cannot be made: {error}") from None
        if not os.access(self._folder, os.W_OK):
            raise SetupError(f"The folder {self._folder} cannot be written to.")
        self._names = cache(self._distinct_names)

    def _distinct_names(self, is_lossless: bool) -> list[str]:
        resolved = cache(lambda folder: (self._folder / folder).resolve())

        def key(name: str) -> str:
            folder, _, last = name.rpartition("/")
            path = resolved(folder) / last
            return str(path.resolve() if _is_link(path) else path).casefold()

        places = [each.place for each in self._inputs if each.place]
        places += [os.path.realpath(each) for each in places if _is_link(each)]
        taken, names = set(map(str.casefold, places)), []
        for each in self._inputs:
            name, number = (usual := _usual_name(each, is_lossless)), 1
            while (own := key(name)) in taken or (not self._is_named and is_foreign(self._folder / name)):
                suffix = PurePosixPath(usual).suffix
                name = fitted(usual.removesuffix(suffix), f".found{number if number > 1 else ''}{suffix}")
                number += 1
            taken.add(own)
            names.append(name)
        return names

    def path(self, number: int, is_lossless: bool = False) -> Path:
        """Of the input at this place. Its folder is made."""
        (path := self._folder / self._names(is_lossless)[number]).parent.mkdir(parents=True, exist_ok=True)
        return path

    def comment(self, number: int) -> str:
        """By it, a resumed run knows whether a file shows this input, as it is now, with these settings."""
        each = self._inputs[number]
        return f"{COMMENT} {fingerprint([each.place, each.stamp, self._settings])}"

    def has(self, number: int) -> bool:
        paths = (self._folder / self._names(is_lossless)[number] for is_lossless in (False, True))
        return any(is_own(path, self.comment(number)) for path in paths)

    def draw(self, number: int, found: Predictions) -> None:
        """A picture that a model makes is never saved as a JPEG. The file appears whole or not at all."""
        path = self.path(number, found.picture is not None)
        # Its name is fixed, so that a resumed run leaves none behind.
        draft = path.with_name(f".{number}.draft")
        try:
            draft.write_bytes(encoded(found.draw(), path.suffix, 90, self.comment(number)))
            draft.replace(path)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            require_room(path, error)
            raise
