"""The ids by which a COCO results file refers to images and categories."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

from ..errors import SetupError
from .classes import Labels
from .coco import annotation_document
from .dataset import listed, portable_path

# By id, from 1. The dataset does not use those that are empty.
_COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,stop sign,parking meter,"
    "bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,backpack,umbrella,,,handbag,tie,suitcase,frisbee,"
    "skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,"
    "cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,"
    "refrigerator,,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)


def usual_category_ids(labels: Mapping[int, str]) -> Mapping[int, int | str] | None:
    """By class, for a model whose labels are COCO's 80."""
    ids = {name: number for number, name in enumerate(_COCO.split(","), 1) if name}
    return {number: ids[label] for number, label in labels.items()} if sorted(labels.values()) == sorted(ids) else None


def _parts(path: PurePath) -> list[str]:
    """From the file's name upwards."""
    return [unicodedata.normalize("NFC", part) for part in reversed(path.parts)]


def _shared_length(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = list(zip(one, other, strict=False))
    return next((place for place, (first, second) in enumerate(pairs) if first != second), len(pairs))


class AnnotatedIds:
    """Those of an annotation file, as it writes them: pycocotools tells 7 from "7"."""

    def __init__(self, path: Path) -> None:
        self._path, self._document = path, annotation_document(path)

    def of_images(self, paths: Sequence[str]) -> dict[str, int | str]:
        """Each file is the image whose `file_name` agrees furthest with the end of its path."""
        named: dict[str, list[tuple[list[str], int | str]]] = {}
        for image in self._document["images"]:
            parts = _parts(portable_path(str(image["file_name"])))
            named.setdefault("".join(parts[:1]), []).append((parts, image["id"]))
        ids, owners = {}, dict[int | str, str]()
        for path in paths:
            parts = _parts(PurePath(path))
            lengths = [(_shared_length(parts, other), own) for other, own in named.get(parts[0], ())]
            best = [own for length, own in lengths if length == max(each[0] for each in lengths)]
            if len(best) != 1:
                cause = "could be several of the images" if best else "is not among the images"
                raise SetupError(f"{path} {cause} of {self._path}.")
            if (other := owners.setdefault(best[0], path)) != path:
                raise SetupError(f"{other} and {path} are both the image {best[0]} of {self._path}.")
            ids[path] = best[0]
        return ids

    def of_classes(self, labels: Mapping[int, str]) -> dict[int, int | str]:
        """By name. A class that the file lacks has none."""
        index, categories = Labels(labels), self._document["categories"]
        ids = {number: each["id"] for each in categories for number in index.numbers_of(str(each["name"]))}
        if not ids:
            names = listed(each["name"] for each in categories)
            raise SetupError(
                f"The model has none of the categories of {self._path}: {names}. Give --param labels=FILE."
            )
        return ids
