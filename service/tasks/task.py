"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image

from ..fields import Model
from ..graph.format import PipelineDescription
from ..graph.nodes import Params, Source
from ..graph.values import LayerGraph
from ..kernels.primitive import Arrays
from ..tensor import Array, Shape

# Those of a reply that a task gives, or those of one prediction.
Fields = dict[str, Any]
# In a prediction's graph, the head's own names get this, so that none is one of the whole pipeline's.
PREFIX = "head/"


def as_lists(fields: Fields) -> Fields:
    """As a reply has them. Only a picture stays an array."""
    return fields | {name: np.asarray(fields[name]).tolist() for name in fields.keys() & {"embedding", "range"}}


class TaskStep(NamedTuple):
    """One graph for the device, and what the host makes of its outputs: the reply's fields, or another step."""

    graph: Source
    params: Params
    # Its inputs. A prediction's first step gets the photograph besides.
    arrays: Arrays
    read: Callable[[Arrays], "Fields | TaskStep"]
    # Of a first step: the photograph stays on the device, for any later step whose graph has the input `image`.
    keeps_photograph: bool = False
    # What the task holds on the host, besides a step's inputs and outputs.
    host_bytes: int = 0


class TaskRequest(NamedTuple):
    """What a task is told of one request."""

    labels: Mapping[int, str]
    # The photograph's height and width.
    sides: Shape
    # The score that each class must exceed. The last holds for all further classes.
    thresholds: Array
    # An instance of the task's `parameters`.
    params: Any
    # What the task's `input_params` gave. It is empty for a network of one size.
    input_params: Mapping[str, Any] = {}
    head: str = ""

    def named(self, number: int, score: float) -> Fields:
        return {"label": self.labels.get(number, str(number)), "class": number, "score": score}


class ModelFacts(NamedTuple):
    """What a task is told of a model, once all the evidence is read."""

    # The input's height and width. -1 is free.
    sides: Shape
    # What feeds each of the head's inputs, and whether the last layers prove all those to be probabilities.
    shapes: Mapping[str, Shape]
    gives_probabilities: bool
    labels: Mapping[int, str]
    params: Params


class NetworkShapes(NamedTuple):
    # The input's height and width, where -1 is free.
    sides: Shape
    # Its usual size, and at that size the shape of what feeds each of the head's inputs.
    size: Shape
    outputs: Mapping[str, Shape]


class Task(ABC):
    name: ClassVar[str]
    # Those of the head's outputs that it reads.
    outputs: ClassVar[tuple[str, ...]]
    # A head of its own, which descriptions call by the task's name. Without one, a pipeline finds boxes for it.
    head: ClassVar[PipelineDescription | None] = None
    # The primitive before the network. Any input but its image is the head's input of that name.
    preparation: ClassVar[str] = "prepare_photograph"
    # What a request may give besides the parameters of the preparation and of the head.
    parameters: ClassVar[type[Model]] = Model
    # How its images are prepared where no source says. With no mean and deviation here, a source must state those.
    usual_params: ClassVar[Mapping[str, Any]] = {}
    # The fields of each of its predictions that are places in the photograph.
    geometry: ClassVar[tuple[str, ...]] = ()
    makes_picture: ClassVar[bool] = False
    # Whether its head can undo a stretch of the photograph.
    allows_stretch: ClassVar[bool] = True
    # Reading its outputs would hold up a server's other requests, and so needs a thread.
    is_slow_to_read: ClassVar[bool] = False

    @property
    def finds_boxes(self) -> bool:
        return self.head is None

    @property
    def takes_tiles(self) -> bool:
        return self.finds_boxes

    def from_configuration(self, config: Mapping[str, Any]) -> Params | None:
        """If a `config.json` shows that a model is for this task, the parameters that it states."""
        return None

    def from_structure(self, graph: LayerGraph, metadata: Mapping[str, str]) -> Params | None:
        """If a network's layers or its file's metadata prove that it is for this task, the parameters that follow."""
        return None

    def wiring(self, outputs: Mapping[str, Shape]) -> dict[str, str]:
        """The network's output for each of its own head's inputs, where it can tell."""
        return {}

    def labels_in(self, metadata: Mapping[str, str]) -> Mapping[int, str] | None:
        return None

    def require_readable(self, model: ModelFacts) -> None:
        """Refuses a model whose outputs its own head would misread."""
        return

    def input_params(self, sides: Shape, params: Any) -> dict[str, Any]:
        """For a network with a free side: those of the preparation that suit this photograph, such as its size."""
        return {}

    def head_params(self, sides: Shape) -> dict[str, Any]:
        """Those that it sets itself, for a photograph of this height and width."""
        return {}

    def crop_batches(self, sides: Sequence[Shape], params: Any) -> list[tuple[list[int], dict[str, Any]]] | None:
        """For a network with a free side: which of a chain's crops run together, with their preparation."""
        return None

    def first_step(self, request: TaskRequest, step: TaskStep, params: Params, network: NetworkShapes) -> TaskStep:
        """It may add inputs of its head. `params` has all of the graph's. Like requests share what this gives."""
        return step

    def count_classes(self, scores: int | None, labels: int) -> int | None:
        """From how many scores the network gives, if that is known."""
        return scores

    @abstractmethod
    def read(self, request: TaskRequest, outputs: Arrays) -> Fields | TaskStep: ...

    @abstractmethod
    def draw(self, photograph: Array, found: Mapping[str, Any]) -> Image.Image:
        """`found` has the fields that `read` gave."""
