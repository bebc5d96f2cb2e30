"""Running a model on parts of a photograph that is on the device, in as few batches as their count allows."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import NamedTuple, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from ..compiler.batch import shares
from ..compiler.crops import PLACEMENTS, PREPARATION, SHEET_SIZE, WARPS, Crops
from ..compiler.lower import lower
from ..errors import ServiceError
from ..graph.nodes import Params, Source
from ..kernels.detection.frames import FrameParameters
from ..kernels.detection.prepare_crops import PLACEMENT_COLUMNS, placements_of
from ..kernels.detection.prepare_photograph import PhotographParameters
from ..kernels.detection.warps import Warps, sheet_for
from ..kernels.primitive import Arrays, specs_of
from ..tasks.task import Fields, TaskStep
from ..tensor import Array, Shape, TensorSpec
from .prediction_graph import IMAGE, IMAGE_NUMBERS, THRESHOLDS, PredictionGraph
from .predictor import Predictor

# It yields each graph that it needs run, with its parameters and inputs, and is sent the outputs.
Found = TypeVar("Found")
Steps = Generator[tuple[Source, Params, Arrays], Arrays, Found]

_MOST_AT_ONCE, _MOST_PIXELS_AT_ONCE = 32, 2**21
_keeps_rows_apart: WeakKeyDictionary[Source, bool] = WeakKeyDictionary()


class Cuts(NamedTuple):
    # [K, 4]: each crop's top, left, height and width. Of a warped one, only the last two count.
    windows: Array
    warps: Warps | None = None


def _preparation_of(step: TaskStep) -> PhotographParameters:
    nodes = step.graph.graph(step.params, [IMAGE, *step.arrays]).nodes
    return cast(PhotographParameters, next(node.params for node in nodes if node.name == PREPARATION))


def _arrays_of(steps: Sequence[TaskStep]) -> dict[str, Array]:
    return {
        name: array if name == THRESHOLDS else np.concatenate([step.arrays[name] for step in steps])
        for name, array in steps[0].arrays.items()
    }


def _takes_batches(step: TaskStep, image: TensorSpec) -> bool:
    if (graph := step.graph) not in _keeps_rows_apart:
        is_proven = False
        if isinstance(graph, PredictionGraph) and graph.is_batchable:
            specs = {IMAGE: image, PLACEMENTS: TensorSpec("int32", (2, PLACEMENT_COLUMNS))}
            specs |= specs_of(_arrays_of([step] * 2))
            with suppress(ServiceError):
                is_proven = bool(lower(Crops(graph, 2, False).graph(step.params, specs), specs))
        _keeps_rows_apart[graph] = is_proven
    return _keeps_rows_apart[graph]


def _in_fours(numbers: list[int], most: int) -> Iterator[list[int]]:
    """A multiple of four, and then the rest. A few plans serve every count, and none runs on padding."""
    while numbers:
        count = min(len(numbers), most)
        count = count // 4 * 4 or count
        yield numbers[:count]
        numbers = numbers[count:]


def _batches(predictor: Predictor, params: Params, sides: Sequence[Shape]) -> Iterator[dict[int, TaskStep]]:
    """Each crop's step, as if it were a photograph, with those that can run together."""

    def step_for(own: Sequence[int]) -> TaskStep:
        return predictor.first_step(params, (*own, 3), True).step

    def most_with(step: TaskStep, count: int) -> int:
        image = TensorSpec("uint8", (*sides[0], predictor.decoding(params).channels))
        return _MOST_AT_ONCE if count > 1 and _takes_batches(step, image) else 1

    if (own := predictor.crop_batches(sides, params)) is not None:
        for numbers, preparation in own:
            step = (step := step_for(preparation["input_size"]))._replace(params={**step.params, **preparation})
            together = [numbers] if most_with(step, len(numbers)) > 1 else [[number] for number in numbers]
            yield from (dict.fromkeys(each, step) for each in together)
        return
    steps, alike = list(map(step_for, sides)), defaultdict(list)
    for number, step in enumerate(steps):
        alike[step.graph, repr(step.params)].append(number)
    for numbers in alike.values():
        step = steps[numbers[0]]
        most = min(most_with(step, len(numbers)), _MOST_PIXELS_AT_ONCE // prod(_preparation_of(step).input_size))
        yield from ({number: steps[number] for number in each} for each in _in_fours(numbers, max(most, 1)))


def run_crops(
    predictor: Predictor, params: Params, frame: Params, cuts: Cuts, take: Callable[[int, TaskStep, Arrays], None]
) -> Steps[None]:
    """`take` gets the row, the step and the outputs of each that is not empty. `frame` is the photograph's format."""
    used = np.flatnonzero((cuts.windows[:, 2:] > 0).all(axis=1))
    for batch in _batches(predictor, params, list(map(tuple, cuts.windows[used, 2:].tolist()))):
        rows, steps = used[list(batch)], list(batch.values())
        windows, arrays, own = cuts.windows[rows], _arrays_of(steps), {**steps[0].params, **frame}
        if cuts.warps:
            arrays[WARPS], windows, sheet = sheet_for(cuts.warps.take(rows))
            own[SHEET_SIZE] = list(sheet)
        arrays[PLACEMENTS] = placements_of(_preparation_of(steps[0]), windows)
        outputs = yield Crops(steps[0].graph, len(steps), bool(cuts.warps)), own, arrays
        for row, step, share in zip(rows, steps, shares(outputs, len(steps), IMAGE_NUMBERS), strict=True):
            take(row, step, share)


def read_crops(predictor: Predictor, params: Params, frame: Params, cuts: Cuts) -> Steps[list[Fields]]:
    """Gives the model's fields for each crop, and none for an empty one."""
    found: list[Fields] = [{} for _ in cuts.windows]

    def read(row: int, step: TaskStep, outputs: Arrays) -> None:
        found[row] = cast(Fields, step.read(outputs))

    yield from run_crops(predictor, params, frame, cuts, read)
    return found


def frame_of(step: TaskStep) -> Params:
    """The format of a first step's photograph."""
    assert isinstance(step.graph, PredictionGraph)
    return {key: (step.graph.description.params | dict(step.params))[key] for key in FrameParameters.model_fields}


def resumed(steps: Steps[Fields], outputs: Arrays | None = None) -> Fields | TaskStep:
    try:
        return TaskStep(*(next(steps) if outputs is None else steps.send(outputs)), partial(resumed, steps))
    except StopIteration as end:
        return cast(Fields, end.value)


def after_step(first: TaskStep, further: Callable[[Fields], Steps[Fields]]) -> TaskStep:
    """The first step, with further ones that start from the fields that it comes to."""

    def after(read: Callable[[Arrays], Fields | TaskStep], outputs: Arrays) -> Fields | TaskStep:
        if isinstance(found := read(outputs), TaskStep):
            return found._replace(read=partial(after, found.read))
        return resumed(further(found))

    return first._replace(read=partial(after, first.read), keeps_photograph=True)
