import numpy as np
import pytest

from clserve.tensor import DTYPES, FLOAT_TYPES, INTEGER_TYPES


def hot_classes(harness, indices, **params):
    output = harness.check("one_hot", {"depth": 3, **params}, {"indices": indices})
    return [row.tolist().index(1) if row.any() else None for row in output]


def test_wrapping_happens_once_and_in_64_bits(harness):
    indices = np.array([0, -1, 3, -4, 4294967297, -(2**63)])
    assert hot_classes(harness, indices, negative_indices="wrap") == [0, 2, None, None, None, None]
    assert hot_classes(harness, indices) == [0, None, None, None, None, None]


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_the_ends_of_each_integer_type_name_no_class(harness, dtype):
    indices = np.array([np.iinfo(dtype).max, 2, np.iinfo(dtype).max // 2 + 2], dtype)
    assert hot_classes(harness, indices, negative_indices="wrap") == [None, 2, None]


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_floats_are_truncated(harness, dtype):
    indices = np.array([1.9, -0.9, -1.5, 3, np.nan, np.inf, -np.inf, 6e4], DTYPES[dtype])
    assert hot_classes(harness, indices, negative_indices="wrap") == [1, 0, 2, None, None, None, None, None]


def test_a_double_is_not_rounded_before_it_is_truncated(harness):
    assert hot_classes(harness, np.array([2 - 1e-12, 2.0**32 + 1, 1e300])) == [1, None, None]


def test_values_are_held_in_the_output_type(harness):
    params = {"depth": 2, "dtype": "uint64", "on_value": 2**64 - 1, "off_value": str(2**53 + 1)}
    assert harness.check("one_hot", params, {"indices": np.array(0)}).tolist() == [2**64 - 1, 2**53 + 1]


def test_depth_zero_is_empty(harness):
    assert harness.check("one_hot", {"depth": 0, "axis": 0}, {"indices": np.array([1, 2])}).shape == (0, 2)
