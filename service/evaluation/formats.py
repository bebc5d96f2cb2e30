"""Tells which format a dataset is in, and reads it."""

import re
from pathlib import Path

from ..errors import SetupError
from .coco import read_coco
from .dataset import ClassificationDataset, ClassifiedImage, Dataset, images_under, listed, require_files
from .ultralytics import read_ultralytics

_READERS = {".json": read_coco, ".yaml": read_ultralytics, ".yml": read_ultralytics}
# Datasets come with other JSON and YAML files, which have neither key.
_KEY = re.compile(rb'"annotations"\s*:|\bval(idation)?["\']?\s*:')


def _annotation_files(folder: Path) -> list[Path]:
    paths = sorted([*folder.glob("[!.]*"), *folder.glob("annotations/[!.]*")])
    return [path for path in paths if path.suffix.lower() in _READERS and _KEY.search(path.read_bytes())]


def _read_class_folders(folder: Path) -> ClassificationDataset:
    """It has a subfolder of images for each class."""
    paths = images_under(folder)
    images = [ClassifiedImage(path, path.relative_to(folder).parts[0]) for path in paths if path.parent != folder]
    if not images:
        raise SetupError(
            f"The folder {folder} has no COCO annotation file, no data.yaml, and no subfolders with images. "
            "If its annotations are elsewhere, give that file, and this folder with --images."
        )
    require_files([each.path for each in images])
    loose = [path for path in paths if path.parent == folder]
    warnings = [f"Images that are in no class's subfolder are left out: {listed(loose, 3)}."] if loose else []
    return ClassificationDataset(images, list(dict.fromkeys(each.label for each in images)), warnings)


def _read(path: Path, images: Path | None) -> Dataset:
    if images and not images.is_dir():
        raise SetupError(f"--images is {images}, which is not a folder.")
    if not path.exists():
        raise SetupError(f"The dataset {path} does not exist.")
    if path.is_dir():
        if len(files := _annotation_files(path)) > 1:
            raise SetupError(f"The folder {path} has several annotation files. Give one of them: {listed(files, 10)}.")
        if files:
            return _read(files[0], images)
        if images:
            raise SetupError(f"--images goes with an annotation file, and the folder {path} has none.")
        return _read_class_folders(path)
    if not (reader := _READERS.get(path.suffix.lower())):
        raise SetupError(f"{path} is not a COCO .json file, an Ultralytics .yaml file, or a folder.")
    return reader(path, images)


def read_dataset(path: Path, images: Path | None) -> Dataset:
    """`images` is their folder, if it is not the one that the annotations imply. Every image is known to exist."""
    try:
        dataset = _read(path, images)
    except OSError as error:
        raise SetupError(f"The dataset {path} cannot be read: {error}") from None
    if not dataset.names:
        raise SetupError(f"The dataset {path} has no annotated objects, so there is nothing to score.")
    return dataset
