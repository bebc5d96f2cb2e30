"""Reads a dataset in Ultralytics' format: a data.yaml, and a text file of labels for each image."""

from math import prod
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt

from ..errors import SetupError, as_setup_error, clipped
from ..fields import validated
from ..graph.files import read_document
from ..models.description import MAX_CLASSES
from .dataset import AnnotatedImage, Annotation, DetectionDataset, images_under, listed, portable_path, require_files

# How far outside the image Ultralytics lets a coordinate be.
_TOLERANCE = 0.01


def _as_map(given: object) -> object:
    return dict(enumerate(given)) if isinstance(given, list) else given


def _as_list(given: object) -> object:
    return [given] if isinstance(given, str | int) else given or []


class _DataFile(BaseModel):
    """Its other keys are not read. One of them, `download`, is a script."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: str | None = None
    val: Annotated[list[str], BeforeValidator(_as_list)] = Field([], validation_alias=AliasChoices("val", "validation"))
    names: Annotated[dict[int, str] | None, BeforeValidator(_as_map)] = None
    nc: Annotated[int, Field(ge=1, le=MAX_CLASSES)] | None = None
    kpt_shape: tuple[PositiveInt, Literal[2, 3]] | None = None
    kpt_oks_sigmas: list[PositiveFloat] | None = None


def _validated(path: Path) -> tuple[_DataFile, dict[int, str]]:
    """With the names of the classes."""
    if not isinstance(document := read_document(path, "dataset file"), dict):
        raise SetupError(f"{path} is no Ultralytics data.yaml, which has the keys val and names.")
    with as_setup_error(f"{path} is not a valid Ultralytics data.yaml:"):
        file = validated(_DataFile, document)
    if not (names := file.names or {number: str(number) for number in range(file.nc or 0)}):
        raise SetupError(f"{path} needs the key names, with the name of each class.")
    if file.nc not in (None, len(names)):
        raise SetupError(f"In {path}, nc is {file.nc}, but there are {len(names)} names.")
    if file.kpt_shape and file.kpt_oks_sigmas and len(file.kpt_oks_sigmas) != file.kpt_shape[0]:
        raise SetupError(f"In {path}, kpt_oks_sigmas must have a value for each of the {file.kpt_shape[0]} keypoints.")
    return file, names


def _lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeError:
        raise SetupError(f"{path} is not text in UTF-8; save it in that encoding.") from None


def _within(root: Path, entry: str) -> Path:
    """Roboflow writes ../valid/images for a folder that is beside its data.yaml."""
    relative = portable_path(entry).expanduser()
    if not (root / relative).exists() and relative.parts[:1] == ("..",):
        relative = Path(*relative.parts[1:])
    return (root / relative).resolve()


def _validation_sources(path: Path, file: _DataFile) -> list[Path]:
    """The folders and lists that `val` names."""
    if not file.val:
        raise SetupError(f"{path} needs the key val, with the images to score. Or give their folder with --images.")
    roots = [beside := path.absolute().parent]
    if file.path:
        # Ultralytics starts from the working folder, and then from its folder of datasets.
        given = portable_path(file.path).expanduser()
        roots = [start / given for start in (beside, Path.cwd(), Path.cwd() / "datasets")]
        # The dataset may have been moved, with this file in it.
        roots += [beside] * (beside.name == given.name and not any(map(Path.exists, roots)))
    choices = dict.fromkeys(tuple(_within(root, entry) for entry in file.val) for root in roots)
    found = [sources for sources in choices if all(map(Path.exists, sources))]
    if len(found) > 1:
        places = " or ".join(listed(sources) for sources in found)
        raise SetupError(f"In {path}, val could mean {places}. Make its key path absolute, or give --images.")
    if not found:
        places = " or ".join(listed(each for each in sources if not each.exists()) for sources in choices)
        raise SetupError(f"The val images of {path} are not at {places}. Correct its path and val, or give --images.")
    return list(found[0])


def _images_of(source: Path) -> list[Path]:
    if source.is_dir():
        return images_under(source)
    lines = [line.replace("\\", "/") for line in _lines(source) if line]
    # Ultralytics reads a line from the list's folder only if it starts with ./, and others from the working folder.
    return [
        Path(line).absolute() if not line.startswith("./") and Path(line).is_file() else source.parent / line
        for line in lines
    ]


def _label_path(image: Path) -> Path:
    """The last folder named images becomes labels. With no such folder, it is beside the image."""
    return Path("/labels/".join(image.as_posix().rsplit("/images/", 1))).with_suffix(".txt")


def _annotation(row: str, names: dict[int, str], keypoint_shape: tuple[int, int] | None) -> Annotation:
    try:
        number, *values = map(float, row.split())
    except ValueError:
        raise ValueError("must be numbers with spaces between them, and a point for decimals") from None
    if not number.is_integer() or (label := names.get(int(number))) is None:
        raise ValueError(f"has the class {number:g}, which is not among the dataset's {len(names)} names")
    if keypoint_shape and len(values) == 4 + prod(keypoint_shape):
        points = np.reshape(values[4:], keypoint_shape)
        is_labelled = points[:, 2] > 0 if keypoint_shape[1] == 3 else (points >= 0).all(axis=1)
        _require_fractions([*values[:4], *points[is_labelled, :2].flat])
        return Annotation(label, _box(values), keypoints=np.column_stack([points[:, :2], is_labelled]).ravel().tolist())
    if len(values) == 4:
        _require_fractions(values)
        return Annotation(label, _box(values))
    if keypoint_shape:
        raise ValueError(f"has {len(values) + 1} numbers, but kpt_shape asks for {5 + prod(keypoint_shape)}")
    if len(values) < 6 or len(values) % 2:
        raise ValueError("is neither a class and a box, nor a class and a polygon. Keypoints need the key kpt_shape")
    _require_fractions(values)
    left, top = min(values[::2]), min(values[1::2])
    return Annotation(label, (left, top, max(values[::2]) - left, max(values[1::2]) - top), segmentation=[values])


def _require_fractions(coordinates: list[float]) -> None:
    if not all(-_TOLERANCE <= each <= 1 + _TOLERANCE for each in coordinates):
        raise ValueError("has coordinates outside 0 to 1, but they must be fractions of the image's sides")


def _box(values: list[float]) -> tuple[float, ...]:
    x, y, width, height = values[:4]
    return x - width / 2, y - height / 2, width, height


def _annotations(path: Path, names: dict[int, str], keypoint_shape: tuple[int, int] | None) -> list[Annotation]:
    """As in Ultralytics, a repeated row counts once."""
    annotations: list[Annotation] = []
    for number, row in enumerate(_lines(path), 1):
        try:
            if row and (annotation := _annotation(row, names, keypoint_shape)) not in annotations:
                annotations.append(annotation)
        except ValueError as error:
            raise SetupError(f"Line {number} of {path}, {clipped(row)!r}, {error}.") from None
    return annotations


def _unpaired(sources: list[Path], labels: dict[Path, Path]) -> list[str]:
    """Ultralytics allows both kinds, but a file that was lost or misnamed looks the same."""
    warnings = []
    if backgrounds := [image for image, label in labels.items() if not label.is_file()]:
        count = f"{len(backgrounds)} of the {len(labels)} images"
        warnings.append(f"With no label file, {count} count as having no objects: {listed(backgrounds, 3)}.")
    folders = [_label_path(source / "image").parent for source in sources if source.is_dir()]
    # Labelling programs keep the names in classes.txt.
    files = {each for folder in folders for each in folder.rglob("[!.]*.txt") if each.name != "classes.txt"}
    if unused := sorted(files - set(labels.values())):
        warnings.append(f"Label files that have no image are left out: {listed(unused, 3)}.")
    return warnings


def read_ultralytics(path: Path, folder: Path | None) -> DetectionDataset:
    """`folder` takes the place of `val`."""
    file, names = _validated(path)
    sources = [folder.resolve()] if folder else _validation_sources(path, file)
    if not (paths := sorted({image for source in sources for image in _images_of(source)})):
        raise SetupError(f"There are no images in {listed(sources)}.")
    require_files(paths)
    labels = {image: _label_path(image) for image in paths}
    if not any(map(Path.is_file, labels.values())):
        raise SetupError(f"No image has a label file. That of {paths[0]} would be {labels[paths[0]]}.")
    images = [
        AnnotatedImage(image, _annotations(label, names, file.kpt_shape) if label.is_file() else [])
        for image, label in labels.items()
    ]
    present = {each.label for image in images for each in image.annotations}
    scored = [name for name in dict.fromkeys(names[number] for number in sorted(names)) if name in present]
    return DetectionDataset(images, scored, True, file.kpt_oks_sigmas, _unpaired(sources, labels))
