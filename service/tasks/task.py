"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from PIL import Image

from ..fields import Model
from ..graph.format import PipelineDescription
from ..graph.nodes import Params, Source
from ..kernels.primitive import Arrays
from ..tensor import Array, Shape

# Those of a reply that a task gives, or those of one prediction.
Fields = dict[str, Any]


class TaskStep(NamedTuple):
    """One graph for the device, and what the host makes of its outputs: the reply's fields, or another step."""

    graph: Source
    params: Params
    # Its inputs. A prediction's first step gets the photograph besides.
    arrays: Arrays
    read: Callable[[Arrays], "Fields | TaskStep"]


class TaskRequest(NamedTuple):
    """What a task is told of one request."""

    labels: Mapping[int, str]
    # The photograph's height and width.
    sides: Shape
    # The score that each class must exceed. The last holds for all further classes.
    thresholds: Array
    # An instance of the task's `parameters`.
    params: Any

    def named(self, number: int, score: float) -> Fields:
        return {"label": self.labels.get(number, str(number)), "class": number, "score": score}


class Task(ABC):
    name: ClassVar[str]
    # Those of the head's outputs that it reads.
    outputs: ClassVar[tuple[str, ...]]
    # A head of its own, which descriptions call by the task's name. Without one, a pipeline finds boxes for it.
    head: ClassVar[PipelineDescription | None] = None
    # What a request may give besides the parameters of the preparation and of the head.
    parameters: ClassVar[type[Model]] = Model
    # Whether its head can undo a stretch of the photograph.
    allows_stretch: ClassVar[bool] = True
    # Reading its outputs would hold up a server's other requests, and so needs a thread.
    is_slow_to_read: ClassVar[bool] = False

    @property
    def finds_boxes(self) -> bool:
        return self.head is None

    def head_params(self, sides: Shape) -> dict[str, Any]:
        """Those that it sets itself, for a photograph of this height and width."""
        return {}

    def count_classes(self, scores: int | None, labels: int) -> int | None:
        """From how many scores the network gives, if that is known."""
        return scores

    @abstractmethod
    def read(self, request: TaskRequest, outputs: Arrays) -> Fields | TaskStep: ...

    @abstractmethod
    def draw(self, photograph: Array, predictions: Sequence[Mapping[str, Any]]) -> Image.Image: ...
