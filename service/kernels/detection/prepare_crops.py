"""prepare_crops: prepare_photograph for each of some windows of one frame, whose geometry comes in a table."""

from collections.abc import Iterator, Sequence
from functools import cache
from math import log2
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from ...errors import invalid
from ...tensor import Array, Shape, TensorSpec, random_bits
from ..primitive import OUTPUT, Arrays, Input, Sample, Specs, wrong_shape
from ..variant import WorstCase
from .image_resizing import Filtered, Resize, weight_unit
from .letterbox import Fit, Placement
from .operation import KernelCall
from .prepare_image import PrepareImageParameters
from .prepare_photograph import SIZES, PhotographParameters, PreparePhotograph
from .values import MAX_SIDE, require_bearable

# The pairs of `Placement` in preparation.cl.
PLACEMENT_COLUMNS = 14
_MAX_CONTENT = 2**24
_UNUSED = Placement((0, 0), (1, 1), [Fit(0, 1)] * 2, (0, 0))


def placement_row(placement: Placement, sides: Shape, resize: Resize) -> list[int]:
    """For a crop that is fitted by a rule of the caller's own. `sides` is its row of `image_sizes`."""
    corner, window, fits, shown = placement
    units = (weight_unit(side, own.content, resize) for side, own in zip(window, fits, strict=True))
    bits = [-round(log2(unit)) if unit else 0 for unit in units]
    return [each for pair in (corner, window, *zip(*fits, strict=True), shown, bits, sides) for each in pair[::-1]]


def placements_of(params: PhotographParameters, windows: ArrayLike) -> Array:
    """A window is a top, a left, a height and a width. One that is empty, or leaves the image, gives padding."""
    # One resize can stand for several, but it would put the image in the wrong place if any of them pads.
    if any(each.mode != "stretch" for each in params.earlier_sizings):
        raise invalid("params.pad_strips", "A crop cannot be padded before it is resized. Give `pad_strips: false`.")
    given = np.asarray(windows, np.int64).reshape(-1, 4).clip(-1, MAX_SIDE + 1)
    is_used = (given[:, 2:] > 0).all(axis=1) & (given[:, :2] >= 0).all(axis=1)
    used = given[is_used]
    if params.resize in get_args(Filtered):
        # Only the host knows how much such a filter will read.
        pixels = int(used[:, 2:].prod(axis=1).sum())
        require_bearable(pixels, 2**32, "With antialiasing, the number of pixels in all the crops", "image")

    @cache
    def row(*sides: int) -> list[int]:
        return placement_row(params.placement(sides), sides, params.resize)

    table = np.zeros((len(given), PLACEMENT_COLUMNS), np.int32)
    table[is_used] = np.reshape([row(*sides) for sides in used[:, 2:].tolist()], (-1, PLACEMENT_COLUMNS))
    table[is_used, :2] += used[:, 1::-1]
    return table


def _placement_in(row: Array, image: Shape, frame: Shape) -> Placement | None:
    corner, window, padding, content, shown = row.astype(np.int64).reshape(-1, 2)[:5, ::-1]
    is_inside = (corner >= 0) & (window > 0) & (corner + window <= image)
    is_bounded = (content > 0) & (content <= _MAX_CONTENT) & (np.abs(padding) <= _MAX_CONTENT)
    shown = np.minimum(shown, frame)
    if not (is_inside & is_bounded & (np.maximum(padding, 0) < np.minimum(padding + content, shown))).all():
        return None
    fits = list(map(Fit, padding.tolist(), content.tolist()))
    return Placement(tuple(corner.tolist()), tuple(window.tolist()), fits, tuple(shown.tolist()))


class PrepareCrops(PreparePhotograph):
    name = "prepare_crops"
    inputs: tuple[Input, ...] = (
        *PreparePhotograph.inputs,
        Input("placements", "As `placements_of` gives them.", ("int32",), True, "int32", (-1, PLACEMENT_COLUMNS)),
    )

    def infer(self, params: PrepareImageParameters, specs: Specs) -> Specs:
        if (shape := specs["placements"].shape)[1:] != (PLACEMENT_COLUMNS,):
            raise wrong_shape("placements", shape, f"it must be [K, {PLACEMENT_COLUMNS}]")
        return {name: spec.with_rows(shape[0]) for name, spec in super().infer(params, specs).items()}

    def worst_case(self, params: PrepareImageParameters, specs: Specs) -> WorstCase:
        """As if the windows covered the image once. `placements_of` limits how far they overlap."""
        once = super().worst_case(params, specs).core_nanoseconds
        return WorstCase(once + 20 * self.infer(params, specs)[OUTPUT].size)

    def calls(self, params: PrepareImageParameters, specs: Specs) -> list[KernelCall]:
        writes = self.infer(params, specs)
        call = self.call(params, specs, writes[OUTPUT], _UNUSED)
        return [call._replace(reads=call.reads[:-1], writes=writes)]

    def define(self, params: PrepareImageParameters, inputs: Arrays) -> dict[str, Array]:
        (planes,), table = params.planes(inputs["image"]), inputs["placements"]
        placements = [_placement_in(row, planes.shape[1:], params.input_size) for row in table]
        output = self.prepared(params, [(planes, each) if each else None for each in placements])
        return {SIZES: table[:, :-3:-1].astype(np.int64), OUTPUT: output}

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        windows: Sequence[Shape] = [(3, 5, 14, 9), (0, 0, 20, 30), (4, 4, 0, 7), (17, 1, 3, 29), (12, 25, 9, 9)]
        sizing = {"source_crop": [0.7, 0.9], "mode": "cover", "size": 6, "crop": [9, 5], "pad": [10, 7]}
        params: dict[str, Any]
        for shape, params in (
            ((20, 30, 3), {"input_size": [6, 9], "resize": "opencv", "layout": "nhwc"}),
            ((30, 30), {"input_size": [10, 7], "sizing": sizing, "image_format": "nv12"}),
            ((20, 30, 3), {"input_size": 7, "resize": "torchvision_bicubic", "letterbox": "crop"}),
        ):
            table = placements_of(PhotographParameters.model_validate(params), windows)
            yield Sample(params, {"image": random_bits(TensorSpec("uint8", shape), random), "placements": table})
