"""A JPEG of each box, in a folder for each label."""

import os
import re
from collections import Counter
from itertools import count, takewhile
from math import ceil, floor

from PIL import Image

from ...errors import SetupError
from ..file_system import fitted
from ..inputs import Input
from ..journal import Entry
from ..own_files import encoded, is_foreign, is_own
from .export import FolderExport, Job, Result

_MOST_NAME_BYTES = 120
# What some file system forbids, or gives a meaning. A dot at the start would hide the folder.
_UNSAFE = re.compile(
    r'[\x00-\x1f\x7f<>:"/\\|?*]|^[. ]|[. ]$|^$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.IGNORECASE
)


def _folder_name(label: str) -> str:
    return _UNSAFE.sub("_", label.encode(errors="replace")[:_MOST_NAME_BYTES].decode(errors="ignore"))


class Crops(FolderExport):
    name = "crops"

    def prepare(self, job: Job) -> None:
        inside = os.path.realpath(self.path).rstrip(os.sep) + os.sep
        for each in (each for each in job.inputs if each.place and each.place.startswith(inside)):
            raise SetupError(f"--export crops needs a folder of its own, and {self.path} has the input {each.given}.")
        super().prepare(job)

    def _open(self, last: Entry | None) -> None:
        self._earlier_folders = [each.name for each in self.path.iterdir() if each.is_dir()]

    def _render(self, result: Result) -> list[tuple[str, bytes]]:
        crops, pixels = [], result.found.pixels() if result.found.predictions else None
        for each in result.found.predictions:
            assert pixels is not None
            left, top, right, bottom = (max(edge, 0) for edge in each["box"])
            if (part := pixels[floor(top) : ceil(bottom), floor(left) : ceil(right)]).size:
                crops.append((_folder_name(each["label"]), encoded(Image.fromarray(part), ".jpg", 95)))
        return crops

    def _begin_input(self, name: str, each: Input) -> None:
        """An earlier run may have found more in it, or have run other frames."""
        for folder in self._earlier_folders:
            if each.is_video:
                paths = list(filter(is_own, (self.path / folder / name).glob("[0-9]*_*.jpg")))
            else:
                numbered = (self.path / fitted(f"{folder}/{name}", f"_{number}.jpg") for number in count(1))
                paths = list(takewhile(is_own, numbered))
            for path in paths:
                path.unlink()

    def _write(self, name: str, result: Result, rendered: list[tuple[str, bytes]]) -> str | None:
        stem, counts, last = self._stem(name, result), Counter[str](), None
        for folder, content in rendered:
            counts[folder.casefold()] += 1
            if is_foreign(self.path / (last := fitted(f"{folder}/{stem}", f"_{counts[folder.casefold()]}.jpg"))):
                raise self._refusal(self.path / last)
            self._save(last, content)
        return last
