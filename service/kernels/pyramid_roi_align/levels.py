"""Each convention's rule for a box's level, and the same rule as thresholds that a device can compare exactly."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from ...tensor import Array

Convention = Literal["matterport", "torchvision", "detectron2", "openvino"]
MAX_LEVELS = 8
CANONICAL_SIDE = np.float32(224)


class LevelRule(NamedTuple):
    """Gives a position in the list of maps, from `lowest` to `highest` of the convention's own level numbers."""

    convention: Convention
    lowest: int
    highest: int

    def positions(self, measures: Array) -> Array:
        """The measure is a box's area, or for `matterport` its side over the canonical one. Not for NaN."""
        with np.errstate(divide="ignore"):
            if self.convention == "matterport":
                level = 4 + np.rint(_rounded(np.log, measures) / np.float32(np.log(2)))
            elif self.convention == "torchvision":
                level = np.floor(4 + _rounded(np.log2, np.sqrt(measures) / CANONICAL_SIDE) + np.float32(1e-6))
            elif self.convention == "detectron2":
                level = np.floor(4 + _rounded(np.log2, np.sqrt(measures) / CANONICAL_SIDE + np.float32(1e-8)))
            else:
                level = 2 + np.floor(_rounded(np.log2, np.sqrt(measures) / CANONICAL_SIDE + np.float32(1e-6)) + 2)
        return np.asarray(np.clip(level, self.lowest, self.highest) - self.lowest, np.int64)


def _rounded(function: np.ufunc, values: Array) -> Array:
    """Correctly rounded to float32, which NumPy's own float32 logarithms are not on every processor."""
    return np.asarray(function(values.astype(np.float64)), np.float32)


@lru_cache(maxsize=64)
def thresholds(rule: LevelRule) -> tuple[float, ...]:
    """The least measure at each position from 1 up, or NaN where none reaches it.

    Devices' logarithms differ in the last place, which would move boxes between levels; comparisons do not.
    Non-negative floats are ordered as their bits are, so a bisection over the bits finds each boundary.
    """
    wanted = np.arange(1, MAX_LEVELS + 1)
    infinity = np.float32(np.inf).view(np.uint32)
    low, high = np.zeros(MAX_LEVELS, np.uint32), np.full(MAX_LEVELS, infinity)
    for _ in range(32):
        middle = (low + high) // 2
        reached = rule.positions(middle.view(np.float32)) >= wanted
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return tuple(np.where(wanted <= rule.highest - rule.lowest, high.view(np.float32), np.nan).tolist())
