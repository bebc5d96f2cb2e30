"""From a DB detector's map of probabilities to rectangles around its text. It needs the extra `text`."""

from typing import NamedTuple

import cv2
import numpy as np
import pyclipper

from ..tensor import Array

_LEAST_SIDE, _LEAST_GROWN_SIDE = 3, 5


class Region(NamedTuple):
    # [4, 2], in the map's pixels.
    corners: Array
    score: float


def outlines(probabilities: Array, threshold: float) -> list[Array]:
    """Those of holes too. The dilation joins strokes that are a pixel apart."""
    mask = cv2.dilate((probabilities > threshold).view(np.uint8), np.ones((2, 2), np.uint8))
    return list(cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0])


def _mean_inside(probabilities: Array, corners: Array) -> float:
    last = np.subtract(probabilities.shape[::-1], 1)
    (left, top), (right, bottom) = np.clip([np.floor(corners.min(0)), np.ceil(corners.max(0))], 0, last).astype(int)
    window = probabilities[top : bottom + 1, left : right + 1]
    mask = np.zeros(window.shape, np.uint8)
    cv2.fillPoly(mask, [(corners - (left, top)).astype(np.int32)], (1,))
    return float(cv2.mean(window, mask)[0])


def _grown_on_pixels(corners: Array, margin: float) -> cv2.typing.RotatedRect:
    offset = pyclipper.PyclipperOffset()
    offset.AddPath(corners.astype(int).tolist(), pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON)
    points = [point for path in offset.Execute(margin) for point in path]
    return cv2.minAreaRect(np.array(points or [(0, 0)], np.int32))


def region_of(probabilities: Array, outline: Array, least_score: float, ratio: float, is_exact: bool) -> Region | None:
    """The network marks a shrunken core of each line, so its rectangle is grown again."""
    centre, (width, height), angle = core = cv2.minAreaRect(outline)
    if min(width, height) < _LEAST_SIDE:
        return None
    corners = cv2.boxPoints(core)
    if not (score := _mean_inside(probabilities, corners)) >= least_score:
        return None
    margin = ratio * width * height / (2 * (width + height))
    grown = (
        (centre, (width + 2 * margin, height + 2 * margin), angle) if is_exact else _grown_on_pixels(corners, margin)
    )
    return Region(cv2.boxPoints(grown), score) if min(grown[1]) >= _LEAST_GROWN_SIDE else None
