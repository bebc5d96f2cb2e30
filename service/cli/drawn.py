"""Where `clserve predict -o` draws each input."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from ..client import Predictions
from ..errors import SetupError
from ..models.images import is_picture_suffix
from .inputs import Input
from .own_files import encoded
from .sources import VIDEO_SUFFIXES

# Those that can hold H.264 with any times.
_VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv")


def _usual_name(each: Input, is_lossless: bool) -> str:
    photographs = (".png",) if is_lossless else (".jpg", ".jpeg", ".png")
    kept, added = (_VIDEO_SUFFIXES, ".mp4") if each.is_video else (photographs, ".png")
    return each.name if each.name.lower().endswith(kept) else each.name + added


class DrawnFiles:
    """No two share a name, and none is an input's own. For one video, `output` may be the file itself."""

    def __init__(self, output: Path, inputs: Sequence[Input], spared: Sequence[str]) -> None:
        """`spared` are further files that it must not overwrite."""
        self._folder, self._inputs, self._spared = output, inputs, spared
        suffix = output.suffix.lower()
        names_a_file = (suffix in VIDEO_SUFFIXES or is_picture_suffix(suffix)) and not output.is_dir()
        if names_a_file and any(each.is_video for each in inputs):
            if len(inputs) > 1 or suffix not in _VIDEO_SUFFIXES:
                kinds = ", ".join(_VIDEO_SUFFIXES)
                raise SetupError(f"-o takes a folder, or for one video a file that ends in {kinds}.")
            self._folder, self._inputs = output.parent, [inputs[0]._replace(name=output.name)]
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"The folder {self._folder} cannot be made: {error}") from None
        self._names = cache(self._distinct_names)

    def _distinct_names(self, is_lossless: bool) -> list[str]:
        resolved = cache(lambda folder: (self._folder / folder).resolve())

        def key(name: str) -> str:
            folder, _, last = name.rpartition("/")
            path = resolved(folder) / last
            return str(path.resolve() if path.is_symlink() else path).casefold()

        places = [*(each.place for each in self._inputs if each.place), *self._spared]
        places += [os.path.realpath(each) for each in places if Path(each).is_symlink()]
        taken, names = set(map(str.casefold, places)), []
        for each in self._inputs:
            name, number = (usual := _usual_name(each, is_lossless)), 1
            while (own := key(name)) in taken:
                path = PurePosixPath(usual)
                name, number = str(path.with_stem(f"{path.stem}.found{number if number > 1 else ''}")), number + 1
            taken.add(own)
            names.append(name)
        return names

    def path(self, number: int, is_lossless: bool = False) -> Path:
        """Of the input at this place. Its folder is made."""
        (path := self._folder / self._names(is_lossless)[number]).parent.mkdir(parents=True, exist_ok=True)
        return path

    def has_photograph(self, number: int) -> bool:
        return any((self._folder / self._names(is_lossless)[number]).exists() for is_lossless in (False, True))

    def draw(self, number: int, found: Predictions) -> None:
        """A picture that a model makes is never saved as a JPEG. The file appears whole or not at all."""
        path = self.path(number, found.picture is not None)
        # Its name is fixed, so that a resumed run leaves none behind.
        draft = path.with_name(f".{number}.draft")
        draft.write_bytes(encoded(found.draw(), path.suffix, 90))
        draft.replace(path)
