"""COCO's average precision of boxes, masks and keypoints, by pycocotools."""

from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from io import StringIO
from typing import Any

import numpy as np
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pydantic import BaseModel, FiniteFloat, NonNegativeInt, TypeAdapter, ValidationError

from ..errors import SetupError
from ..tensor import Array
from .dataset import AnnotatedImage, Annotation, DetectionDataset

# The most objects of one class that COCO scores in an image.
MAX_DETECTIONS = 100
# For an object with no area of its own, as in Ultralytics and xtcocotools.
_SHARE_OF_BOX = 0.53
_COCO_KEYPOINTS = 17
# pycocotools' name for each kind of overlap, and how its keys in the result begin.
_PREFIXES = {"bbox": "", "segm": "mask_", "keypoints": "keypoint_"}
_TURNED = "Its EXIF data may turn it. Annotate it upright, or remove its EXIF orientation."
_RESIZED = "Use the images that were annotated, and not resized copies."

_Entry = dict[str, Any]


class _RunLengths(BaseModel):
    size: tuple[int, int]
    counts: str | list[NonNegativeInt]


_SEGMENTATION: TypeAdapter[_RunLengths | list[list[FiniteFloat]]] = TypeAdapter(_RunLengths | list[list[FiniteFloat]])


def _run_lengths(segmentation: object, scale: tuple[int, int], width: int, height: int) -> Any:
    """`scale` makes a polygon's x and y into pixels. pycocotools would give a mask of the wrong size no overlap."""
    try:
        given = _SEGMENTATION.validate_python(segmentation)
    except ValidationError:
        raise ValueError("its segmentation is neither a list of polygons nor run lengths.") from None
    if isinstance(given, list):
        if any(len(each) % 2 for each in given):
            raise ValueError("its polygon has an odd number of coordinates.")
        # Fewer than three points cover nothing, and pycocotools would take two for a box.
        polygons = [(np.reshape(each, (-1, 2)) * scale).ravel().tolist() for each in given if len(each) >= 6]
        if polygons:
            return mask.merge(mask.frPyObjects(polygons, height, width))
        given = _RunLengths(size=(height, width), counts=[height * width])
    if given.size != (height, width) or (isinstance(given.counts, list) and sum(given.counts) != height * width):
        raise ValueError(f"its mask does not have the image's size, {width}x{height}.")
    encoded: Any = {"size": [height, width], "counts": given.counts}
    return encoded if isinstance(given.counts, str) else mask.frPyObjects(encoded, height, width)


def _indexed(entries: list[_Entry]) -> COCO:
    """As the objects of image 0. Their ids start at 1, since pycocotools takes 0 for no match."""
    index = COCO()
    annotations = [each | {"id": number, "image_id": 0} for number, each in enumerate(entries, 1)]
    index.dataset = {"images": [{"id": 0, "height": 0, "width": 0}], "categories": [], "annotations": annotations}
    index.createIndex()
    return index


class _Metric:
    """Each image is matched as it comes, so that its predictions and their masks need not be kept."""

    def __init__(self, iou_type: str, class_count: int, sigmas: Sequence[float] | None = None) -> None:
        self.iou_type, self._sigmas = iou_type, sigmas
        self._matches: list[list[_Entry]] = [[] for _ in range(class_count)]

    def _evaluated(self, truths: list[_Entry], found: list[_Entry], categories: list[int], images: int) -> COCOeval:
        evaluation = COCOeval(_indexed(truths), _indexed(found), self.iou_type)
        params = evaluation.params
        params.imgIds, params.catIds = list(range(images)), categories
        # Objects of every size, and the usual number of them. The other settings serve figures that are not given.
        params.areaRng, params.maxDets = params.areaRng[:1], params.maxDets[-1:]
        if self._sigmas:
            params.kpt_oks_sigmas = np.array(self._sigmas)
        evaluation.evaluate()
        return evaluation

    def add(self, truths: list[_Entry], found: list[_Entry]) -> None:
        categories = sorted({each["category_id"] for each in truths + found})
        for match in self._evaluated(truths, found, categories, 1).evalImgs:
            kept = {key: match[key] for key in ("dtScores", "dtIgnore", "gtIgnore")}
            self._matches[match["category_id"]].append(kept | {"dtMatches": match["dtMatches"] > 0})

    def precisions(self) -> Array:
        """[IoU thresholds, recalls, classes], and -1 for a class with no objects."""
        precisions = []
        for matches in self._matches:
            evaluation = self._evaluated([], [], [0], len(matches))
            evaluation.evalImgs = matches
            evaluation.accumulate()
            precisions.append(evaluation.eval["precision"][:, :, 0, 0, 0])
        return np.stack(precisions, axis=2)


def _mean(precisions: Array) -> float:
    return float(precisions[precisions > -1].mean())


