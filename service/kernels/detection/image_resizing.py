"""What each way to resize an image means, in NumPy."""

from typing import Literal

import numpy as np

from ...tensor import Array, Shape
from .letterbox import Fit, Span, resample

Resize = Literal["linear", "opencv", "pillow_bilinear", "pillow_bicubic"]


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


def _pillow_weights(length: int, span: Span, is_cubic: bool) -> Array:
    """For each place along the target, of each place along the source."""
    centres = (np.arange(span.first, span.end)[:, None] - span.origin + 0.5) * span.step
    apart = np.abs(np.arange(length) + 0.5 - centres) / max(span.step, 1)
    far = (((2.5 - 0.5 * apart) * apart - 4) * apart + 2) * (apart < 2)
    weights = np.where(apart < 1, (1.5 * apart - 2.5) * apart**2 + 1, far) if is_cubic else np.maximum(1 - apart, 0)
    shares: Array = weights / weights.sum(axis=1, keepdims=True)
    return shares


def placed(planes: Array, fits: list[Fit], frame: Shape, method: Resize, filler: float) -> Array:
    """[3, H, W], resized and put in its place in the frame."""
    down, across = (
        Span(max(padding, 0), min(padding + content, side), float(padding), length / content, -0.5)
        for (padding, content), side, length in zip(fits, frame, planes.shape[1:], strict=True)
    )
    if method in ("linear", "opencv"):
        planes = (resample if method == "linear" else _as_opencv)(planes, down, across)
    else:
        for axis, span in ((2, across), (1, down)):
            weights = _pillow_weights(planes.shape[axis], span, method == "pillow_bicubic")
            planes = np.moveaxis(np.floor(np.tensordot(weights, planes, (1, axis)) + 0.5).clip(0, 255), 0, axis)
    framed = np.full((3, *frame), filler, np.float32)
    framed[:, down.first : down.end, across.first : across.end] = planes
    return framed
