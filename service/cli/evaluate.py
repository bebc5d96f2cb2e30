"""`clserve evaluate`: a model and a labelled dataset in, and how accurate the model is."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ..client import Client, Predictions, ServiceError, SetupError
from ..client.in_order import in_order
from ..evaluation.classes import match_classes
from ..evaluation.dataset import ClassificationDataset, Dataset, DetectionDataset
from ..evaluation.formats import read_dataset
from ..fields import validated
from ..models.description import MAX_CLASSES, ClassNumbers, Description
from ..settings import PipelineSettings
from .clients import is_fault_of_image, open_client, prediction_parameters, with_model
from .reports import printable, report, scores_table

_SCORE_THRESHOLD = 0.001
_RANKING = {"top_k": 5, "score_threshold": -1e38}
_EVERY_CLASS = {"top_k": 2**31 - 1}
_DETECTING_TASKS = ("detect", "segment", "pose")


@dataclass(frozen=True)
class _Model:
    client: Client
    name: str
    params: dict[str, Any]

    def with_params(self, params: Mapping[str, Any]) -> "_Model":
        return replace(self, params=self.params | dict(params))

    def predict(self, path: Path) -> Predictions:
        try:
            return self.client.predict(self.name, path, self.params)
        except (ServiceError, OSError) as error:
            if is_fault_of_image(error):
                raise SetupError(f"{path}: {error}") from None
            raise

    def predict_all(self, paths: list[Path]) -> Iterator[Predictions]:
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        console, is_hidden = Console(stderr=True), not sys.stderr.isatty()
        with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=is_hidden) as progress:
            for outcome in progress.track(in_order(self.predict, paths), len(paths), description="Evaluating"):
                yield outcome.result()


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"clserve: {printable(warning)}", file=sys.stderr)


def _labels(model: _Model, described: Mapping[str, Any], dataset: Dataset) -> dict[int, str]:
    """Of every class. One that has no name is labelled by its number."""
    labels = validated(Description, {"labels": model.params.get("labels", described.get("labels"))}).labels
    if isinstance(dataset, ClassificationDataset):
        ranked = model.with_params(_EVERY_CLASS).predict(dataset.images[0].path).predictions
        labels = (labels or {}) | {each["class"]: each["label"] for each in ranked}
    elif labels is None:
        # The catalogue has no labels for a model that runs only with the request's parameters.
        raise SetupError(f"Give --param labels=FILE too, or complete the model's description. {described['problem']}")
    if not labels:
        # Nothing says how many classes such a detector has.
        return {int(name): name for name in dataset.names if name.isdecimal() and name == str(int(name))}
    return {number: labels.get(number, str(number)) for number in range(max(labels) + 1)}


def _matched_names(model: _Model, dataset: Dataset) -> dict[int, str]:
    described = model.client.describe_model(model.name)["predict"]
    labels = _labels(model, described, dataset)
    classes = model.params.get("classes", described.get("params", {}).get("classes"))
    chosen, numbers = None, ClassNumbers(labels, MAX_CLASSES)
    if classes is not None:
        given = classes if isinstance(classes, list) else [classes]
        chosen = [number for each in given for number in numbers.of(each, "params.classes")]
    matching = match_classes(dataset.names, labels, chosen)
    _warn(matching.warnings)
    return matching.names


def _accuracy(model: _Model, dataset: ClassificationDataset, task: str) -> dict[str, Any]:
    if task != "classify":
        raise SetupError(
            f"A folder of classes scores a classifier, but the task of {model.name} is {task}. "
            "For a detector, give a COCO annotation file or an Ultralytics data.yaml."
        )
    model = model.with_params(_RANKING)
    names = _matched_names(model, dataset)
    if len(names) > 2:
        # An activation can round scores into ties, and changes no order unless one logit stands for two classes.
        model = model.with_params({"activation": "none"})
    scored = set(names.values())
    images, top1, top5 = [each for each in dataset.images if each.label in scored], 0, 0
    for image, found in zip(images, model.predict_all([each.path for each in images]), strict=True):
        ranked = [names.get(each["class"]) for each in found.predictions]
        top1 += image.label in ranked[:1]
        top5 += image.label in ranked
    return {"images": len(images), "top1": top1 / len(images), "top5": top5 / len(images)}


def _average_precision(model: _Model, dataset: DetectionDataset, task: str) -> dict[str, Any]:
    from ..evaluation.average_precision import MAX_DETECTIONS, AveragePrecision

    if task == "obb":
        raise SetupError(f"{model.name} finds rotated boxes (obb), which evaluate cannot score.")
    if task not in _DETECTING_TASKS:
        advice = " Give it a folder with a subfolder for each class." * (task == "classify")
        raise SetupError(f"The dataset has boxes, but the task of {model.name} is {task}.{advice}")
    model = replace(model, params={"score_threshold": _SCORE_THRESHOLD} | model.params)
    precision = AveragePrecision(dataset, _matched_names(model, dataset), task)
    _warn(precision.warnings)
    cut_short = {"max_candidates": 0, "max_detections": 0}
    for image, found in zip(dataset.images, model.predict_all([each.path for each in dataset.images]), strict=True):
        precision.add(image, found.predictions, found.image["width"], found.image["height"])
        cut_short["max_candidates"] += bool(found.truncated)
        # At so low a threshold, even a generous limit is often reached.
        cut_short["max_detections"] += bool(found.limited) and len(found.predictions) < MAX_DETECTIONS
    _warn(
        f"{limit} cut the predictions short in {count} of the images, which can lower the result."
        for limit, count in cut_short.items()
        if count
    )
    return {"images": len(dataset.images), **precision.result()}


def evaluate(
    settings: PipelineSettings,
    model: str,
    data: Path,
    images: Path | None,
    url: str | None,
    api_key: str | None,
    params: list[str],
    wants_json: bool,
) -> None:
    dataset = read_dataset(data.expanduser(), images and images.expanduser())
    if isinstance(dataset, DetectionDataset) and not find_spec("pycocotools"):
        raise SetupError("Scoring boxes needs pycocotools: pip install 'clserve[evaluate]'.")
    _warn(dataset.warnings)
    settings, name = with_model(settings, model, url)
    with open_client(settings, url, api_key) as client:
        given = {key: value for key, value in prediction_parameters(params).items() if value is not None}
        runner = _Model(client, name, given)
        # Parameters can change the task, so only a reply is sure to have it. This also has the model check them.
        task = runner.predict(dataset.images[0].path).task
        if isinstance(dataset, DetectionDataset):
            result = _average_precision(runner, dataset, task)
        else:
            result = _accuracy(runner, dataset, task)
    # Redirected output is not UTF-8 on Windows, and a class's name must not lose the result of a long run.
    text = json.dumps(result) if wants_json else scores_table(result)
    report(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
