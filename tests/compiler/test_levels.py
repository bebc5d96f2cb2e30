"""Rounding to levels and scaling back becomes one function, and only where that changes no bit."""

import numpy as np
import pytest

from clserve.compiler.lower import lower_primitive
from clserve.compiler.network import PASSES
from tests.compiler.networks import layers_of, network_of, run, specs_of
from tests.compiler.test_rewrites import COUNTED_ON, counted
from tests.models.building import Builder, answers

UNSIGNED, SIGNED = (0.25, np.uint8(99)), (0.25, np.int8(-7))


def rounded(b, x, grid=UNSIGNED, back=None, move=lambda levels: levels):
    return b.DequantizeLinear(move(b.QuantizeLinear(x, *grid)), *(back or grid))


def pooled(b, x):
    return b.MaxPool(x, kernel_shape=[2, 2], pads=[1, 0, 0, 1])


def halves(b, x):
    parts = b.Split(b.QuantizeLinear(x, *SIGNED), [1, 1], axis=1, outputs=2)
    return b.Sub(*(b.DequantizeLinear(each, *SIGNED) for each in parts))


def gated(b, x):
    x = rounded(b, x)
    return rounded(b, b.Mul(x, rounded(b, b.Neg(x), (0.3, np.uint8(5)))), SIGNED)


def enlarged(b, levels):
    return b.Resize(levels, "", [1.0, 1, 2, 2])


# With how many times the function is found, and the most launches. Two of those turn images for a pool and back.
CASES = {
    "unsigned": (rounded, 1, 1),
    "signed": (lambda b, x: rounded(b, x, SIGNED), 1, 1),
    "no zero point": (lambda b, x: rounded(b, x, (0.0371,)), 1, 1),
    "sign of zero": (lambda b, x: b.Reciprocal(rounded(b, x)), 1, 1),
    "gated": (gated, 3, 2),
    "split levels": (halves, 1, 2),
    "pooled levels": (lambda b, x: rounded(b, x, move=lambda levels: pooled(b, b.Transpose(levels))), 1, 4),
    "again after a pool": (lambda b, x: rounded(b, pooled(b, rounded(b, x))), 1, 4),
    "again with other levels": (lambda b, x: rounded(b, pooled(b, rounded(b, x)), SIGNED), 2, 4),
    "again after a mean": (lambda b, x: rounded(b, b.AveragePool(rounded(b, x), kernel_shape=[2, 2])), 2, 4),
    "enlarged levels": (lambda b, x: rounded(b, x, move=lambda levels: enlarged(b, levels)), 0, 4),
    "back by another scale": (lambda b, x: rounded(b, x, back=(0.5, np.uint8(99))), 0, 2),
    "back from another zero": (lambda b, x: rounded(b, x, back=(0.25, np.uint8(98))), 0, 2),
    "negative scale": (lambda b, x: rounded(b, x, (-0.25, np.uint8(99)), move=lambda levels: pooled(b, levels)), 0, 4),
    "sixteen bits": (lambda b, x: rounded(b, x, (0.25, np.uint16(99))), 0, 2),
    "wrapped": (lambda b, x: rounded(b, x, (0.25,), (0.25, np.int8(0)), lambda levels: b.Cast(levels, to=3)), 0, 5),
    "half a zero point": (
        lambda b, x: b.Mul(b.Sub(b.Clip(b.Add(b.Round(b.Div(x, 0.25)), 9.5), 0.0, 255.0), 9.5), 0.25),
        0,
        2,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_every_bit_is_kept(harness, tmp_path, name):
    spell, functions, launches = CASES[name]
    # Every tie, and values beyond both ends of the levels.
    inputs = {"x": np.random.default_rng(0).permutation(np.arange(-800, 800, dtype=np.float32) / 16)}
    inputs["x"] = inputs["x"].reshape(1, 2, 20, 40)
    build = Builder(opset=21)
    model = build.model({"y": spell(build, build.input("x", inputs["x"].shape))})
    network = network_of(model, tmp_path)
    for kind in (None, "gpu"):
        np.testing.assert_array_equal(run(harness, network, inputs, kind=kind)["y"], answers(model, inputs)["y"])
    chains = (getattr(each.layer, "functions", ()) for each in layers_of(network, inputs, PASSES).layers())
    assert sum(each.name == "quantise" for chain in chains for each in chain) == functions
    assert counted(lower_primitive(network, {}, specs_of(inputs), COUNTED_ON).steps).total() <= launches
