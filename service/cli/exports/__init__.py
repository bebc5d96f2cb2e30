"""The files of `clserve predict --export`, which other tools read."""

from collections.abc import Iterable
from pathlib import Path

from ...errors import SetupError
from ..clients import pairs_of
from .coco import CocoResults
from .crops import Crops
from .export import Export
from .table import Table
from .yolo import YoloLabels

FORMATS: dict[str, type[Export]] = {each.name: each for each in (CocoResults, YoloLabels, Table, Crops)}


def exports_of(texts: Iterable[str]) -> list[Export]:
    """Nothing is written yet."""
    exports: list[Export] = []
    for name, path in pairs_of(list(texts), "--export FORMAT=PATH"):
        if name.lower() not in FORMATS:
            raise SetupError(f"--export has no format {name!r}. Its formats are {', '.join(FORMATS)}.")
        if not path.strip():
            raise SetupError(f"--export {name}= needs a path after it.")
        own = FORMATS[name.lower()](Path(path.strip()).expanduser())
        for other in (each for each in exports if each.path.resolve() == own.path.resolve()):
            if type(other) is type(own) or not (own.is_folder and other.is_folder):
                raise SetupError(f"--export names {own.path} twice.")
        exports.append(own)
    return exports
