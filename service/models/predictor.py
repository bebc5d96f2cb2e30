"""From a prediction's parameters to what the device runs, and from its outputs to named predictions."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from math import inf
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field, Strict

from ..compiler.network import Network
from ..errors import clipped, invalid, unknown_name
from ..fields import Model, Positive, validated
from ..graph.format import PipelineDescription
from ..graph.nodes import Params
from ..kernels.primitive import Arrays
from ..tensor import Array
from .description import MAX_CLASSES
from .evidence import CLASSIFY
from .prediction_graph import THRESHOLDS, PredictionGraph, prediction_graph
from .recipe import Recipe

Prediction = dict[str, Any]
Threshold = Annotated[float, Strict(), Field(ge=-1e38, le=1e38)]

# Tables of thresholds are whole numbers of these, so that few executables serve them all.
_TABLE_STEP = 256


def _listed(given: object) -> object:
    return given if isinstance(given, list) else [given]


class _Choice(Model):
    classes: Annotated[list[Any], BeforeValidator(_listed), Field(max_length=4096)] | None = None
    top_k: Positive = 5


class _OneThreshold(Model):
    score_threshold: Threshold | None = None


class _ThresholdsByLabel(Model):
    score_threshold: dict[str, Threshold]


class Task(NamedTuple):
    graph: PredictionGraph
    params: Params
    # Its inputs besides the image.
    arrays: Arrays
    predictions: Callable[[Arrays], list[Prediction]]


class Predictor:
    """For any thread."""

    def __init__(self, network: Network, recipe: Recipe, head: PipelineDescription, models: dict[str, Network]) -> None:
        self.recipe = recipe
        self.task = CLASSIFY if recipe.head == CLASSIFY else "detect"
        # These are ours, and the graph's own score_threshold is the least of those that they give.
        self._own = {"classes", "score_threshold", *["top_k"] * (self.task == CLASSIFY)}
        self._threshold = head.params.get("score_threshold")
        plain = recipe._replace(params={name: value for name, value in recipe.params.items() if name not in self._own})
        self._graph = partial(prediction_graph, network, plain, head, models)
        self.graph = self._graph(False)
        self._numbers: dict[str, list[int]] = {}
        for number, label in recipe.labels.items():
            self._numbers.setdefault(label.strip().casefold(), []).append(number)
        self._defaults = {name: value for name, value in recipe.params.items() if name in self._own}
        self.task_of({name: value for name, value in recipe.params.items() if name != "letterbox"})

    @cached_property
    def _filtering_graph(self) -> PredictionGraph:
        return self._graph(True)

    @property
    def params(self) -> dict[str, Any]:
        """Each that a request may give, with its default."""
        own = {"classes": None, "score_threshold": self._threshold, "top_k": 5}
        return self.graph.description.params | {name: own[name] for name in sorted(self._own)} | self._defaults

    def task_of(self, params: Params) -> Task:
        given = self._defaults | {name: value for name, value in params.items() if value is not None}
        for name in given.keys() - self._own - self.graph.description.params.keys():
            raise invalid(f"params.{clipped(name)}", unknown_name("parameter", name, self.params))
        rest = {name: value for name, value in given.items() if name not in self._own}
        choice = validated(_Choice, {name: given.get(name) for name in self._own - {"score_threshold"}}, "params")
        usual, by_class = self._thresholds(given.get("score_threshold"))
        table = None
        if choice.classes is not None:
            chosen = [number for each in choice.classes for number in self._classes_of(each, "params.classes")]
            table = _table({number: by_class.get(number, usual) for number in chosen}, inf)
        elif by_class:
            table = _table(by_class, usual)
        if self.task == CLASSIFY:
            return Task(
                self.graph, rest, {}, partial(self._best, _table({}, usual) if table is None else table, choice.top_k)
            )
        least = usual if table is None else min(float(table.min()), 1e38)
        if least > -inf and "score_threshold" in self.graph.description.params:
            rest["score_threshold"] = least
        elif least > -inf and table is None:
            table = _table({}, usual)
        if table is None:
            return Task(self.graph, rest, {}, self._detections)
        return Task(self._filtering_graph, rest, {THRESHOLDS: table}, self._detections)

    def _thresholds(self, given: object) -> tuple[float, dict[int, float]]:
        """That of most classes, and the exceptions. A request's add to those of the description."""
        usual = -inf if self._threshold is None else self._threshold
        by_class: dict[int, float] = {}
        for each in (self._defaults.get("score_threshold"), given):
            if isinstance(each, dict):
                for label, threshold in validated(
                    _ThresholdsByLabel, {"score_threshold": each}, "params"
                ).score_threshold.items():
                    by_class |= dict.fromkeys(self._classes_of(label, "params.score_threshold"), threshold)
            elif each is not None:
                usual, by_class = validated(_OneThreshold, {"score_threshold": each}, "params").score_threshold, {}
        return usual, by_class

    def _classes_of(self, given: object, field: str) -> list[int]:
        """A label, a class number, or text with several of either between commas."""
        if isinstance(given, str):
            if found := self._numbers.get(given.strip().casefold()):
                return found
            if "," in given:
                return [number for part in given.split(",") if part.strip() for number in self._classes_of(part, field)]
            if not (given.strip().isdecimal() and len(given) < 12):
                raise invalid(field, unknown_name("label", given, self.recipe.labels.values()))
            given = int(given)
        count = self.recipe.classes or (max(self.recipe.labels) + 1 if self.recipe.labels else MAX_CLASSES)
        if type(given) is not int or not 0 <= given < count:
            raise invalid(
                field, f"{field} has {clipped(repr(given))}, which is no label, nor a class from 0 to {count - 1}."
            )
        return [given]

    def _named(self, number: int, score: float) -> Prediction:
        return {"label": self.recipe.labels.get(number, str(number)), "class": number, "score": score}

    def _detections(self, outputs: Arrays) -> list[Prediction]:
        order = np.argsort(-outputs["scores"], kind="stable")
        rows = zip(*(outputs[name][order].tolist() for name in ("classes", "scores", "boxes")), strict=True)
        return [self._named(int(number), score) | {"box": box} for number, score, box in rows]

    def _best(self, table: Array, count: int, outputs: Arrays) -> list[Prediction]:
        scores = outputs["scores"]
        passing = np.flatnonzero(scores > table[np.minimum(np.arange(len(scores)), len(table) - 1)])
        best = passing[np.argsort(-scores[passing], kind="stable")[:count]]
        return [self._named(number, scores[number].item()) for number in best.tolist()]


def _table(thresholds: Mapping[int, float], others: float) -> Array:
    table = np.full((max(thresholds, default=0) + 1) // _TABLE_STEP * _TABLE_STEP + _TABLE_STEP, others, np.float32)
    table[list(thresholds)] = list(thresholds.values())
    return table
