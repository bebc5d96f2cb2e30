"""Each operator against ONNX Runtime: on the device, and folded where its inputs are constants."""

from itertools import product

import numpy as np
import pytest

from clserve.graph.onnx.operator import OPERATORS
from tests.compiler.networks import network_of, run
from tests.kernels.test_network import pick
from tests.models.building import Builder, answers, assert_close

IMAGES, ROWS = (2, 4, 6, 8), (3, 5)
UNARY = "Abs Ceil Cos Erf Exp Floor HardSigmoid HardSwish Identity LeakyRelu Neg Relu Sigmoid Sin Tanh Dropout Flatten"

ON_DEVICE = {
    **{name: (ROWS, lambda b, x, name=name: getattr(b, name)(x)) for name in UNARY.split()},
    **{
        name: (ROWS, lambda b, x, name=name: getattr(b, name)(b.Add(b.Abs(x), 0.1)))
        for name in ("Log", "Sqrt", "Reciprocal")
    },
    **{
        name: (IMAGES, lambda b, x, name=name: getattr(b, name)(b.normal(6, 1) + 5, b.Add(x, 9.0)))
        for name in ("Add", "Sub", "Mul", "Div")
    },
    **{
        name: (IMAGES, lambda b, x, name=name: getattr(b, name)(x, b.normal(8), b.Neg(x)))
        for name in ("Min", "Max", "Sum")
    },
    **{
        name: (IMAGES, lambda b, x, name=name: getattr(b, name)(x, [-1, 1], keepdims=0))
        for name in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
    },
    "Pow": (ROWS, lambda b, x: b.Add(b.Pow(x, 3), b.Pow(2.0, x))),
    "PRelu": (IMAGES, lambda b, x: b.PRelu(x, b.normal(4, 1, 1))),
    "Gelu": (ROWS, lambda b, x: b.Sub(b.Gelu(x), b.Gelu(b.Neg(x), approximate="tanh"))),
    "Clip": (ROWS, lambda b, x: b.Add(b.Clip(x, "", 0.5), b.Clip(x, 1.0, 0.0))),
    "Cast": (IMAGES, lambda b, x: b.Cast(b.Transpose(b.Cast(b.Mul(x, 9.0), to=6)), to=1)),
    "CastLike": (ROWS, lambda b, x: b.Add(b.CastLike(np.arange(5), x), x)),
    "GlobalAveragePool": (IMAGES, lambda b, x: b.GlobalAveragePool(x)),
    "GlobalMaxPool": ((2, 3, 9), lambda b, x: b.GlobalMaxPool(x)),
    "Softmax": (IMAGES, lambda b, x: b.Softmax(b.Add(b.Mul(x, 40.0), [[0.0], [-np.inf], [0], [0], [0], [9]]), axis=2)),
    "LayerNormalization": (IMAGES, lambda b, x: b.LayerNormalization(x, b.normal(6, 8), b.normal(6, 8), axis=2)),
    "BatchNormalization": (ROWS, lambda b, x: b.BatchNormalization(x, *np.abs(b.normal(4, 5)), epsilon=0.1)),
    "Conv": ((2, 4, 9), lambda b, x: b.Conv(x, b.normal(6, 2, 3), group=2, strides=[2], pads=[2, 0])),
    "MaxPool": ((2, 4, 9), lambda b, x: b.MaxPool(b.Sub(x, 9.0), kernel_shape=[3], pads=[1, 2])),
    "AveragePool": (IMAGES, lambda b, x: b.AveragePool(x, kernel_shape=[3, 2], auto_pad="SAME_LOWER", strides=[2, 1])),
    "Resize": (IMAGES, lambda b, x: b.Resize(x, "", "", [9, 5], axes=[2, 3], mode="linear")),
    "MatMul": (IMAGES, lambda b, x: b.MatMul(b.MatMul(b.normal(3, 6), b.MatMul(x, b.normal(4, 8, 7))), b.normal(7))),
    "Gemm": (
        ROWS,
        lambda b, x: b.Gemm(b.Gemm(x, x, transA=1), b.normal(2, 5), b.normal(5, 1), alpha=2.0, beta=0.5, transB=1),
    ),
    "Reshape": (IMAGES, lambda b, x: b.Reshape(b.Transpose(x, perm=[0, 2, 1, 3]), [0, -1, 2])),
    "Transpose": (IMAGES, lambda b, x: b.Transpose(x)),
    "Squeeze": ((1, 3, 1), lambda b, x: b.Add(b.Squeeze(x), b.Squeeze(x, [0]))),
    "Unsqueeze": (ROWS, lambda b, x: b.Unsqueeze(x, [-1, 0])),
    "Concat": (ROWS, lambda b, x: b.Concat(x, b.normal(3, 2), x, b.Slice(x, [2], [2], [1]), axis=-1)),
    "Split": (ROWS, lambda b, x: b.Concat(*b.Split(x, axis=1, num_outputs=3, outputs=3)[::-1], axis=1)),
    "Slice": (IMAGES, lambda b, x: b.Slice(x, [-1, 1, -99], [-(2**63), 2**63 - 1, -999], [3, -2, 1], [-3, 2, -1])),
    "Gather": (IMAGES, lambda b, x: b.Gather(b.Gather(x, -1, axis=1), [[6, 4], [2, 0]], axis=2)),
    "Expand": ((3, 1), lambda b, x: b.Expand(x, [2, 1, 4])),
    "Tile": (ROWS, lambda b, x: b.Tile(x, [2, 3])),
    "Pad": (IMAGES, lambda b, x: b.Pad(x, [1, -2, 0, 3], 7.0, [1, -1])),
    "DepthToSpace": (
        IMAGES,
        lambda b, x: b.Sub(b.DepthToSpace(x, blocksize=2), b.DepthToSpace(b.Relu(x), blocksize=2, mode="CRD")),
    ),
    "SpaceToDepth": (IMAGES, lambda b, x: b.SpaceToDepth(x, blocksize=2)),
    "Shape": (IMAGES, lambda b, x: b.Reshape(x, b.Concat([-1], b.Shape(x, start=-2), axis=0))),
    "Size": (ROWS, lambda b, x: b.Div(x, b.Cast(b.Size(x), to=1))),
    "Constant": (ROWS, lambda b, x: b.Reshape(b.Mul(x, b.Constant(value_float=2.5)), b.Constant(value_ints=[5, 3]))),
}
FOLDED = {
    **{
        name: lambda b, x, name=name: getattr(b, name)(b.Round(x), 0.0)
        for name in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    },
    **{
        name: lambda b, x, name=name: getattr(b, name)(b.Less(x, 0.5), b.Not(b.Less(x, -0.5)))
        for name in ("And", "Or", "Not")[:2]
    },
    **{name: lambda b, x, name=name: getattr(b, name)(x) for name in ("Round", "Sign")},
    "Not": lambda b, x: b.Not(b.Less(x, 0.0)),
    "IsNaN": lambda b, x: b.IsNaN(b.Sqrt(x)),
    "Where": lambda b, x: b.Where(b.Less(x, 0.0), x, 4.0),
    "Mod": lambda b, x: b.Add(b.Mod([-7, 7], 3), b.Div([-7, 7], 2)),
    "ConstantOfShape": lambda b, x: b.ConstantOfShape([2, 3]),
    "Range": lambda b, x: b.Range(10, 3, -2),
    "CumSum": lambda b, x: b.CumSum(x, 1, exclusive=1, reverse=1),
    "ReduceProd": lambda b, x: b.ReduceProd(x, [0]),
    "GatherND": lambda b, x: b.GatherND(x, [[0, 1], [2, -1]]),
    "ScatterND": lambda b, x: b.ScatterND(x, [[1]], b.normal(1, 5)),
}


