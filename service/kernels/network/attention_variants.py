"""The kernels of attention: the general one, and one for NVIDIA's tensor cores."""

from ...plan import DeviceTraits, Dispatch
from ..launch import ceiling, kernel
from ..variant import Tuning, Variant
from .attention import Attention
from .operation import GENERAL


class TensorCores(Variant[Attention]):
    name = "tensor_cores"
    summary = "For networks in float16, on NVIDIA's GPUs from Ampere on: both products in PTX, summed in float32."
    made_for = ("gpu",)
    general = True
    usual_efficiency = 0.8

    def refusal(self, operation: Attention, device: DeviceTraits) -> str | None:
        if not (device.has_tensor_cores and operation.may_round):
            return "it needs NVIDIA's tensor cores, and a network in float16"
        if device.max_group_size < 256:
            return f"it needs work-groups of {256}"
        if max(operation.source.shape[-1], operation.values.shape[-1]) > 64:
            return "it takes heads up to 64 deep"
        is_paired = operation.is_in_runs(operation.source, 2) and operation.is_in_runs(operation.keys, 2)
        return None if is_paired else "it needs queries and keys whose elements lie in pairs"

    def tolerance(self, operation: Attention, device: DeviceTraits, tuning: Tuning) -> float:
        return 5e-3

    def dispatch(self, operation: Attention, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        queries, keys, values = operation.source, operation.keys, operation.values
        constants = {"HALF_QUERIES": queries.is_half, "HALF_KEYS": keys.is_half, "HALF_VALUES": values.is_half}
        steps = 2 * ceiling(max(queries.shape[-1], values.shape[-1]), 32)
        spec = kernel("network/attention_tensor_cores.cl", 256, HALVES=1, STEPS=steps, **constants)
        return Dispatch(spec, operation.tiles, operation.arguments)


ATTENTION_VARIANTS = (*GENERAL, TensorCores())
