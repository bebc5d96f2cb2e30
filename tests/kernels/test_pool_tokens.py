import numpy as np
import pytest


def test_known_results(harness):
    features = np.array([[[3, 4], [9, 12], [np.nan, np.inf]], [[0, 0], [0, 0], [0, 0]]], np.float32)
    inputs = {"features": features, "mask": np.array([[1, 1, 0], [1, 1, 1]], np.float32)}
    assert harness.check("pool_tokens", {"pooling": "mean", "normalize": False}, inputs).tolist() == [[6, 8], [0, 0]]
    np.testing.assert_allclose(harness.check("pool_tokens", {"pooling": "first"}, inputs), [[0.6, 0.8], [0, 0]], 1e-6)


@pytest.mark.parametrize("shape", [(1, 1, 1), (70, 3, 5), (2, 33, 1030)])
@pytest.mark.parametrize("pooling", ["none", "first", "mean"])
def test_sizes(harness, shape, pooling):
    random = np.random.default_rng(0)
    inputs = {"features": random.standard_normal(shape, np.float32), "mask": random.integers(0, 2, shape[:2])}
    harness.check("pool_tokens", {"pooling": pooling}, inputs)
