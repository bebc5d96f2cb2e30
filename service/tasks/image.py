"""A picture from a picture, as an upscaler gives. The network takes the photograph in overlapping pieces."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image
from pydantic import Field, Strict

from ..errors import Code, ServiceError, invalid
from ..fields import Model, Whole, validated
from ..graph.format import PipelineDescription
from ..graph.nodes import Params
from ..graph.shipped.parts import node, passed
from ..kernels.detection.maps import Planes
from ..kernels.detection.prepare_image import NetworkInput
from ..kernels.detection.values import MAX_SIDE, Side
from ..kernels.launch import ceiling
from ..kernels.primitive import Arrays
from ..tensor import Array, Shape
from .maps import WHOLE_PHOTOGRAPH, floats, has_architecture, require_within_limit
from .pieces import Division, band_width, divided
from .task import PREFIX, Fields, NetworkShapes, Task, TaskRequest, TaskStep

MAX_PIECES = 2**14
_USUAL_PIECE, _USUAL_OVERLAP = 256, 32
_DEFAULTS = {"layout": "nchw", "mean": None, "std": None, "channel_order": "rgb", "output_range": None}
_NEIGHBOURS = {name: name for name in ("bands", "above", "left")}
_HEAD = {
    "inputs": {"picture": None} | {name: {"optional": True} for name in ("corner", *_NEIGHBOURS)},
    "params": _DEFAULTS,
    "nodes": [
        floats("picture"),
        node("piece", "blend_piece", {"pictures": "floats", **_NEIGHBOURS}, passed(*_DEFAULTS)),
    ],
    "outputs": {"piece": "piece"},
}
_Pixels = Annotated[int, Strict(), Field(ge=0, le=MAX_SIDE), Whole]


class _Parameters(Model):
    overlap: _Pixels | None = None
    multiple: Side = 1
    min_padding: _Pixels = 0


class _Mosaic(NamedTuple):
    """The steps for photographs of one size. Many requests share it, so each passes its own canvas along."""

    step: TaskStep
    sides: Shape
    down: Division
    across: Division
    scale: int
    channels: int
    # In the output's pixels.
    band: int

    def _band_starts(self, row: int, column: int) -> tuple[int, int]:
        """In the output's pixels, from the piece's corner."""
        return self.scale * [0, *self.down.bands][row], self.scale * [0, *self.across.bands][column]

    def step_for(self, number: int, canvas: Array | None, above: Array | None) -> TaskStep:
        """`above` is the whole band of the last row of pieces, as it was before this row began to cover it."""
        (row, column), scale = divmod(number, len(self.across.starts)), self.scale
        corner = self.down.starts[row], self.across.starts[column]
        (top, left), (band_top, band_left) = (scale * each for each in corner), self._band_starts(row, column)
        height, width = scale * self.down.piece, scale * self.across.piece
        if canvas is not None and not column:
            above = canvas[top + band_top :][: self.band].copy()
        bands = band_top if self.down.overlaps(row) else height, band_left if self.across.overlaps(column) else width
        arrays: dict[str, Array] = {
            "corner": np.array(corner, np.uint32),
            "bands": np.array(bands, np.uint32),
            "above": np.zeros((self.band, width, self.channels), np.uint8),
            "left": np.zeros((height, self.band, self.channels), np.uint8),
        }
        if above is not None:
            arrays["above"][:] = above[:, left : left + width]
        if canvas is not None and column:
            arrays["left"][:] = canvas[top : top + height, left + band_left :][:, : self.band]
        inputs = {**self.step.arrays, **{PREFIX + name: array[None] for name, array in arrays.items()}}
        return self.step._replace(arrays=inputs, read=partial(self._read, number, canvas, above))

    def _read(self, number: int, canvas: Array | None, above: Array | None, outputs: Arrays) -> Fields | TaskStep:
        (row, column), scale = divmod(number, len(self.across.starts)), self.scale
        if canvas is None:
            canvas = np.zeros((scale * self.down.length, scale * self.across.length, self.channels), np.uint8)
        band_top, band_left = self._band_starts(row, column)
        top, left = scale * self.down.starts[row] + band_top, scale * self.across.starts[column] + band_left
        kept = outputs["piece"][0, band_top:, band_left:]
        canvas[top : top + kept.shape[0], left : left + kept.shape[1]] = kept
        if number + 1 < len(self.down.starts) * len(self.across.starts):
            return self.step_for(number + 1, canvas, above)
        picture = np.ascontiguousarray(canvas[: scale * self.sides[0], : scale * self.sides[1]])
        return {"picture": picture[..., 0] if self.channels == 1 else picture}


def _divisions(sides: Shape, size: Shape, fixed: Shape, own: _Parameters) -> tuple[list[Division], int]:
    """With the overlap. A free side is no longer than the photograph's, so that a small one runs whole."""
    overlap = min(_USUAL_OVERLAP, min(size) // 4) if own.overlap is None else own.overlap
    if overlap > min(size) // 2:
        raise invalid("params.overlap", f"overlap is {overlap}, but it may be at most half of a piece of {list(size)}.")
    if any(side % own.multiple for side in size):
        raise invalid("params.multiple", f"input_size is {list(size)}, which are not multiples of {own.multiple}.")
    lengths = [ceiling(side + own.min_padding, own.multiple) * own.multiple for side in sides]
    return [
        divided(length, piece if required > 0 else min(piece, length), overlap, own.multiple)
        for length, piece, required in zip(lengths, size, fixed, strict=True)
    ], overlap


class ImageToImage(Task):
    name = "image"
    outputs = ("piece",)
    head = PipelineDescription.model_validate(_HEAD)
    makes_picture = True
    preparation = "cut_piece"
    parameters = _Parameters
    usual_params: ClassVar[Mapping[str, Any]] = WHOLE_PHOTOGRAPH | {"input_size": _USUAL_PIECE, "resize": "linear"}
    is_slow_to_read = True

    def from_configuration(self, config: Mapping[str, Any]) -> Params | None:
        return {} if has_architecture(config, "ForImageSuperResolution") else None

    def first_step(self, request: TaskRequest, step: TaskStep, params: Params, network: NetworkShapes) -> TaskStep:
        if params["sizing"] is not None:
            cause = "An image model takes the photograph at its own scale, so it can have no sizing."
            raise invalid("params.sizing", f"{cause} Give `input_size` for the size of a piece.")
        planes = Planes.of(network.outputs["picture"], str(params["layout"]).lower())
        scale = planes.height // network.size[0]
        size = validated(NetworkInput, {"input_size": params["input_size"]}, "params").input_size
        (down, across), overlap = _divisions(request.sides, size, network.sides, request.params)
        require_within_limit(scale * request.sides[0], scale * request.sides[1])
        require_within_limit(scale * down.length, scale * across.length)
        if (count := len(down.starts) * len(across.starts)) > MAX_PIECES:
            cause = f"The image would take {count} pieces of {list(size)}, and the limit is {MAX_PIECES}."
            raise ServiceError(Code.TOO_LARGE, f"{cause} Send a smaller image.", "image")
        # The canvas, the picture that is cut from it, and that as a PNG and as text.
        held = 4 * scale**2 * down.length * across.length * planes.channels
        step = step._replace(params={**step.params, "input_size": [down.piece, across.piece]}, host_bytes=held)
        mosaic = _Mosaic(step, request.sides, down, across, scale, planes.channels, scale * band_width(overlap))
        return mosaic.step_for(0, None, None)._replace(keeps_photograph=count > 1)

    def read(self, request: TaskRequest, outputs: Arrays) -> Fields | TaskStep:
        raise NotImplementedError("Each piece's step has a reader of its own.")

    def draw(self, photograph: Array, found: Mapping[str, Any]) -> Image.Image:
        return Image.fromarray(found["picture"])
