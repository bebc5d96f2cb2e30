"""Chains: a further model runs on each prediction, cut from the photograph at its full size."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import Code, ServiceError, as_setup_error, clipped, invalid
from ..fields import validated
from ..graph.nodes import Params
from ..kernels.detection.warps import face_warps, line_warps
from ..tasks.seams import moved
from ..tasks.task import Fields, as_lists
from ..tasks.text_regions import USUAL_CANDIDATES, TextRegions
from ..tensor import Array, Shape
from ..wire.masks import mask_of, placed_run_lengths
from .crops import Cuts, Steps, after_step, frame_of, read_crops
from .description import Then
from .model import Model
from .predictor import FirstStep, Predictor

THEN = "then"
_MAX_MODELS = 4
_FACE_POINTS = 5
_USUAL_MAX_CROPS = 512


class Link(NamedTuple):
    then: Then
    model: Model


def then_of(model: Model, params: Params) -> Then | None:
    """A request's own replaces the description's, and false leaves it out."""
    if (given := params.get(THEN)) is None:
        return model.description.then
    return None if given is False else validated(Then, given, f"params.{THEN}")


def next_then(first: Model, params: Params, links: Sequence[Link], find: Callable[[str], object]) -> Then | None:
    """What follows these links. It is checked before its model is loaded, and `find` refuses an unknown name."""
    if (then := then_of(links[-1].model, links[-1].then.params) if links else then_of(first, params)) is None:
        return None
    names = [first.name, *(link.model.name for link in links)]
    try:
        find(then.name)
    except ServiceError as error:
        raise _refusal(f"{names[-1]!r} is to be followed by a model that is not there. {error.message}") from None
    if (loops := then.name in names) or len(names) >= _MAX_MODELS:
        cause = "is a loop" if loops else f"has more than {_MAX_MODELS} models"
        raise _refusal(f"The chain {clipped(' then '.join(map(repr, [*names, then.name])), 400)} {cause}.")
    return then


def _refusal(message: str) -> ServiceError:
    return invalid(f"params.{THEN}", message)


@contextmanager
def _blaming(link: Link) -> Iterator[None]:
    """The request's own fields are the first model's."""
    try:
        yield
    except ServiceError as error:
        field = error.field if error.field == "image" else f"params.{THEN}"
        raise ServiceError(error.code, f"In the chain's model {link.model.name!r}: {error.message}", field) from None


class _Stage(NamedTuple):
    then: Then
    link: Link
    predictor: Predictor
    params: Params
    # None for all.
    classes: set[int] | None
    crop: str
    max_crops: int


def _stage(earlier: Predictor, name: str, link: Link) -> _Stage:
    then, parts = link.then, earlier.task.geometry
    if "box" not in parts:
        raise _refusal(
            f"{name!r} cannot be followed by another model, since its task, {earlier.task.name}, finds no boxes."
        )
    with _blaming(link):
        predictor, params = link.model.predictor_and_rest({key: then.params[key] for key in then.params if key != THEN})
    crop = then.crop or ("corners" if "corners" in parts else "box")
    if (needed := {"face": "keypoints"}.get(crop, crop)) not in parts:
        raise _refusal(f"The crop {crop} needs {needed}, and {name!r} gives none.")
    if predictor.task.makes_picture:
        raise _refusal(f"{link.model.name!r} makes a picture, which a prediction has no place for.")
    if predictor.task.geometry and crop != "box":
        raise _refusal(f"{link.model.name!r} finds places, so its crops must be upright. Give `crop: box`.")
    if then.params.get("tile"):
        raise _refusal("Only a chain's first model can run in tiles.")
    if then.margin and crop == "face":
        raise _refusal("An aligned face has a fixed size in its crop, and so takes no margin.")
    chosen = [earlier.classes.of(each, f"params.{THEN}") for each in then.classes or ()]
    # A table has a line for each cell, and may have as many as a text detector looks at.
    most = then.max_crops or (USUAL_CANDIDATES if isinstance(earlier.task, TextRegions) else _USUAL_MAX_CROPS)
    return _Stage(then, link, predictor, params, None if then.classes is None else set().union(*chosen), crop, most)


def _grown(points: Array, margin: float) -> Array:
    grown: Array = points + 2 * margin * (points - points.mean(axis=1, keepdims=True))
    return grown


def _cuts(stage: _Stage, predictions: Sequence[Fields], sides: Shape) -> Cuts:
    if stage.crop == "box":
        # As Pillow cuts them, at the nearest edges of pixels, but never past the image.
        boxes = _grown(np.reshape([each["box"] for each in predictions], (-1, 2, 2)), stage.then.margin)
        edges = np.rint(np.nan_to_num(boxes)[..., ::-1].clip(0, sides)).astype(np.int64)
        return Cuts(np.hstack([edges[:, 0], edges[:, 1] - edges[:, 0]]))
    if stage.crop == "corners":
        corners = _grown(np.array([each["corners"] for each in predictions]), stage.then.margin)
        warps = line_warps(_from_top_left(corners), stage.then.warp)
    elif (points := np.array([each["keypoints"] for each in predictions])).shape[1] == _FACE_POINTS:
        warps = face_warps(points[..., :2], stage.predictor.processing.size[0])
    else:
        raise _refusal(f"A face is aligned by {_FACE_POINTS} keypoints, and these predictions have {points.shape[1]}.")
    return Cuts(np.hstack([0 * warps.sizes, warps.sizes]), warps)


def _from_top_left(corners: Array) -> Array:
    """Clockwise, so that no crop is mirrored. A rotated box may start at any corner, and go round either way."""
    by_x = np.take_along_axis(corners, np.argsort(corners[..., :1], axis=1, kind="stable"), axis=1)
    pairs = by_x.reshape(-1, 2, 2, 2)
    pairs = np.take_along_axis(pairs, np.argsort(pairs[..., 1:], axis=2, kind="stable"), axis=2)
    ordered: Array = pairs.reshape(-1, 4, 2)[:, [0, 2, 3, 1]]
    return ordered


def _move(prediction: Fields, window: Sequence[int], sides: Shape) -> None:
    """From its crop's pixels to the photograph's."""
    top, left, *_ = window
    prediction |= moved(prediction, left, top)
    if "mask" in prediction:
        prediction["mask"] = placed_run_lengths(mask_of(prediction["mask"]), top, left, sides)


def _steps(stages: Sequence[_Stage], frame: Params, sides: Shape, fields: Fields) -> Steps[Fields]:
    predictions: list[Fields] = fields["predictions"]
    for stage in stages:
        chosen = [each for each in predictions if stage.classes is None or each["class"] in stage.classes]
        if len(chosen) > (most := stage.max_crops):
            cause = f"{len(chosen)} things were found for {stage.link.model.name!r} to run on, and the limit is {most}."
            raise ServiceError(Code.TOO_LARGE, f"{cause} Raise score_threshold, or the chain's max_crops.", "image")
        if not chosen:
            break
        cuts, predictions = _cuts(stage, chosen, sides), []
        with _blaming(stage.link):
            found = yield from read_crops(stage.predictor, stage.params, frame, cuts)
        for prediction, own, window in zip(chosen, found, cuts.windows.tolist(), strict=True):
            prediction |= {"text_score" if key == "score" else key: value for key, value in as_lists(own).items()}
            for each in own.get("predictions", ()):
                _move(each, window, sides)
                predictions.append(each)
    return fields


def _stages(name: str, predictor: Predictor, links: Sequence[Link]) -> list[_Stage]:
    stages = []
    for link in links:
        stages.append(_stage(predictor, name, link))
        name, predictor = link.model.name, stages[-1].predictor
    return stages


def require_usable_chain(first: Model, model_named: Callable[[str], Model]) -> None:
    """That of its description, where every model is loaded."""
    links: list[Link] = []
    with as_setup_error(f"The model {first.origin} cannot be used."):
        while then := next_then(first, {}, links, model_named):
            links.append(Link(then, model_named(then.name)))
        if links:
            _stages(first.name, first.predictor(), links)


def chained(name: str, predictor: Predictor, first: FirstStep, links: Sequence[Link]) -> FirstStep:
    stages = _stages(name, predictor, links)
    return first._replace(step=after_step(first.step, partial(_steps, stages, frame_of(first.step), first.sides)))
