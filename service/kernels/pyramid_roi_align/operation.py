"""ROI pooling with the convention's defaults resolved, and its definition in NumPy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...tensor import DTYPES, Array, TensorSpec
from ..launch import padded
from ..variant import Operation, WorstCase, resized, shrunk
from .levels import CANONICAL_SIDE, MAX_LEVELS, LevelRule, thresholds

# Adaptive sampling takes one sample for each pixel of a bin's side, up to this many.
MAX_ADAPTIVE_SAMPLES = 1024
# No kernel can be cancelled, so this bounds how long one request holds the device: seconds, on a small CPU.
MAX_REQUEST_SAMPLES = 2**31

_HALF = np.float32(0.5)


class Level(NamedTuple):
    height: int
    width: int
    stride: float

    @property
    def scale(self) -> np.float32:
        return np.float32(1 / self.stride)


class Taps(NamedTuple):
    """The samples along one axis that fall on the map: each one's bin, two pixels, and the second's share."""

    bins: Array
    low: Array
    high: Array
    fraction: Array
    samples_per_bin: int


@dataclass(frozen=True)
class Pooling(Operation):
    """The kernel's inputs are boxes, batch indices, image_meta, MAX_LEVELS maps and a count; unused ones are None."""

    rule: LevelRule
    levels: tuple[Level, ...]
    dtype: str
    channels_last: bool
    images: int
    channels: int
    boxes: int
    pool_height: int
    pool_width: int
    # 0 is adaptive.
    sampling_ratio: int
    aligned: bool
    image_area: float
    box_dtype: str
    batch_dtype: str | None
    meta_dtype: str | None

    @property
    def corner_grid(self) -> bool:
        return self.rule.convention == "matterport"

    @property
    def widens_thin_boxes(self) -> bool:
        return not (self.rule.convention == "detectron2" and self.aligned)

    @property
    def cells(self) -> int:
        return self.pool_height * self.pool_width

    @property
    def outputs(self) -> tuple[TensorSpec]:
        return (TensorSpec(self.dtype, self._laid_out(self.boxes, self.pool_height, self.pool_width)),)

    @property
    def traffic(self) -> int:
        return self.output.nbytes * (1 + (self.sampling_ratio or 2) ** 2)

    @property
    def worst_case(self) -> WorstCase:
        """A box's area is bounded on every map but the coarsest. It may still be long and thin."""
        samples, remedy = self.cells * max(self.sampling_ratio, 1) ** 2.0, "Send fewer boxes at once"
        if not (self.sampling_ratio or self.corner_grid):
            samples += max(
                np.fmin(level.height * level.width, area / level.stride**2)
                + self.pool_height * level.width
                + self.pool_width * level.height
                for level, area in zip(self.levels, thresholds(self.rule), strict=False)
            )
            remedy = "Set sampling_ratio, or send the boxes in the request so that their sizes are known"
        nanoseconds = 4 * samples * self.boxes * max(self.channels, 8)
        return WorstCase(
            nanoseconds,
            checked_core_nanoseconds=4 * MAX_REQUEST_SAMPLES,
            remedy=remedy,
            # One work item takes all the samples of a cell, and waits for memory at each.
            gpu_serial_nanoseconds=3700 * samples / self.cells,
        )

    @property
    def tolerance(self) -> float:
        return 1e-5 if self.dtype == "float32" else 1e-3

    @property
    def shape_class(self) -> str:
        layout = "nchw" if not self.channels_last else "nhwc" if self.channels % 4 == 0 else "odd nhwc"
        sampling = {0: "adaptive", 1: "single"}.get(self.sampling_ratio, "fixed")
        pool = "small" if self.cells <= 100 else "large"
        crowd = "many" if self.boxes * self.channels >= 2**17 else "few"
        return f"roi {self.dtype} {layout}, {sampling} samples, {pool} pool, {crowd} boxes"

    def _laid_out(self, count: int, height: int, width: int) -> tuple[int, ...]:
        return (count, height, width, self.channels) if self.channels_last else (count, self.channels, height, width)

    def small_cases(self) -> Iterator["Pooling"]:
        count = max(len(self.levels), 4)
        ordinary = replace(
            self,
            rule=LevelRule(self.rule.convention, 2, count + 1),
            levels=tuple(Level(max(56 >> level, 2), max(76 >> level, 2), 4 << level) for level in range(count)),
            images=2,
            boxes=24 if self.cells < 1000 else 2,
            image_area=224 * 304,
            meta_dtype=None,
        )
        for channels in (resized(self.channels, 72, 8), shrunk(self.channels, 72, 8)):
            yield replace(ordinary, channels=channels, box_dtype="float32")
            yield replace(ordinary, channels=channels)

    def adaptive_samples(self, boxes: Array) -> float:
        """About how many samples fall on the maps, for each channel."""
        corners = boxes.reshape(-1, 2, 2).astype(np.float64)
        sides = np.abs(corners[:, 1] - corners[:, 0])
        areas = np.minimum(sides.prod(axis=1), 1e30).astype(np.float32)
        levels = np.array(self.levels)[np.minimum(self.rule.positions(areas), len(self.levels) - 1)]
        pool = np.array([self.pool_width, self.pool_height])
        pixels = np.minimum(sides / levels[:, 2:], np.minimum(levels[:, 1::-1], pool * MAX_ADAPTIVE_SAMPLES))
        return float((pixels + pool).prod(axis=1).sum())

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        finest = self.levels[0]
        extent = np.array([finest.width, finest.height]) * finest.stride
        # Like a detector's boxes, for timing's sake; but the first few reach every level and cross every edge.
        sides = np.exp(random.uniform(np.log(0.015), np.log(0.7), (self.boxes, 2)))
        corners = random.uniform(0, 1, sides.shape) * (1 - sides)
        sides[:8] *= 6
        corners[:8] -= 0.2
        boxes = np.hstack([corners, corners + sides]) * (1 if self.corner_grid else np.tile(extent, 2))
        maps = [
            random.standard_normal(self._laid_out(self.images, height, width), np.float32).astype(self.dtype)
            for height, width, _ in self.levels
        ]
        return [
            np.clip(boxes, -6e4 * (self.box_dtype[0] != "u"), 6e4).astype(DTYPES[self.box_dtype]),
            random.integers(0, self.images, self.boxes).astype(self.batch_dtype) if self.batch_dtype else None,
            np.full(6, 120, DTYPES[self.meta_dtype]) if self.meta_dtype else None,
            *padded(maps, MAX_LEVELS + 1, None),
        ]

    def evaluate(self, inputs: Sequence[Array | None]) -> Array:
        boxes, batch_indices, image_meta, *rest = inputs
        assert boxes is not None
        maps = [array if self.channels_last else array.transpose(0, 2, 3, 1) for array in rest if array is not None]
        output = np.zeros((self.boxes, self.pool_height, self.pool_width, self.channels), np.float32)
        with np.errstate(all="ignore"):
            image_area = np.float32(self.image_area)
            if image_meta is not None:
                image_area = image_meta.reshape(-1)[4:6].astype(np.float32).prod()
            for number, box in enumerate(boxes.reshape(-1, 4).astype(np.float32)):
                image = number * self.images // self.boxes if batch_indices is None else int(batch_indices[number])
                position = self._position(box, image_area)
                if 0 <= image < self.images and position is not None:
                    output[number] = self._pool(maps[position][image], box, self.levels[position])
            pooled = output.astype(self.dtype)
        return pooled if self.channels_last else pooled.transpose(0, 3, 1, 2)

    def _position(self, box: Array, image_area: np.float32) -> int | None:
        """Which map the box is pooled from; None gives zeros."""
        if not np.isfinite(box).all():
            return None
        measure = (box[2] - box[0]) * (box[3] - box[1])
        if self.corner_grid:
            measure = np.sqrt(measure) / (CANONICAL_SIDE / np.sqrt(image_area))
            if np.isnan(measure):
                return 0
        elif self.rule.convention == "openvino":
            if not measure > 0:
                return None
        elif len(self.levels) == 1:
            return 0
        elif not measure >= 0:
            return None
        position = int(self.rule.positions(np.asarray(measure)))
        return position if position < len(self.levels) else None

    def _pool(self, features: Array, box: Array, level: Level) -> Array:
        if self.corner_grid:
            rows = _corner_taps(box[0], box[2], self.pool_height, level.height)
            columns = _corner_taps(box[1], box[3], self.pool_width, level.width)
        else:
            left, top, right, bottom = box * level.scale - (_HALF if self.aligned else 0)
            rows = self._bin_taps(top, bottom, self.pool_height, level.height)
            columns = self._bin_taps(left, right, self.pool_width, level.width)

        def along(row: Array) -> Array:
            left, right = (features[row[:, None], column].astype(np.float64) for column in (columns.low, columns.high))
            return _blend(left, right, columns.fraction[:, None])

        values = _blend(along(rows.low), along(rows.high), rows.fraction[:, None, None])
        sums = np.zeros((self.pool_height, self.pool_width, self.channels))
        np.add.at(sums, (rows.bins[:, None], columns.bins), values)
        return sums / max(rows.samples_per_bin * columns.samples_per_bin, 1)

    def _bin_taps(self, start: np.float32, stop: np.float32, bins: int, length: int) -> Taps:
        extent = np.fmax(stop - start, np.float32(1)) if self.widens_thin_boxes else stop - start
        size = extent / np.float32(bins)
        samples = self.sampling_ratio or int(np.fmin(np.fmax(np.ceil(size), 0), MAX_ADAPTIVE_SAMPLES))
        starts = start + np.arange(bins, dtype=np.float32) * size
        positions = starts[:, None] + (np.arange(samples, dtype=np.float32) + _HALF) * size / np.float32(samples)
        return _taps(positions, (positions >= -1) & (positions <= length), length)


def _corner_taps(start: np.float32, stop: np.float32, bins: int, length: int) -> Taps:
    last = np.float32(length - 1)
    if bins == 1:
        positions = np.array([_HALF * (start + stop) * last])
    else:
        positions = start * last + np.arange(bins, dtype=np.float32) * ((stop - start) * last / np.float32(bins - 1))
    return _taps(positions[:, None], ((positions >= 0) & (positions <= last))[:, None], length)


def _taps(positions: Array, inside: Array, length: int) -> Taps:
    clamped = np.clip(positions[inside], 0, length - 1)
    low = np.minimum(np.floor(clamped).astype(np.int64), length - 1)
    return Taps(np.nonzero(inside)[0], low, np.minimum(low + 1, length - 1), clamped - low, positions.shape[1])


def _blend(low: Array, high: Array, fraction: Array) -> Array:
    """Linear interpolation in which a pixel of no weight has no say, even a NaN."""
    return np.where(fraction == 0, low, low * (1 - fraction) + high * fraction)