def check(harness, folder, shape, make, opset=20, context=""):
    """With a request's values, and with the same ones as a constant."""
    values = Builder().normal(*shape)
    for inputs in ({"x": values}, {}):
        build = Builder(1, opset)
        model = build.model({"y": make(build, build.input("x", shape) if inputs else build.constant(values))})
        assert_close(run(harness, network_of(model, folder), inputs), answers(model, inputs), context)


def test_every_operator_has_a_case():
    assert OPERATORS.keys() == ON_DEVICE.keys() | FOLDED.keys()


@pytest.mark.parametrize("name", ON_DEVICE)
def test_on_the_device(harness, tmp_path, name):
    check(harness, tmp_path, *ON_DEVICE[name])


@pytest.mark.parametrize("name", FOLDED)
def test_on_constants(harness, tmp_path, name):
    build = Builder(opset=20)
    model = build.model({"y": build.Cast(FOLDED[name](build, build.constant(build.normal(*ROWS))), to=1)})
    assert_close(run(harness, network_of(model, tmp_path), {}), answers(model, {}))


@pytest.mark.parametrize(
    ("opset", "make"),
    [
        (12, lambda b, x: b.Softmax(x, axis=2)),
        (11, lambda b, x: b.Softmax(x)),
        (11, lambda b, x: b.Unsqueeze(b.ReduceSum(b.Split(x, axis=1, split=[1, 3], outputs=2)[1], axes=[0]), axes=[1])),
        (9, lambda b, x: b.Clip(b.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=9.0), min=-1.0, max=3.0)),
    ],
)
def test_the_rules_of_older_opsets(harness, tmp_path, opset, make):
    check(harness, tmp_path, IMAGES, make, opset)


