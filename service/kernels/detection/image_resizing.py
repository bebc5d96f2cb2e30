"""What each way to resize an image means, in NumPy."""

from typing import Literal

import numpy as np

from ...tensor import Array, Shape
from .letterbox import Placement, Span, resample

# In the order of resample_image.cl. The other two have a faster kernel.
Filtered = Literal["pillow_bilinear", "pillow_bicubic", "nearest", "cubic", "torchvision_cubic"]
Resize = Literal["linear", "opencv", Filtered]


def _as_opencv(planes: Array, down: Span, across: Span) -> Array:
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
    return np.where(apart < 1, ((slope + 2) * apart - slope - 3) * apart**2 + 1, far)


def _weights(length: int, span: Span, method: Resize) -> Array:
    """For each place along the target, of each place along the source."""
    places = np.arange(span.first, span.end)[:, None] - span.origin + 0.5
    if method == "nearest":
        nearest = np.minimum((places.astype(np.float32) * np.float32(span.step)).astype(int), length - 1)
        return np.asarray(np.arange(length) == nearest, float)
    if method in ("cubic", "torchvision_cubic"):
        # The pixels at the edges are repeated.
        taps = _cubic(np.abs(np.arange(-2, length + 2) + 0.5 - places * span.step), -0.75)
        return np.add.reduceat(taps, [0, *range(3, length + 2)], axis=1)
    apart = np.abs(np.arange(length) + 0.5 - places * span.step) / max(span.step, 1)
    weights = _cubic(apart, -0.5) if method == "pillow_bicubic" else np.maximum(1 - apart, 0)
    shares: Array = weights / weights.sum(axis=1, keepdims=True)
    return shares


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
        for axis, span in ((2, across), (1, down)):
            planes = np.moveaxis(np.tensordot(_weights(planes.shape[axis], span, method), planes, (1, axis)), 0, axis)
            if (method, axis) != ("cubic", 2):
                planes = np.floor(planes + 0.5).clip(0, 255)
    framed = np.full((len(planes), *frame), filler, np.float32)
    framed[:, down.first : down.end, across.first : across.end] = planes
    return framed