class AveragePrecision:
    """Takes the images in the dataset's order."""

    def __init__(self, dataset: DetectionDataset, names: Mapping[int, str], task: str) -> None:
        """`names` has the dataset's name for each of the model's classes that is scored."""
        self._is_normalized, scored = dataset.is_normalized, set(names.values())
        self._categories = {name: place for place, name in enumerate(filter(scored.__contains__, dataset.names))}
        self._names, self._point_count = names, 0
        self._metrics = [_Metric("bbox", len(scored))]
        self.warnings: list[str] = []
        objects = [(image, each) for image in dataset.images for each in image.annotations if each.label in scored]
        if task == "segment" and (lacking := [image for image, each in objects if not each.segmentation]):
            cause = f"{len(lacking)} of the {len(objects)} objects have none, such as one in {lacking[0].path}"
            self.warnings.append(f"Masks are not scored, since {cause}.")
        elif task == "segment":
            self._metrics.append(_Metric("segm", len(self._categories)))
        elif task == "pose":
            self._score_keypoints([each for _, each in objects], dataset.keypoint_sigmas)

    def _score_keypoints(self, objects: list[Annotation], sigmas: Sequence[float] | None) -> None:
        lengths = {len(each.keypoints) for each in objects if any(each.keypoints[2::3]) and not each.is_crowd}
        if not lengths:
            self.warnings.append("Keypoints are not scored, since the dataset has none.")
            return
        if len(lengths) > 1 or max(lengths) % 3:
            raise SetupError("Every object must have the same number of keypoints, each as x, y and visibility.")
        self._point_count = count = max(lengths) // 3
        if not sigmas and count != _COCO_KEYPOINTS:
            # Ultralytics' choice. COCO's own values are for its skeleton alone.
            sigmas = [1 / count] * count
        self._metrics.append(_Metric("keypoints", len(self._categories), sigmas))

    def _truth(self, annotation: Annotation, iou_type: str, width: int, height: int) -> _Entry:
        scale = (width, height) if self._is_normalized else (1, 1)
        box = np.multiply(annotation.box, scale * 2).tolist()
        truth = {
            "category_id": self._categories[annotation.label],
            "bbox": box,
            "iscrowd": int(annotation.is_crowd),
            "area": annotation.area or box[2] * box[3] * _SHARE_OF_BOX,
        }
        if iou_type == "segm":
            truth["segmentation"] = _run_lengths(annotation.segmentation, scale, width, height)
        elif iou_type == "keypoints":
            is_labelled = any(annotation.keypoints[2::3]) and len(annotation.keypoints) == 3 * self._point_count
            points = np.reshape(annotation.keypoints, (-1, 3)) if is_labelled else np.zeros((self._point_count, 3))
            truth |= {"keypoints": (points * (*scale, 1)).ravel(), "num_keypoints": np.count_nonzero(points[:, 2])}
        return truth

    def _detection(self, prediction: _Entry, iou_type: str) -> _Entry:
        left, top, right, bottom = prediction["box"]
        detection = {
            "category_id": self._categories[self._names[prediction["class"]]],
            "bbox": [left, top, right - left, bottom - top],
            "area": (right - left) * (bottom - top),
            "score": prediction["score"],
        }
        if iou_type == "segm":
            detection["segmentation"] = prediction["mask"]
        elif iou_type == "keypoints":
            if (count := len(prediction["keypoints"])) != self._point_count:
                raise SetupError(f"The model gives {count} keypoints, but the dataset has {self._point_count}.")
            detection["keypoints"] = np.ravel(prediction["keypoints"])
        return detection

    def add(self, image: AnnotatedImage, predictions: list[_Entry], width: int, height: int) -> None:
        if image.size and image.size != (width, height):
            annotated = "x".join(map(str, image.size))
            cause = f"{image.path} is {width}x{height} when upright, but was annotated at {annotated}."
            raise SetupError(f"{cause} {_TURNED if image.size == (height, width) else _RESIZED}")
        annotations = [each for each in image.annotations if each.label in self._categories]
        predictions = [each for each in predictions if each["class"] in self._names]
        for metric in self._metrics:
            try:
                truths = [self._truth(each, metric.iou_type, width, height) for each in annotations]
            except ValueError as error:
                raise SetupError(f"An object in {image.path} cannot be scored: {error}") from None
            # pycocotools prints each of its steps.
            with redirect_stdout(StringIO()):
                metric.add(truths, [self._detection(each, metric.iou_type) for each in predictions])

    def result(self) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for metric in self._metrics:
            with redirect_stdout(StringIO()):
                precisions, prefix = metric.precisions(), _PREFIXES[metric.iou_type]
            result[f"{prefix}map"], result[f"{prefix}map50"] = _mean(precisions), _mean(precisions[0])
            by_class = {name: precisions[..., place] for name, place in self._categories.items()}
            result[f"{prefix}classes"] = {name: _mean(own) for name, own in by_class.items() if own.max() > -1}
        return result
