"""Tiles: a model runs on overlapping parts of a large photograph, in which small things keep their pixels."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise, product
from math import prod
from typing import Annotated, Any

import numpy as np
from pydantic import Field, Strict

from ..errors import Code, ServiceError, invalid
from ..fields import Model, validated
from ..graph.nodes import Params
from ..kernels.primitive import Arrays
from ..tasks.pieces import divided
from ..tasks.seams import View, joined_objects
from ..tasks.semantic import Mosaic, Semantic
from ..tasks.task import Fields, TaskStep
from ..tensor import Shape
from .crops import Cuts, Steps, after_step, frame_of, read_crops, resumed, run_crops
from .predictor import FirstStep, Predictor

MAX_TILES = 1024
_LEAST_SIDE = 32


class _Tiling(Model):
    tile: Annotated[bool, Strict()] | Annotated[int, Strict()] | None = None
    tile_overlap: Annotated[float, Field(ge=0, le=0.9)]


class _Grid:
    """Every tile has the same size, so that they run in batches. The last of a row ends where the photograph does."""

    def __init__(self, sides: Shape, tile: Shape, overlap: float) -> None:
        self.sides, self.tile = sides, tuple(map(min, sides, tile))
        self._starts = [
            divided(length, own, int(overlap * own), 1).starts for length, own in zip(sides, self.tile, strict=True)
        ]
        self.count = prod(map(len, self._starts))

    @property
    def cuts(self) -> Cuts:
        return Cuts(np.array([(*corner, *self.tile) for corner in product(*self._starts)]))

    def cores(self) -> list[tuple[slice, ...]]:
        """The pixels that are further inside each tile than inside any other."""
        ends = (
            [0, *((earlier + side + later) // 2 for earlier, later in pairwise(starts)), length]
            for starts, side, length in zip(self._starts, self.tile, self.sides, strict=True)
        )
        return list(product(*([slice(*pair) for pair in pairwise(own)] for own in ends)))


def _object_steps(predictor: Predictor, params: Params, frame: Params, grid: _Grid, whole: Fields) -> Steps[Fields]:
    found = yield from read_crops(predictor, params, frame, cuts := grid.cuts)
    views = [View((0, 0, grid.sides[1], grid.sides[0]), whole["predictions"])]
    for (top, left, height, width), own in zip(cuts.windows.tolist(), found, strict=True):
        views.append(View((left, top, left + width, top + height), own["predictions"]))
    stated = {**predictor.processing.params, **{name: own for name, own in params.items() if own is not None}}
    objects = joined_objects(views, grid.sides, bool(stated.get("class_agnostic")))
    # The usual limit is for one view. A photograph that needs tiles may have thousands of objects.
    if len(objects) > (most := int(stated.get("max_detections", len(objects)))):
        return {"predictions": objects[:most], "limited": ["tiles"]}
    return {"predictions": objects}


def _semantic_steps(predictor: Predictor, params: Params, frame: Params, grid: _Grid, whole: TaskStep) -> Steps[Fields]:
    mosaic, cuts, cores = Mosaic(grid.sides), grid.cuts, grid.cores()

    def paste(row: int, step: TaskStep, outputs: Arrays) -> None:
        mosaic.paste(outputs, cuts.windows[row].tolist(), cores[row])

    yield from run_crops(predictor, params, frame, cuts, paste)
    fields = whole.read(mosaic.outputs())
    assert isinstance(fields, dict)
    return fields


def _grid(predictor: Predictor, given: dict[str, Any], sides: Sequence[int]) -> _Grid | None:
    tiling = validated(_Tiling, given, "params")
    if not tiling.tile:
        return None
    if tiling.tile is not True and tiling.tile < _LEAST_SIDE:
        raise invalid("params.tile", f"tile is {tiling.tile}, but it must be at least {_LEAST_SIDE} pixels, or true.")
    tile = predictor.processing.size if tiling.tile is True else (tiling.tile,) * 2
    if (grid := _Grid(tuple(sides), tile, tiling.tile_overlap)).count > MAX_TILES:
        cause = f"The image would take {grid.count} tiles of {list(tile)}, and the limit is {MAX_TILES}."
        raise ServiceError(Code.TOO_LARGE, f"{cause} Give a larger tile, or a smaller tile_overlap.", "params.tile")
    return grid if grid.count > 1 else None


def tiled(predictor: Predictor, params: Params, first: FirstStep) -> FirstStep:
    """As it is, unless it asks for tiles and the photograph is larger than one."""
    if not ((given := predictor.tiling(params)) and (grid := _grid(predictor, given, first.sides))):
        return first
    step, frame = first.step, frame_of(first.step)
    if isinstance(predictor.task, Semantic):
        # Every pixel has a tile, so a view of the whole would add nothing.
        own = resumed(_semantic_steps(predictor, params, frame, grid, step))
        assert isinstance(own, TaskStep)
        return first._replace(step=own._replace(keeps_photograph=True, host_bytes=4 * prod(first.sides)))
    return first._replace(step=after_step(step, partial(_object_steps, predictor, params, frame, grid)))
