"""ONNX Runtime's fused operators, other than attention. They are taken apart, and the compiler fuses them its way."""

from collections.abc import Callable, Sequence

from ..expressions import binary, cast, compared, filled, moved_last, places, product, reduction, scaled, unary, without
from ..layers import require
from ..values import Value
from . import arithmetic
from .indexing import gather
from .operator import ANY, OnnxNode, operator
from .products import gemm
from .quantisation import dequantise
from .reductions import layer_normalisation, rms_normalisation
from .windows import AUTO_PADS, WINDOW_ATTRIBUTES, conv

_PLAIN_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "Softplus")
_TUNED_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Elu": arithmetic.elu,
    "HardSigmoid": arithmetic.hard_sigmoid,
    "LeakyRelu": arithmetic.leaky_relu,
    "Selu": arithmetic.selu,
}
# With the number of each one's parameters.
_AFTER_CONVOLUTIONS = {
    "Relu": ("relu", 0),
    "Sigmoid": ("sigmoid", 0),
    "Tanh": ("tanh", 0),
    "LeakyRelu": ("leaky_relu", 1),
    "Clip": ("clip", 2),
    "HardSigmoid": ("hard_sigmoid", 2),
}
_EPSILON = 1e-12


def _plus(value: Value, addend: Value | None) -> Value:
    return binary("add", value, addend) if addend else value


@operator(
    "com.microsoft.FusedConv", variables=4, activation=_AFTER_CONVOLUTIONS, auto_pad=AUTO_PADS, also=WINDOW_ATTRIBUTES
)
def fused_conv(
    node: OnnxNode,
    source: Value,
    weights: Value,
    biases: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str | None = None,
    activation_params: Sequence[float] = (),
    group: int = 1,
) -> Value:
    sums = _plus(conv(node, source, weights, biases, group=group), residual)
    if activation is None:
        return sums
    function, count = _AFTER_CONVOLUTIONS[activation]
    require(len(activation_params) == count, f"its activation_params must be {count} numbers for {activation}")
    return unary(function, sums, *activation_params)


@operator("com.microsoft.FusedGemm", variables=3, activation=(*_PLAIN_ACTIVATIONS, *_TUNED_ACTIVATIONS))
def fused_gemm(
    left: Value,
    right: Value,
    addend: Value | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    sums = gemm(left, right, addend, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if activation in _PLAIN_ACTIVATIONS:
        return unary(activation.lower(), sums)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _TUNED_ACTIVATIONS[activation](sums, **{name: each for name, each in given.items() if each is not None})


def _turned(matrices: Value, has_rows_first: int, is_transposed: int) -> Value:
    if has_rows_first:
        require(matrices.rank > 2, f"{matrices.spec} has no batch to transpose")
        matrices = moved_last(matrices, 0, matrices.rank - 1)
    return moved_last(matrices, matrices.rank - 2) if is_transposed and matrices.rank > 1 else matrices


@operator("com.microsoft.FusedMatMul", variables=2)
def fused_product(
    left: Value,
    right: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    transBatchA: int = 0,  # noqa: N803
    transBatchB: int = 0,  # noqa: N803
) -> Value:
    return scaled(product(_turned(left, transBatchA, transA), _turned(right, transBatchB, transB)), alpha)


@operator("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", variables=2)
def biased_gelu(node: OnnxNode, value: Value, biases: Value | None = None) -> Value:
    return arithmetic.gelu(_plus(value, biases), approximate="tanh" if "Fast" in node.operator else "none")


@operator("com.microsoft.QuickGelu")
def quick_gelu(value: Value, *, alpha: float = 1.702) -> Value:
    return arithmetic.swish(value, alpha=alpha)


operator("SimplifiedLayerNormalization", variables=2, stash_type=(1,))(rms_normalisation)


@operator("com.microsoft.SkipLayerNormalization", variables=5, outputs=4)
def skip_normalisation(
    node: OnnxNode,
    value: Value,
    residual: Value,
    scales: Value,
    shifts: Value | None = None,
    biases: Value | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Value]:
    total = binary("add", _plus(value, biases), residual)
    return _with_sum(
        node, layer_normalisation(node._replace(outputs=()), total, scales, shifts, epsilon=epsilon)[0], total
    )


@operator("com.microsoft.SkipSimplifiedLayerNormalization", variables=4, outputs=4)
def skip_rms_normalisation(
    node: OnnxNode,
    value: Value,
    residual: Value,
    scales: Value,
    biases: Value | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Value]:
    total = binary("add", _plus(value, biases), residual)
    return _with_sum(node, rms_normalisation(total, scales, epsilon=epsilon), total)


def _with_sum(node: OnnxNode, normalised: Value, total: Value) -> list[Value]:
    """The sum is the fourth output. The two before it are for training, and so stay unnamed."""
    require(not any(node.outputs[1:3]), "its outputs mean and inv_std_var are not supported")
    return [normalised, total, total, total]


@operator("com.microsoft.EmbedLayerNormalization", variables=ANY, outputs=3, mask_index_type=(0, 1))
def embedding(
    node: OnnxNode,
    tokens: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scales: Value,
    shifts: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Value]:
    """The normalised embeddings, how many tokens of each row are not padding, and the embeddings before normalising."""
    batch, length = tokens.shape
    total = binary("add", gather(word_table, tokens), gather(position_table, positions or places(length)))
    if segments and segment_table:
        total = binary("add", total, gather(segment_table, segments))
    counts = filled((batch,), 0, "int32")
    if mask:
        counts = without(reduction("sum", cast(compared("equal", mask, filled((), 1, "int32")), "int32"), [1]), [1])
    return [layer_normalisation(node._replace(outputs=()), total, scales, shifts, epsilon=epsilon)[0], counts, total]


@operator("com.microsoft.QEmbedLayerNormalization", variables=ANY, outputs=2, mask_index_type=(0, 1))
def quantised_embedding(
    node: OnnxNode, tokens: Value, segments: Value | None, *others: Value, epsilon: float = _EPSILON
) -> list[Value]:
    """The others are five tensors of levels, the mask, five scales and five zero points."""
    words, positions, segment_table, scales, shifts = (
        levels and dequantise(levels, scale, zero_point)
        for levels, scale, zero_point in zip(others[:5], others[6:11], others[11:], strict=True)
    )
    return embedding(
        node, tokens, segments, words, positions, segment_table, scales, shifts, others[5], epsilon=epsilon
    )
