"""Each operator against ONNX Runtime: on the device, and folded where its inputs are constants."""

import numpy as np
import pytest
from onnx import helper

from clserve.graph.onnx.operator import OPERATORS
from tests.compiler.networks import network_of, run
from tests.graph.test_onnx_extensions import EXTENSIONS
from tests.models.building import Builder, answers, assert_close

IMAGES, ROWS = (2, 4, 6, 8), (3, 5)
UNARY = "Abs Ceil Cos Erf Exp Floor HardSigmoid HardSwish Identity LeakyRelu Neg Relu Sigmoid Sin Tanh Dropout Flatten"
UNARY += " Elu LogSoftmax Mish Round Selu Sign Softplus"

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
        for name in ("Min", "Max", "Sum", "Mean")
    },
    **{
        name: (IMAGES, lambda b, x, name=name: getattr(b, name)(x, [-1, 1], keepdims=0))
        for name in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare")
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
    **{
        name: (ROWS, lambda b, x, name=name: b.Where(getattr(b, name)(b.Round(x), 0.0), x, 4.0))
        for name in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    },
    **{
        name: (
            ROWS,
            lambda b, x, name=name: b.Cast(getattr(b, name)(b.Less(x, 0.5), b.Less(x, [[-0.5], [1], [0]])), to=1),
        )
        for name in ("And", "Or", "Xor")
    },
    **{
        name: (IMAGES, lambda b, x, name=name: b.Cast(getattr(b, name)(b.Round(x), axis=-2, select_last_index=1), to=1))
        for name in ("ArgMax", "ArgMin")
    },
    "Not": (ROWS, lambda b, x: b.Cast(b.Not(b.Less(x, 0.0)), to=1)),
    "IsNaN": (ROWS, lambda b, x: b.Cast(b.IsNaN(b.Sqrt(x)), to=1)),
    "IsInf": (ROWS, lambda b, x: b.Cast(b.IsInf(b.Div(x, b.Abs(b.Round(x))), detect_negative=0), to=1)),
    "Where": (ROWS, lambda b, x: b.Where([[True], [False], [True]], b.Where([True], x, 2.0), b.normal(2, 1, 5))),
    "Mod": (ROWS, lambda b, x: b.Add(b.Cast(b.Mod(b.Cast(b.Mul(x, 9.0), to=7), -4), to=1), b.Mod(x, 0.3, fmod=1))),
    "ConstantOfShape": (ROWS, lambda b, x: b.Add(x, b.ConstantOfShape([2, 1, 1]))),
    "Range": (ROWS, lambda b, x: b.Mul(x, b.Range(10.0, 1.0, -2.0))),
    "CumSum": (IMAGES, lambda b, x: b.CumSum(x, 1, exclusive=1, reverse=1)),
    "ReduceProd": (IMAGES, lambda b, x: b.ReduceProd(x, [0, 1])),
    "TopK": (IMAGES, lambda b, x: b.TopK(x, [3], axis=2, largest=0, outputs=2)[0]),
    "GatherElements": (ROWS, lambda b, x: b.GatherElements(x, [[0, -1, 1], [2, 2, 0]])),
    "GatherND": (IMAGES, lambda b, x: b.GatherND(x, [[[0, 1]], [[3, -1]]], batch_dims=1)),
    "ScatterND": (ROWS, lambda b, x: b.ScatterND(x, [[1], [-1]], b.Neg(b.Slice(x, [0], [2])))),
    "ScatterElements": (ROWS, lambda b, x: b.ScatterElements(x, b.ArgMax(x), b.normal(1, 5), reduction="add")),
    "OneHot": (ROWS, lambda b, x: b.OneHot(b.Sub(b.ArgMax(x), 1), 3, [0.5, 2.0], axis=1)),
    "Trilu": (IMAGES, lambda b, x: b.Trilu(x, 1, upper=0)),
    "InstanceNormalization": (IMAGES, lambda b, x: b.InstanceNormalization(b.conv(x, 4, 4), b.normal(4), b.normal(4))),
    "LRN": (IMAGES, lambda b, x: b.LRN(x, size=3, alpha=0.5)),
    "ConvTranspose": ((2, 4, 9), lambda b, x: b.ConvTranspose(x, b.normal(4, 3, 4), b.normal(6), group=2, strides=[3])),
    "GridSample": (IMAGES, lambda b, x: b.GridSample(x, b.Slice(x, [0], [2], [3]))),
    "Einsum": (IMAGES, lambda b, x: b.Einsum(x, b.normal(2, 3, 4), equation="bchw,bnc->bnhw")),
    "QuantizeLinear": (
        ROWS,
        lambda b, x: b.Cast(b.QuantizeLinear(x, np.abs(b.normal(5)) / 99, np.int8([0, 1, 2, 3, -9])), to=1),
    ),
    "DequantizeLinear": (
        ROWS,
        lambda b, x: b.DequantizeLinear(b.QuantizeLinear(x, 0.01, np.uint8(99)), 0.02, np.uint8(90)),
    ),
    "RoiAlign": (
        IMAGES,
        lambda b, x: b.RoiAlign(x, [[1.0, 2, 13, 9], [-3, 0, 4, 4]], [1, 0], spatial_scale=0.5, output_height=3),
    ),
}
# By the opset that they need.
NEWER = {
    "GroupNormalization": (21, lambda b, x: b.GroupNormalization(x, b.normal(4), b.normal(4), num_groups=2)),
    "RMSNormalization": (23, lambda b, x: b.RMSNormalization(x, b.normal(6, 8), axis=-2)),
    "RotaryEmbedding": (
        23,
        lambda b, x: b.RotaryEmbedding(x, b.normal(2, 6, 2), b.normal(2, 6, 2), rotary_embedding_dim=4),
    ),
    "Attention": (23, lambda b, x: b.Attention(x, b.Neg(x), b.Relu(x), b.normal(6, 6))),
    "Swish": (24, lambda b, x: b.Swish(x, alpha=0.5)),
}