def window(random):
    size, strides = (random.integers(1, most, 2).tolist() for most in (5, 4))
    if auto_pad := pick(random, "", "", "SAME_UPPER", "SAME_LOWER", "VALID"):
        # ONNX Runtime would pad by less than nothing where a stride is longer than the window.
        return {"kernel_shape": size, "strides": np.minimum(strides, size).tolist(), "auto_pad": auto_pad}
    return {
        "kernel_shape": size,
        "strides": strides,
        "pads": [int(random.integers(each)) for each in size * 2],
        "dilations": random.integers(1, 3, 2).tolist(),
    }


def test_random_convolutions_and_pools(harness, tmp_path):
    random = np.random.default_rng(0)
    for _ in range(60):
        attributes, (groups, depth, channels) = window(random), pick(random, (1, 3, 5), (2, 3, 2), (5, 1, 1), (3, 1, 2))
        shape = (2, groups * depth, *random.integers(7, 12, 2).tolist())
        weights = (groups * channels, depth, *attributes["kernel_shape"])
        pooling = attributes | {"ceil_mode": int(random.integers(2)) * ("pads" in attributes)}
        for make in (
            lambda b, x: b.Conv(x, b.normal(*weights), b.normal(weights[0]), group=groups, **attributes),  # noqa: B023
            lambda b, x: b.MaxPool(x, **pooling),  # noqa: B023
            lambda b, x: b.AveragePool(x, **pooling, count_include_pad=shape[2] % 2),  # noqa: B023
        ):
            check(harness, tmp_path, shape, make, context=f"{shape} {pooling}")


@pytest.mark.parametrize(
    "rule", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_each_way_to_resize(harness, tmp_path, rule):
    roundings = "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    modes = [{"mode": "linear"}, *({"nearest_mode": each} for each in roundings)]
    for mode, scales in product(modes, ([2.0, 0.5], [1.5, 4], [0.25, 1.3])):
        attributes = mode | {"coordinate_transformation_mode": rule}

        def make(b, x, scales=scales, attributes=attributes):
            return b.Resize(x, "", [1, 1, *scales], **attributes)

        check(harness, tmp_path, IMAGES, make, context=f"{mode} {scales}")


def test_a_file_in_float16_keeps_its_types_and_sums_in_float32(harness, tmp_path):
    build = Builder()
    mean = build.ReduceMean(build.Mul(build.input("x", [1, 4000], "float16"), np.float16(300)), [1])
    inputs = {"x": np.full((1, 4000), 100, np.float16)}
    found = run(harness, network_of(build.model({"y": mean}, dtype=10), tmp_path), inputs)["y"]
    assert (found.dtype, found.tolist()) == (np.float16, [[30000]])
