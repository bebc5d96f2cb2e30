"""A labelled dataset, whatever format it was read from. It holds the images' paths, and never their pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import SetupError, clipped
from ..models.images import is_picture_suffix


class Annotation(NamedTuple):
    """One object, in COCO's terms."""

    label: str
    # x, y, width and height.
    box: Sequence[float]
    is_crowd: bool = False
    area: float | None = None
    # Polygons or run lengths.
    segmentation: Any = None
    # x, y and visibility of each point in turn.
    keypoints: Sequence[float] = ()


class AnnotatedImage(NamedTuple):
    path: Path
    annotations: list[Annotation]
    # The width and height that it was annotated at, if the dataset says.
    size: tuple[int, int] | None = None


@dataclass(frozen=True)
class DetectionDataset:
    # Equal scores are ranked in this order.
    images: list[AnnotatedImage]
    # The classes that have objects.
    names: list[str]
    # Whether coordinates are fractions of the image's sides, and not pixels.
    is_normalized: bool = False
    keypoint_sigmas: Sequence[float] | None = None
    warnings: list[str] = field(default_factory=list)


class ClassifiedImage(NamedTuple):
    path: Path
    label: str


@dataclass(frozen=True)
class ClassificationDataset:
    images: list[ClassifiedImage]
    # The classes that have images.
    names: list[str]
    warnings: list[str] = field(default_factory=list)


Dataset = DetectionDataset | ClassificationDataset


def listed(names: Iterable[object], most: int = 5) -> str:
    """The first few, for a message."""
    texts = [repr(clipped(each)) if isinstance(each, str) else str(each) for each in names]
    texts = [text if text.isprintable() else repr(text) for text in texts]
    return ", ".join(texts[:most]) + f" and {len(texts) - most} more" * (len(texts) > most)


def portable_path(text: str) -> Path:
    """Datasets are often written on Windows."""
    return Path(text.replace("\\", "/"))


def images_under(folder: Path) -> list[Path]:
    """At any depth. Unlike Path.rglob, glob follows links to folders, and passes over hidden files and folders."""
    paths = (folder / name for name in glob("**", root_dir=folder, recursive=True))
    return sorted(path for path in paths if is_picture_suffix(path.suffix) and not path.is_dir())


def require_files(paths: Sequence[Path], advice: str = "") -> None:
    if missing := [path for path in paths if not path.is_file()]:
        raise SetupError(f"Missing {len(missing)} of the {len(paths)} images: {listed(missing)}. {advice}".rstrip())