def check(harness, folder, shape, make, opset=20, context=""):
    """With a request's values, and with the same ones as a constant."""
    values = Builder().normal(*shape)
    for inputs in ({"x": values}, {}):
        build = Builder(1, opset)
        model = build.model({"y": make(build, build.input("x", shape) if inputs else build.constant(values))})
        assert_close(run(harness, network_of(model, folder), inputs), answers(model, inputs), context)


def test_every_operator_has_a_case():
    sequences = [f"Sequence{name}" for name in ("At", "Construct", "Empty", "Erase", "Insert", "Length")]
    # These are in test_varying_shapes.py and test_control_flow.py.
    varying = (
        "Compress",
        "ConcatFromSequence",
        "If",
        "Loop",
        "NonMaxSuppression",
        "NonZero",
        "SplitToSequence",
        "Unique",
    )
    assert set(filter(str.isprintable, OPERATORS)) == {*ON_DEVICE, *NEWER, *EXTENSIONS, *sequences, *varying}


@pytest.mark.parametrize("name", ON_DEVICE)
def test_on_the_device(harness, tmp_path, name):
    check(harness, tmp_path, *ON_DEVICE[name])


@pytest.mark.parametrize("name", NEWER)
def test_of_newer_opsets(harness, tmp_path, name):
    check(harness, tmp_path, IMAGES, NEWER[name][1], NEWER[name][0])


@pytest.mark.parametrize(
    ("opset", "make"),
    [
        (12, lambda b, x: b.Softmax(x, axis=2)),
        (11, lambda b, x: b.Softmax(x)),
        (11, lambda b, x: b.Unsqueeze(b.ReduceSum(b.Split(x, axis=1, split=[1, 3], outputs=2)[1], axes=[0]), axes=[1])),
        (18, lambda b, x: b.GroupNormalization(x, b.normal(2), b.normal(2), num_groups=2)),
        (11, lambda b, x: b.LogSoftmax(x, axis=2)),
        (11, lambda b, x: b.RoiAlign(x, [[1.0, 2, 1.5, 5]], [1], output_width=2)),
        (16, lambda b, x: b.GridSample(x, b.normal(2, 3, 3, 2), mode="bicubic")),
        (10, lambda b, x: b.Slice(b.TopK(x, [2], outputs=2)[0], [1], [3], [1])),
        (9, lambda b, x: b.Clip(b.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=9.0), min=-1.0, max=3.0)),
    ],
)
def test_the_rules_of_older_opsets(harness, tmp_path, opset, make):
    check(harness, tmp_path, IMAGES, make, opset)


@pytest.mark.parametrize("kind", [None, "gpu"])
def test_round_takes_ties_to_even_and_keeps_signs_at_every_size(harness, tmp_path, kind):
    sizes = np.float32([0.2, 0.49999997, 0.5, 1.5, 2.5, 2**22 + 0.5, 2**23 - 0.5, 2**23 + 1, 2**24 + 2, 3e38, np.inf])
    values, build = np.concatenate([sizes, -sizes]), Builder()
    network = network_of(build.model({"y": build.Round(build.input("x", values.shape))}), tmp_path)
    assert run(harness, network, {"x": values}, kind=kind)["y"].tobytes() == np.rint(values).tobytes()


def test_a_branch_on_shapes_reads_what_is_around_it(harness, tmp_path):
    def make(b, x):
        def graph(operator):
            node = helper.make_node(operator, [outer], [operator])
            return helper.make_graph([node], operator, [], [helper.make_tensor_value_info(operator, 1, None)])

        outer = b.Add(x, 0.5)
        return b.If(b.Equal(b.Size(x), 15), then_branch=graph("Relu"), else_branch=graph("Neg"))

    for shape in (ROWS, IMAGES):
        check(harness, tmp_path, shape, make)


def suppression(then):
    build = Builder()
    inputs = {"boxes": 5 * np.abs(build.normal(2, 30, 4)), "scores": build.normal(2, 3, 30)}
    kept = build.NonMaxSuppression(*(build.input(name, each.shape) for name, each in inputs.items()), [9], [0.2], [0.3])
    return build.model({"y": then(build, kept), "count": build.ArgMax("scores")}, dtype=7), inputs


def test_suppressed_boxes_keep_their_count_through_layers_that_work_row_by_row(harness, tmp_path):
    def then(b, kept):
        return b.Concat(kept, b.Cast(b.Mul(b.GatherND("boxes", b.Gather(kept, [0, 2], axis=1)), 99.0), to=7), axis=1)

    model, inputs = suppression(then)
    found = run(harness, network_of(model, tmp_path), inputs)
    assert 10 < len(found["y"]) < 54
    assert_close(found, answers(model, inputs))


@pytest.mark.parametrize(
    "then", [lambda b, x: b.Shape(x), lambda b, x: b.ReduceMax(x, [0]), lambda b, x: b.Transpose(x)]
)
def test_what_needs_their_number_gets_it(harness, tmp_path, then):
    model, inputs = suppression(then)
    assert_close(run(harness, network_of(model, tmp_path), inputs), answers(model, inputs))
