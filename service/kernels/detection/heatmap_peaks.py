"""heatmap_peaks: what the loop at the end of an exported Keypoint R-CNN does."""

from collections.abc import Iterator

import numpy as np

from ...tensor import Array, TensorSpec
from ..launch import Grid, pack
from ..network.grid_sample import cubic_weights
from ..primitive import OUTPUT, Arrays, Input, Parameters, Sample, Specs
from ..variant import WorstCase
from .operation import DetectionPrimitive, KernelCall

# It bounds the time that a box can take. torchvision resizes a photograph to at most 1333 pixels.
MOST_SAMPLES = 2048


class HeatmapPeaksParameters(Parameters):
    pass


def _resizing(cells: int, samples: int) -> Array:
    """The matrix from an axis of a heatmap to its samples."""
    positions = (np.arange(samples) + 0.5) * cells / samples - 0.5
    places = np.floor(positions)[:, None] + np.arange(-1, 3)
    matrix, weights = np.zeros((samples, cells)), cubic_weights(np.abs(places - positions[:, None]))
    np.add.at(matrix, (np.arange(samples)[:, None], places.clip(0, cells - 1).astype(int)), weights)
    return matrix


class HeatmapPeaks(DetectionPrimitive[HeatmapPeaksParameters]):
    name = "heatmap_peaks"
    summary = "Where each heatmap is highest, once it is resized to its box: x, y, a 1, and its value there."
    inputs = (Input("heatmaps", "[K, P, h, w].", ("float32",)), Input("boxes", "[K, 4].", ("float32",)))
    tolerance = 2e-5

    def infer(self, params: HeatmapPeaksParameters, specs: Specs) -> TensorSpec:
        rows, points = specs["heatmaps"].shape[:2]
        return TensorSpec("float32", (rows, 4, points))

    def worst_case(self, params: HeatmapPeaksParameters, specs: Specs) -> WorstCase:
        maps = self.infer(params, specs).size // 4
        return WorstCase(2 * maps * MOST_SAMPLES**2, maps)

    def calls(self, params: HeatmapPeaksParameters, specs: Specs) -> list[KernelCall]:
        rows, points, height, width = specs["heatmaps"].shape
        grid, arguments = Grid(rows * points, rows * points), pack(rows, points, height, width, MOST_SAMPLES)
        return [
            KernelCall("heatmap_peaks", ["heatmaps", "boxes"], {OUTPUT: self.infer(params, specs)}, grid, arguments)
        ]

    def define(self, params: HeatmapPeaksParameters, inputs: Arrays) -> Array:
        heatmaps = inputs["heatmaps"]
        peaks = np.ones((len(heatmaps), 4, heatmaps.shape[1]), np.float32)
        for own, maps, box in zip(peaks, heatmaps, inputs["boxes"], strict=True):
            sides = np.fmax(box[2:] - box[:2], 1)
            width, height = np.minimum(np.ceil(sides), MOST_SAMPLES).astype(int)
            resized = _resizing(maps.shape[1], height) @ maps @ _resizing(maps.shape[2], width).T
            y, x = np.divmod((resized := resized.reshape(len(maps), -1)).argmax(1), width)
            own[:2] = (np.stack([x, y]) + 0.5) * (sides / [width, height])[:, None] + box[:2, None]
            own[3] = resized.max(1)
        return peaks

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        boxes = np.array([[3.5, 2, 290.2, 12.7], [-4, -3, 6, 14], [7, 6, 7.2, 5], [1, 1, 5.5, 40]], np.float32)
        yield Sample({}, {"heatmaps": random.standard_normal((4, 3, 9, 60), np.float32), "boxes": boxes})
