"""Sizes at which work is split among cores, stores stream and planes are interleaved; and every tunable value."""

import numpy as np
import pytest

from clserve.kernels.selector import Candidate
from clserve.tensor import TensorSpec, random_bits
from tests.harness import sample_candidates
from tests.kernels.cases import boxes_in, pyramid


@pytest.mark.parametrize(
    ("name", "params", "dtype", "shape"),
    [
        ("strided_slice", {"index": "..., ::-1"}, "uint8", (1081, 1921, 3)),
        ("strided_slice", {"index": "..., 5:"}, "float32", (14001, 86)),
        ("strided_slice", {"index": "::-1"}, "int8", (5_000_003,)),
        ("reorg_yolo", {"mode": "focus"}, "uint8", (2, 3, 842, 850)),
        ("reorg_yolo", {"mode": "darknet"}, "float32", (25, 64, 26, 26)),
        ("reorg_yolo", {"mode": "darknet", "layout": "nhwc"}, "float32", (25, 26, 26, 68)),
    ],
)
def test_large_copies(harness, name, params, dtype, shape):
    harness.check(name, params, {"data": random_bits(TensorSpec(dtype, shape), np.random.default_rng(0))})


@pytest.mark.parametrize(
    ("shape", "depth", "axis"),
    [((2, 171, 173), 21, 1), ((2, 171, 173), 21, -1), ((3, 3), 150_001, 1), ((130,), 9001, 0)],
)
def test_large_encodings(harness, shape, depth, axis):
    indices = np.random.default_rng(0).integers(-1, depth + 1, shape)
    harness.check("one_hot", {"depth": depth, "axis": axis}, {"indices": indices})


@pytest.mark.parametrize(("layout", "count", "channels"), [("nchw", 2100, 11), ("nhwc", 90, 259), ("nhwc", 90, 256)])
def test_many_boxes_and_channels(harness, layout, count, channels):
    random = np.random.default_rng(0)
    inputs = pyramid(random, "float32", layout, 1, channels, (300, 420)) | {
        "boxes": boxes_in(random, count, (300, 420))
    }
    harness.check("pyramid_roi_align", {"convention": "torchvision", "layout": layout}, inputs)


@pytest.mark.parametrize("name", ["reorg_yolo", "one_hot", "pyramid_roi_align"])
def test_every_tunable_value(harness, name):
    device = harness.context.device.traits
    firsts = {each.variant: each for each in reversed(sample_candidates(name, device))}
    for variant, first in firsts.items():
        for setting, values in variant.tunables(first.operation, device).items():
            for value in values:
                candidate = Candidate.of(first.operation, variant, device, {setting: value})
                assert harness.fault(candidate) is None, candidate.kernels
