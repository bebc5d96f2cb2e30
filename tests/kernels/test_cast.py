import numpy as np
import pytest

from clserve.kernels.conversion import CAST_VARIANTS, Conversion
from clserve.kernels.selector import Candidate
from clserve.tensor import DTYPES

NAN, INFINITY = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("source", "values", "target", "expected"),
    [
        ("float32", [-1.5, 0.9, 127.9, 300, NAN, -INFINITY], "uint8", [0, 0, 127, 255, 0, 0]),
        ("float32", [-1.5, -200, 2**31, -(2**31), NAN], "int32", [-1, -200, 2**31 - 1, -(2**31), 0]),
        ("float64", [2.0**64, 2.0**63, -0.5], "uint64", [2**64 - 1, 2**63, 0]),
        ("int32", [256, -1, 257], "uint8", [0, 255, 1]),
        ("float32", [65519, 65520, 2**-25, 3 * 2**-25, 2049], "float16", [65504, INFINITY, 0, 2**-23, 2048]),
        # Through float32, these would land on a tie and then round the wrong way.
        ("float64", [1 + 2**-11 + 2**-40], "float16", [1 + 2**-10]),
        ("int64", [2**60 + 2**52 + 1], "bfloat16", [2**60 + 2**53]),
        ("float16", [0, -0.0, NAN, 2**-24], "bool", [False, False, True, True]),
        ("bool", [True, False], "float64", [1, 0]),
    ],
)
def test_known_values(harness, source, values, target, expected):
    output = harness.check("cast", {"dtype": target}, {"data": np.array(values, DTYPES[source])})
    assert output.tolist() == expected


@pytest.mark.parametrize("source", DTYPES)
def test_every_pair_of_types(harness, source):
    """On the general kernel, which shares its conversions with the others and takes the types as arguments."""
    for target in DTYPES.keys() - {source}:
        (small_case,) = Conversion(source, target, 1).small_cases()
        assert harness.fault(Candidate.of(small_case, CAST_VARIANTS[0], harness.device)) is None, target
