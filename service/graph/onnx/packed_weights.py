"""Weights that are stored several to a byte, with a scale for each block. They become floats when planning."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ...kernels.launch import ceiling
from ...tensor import Array, Shape, TensorSpec
from ..expressions import axis_of, binary, filled, product, reshape, transpose
from ..layers import require
from ..values import Layer, Value, apply
from .four_bits import UNPACKING
from .indexing import gather
from .operator import operator
from .quantisation import dequantise
from .types import FOUR_BIT_RANGES

_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
# What the codes of bitsandbytes stand for, by `quant_type`.
_CODEBOOKS = {0: (*_FP4, *(-each for each in _FP4)), 1: _NF4}


class _Unpacking(Layer):
    """The first `count` elements along the last axis, each of which is looked up by its bits."""

    kernel_dtypes = ()
    count: int
    bits: int
    dtype: str
    meanings: tuple[float, ...]

    def infer(self, packed: TensorSpec) -> TensorSpec:
        fits = packed.dtype == "uint8" and 0 <= self.count * self.bits <= 8 * packed.shape[-1]
        require(fits, f"{packed} does not hold rows of {self.count} elements of {self.bits} bits")
        return TensorSpec(self.dtype, (*packed.shape[:-1], self.count))

    def define(self, packed: Array) -> Array:
        shifts = np.arange(0, 8, self.bits)
        by_byte = np.array(self.meanings, self.dtype)[(np.arange(256)[:, None] >> shifts) % 2**self.bits]
        return np.asarray(by_byte[packed].reshape(*packed.shape[:-1], -1)[..., : self.count])


class _Decoding(Layer):
    """A matrix of bitsandbytes, in one step to spare the budget for folding. A block may run on into the next row."""

    kernel_dtypes = ()
    shape: Shape
    block_size: int
    codebook: tuple[float, ...]

    def infer(self, packed: TensorSpec, scales: TensorSpec) -> TensorSpec:
        count = prod(self.shape)
        fits = min(*self.shape, self.block_size) > 0 and (packed.dtype, packed.size) == ("uint8", ceiling(count, 2))
        fits = fits and (scales.dtype, scales.size) == ("float32", ceiling(count, self.block_size))
        require(fits, f"{packed} and {scales} do not hold {list(self.shape)} weights in blocks of {self.block_size}")
        return TensorSpec("float32", self.shape)

    def define(self, packed: Array, scales: Array) -> Array:
        by_byte = np.array(self.codebook, np.float32)[np.stack(np.divmod(np.arange(256), 16), 1)]
        weights = by_byte[packed].reshape(-1)[: (count := prod(self.shape))]
        weights *= scales.reshape(-1).repeat(min(self.block_size, count))[:count]
        return np.asarray(weights.reshape(self.shape))


def _unsigned(packed: Value, count: int, bits: int) -> Value:
    return apply(_Unpacking(count, bits, "uint8", tuple(range(2**bits))), packed)


@operator(UNPACKING, variables=0, data_type=FOUR_BIT_RANGES)
def four_bits(packed: Value, *, data_type: int, shape: Sequence[int]) -> Value:
    least, most = FOUR_BIT_RANGES[data_type]
    return reshape(apply(_Unpacking(prod(shape), 4, "int8", (*range(most + 1), *range(least, 0))), packed), shape)


def _dequantised_rows(packed: Value, scales: Value, zeros: Value | None, count: int, bits: int, block: int) -> Value:
    """A zero point is the middle level, unless it is given: packed as the weights are, or as a float."""
    require(block > 0, f"its block_size, {block}, is not positive")
    if zeros is None:
        zeros = filled(scales.shape, 2 ** (bits - 1), "uint8")
    elif zeros.spec.dtype == "uint8":
        rows = reshape(zeros, (*scales.shape[:-1], ceiling(scales.shape[-1] * bits, 8)))
        zeros = _unsigned(rows, scales.shape[-1], bits)
    return dequantise(_unsigned(packed, count, bits), scales, reshape(zeros, scales.shape), axis=-1, block_size=block)


@operator("com.microsoft.MatMulNBits", bits=(2, 4, 8), accuracy_level=range(5), weight_prepacked=(0,))
def packed_product(
    source: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    biases: Value | None = None,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    bits: int = 4,
) -> Value:
    """`accuracy_level` is the least precision that may be used."""
    require(groups is None, "its input g_idx is not supported")
    blocks = ceiling(K, block_size)
    rows, scales = reshape(packed, (N, blocks * block_size * bits // 8)), reshape(scales, (N, blocks))
    sums = product(source, transpose(_dequantised_rows(rows, scales, zero_points, K, bits, block_size), (1, 0)))
    return binary("add", sums, biases) if biases else sums


@operator("com.microsoft.MatMulBnb4", quant_type=_CODEBOOKS, training_mode=(0,), transB=(1,))
def coded_product(
    source: Value,
    packed: Value,
    scales: Value,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    quant_type: int,
) -> Value:
    weights = apply(_Decoding((N, K), block_size, _CODEBOOKS[quant_type]), packed, scales)
    return product(source, transpose(weights, (1, 0)))


@operator("com.microsoft.GatherBlockQuantized", variables=2, bits=(2, 4, 8))
def packed_gather(
    table: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """A table of int4 or uint4 is unpacked already."""
    require(table.is_constant, "its table depends on the network's inputs")
    if table.spec.dtype == "uint8":
        require(axis_of(quantize_axis, table.rank) == table.rank - 1, "its quantize_axis is not the last")
        floats = _dequantised_rows(table, scales, zero_points, table.shape[-1] * 8 // bits, bits, block_size)
    else:
        floats = dequantise(table, scales, zero_points, axis=quantize_axis, block_size=block_size)
    return gather(floats, indices, axis=gather_axis)
