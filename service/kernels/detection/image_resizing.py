"""What each way to resize an image means, in NumPy."""

from functools import lru_cache
from math import ceil, floor, log2
from typing import Literal

import numpy as np

from ...tensor import Array, Shape
from .letterbox import Placement, Span, resample

# In the order of resample_image.cl. The other two have a faster kernel.
Filtered = Literal[
    "pillow_bilinear",
    "pillow_bicubic",
    "pillow_lanczos",
    "torchvision_lanczos",
    "torchvision_bilinear",
    "torchvision_bicubic",
    "nearest",
    "cubic",
    "cubic_uint8",
]
Resize = Literal["linear", "opencv", Filtered]


class _ExactSpan(Span):
    def positions(self) -> Array:
        """As OpenCV works them out: in doubles, and then rounded."""
        return ((np.arange(self.first, self.end) - self.origin + 0.5) * self.step + self.bias).astype(np.float32)


def _as_opencv(planes: Array, down: Span, across: Span) -> Array:
    down, across = _ExactSpan(*down), _ExactSpan(*across)
    low, high, shares = across.taps(planes.shape[2])
    weights = np.rint(shares * 2048)
    lines = ((2048 - weights) * planes[..., low] + weights * planes[..., high]).astype(np.int64) >> 4
    low, high, _ = down.taps(planes.shape[1])
    positions = down.positions()
    high, shares = np.where(positions < 0, 0, high), positions - np.floor(positions)
    weights = np.rint(shares * 2048).astype(np.int64)[:, None]
    levels: Array = ((lines[:, low] * (2048 - weights) >> 16) + (lines[:, high] * weights >> 16) + 2) >> 2
    return levels


def _cubic(apart: Array, slope: float) -> Array:
    """Keys' filter. Pillow's has a slope of -0.5 at the next pixel, and PyTorch's and OpenCV's have -0.75."""
    far = slope * (((apart - 5) * apart + 8) * apart - 4) * (apart < 2)
    weights: Array = np.where(apart < 1, ((slope + 2) * apart - slope - 3) * apart**2 + 1, far)
    return weights


def _taps(length: int, content: int, method: Resize) -> tuple[Array, Array]:
    """For each place along the resized axis, the places along the source that it reads, and their weights."""
    middles, step = np.arange(content)[:, None] + 0.5, length / content
    if method == "nearest":
        nearest = (middles.astype(np.float32) * np.float32(step)).astype(int)
        return np.minimum(nearest, length - 1), np.ones((content, 1))
    is_antialiased = not method.startswith("cubic")
    width = max(step, 1) if is_antialiased else 1
    reach = ceil(width * (1 if method.endswith("bilinear") else 3 if method.endswith("lanczos") else 2))
    places = (middles * step).astype(int) + np.arange(-reach, reach + 1)
    apart, inside = np.abs(places + 0.5 - middles * step) / width, places.clip(0, length - 1)
    if not is_antialiased:
        # What is past an edge goes to the pixel at that edge.
        merged = (_cubic(apart, -0.75)[:, None] * (inside[:, None] == places[..., None])).sum(axis=2)
        return inside, merged
    if method.endswith("lanczos"):
        weights = np.sinc(apart) * np.sinc(apart / 3) * (apart < 3)
    else:
        weights = np.maximum(1 - apart, 0) if method.endswith("bilinear") else _cubic(apart, -0.5)
    weights *= places == inside
    return inside, weights / weights.sum(axis=1, keepdims=True)


@lru_cache(1024)
def weight_unit(length: int, content: int, method: Resize) -> float:
    """On bytes, PyTorch rounds its weights to 16-bit multiples of one power of two. 0 where weights are not rounded."""
    if method not in ("torchvision_bilinear", "torchvision_bicubic", "torchvision_lanczos", "cubic_uint8"):
        return 0.0
    # A longer axis is being enlarged, and so has the same greatest weight.
    greatest = _taps(length, min(content, 4 * length), method)[1].max()
    return 2.0 ** -min(floor(log2((2**15 - 0.5) / greatest)), 22)


def _filtered(planes: Array, axis: int, span: Span, content: int, method: Resize) -> Array:
    kept = slice(span.first - int(span.origin), span.end - int(span.origin))
    places, weights = (each[kept] for each in _taps(planes.shape[axis], content, method))
    if unit := weight_unit(planes.shape[axis], content, method):
        weights = np.rint(weights / unit) * unit
    sums: Array = (np.moveaxis(planes, axis, -1)[..., places] * weights).sum(axis=-1)
    return np.moveaxis(sums, -1, axis)


def placed(planes: Array, placement: Placement, frame: Shape, method: Resize, filler: Array) -> Array:
    """[C, H, W], resized and put in its place in the frame."""
    (top, left), (height, width), fits, shown = placement
    planes = planes[:, top : top + height, left : left + width]
    down, across = (
        Span(max(padding, 0), min(padding + content, side), float(padding), length / content, -0.5)
        for (padding, content), side, length in zip(fits, shown, planes.shape[1:], strict=True)
    )
    if method in ("linear", "opencv"):
        planes = (resample if method == "linear" else _as_opencv)(planes, down, across)
    else:
        passes = [(2, across, fits[1].content), (1, down, fits[0].content)]
        # Since its release 13, Pillow starts with the height if that shrinks by over twice as many pixels.
        if method.startswith("pillow") and height - fits[0].content > 2 * max(width - fits[1].content, 0):
            passes.reverse()
        for axis, span, content in passes:
            planes = _filtered(planes, axis, span, content, method)
            if (method, axis) != ("cubic", 2):
                planes = np.floor(planes + 0.5).clip(0, 255)
    framed = np.full((len(planes), *frame), filler, np.float32)
    framed[:, down.first : down.end, across.first : across.end] = planes
    return framed
