"""Reads a folder that has a subfolder of images for each class."""

from pathlib import Path

from ..errors import SetupError
from .dataset import ClassificationDataset, ClassifiedImage, images_under, listed, require_files


def read_class_folders(folder: Path) -> ClassificationDataset:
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
