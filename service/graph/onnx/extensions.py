"""Registers the operators that ONNX Runtime's quantiser and optimiser write."""

from . import fused_attention, fused_operators, packed_weights, quantised_operators, quantised_products  # noqa: F401
