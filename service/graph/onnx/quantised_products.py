"""Convolutions and matrix products of levels, as dynamic quantisation and the QOperator form write them."""

from ..expressions import binary, cast, product, reshape, scaled, unary
from ..values import Value
from .operator import ANY, OnnxNode, operator
from .products import gemm
from .quantisation import as_floats, centred, dequantise, quantise, quantise_by_range, spread
from .windows import AUTO_PADS, WINDOW_ATTRIBUTES, conv

_ROWS, _COLUMNS = -2, -1


def _along(numbers: Value, matrices: Value, axis: int) -> Value:
    """Those for a batch of matrices have its rank already."""
    return cast(numbers, "float32") if numbers.rank > 1 else spread(numbers, matrices, axis)


def _dequantised_matrices(levels: Value, scale: Value | None, zero_point: Value | None, axis: int) -> Value:
    return as_floats(levels, *(each and _along(each, levels, axis) for each in (scale, zero_point)))


def _whole(sums: Value) -> Value:
    """Winograd's transforms leave a sum of integers a little to either side."""
    return cast(unary("round", sums), "int32", is_exact=True)


@operator("ConvInteger", variables=4, auto_pad=AUTO_PADS, also=WINDOW_ATTRIBUTES)
def integer_conv(
    node: OnnxNode,
    source: Value,
    weights: Value,
    source_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    group: int = 1,
) -> Value:
    return _whole(conv(node, centred(source, source_zero), centred(weights, weight_zero, 0), group=group))


@operator("MatMulInteger", variables=4)
def integer_product(
    left: Value, right: Value, left_zero: Value | None = None, right_zero: Value | None = None
) -> Value:
    floats = (
        _dequantised_matrices(left, None, left_zero, _ROWS),
        _dequantised_matrices(right, None, right_zero, _COLUMNS),
    )
    return _whole(product(*floats))


@operator("com.microsoft.MatMulIntegerToFloat", variables=ANY)
def dequantised_product(
    left: Value,
    right: Value,
    left_scale: Value,
    right_scale: Value,
    left_zero: Value | None = None,
    right_zero: Value | None = None,
    biases: Value | None = None,
) -> Value:
    sums = product(
        _dequantised_matrices(left, left_scale, left_zero, _ROWS),
        _dequantised_matrices(right, right_scale, right_zero, _COLUMNS),
    )
    return binary("add", sums, biases) if biases else sums


@operator("com.microsoft.DynamicQuantizeMatMul", variables=ANY)
def dynamic_product(
    left: Value, right: Value, right_scale: Value, right_zero: Value | None = None, biases: Value | None = None
) -> Value:
    levels, scale, zero_point = quantise_by_range(left)
    return dequantised_product(levels, right, scale, right_scale, zero_point, right_zero, biases)


@operator("QLinearMatMul", variables=ANY)
def quantised_product(
    left: Value,
    left_scale: Value,
    left_zero: Value,
    right: Value,
    right_scale: Value,
    right_zero: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    sums = dequantised_product(left, right, left_scale, right_scale, left_zero, right_zero)
    return quantise(sums, scale, zero_point, axis=_ROWS)


def _dequantised_biases(biases: Value, source_scale: Value, weight_scale: Value) -> Value:
    """They are in the units of the integer sums."""
    units = binary("multiply", source_scale, weight_scale)
    return binary("multiply", centred(biases, None), reshape(units, (units.spec.size,)))


@operator("QLinearConv", variables=ANY, auto_pad=AUTO_PADS, also=WINDOW_ATTRIBUTES)
def quantised_conv(
    node: OnnxNode,
    source: Value,
    source_scale: Value,
    source_zero: Value,
    weights: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero_point: Value,
    biases: Value | None = None,
    *,
    group: int = 1,
) -> Value:
    floats = dequantise(source, source_scale, source_zero), dequantise(weights, weight_scale, weight_zero, axis=0)
    sums = conv(node, *floats, biases and _dequantised_biases(biases, source_scale, weight_scale), group=group)
    return quantise(sums, scale, zero_point)


@operator("com.microsoft.QGemm", variables=ANY)
def quantised_gemm(
    left: Value,
    left_scale: Value,
    left_zero: Value,
    right: Value,
    right_scale: Value,
    right_zero: Value,
    addend: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    """With no scale of its own, its result stays in floats."""
    sums = gemm(
        dequantise(left, left_scale, left_zero),
        dequantise(right, right_scale, right_zero, axis=_ROWS if transB else _COLUMNS),
        transA=transA,
        transB=transB,
    )
    if addend:
        sums = binary("add", sums, _dequantised_biases(addend, left_scale, right_scale))
    return quantise(scaled(sums, alpha), scale, zero_point) if scale else scaled(sums, alpha)
