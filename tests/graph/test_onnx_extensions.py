"""The operators that ONNX Runtime's quantiser and optimisers write, against ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
from onnx import TensorProto, helper

from clserve.errors import ServiceError, SetupError
from tests.compiler.networks import layers_of, network_of, run
from tests.graph.layer_by_layer import assert_agrees_layer_by_layer
from tests.models.building import Builder

IMAGES, TOKENS = (2, 4, 7, 6), (2, 5, 8)
MICROSOFT = "com.microsoft"


class Case(Builder):
    """It keeps a value for each input that it makes."""

    def __init__(self, dtype="uint8"):
        super().__init__(4, 21)
        self.dtype, self.given = dtype, {}

    def fed(self, array):
        self.given[name := f"input {len(self.given)}"] = array = np.asarray(array)
        return self.input(name, array.shape, array.dtype)

    def floats(self, *shape):
        return self.fed(self.normal(*shape))

    def bytes(self, *shape, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        return self.random.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)

    def scales(self, *shape, size=0.02):
        return np.float32(size * self.random.uniform(0.7, 1.3, shape))

    def grid(self, size=0.02):
        """A scale and a zero point."""
        return self.scales(size=size), np.array(np.iinfo(self.dtype).min + self.random.integers(100, 150), self.dtype)

    def levels(self, *shape):
        return self.fed(self.bytes(*shape)), *self.grid()

    def weights(self, *shape, channels=()):
        """Of seven bits, since ONNX Runtime's sums saturate on some processors."""
        zero_points = np.full(channels, 0 if self.dtype == "int8" else 60, self.dtype)
        return self.bytes(*shape) // 2, self.scales(*channels, size=0.004), zero_points

    def sums(self, *shape):
        return self.random.integers(-9000, 9000, shape, np.int32)

    def nibbles(self, kind, *shape):
        least = -8 if kind == TensorProto.INT4 else 0
        values = self.random.integers(least, least + 16, shape).reshape(-1).tolist()
        self.constants.append(helper.make_tensor(f"constant {len(self.constants)}", kind, shape, values))
        return self.constants[-1].name

    def through(self, operator, make):
        domain, _, name = operator.rpartition(".")
        results = make(self, partial(getattr(self, name), domain=domain))
        model = self.model({})
        model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
        model.graph.output.extend(
            helper.make_empty_tensor_value_info(each) for each in ([results] if isinstance(results, str) else results)
        )
        return model


