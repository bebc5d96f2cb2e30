"""The kernels that resize maps stay in bounds whatever their inputs hold. `make oclgrind` runs this file too."""

import numpy as np
import pytest

WILD = [np.nan, np.inf, -np.inf, -3, 1e30, 0]


def wild_geometry():
    """Only the first image is sound."""
    geometry = np.tile(np.float32([[9, 0, 1, 1 / 9], [11, 0, 1, 1 / 11]]), (4, 1, 1))
    geometry[1, 0], geometry[2, 1], geometry[3, :, 0] = WILD[:4], WILD[2:], 1e30
    return geometry


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resize_map(harness, interpolation):
    maps = np.random.default_rng(0).standard_normal((4, 6, 7), np.float32)
    maps[0, 0, :2] = WILD[:2]
    params = {"capacity": 120, "interpolation": interpolation, "normalize": True}
    found = harness.check("resize_map", params, {"maps": maps, "geometry": wild_geometry()})
    assert np.isfinite(found["range"]).all()
    assert found["levels"][0].max() == 255


def test_class_map(harness):
    logits = np.random.default_rng(0).standard_normal((4, 3, 6, 7), np.float32)
    found = harness.check("class_map", {"capacity": 120}, {"logits": logits, "geometry": wild_geometry()})
    assert set(found["classes"][0].tolist()) == {0, 1, 2}
