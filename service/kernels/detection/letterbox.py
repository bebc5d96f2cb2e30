"""Where an image lies in a network's input, and bilinear sampling between two frames."""

from typing import Annotated, Literal, NamedTuple, get_args

import numpy as np

from ...fields import one_of
from ...tensor import Array, Shape

LetterboxName = Literal["center", "top_left", "stretch"]
Letterbox = Annotated[LetterboxName, one_of("letterbox", get_args(LetterboxName))]


class Fit(NamedTuple):
    """Along one axis, in the input's pixels."""

    padding: int
    content: int


class Placement(NamedTuple):
    """A window of an image, and where it lies in the input once it is resized."""

    corner: Shape
    window: Shape
    fits: list[Fit]
    # The part of the input, from its top left corner, that it may reach into.
    shown: Shape


def fit(image: Shape, frame: Shape, letterbox: str) -> list[Fit]:
    """Ultralytics' rule: each side is rounded to whole pixels, and an odd pixel of padding goes last."""
    if letterbox == "stretch":
        return [Fit(0, side) for side in frame]
    if letterbox == "line":
        return [Fit(0, frame[0]), Fit(0, min(-(-frame[0] * image[1] // image[0]), frame[1]))]
    gain = min(side / length for side, length in zip(frame, image, strict=True))
    contents, is_centred = [max(round(side * gain), 1) for side in image], letterbox == "center"
    return [Fit((side - content) // 2 * is_centred, content) for side, content in zip(frame, contents, strict=True)]


def crop(image: Shape, frame: Shape, least: Shape) -> list[Fit]:
    """torchvision's rules for covering `least`: resized sides are rounded down, and the crop's corner half to even."""
    tight = 0 if least[0] * image[1] >= least[1] * image[0] else 1
    contents = [min(least[tight] * side // image[tight], 2**24) for side in image]
    return [Fit(-round((content - side) / 2), content) for content, side in zip(contents, frame, strict=True)]


class Span(NamedTuple):
    """As in taps.cl."""

    first: int
    end: int
    origin: float
    step: float
    bias: float

    def positions(self) -> Array:
        origin, step, bias = np.array(self[2:], np.float32)
        positions: Array = (np.arange(self.first, self.end).astype(np.float32) - origin + 0.5) * step + bias
        return positions

    def taps(self, length: int) -> tuple[Array, Array, Array]:
        """For each pixel, its two source pixels and the second's weight."""
        positions = np.clip(self.positions(), 0, length - 1)
        low = positions.astype(np.int64)
        return low, np.minimum(low + 1, length - 1), positions - low.astype(np.float32)


def resample(grid: Array, rows: Span, columns: Span) -> Array:
    """Of the last two axes: across, and then down."""
    low, high, weight = columns.taps(grid.shape[-1])
    lines = (1 - weight) * grid[..., low] + weight * grid[..., high]
    low, high, weight = rows.taps(grid.shape[-2])
    values: Array = (1 - weight[:, None]) * lines[..., low, :] + weight[:, None] * lines[..., high, :]
    return values