def integer_product(b, op, shape, channels):
    (left, _, left_zero), (right, _, _) = b.levels(*shape), b.weights(8, 3)
    return op(left, right, left_zero, b.bytes(*channels) // 2)


def product_to_floats(b, op):
    (left, left_scale, left_zero), (right, right_scale, right_zero) = b.levels(*TOKENS), b.weights(8, 3, channels=[3])
    return op(left, right, left_scale, right_scale, left_zero, right_zero, b.normal(3))


def with_sum(b, op, *constants):
    results = op(b.floats(*TOKENS), b.floats(*TOKENS), *constants, outputs=4, epsilon=0.1)
    b.nodes[-1].output[1:3] = ["", ""]
    return results[::3]


def quantised_attention(b, op):
    (source, scale, zero), (weights, weight_scale, weight_zero) = b.levels(*TOKENS), b.weights(8, 24, channels=[24])
    return op(source, weights, b.normal(24), scale, weight_scale, b.fed(PADDING), zero, weight_zero, num_heads=2)


def quantised_embedding(b, op):
    levels = [b.bytes(*shape) for shape in ((9, 8), (6, 8), (2, 8), (8,), (8,))]
    scales, zero_points = zip(*(b.grid() for _ in levels), strict=True)
    return op(b.fed(WORDS), b.fed(WORDS % 2), *levels, b.fed(PADDING), *scales, *zero_points, outputs=2)


def packed(b, op, bits, *others, depth=40):
    weights = b.bytes(5, 3, 2 * bits, dtype="uint8")
    return op(b.floats(2, 3, depth), weights, b.scales(15), *others, K=depth, N=5, bits=bits, block_size=16)


def attend(b, op, mask="", bias="", **attributes):
    return op(b.floats(*TOKENS), b.normal(8, 24, scale=0.4), b.normal(24), mask, "", bias, num_heads=2, **attributes)


WORDS = np.int32([[3, 8, 0, 1, 5], [2, 7, 4, 0, 0]])
PADDING = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
WINDOW = {"pads": [1, 0, 1, 1], "strides": [2, 1], "group": 2}

# Each runs on both uint8 and int8.
OF_LEVELS = {
    "ConvInteger": [
        lambda b, op: op(b.fed(b.bytes(*IMAGES)), b.bytes(6, 2, 3, 3) // 2, b.grid()[1], b.bytes() // 2, **WINDOW),
        lambda b, op: op(b.fed(b.bytes(1, 4, 9)), b.bytes(3, 4, 2) // 2, auto_pad="SAME_LOWER"),
    ],
    "MatMulInteger": [
        lambda b, op: integer_product(b, op, TOKENS, [3]),
        lambda b, op: integer_product(b, op, [8], []),
    ],
    "QLinearConv": [
        lambda b, op: op(*b.levels(*IMAGES), *b.weights(6, 2, 3, 3, channels=[6]), *b.grid(), b.sums(6), **WINDOW),
        lambda b, op: op(*b.levels(*IMAGES), *b.weights(4, 4, 1, 1), *b.grid(0.004)),
    ],
    "QLinearMatMul": [
        lambda b, op: op(*b.levels(*TOKENS), *b.weights(8, 5, channels=[5]), *b.grid()),
        lambda b, op: op(*b.levels(*TOKENS), b.fed(b.bytes(2, 8, 3) // 2), *b.weights()[1:], *b.grid()),
    ],
    "com.microsoft.QGemm": [
        lambda b, op: op(*b.levels(5, 8), *b.weights(8, 8, channels=[8]), b.sums(8), *b.grid(), transB=1, alpha=0.7),
        lambda b, op: op(*b.levels(8, 5), *b.weights(8, 8, channels=[8]), b.sums(5, 1), transA=1),
    ],
    "com.microsoft.QLinearAdd": [lambda b, op: op(*b.levels(*IMAGES), *b.levels(4, 1, 1), *b.grid())],
    "com.microsoft.QLinearMul": [lambda b, op: op(*b.levels(6), *b.levels(*IMAGES), b.scales())],
    "com.microsoft.QLinearSigmoid": [lambda b, op: op(*b.levels(*IMAGES), *b.grid(0.008))],
    "com.microsoft.QLinearLeakyRelu": [lambda b, op: op(*b.levels(*IMAGES), *b.grid(), alpha=0.2)],
    "com.microsoft.QLinearSoftmax": [
        lambda b, op: op(*b.levels(*IMAGES), np.float32(1 / 255), np.array(np.iinfo(b.dtype).min, b.dtype), opset=13),
        lambda b, op: op(*b.levels(*IMAGES), *b.grid(0.008), opset=13, axis=1),
        lambda b, op: op(*b.levels(*IMAGES), *b.grid(0.002), opset=11, axis=2),
        lambda b, op: op(*b.levels(*IMAGES), *b.grid(0.002), opset=11),
    ],
    "com.microsoft.QLinearGlobalAveragePool": [lambda b, op: op(*b.levels(*IMAGES), *b.grid(0.005))],
    "com.microsoft.QLinearAveragePool": [
        lambda b, op, rules=rules: op(*b.levels(*IMAGES), *b.grid(), kernel_shape=[3, 3], strides=[2, 2], **rules)
        for rules in (
            {"pads": [1] * 4},
            {"pads": [1] * 4, "count_include_pad": 1},
            {"ceil_mode": 1},
            {"ceil_mode": 1, "count_include_pad": 1, "pads": [1] * 4},
            {"auto_pad": "SAME_UPPER"},
        )
    ],
    "com.microsoft.QLinearConcat": [lambda b, op: op(*b.grid(), *b.levels(*TOKENS), *b.levels(2, 3, 8), axis=-2)],
    "com.microsoft.QLinearWhere": [
        lambda b, op: op(b.fed(b.normal(5, 8) > 0), *b.levels(*TOKENS), *b.levels(8), *b.grid())
    ],
    "com.microsoft.MatMulIntegerToFloat": [product_to_floats],
    "com.microsoft.DynamicQuantizeMatMul": [
        lambda b, op: op(b.floats(*TOKENS), *b.weights(8, 3, channels=[3]), b.normal(3))
    ],
    "com.microsoft.QuantizeLinear": [lambda b, op: op(b.floats(*IMAGES), b.scales(4), b.bytes(4), axis=1)],
    "com.microsoft.DequantizeLinear": [lambda b, op: op(b.fed(b.bytes(*IMAGES)), b.scales(4), b.bytes(4))],
    # The QOperator form leaves these as they are, and gives them levels.
    "ArgMax": [lambda b, op: op(b.fed(b.bytes(*IMAGES)), axis=1)],
    "Gather": [lambda b, op: op(b.bytes(9, 8), b.fed(WORDS))],
    "MaxPool": [lambda b, op: op(b.fed(b.bytes(*IMAGES)), kernel_shape=[3, 3], pads=[1] * 4)],
    "Pad": [
        lambda b, op, mode=mode: op(b.fed(b.bytes(*IMAGES)), [0, 0, 1, 2] * 2, b.bytes(), mode=mode)
        for mode in ("constant", "reflect")
    ],
    "Resize": [
        lambda b, op, mode=mode: op(b.fed(b.bytes(*IMAGES)), "", [1, 1, 2, 1.7], mode=mode)
        for mode in ("nearest", "linear")
    ],
}
OTHERS = {
    "DynamicQuantizeLinear": [
        lambda b, op, change=change: op(b.fed(change(b.normal(*IMAGES))), outputs=3)
        for change in (np.array, np.exp, lambda x: -np.exp(x), np.zeros_like, np.ravel, np.max)
    ],
    "clserve.UnpackFourBits": [
        lambda b, op, kind=kind, make=make: make(b, kind)
        for kind in (TensorProto.INT4, TensorProto.UINT4)
        for make in (
            lambda b, kind: b.Mul(
                b.floats(5),
                b.DequantizeLinear(b.nibbles(kind, 7, 5), b.scales(2, 5), b.nibbles(kind, 2, 5), axis=0, block_size=4),
            ),
            lambda b, kind: b.Mul(
                b.floats(5), b.DequantizeLinear(b.nibbles(kind, 7, 5), b.scales(7), b.nibbles(kind, 7), axis=0)
            ),
        )
    ],
    "com.microsoft.MatMulNBits": [
        lambda b, op: packed(b, op, 4),
        lambda b, op: packed(b, op, 4, b.bytes(10), "", b.normal(5)),
        lambda b, op: packed(b, op, 4, 8 + b.normal(15), depth=48),
        lambda b, op: packed(b, op, 2, b.bytes(5, 1)),
        lambda b, op: packed(b, op, 2),
        lambda b, op: packed(b, op, 8, b.bytes(5, 3)),
    ],
    "com.microsoft.MatMulBnb4": [
        lambda b, op, kind=kind: op(
            b.floats(3, 21), b.bytes(53), b.scales(7, size=1), K=21, N=5, block_size=16, quant_type=kind
        )
        for kind in (0, 1)
    ],
    "com.microsoft.GatherBlockQuantized": [
        lambda b, op: op(b.nibbles(TensorProto.INT4, 9, 40), b.fed(WORDS), b.scales(9, 3), block_size=16),
        lambda b, op: op(b.nibbles(TensorProto.UINT4, 9, 40), b.fed(WORDS), b.scales(9, 3), block_size=16),
        lambda b, op: op(b.bytes(9, 24), b.fed(WORDS), b.scales(9, 3), block_size=16),
        lambda b, op: op(b.bytes(9, 24), b.fed(WORDS), b.scales(9, 3), b.bytes(9, 2), block_size=16),
        lambda b, op: op(b.bytes(9, 32), b.fed(WORDS), b.scales(9, 2), block_size=16, bits=8),
    ],
    "com.microsoft.QAttention": [quantised_attention],
    "com.microsoft.QEmbedLayerNormalization": [quantised_embedding],
    "com.microsoft.EmbedLayerNormalization": [
        lambda b, op: op(
            *map(b.fed, (WORDS, WORDS % 2)),
            *(b.normal(*shape) for shape in ((9, 8), (6, 8), (2, 8), (8,), (8,))),
            b.fed(PADDING),
            outputs=3,
        ),
        lambda b, op: op(
            b.fed(WORDS), "", b.normal(9, 8), b.normal(6, 8), "", *b.normal(2, 8), "", WORDS[:1] % 6, outputs=2
        ),
    ],
    "com.microsoft.FusedConv": [
        lambda b, op, rules=rules: op(
            b.floats(*IMAGES), b.normal(6, 2, 3, 3, scale=0.3), b.normal(6), b.floats(2, 6, 4, 5), **WINDOW, **rules
        )
        for rules in (
            *({"activation": name} for name in ("Relu", "Sigmoid", "Tanh")),
            {"activation": "LeakyRelu", "activation_params": [0.2]},
            {"activation": "Clip", "activation_params": [-0.5, 1.0]},
            {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
        )
    ],
    "com.microsoft.FusedGemm": [
        lambda b, op, rules=rules: op(b.floats(5, 8), b.normal(3, 8), b.normal(3), transB=1, beta=0.5, **rules)
        for rules in (
            *({"activation": name} for name in ("Relu", "Sigmoid", "Tanh", "Softplus")),
            *({"activation": name, "activation_alpha": 0.3} for name in ("LeakyRelu", "Elu")),
            {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
            {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 0.4},
        )
    ],
    "com.microsoft.FusedMatMul": [
        lambda b, op, flags=flags: op(b.floats(3, 3, 3, 3), b.floats(3, 3, 3, 3), alpha=0.3, **dict.fromkeys(flags, 1))
        for flags in (["transA"], ["transB", "transBatchA"], ["transB", "transBatchB"], ["transA", "transBatchA"])
    ],
    "com.microsoft.Gelu": [lambda b, op: op(b.floats(*TOKENS))],
    "com.microsoft.BiasGelu": [lambda b, op: op(b.floats(*TOKENS), b.normal(8))],
    "com.microsoft.FastGelu": [lambda b, op: op(b.floats(*TOKENS), b.normal(8))],
    "com.microsoft.QuickGelu": [lambda b, op: op(b.floats(*TOKENS)), lambda b, op: op(b.floats(9), alpha=1.0)],
    "SimplifiedLayerNormalization": [lambda b, op: op(b.floats(*TOKENS), b.normal(8), epsilon=0.1)],
    "com.microsoft.SkipLayerNormalization": [
        lambda b, op: with_sum(b, op, *b.normal(3, 8)),
        lambda b, op: op(b.floats(*TOKENS), b.normal(5, 8), b.normal(8)),
    ],
    "com.microsoft.SkipSimplifiedLayerNormalization": [lambda b, op: with_sum(b, op, *b.normal(2, 8))],
    "com.microsoft.Attention": [
        attend,
        lambda b, op: attend(b, op, b.fed(PADDING), b.floats(1, 2, 5, 5), scale=0.2, mask_filter_value=-2.0),
        lambda b, op: attend(b, op, b.fed(np.int32([4, 2])), unidirectional=1),
        lambda b, op: attend(b, op, b.fed(np.int32([5, 4, 1, 2]))),
        lambda b, op: attend(b, op, b.fed(np.int32(b.normal(2, 5, 5) > -1))),
        lambda b, op: attend(b, op, qkv_hidden_sizes=[6, 6, 12]),
    ],
    "com.microsoft.MultiHeadAttention": [
        lambda b, op: op(
            b.floats(2, 3, 8), b.floats(*TOKENS), b.floats(2, 5, 4), b.normal(20), b.fed(PADDING), num_heads=2
        ),
        lambda b, op: op(
            b.floats(2, 3, 8), b.floats(2, 2, 5, 4), b.floats(2, 2, 5, 4), "", "", b.floats(2, 1, 3, 5), num_heads=2
        ),
        lambda b, op: op(*(b.floats(*TOKENS) for _ in range(3)), num_heads=4, unidirectional=1, scale=0.3),
    ],
}
EXTENSIONS = OF_LEVELS | OTHERS


@pytest.mark.parametrize(
    ("operator", "number", "dtype"),
    [
        (operator, number, dtype)
        for operator, cases in EXTENSIONS.items()
        for number in range(len(cases))
        for dtype in (("uint8", "int8") if operator in OF_LEVELS else ("uint8",))
    ],
)
def test_agreement(harness, tmp_path, operator, number, dtype):
    model = (case := Case(dtype)).through(operator, EXTENSIONS[operator][number])
    assert_agrees_layer_by_layer(harness, tmp_path, model, case.given)


@pytest.mark.parametrize(("kind", "least"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
def test_activations_of_four_bits_saturate_at_their_own_range(harness, tmp_path, kind, least):
    case = Case()
    case.constants.append(helper.make_tensor("zero", kind, [], [3]))
    values = np.arange(-20, 20, dtype=np.float32)
    model = case.model({"y": case.DequantizeLinear(case.QuantizeLinear(case.fed(values), 1.0, "zero"), 1.0, "zero")})
    found = run(harness, network_of(model, tmp_path), case.given)["y"]
    np.testing.assert_array_equal(found, values.clip(least - 3, least + 12))


def test_four_bits_are_refused_where_their_type_would_be_lost(tmp_path):
    case = Case()
    grid = 1.0, case.Identity(case.nibbles(TensorProto.INT4))
    with pytest.raises(SetupError, match="Identity reads a tensor of four bits"):
        network_of(
            case.model({"y": case.DequantizeLinear(case.QuantizeLinear(case.floats(3), *grid), *grid)}), tmp_path
        )


@pytest.mark.parametrize(
    ("operator", "make", "words"),
    [
        ("Attention", lambda b, op: attend(b, op, do_rotary=1), "with do_rotary 1"),
        ("Attention", lambda b, op: attend(b, op, np.ones(8, np.int32)), "its mask, int32"),
        ("Attention", lambda b, op: op(b.floats(*TOKENS), b.normal(8, 24), "", "", b.floats(2), num_heads=2), "cache"),
        ("MultiHeadAttention", lambda b, op: op(b.floats(2, 5, 2, 3, 4), num_heads=2), "packed together"),
        ("MatMulNBits", lambda b, op: packed(b, op, 4, "", np.zeros(40, np.int32)), "g_idx"),
        ("MatMulNBits", lambda b, op: packed(b, op, 3), "with bits 3"),
        ("MatMulNBits", lambda b, op: packed(b, op, 4, depth=60), "cannot have the shape"),
        (
            "MatMulBnb4",
            lambda b, op: op(b.floats(21), b.bytes(53), b.scales(6), K=21, N=5, block_size=16, quant_type=1),
            "do not hold",
        ),
        ("FusedGemm", lambda b, op: op(b.floats(2, 2), b.normal(2, 2), activation="Softsign"), "activation Softsign"),
        (
            "FusedConv",
            lambda b, op: op(b.floats(*IMAGES), b.normal(1, 4, 1, 1), activation="Clip"),
            "activation_params",
        ),
        (
            "QLinearGlobalAveragePool",
            lambda b, op: op(*b.levels(*IMAGES), *b.grid(), channels_last=1),
            "channels_last 1",
        ),
        ("SkipLayerNormalization", lambda b, op: op(b.floats(8), b.floats(8), b.normal(8), outputs=2), "inv_std_var"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, operator, make, words):
    model = (case := Case()).through(f"{MICROSOFT}.{operator}", make)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    with pytest.raises(ServiceError, match=f"{MICROSOFT}.{operator} .*{words}"):
        layers_of(network_of(model, tmp_path), case.given)


def test_all_that_is_unknown_is_named_at_once(tmp_path):
    def make(b, op):
        return b.Conv(b.GroupNorm(op(b.floats(*IMAGES), other=1), domain=MICROSOFT), domain=f"{MICROSOFT}.nchwc")

    model = (case := Case()).through(f"{MICROSOFT}.QuickGelu", make)
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    names = "QuickGelu with the attribute other", "GroupNorm", "nchwc.Conv"
    with pytest.raises(ServiceError, match="; ".join(f"{MICROSOFT}.{name}" for name in names)):
        layers_of(network_of(model, tmp_path), case.given)
