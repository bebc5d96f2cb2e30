"""Reads a COCO annotation file."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat

from ..errors import SetupError, as_setup_error
from ..fields import Whole, validated
from ..graph.files import read_document
from .dataset import AnnotatedImage, Annotation, DetectionDataset, listed, portable_path, require_files

# As text, since some files number an image 7 and refer to it as "7".
_Id = Annotated[str, BeforeValidator(lambda given: given.strip() if isinstance(given, str) else given), Whole]
_Length = Annotated[FiniteFloat, Field(ge=0)]


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Entry):
    id: _Id
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(_Entry):
    id: _Id
    name: str


class _Annotation(_Entry):
    """Its own id is not read: nothing refers to it, and pycocotools misreads one that is 0 or repeated."""

    image_id: _Id
    category_id: _Id
    bbox: tuple[FiniteFloat, FiniteFloat, _Length, _Length]
    iscrowd: bool | None = None
    area: _Length | None = None
    # Some programs write one empty polygon for an object that has only a box.
    segmentation: Annotated[Any, BeforeValidator(lambda given: None if given == [[]] else given)] = None
    keypoints: list[FiniteFloat] | None = None


class _File(_Entry):
    images: list[_Image] = Field(min_length=1)
    annotations: list[_Annotation]
    categories: list[_Category]


def _validated(path: Path, document: object) -> _File:
    if not isinstance(document, dict):
        raise SetupError(f"{path} is no COCO annotation file, which is an object with images and annotations.")
    with as_setup_error(f"{path} is not a valid COCO annotation file:"):
        file = validated(_File, document)
    for kind, entries in (("images", file.images), ("categories", file.categories)):
        if repeated := [key for key, count in Counter(each.id for each in entries).items() if count > 1]:
            raise SetupError(f"In {path}, several {kind} have the id {listed(repeated)}.")
    return file


def annotation_document(path: Path) -> Any:
    """Known to be valid, but for its annotations. A test set has none."""
    document = read_document(path, "annotation file")
    _validated(path, document | {"annotations": []} if isinstance(document, dict) else document)
    return document


def _id_order(entry: _Image | _Category) -> tuple[float, str]:
    """That of pycocotools, where it settles ties between scores."""
    return (int(entry.id) if entry.id.removeprefix("-").isdecimal() else float("inf")), entry.id


def _usual_folders(path: Path) -> list[Path]:
    """Those named for the split come first, since another split may use the same file names."""
    beside, split = path.resolve().parent, path.stem.rpartition("_")[2]
    roots = [beside, beside.parent] if beside.name.lower() == "annotations" else [beside]
    named = [root / folder / split for root in roots for folder in ("", "images")]
    return named + [root / folder for root in roots for folder in ("", "images", "data")]


def _image_paths(names: list[Path], folders: list[Path]) -> list[Path]:
    """All in one folder. A name may begin with folders of the machine that it was annotated on."""
    forms = [names]
    if any(len(name.parts) > 1 for name in names) and len({name.name for name in names}) == len(names):
        forms.append([Path(name.name) for name in names])
    choices = ([folder / name for name in form] for form in forms for folder in folders if folder.is_dir())
    paths = max(choices, key=lambda paths: sum(map(Path.is_file, paths)))
    require_files(paths, "If they are in another folder, give it with --images.")
    return paths


def read_coco(path: Path, folder: Path | None) -> DetectionDataset:
    file = _validated(path, read_document(path, "annotation file"))
    names = {each.id: each.name for each in sorted(file.categories, key=_id_order)}
    if unknown := sorted({each.category_id for each in file.annotations} - names.keys()):
        raise SetupError(f"In {path}, annotations have the category_id {listed(unknown)}, which no category has.")
    entries = sorted(file.images, key=_id_order)
    folders = [folder] if folder else _usual_folders(path)
    paths = _image_paths([portable_path(each.file_name) for each in entries], folders)
    images = {
        each.id: AnnotatedImage(place, [], (each.width, each.height) if each.width and each.height else None)
        for each, place in zip(entries, paths, strict=True)
    }
    for each in file.annotations:
        if each.image_id in images:
            rest = bool(each.iscrowd), each.area, each.segmentation, each.keypoints or ()
            images[each.image_id].annotations.append(Annotation(names[each.category_id], each.bbox, *rest))
    warnings = []
    if unlisted := sorted({each.image_id for each in file.annotations} - images.keys()):
        warnings.append(f"Annotations of images that the file does not list are left out: image_id {listed(unlisted)}.")
    present = {each.label for image in images.values() for each in image.annotations if not each.is_crowd}
    scored = [name for name in dict.fromkeys(names.values()) if name in present]
    return DetectionDataset(list(images.values()), scored, warnings=warnings)
