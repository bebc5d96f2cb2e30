"""The kernels of attention: the general one, and one for NVIDIA's tensor cores."""

from ...plan import DeviceTraits, Dispatch
from ..launch import ceiling, kernel
from ..variant import Tunables, Tuning, Variant
from .attention import Attention
from .operation import GENERAL

_MAX_COLUMNS = 128


def _columns(operation: Attention) -> int:
    return 16 * ceiling(max(operation.source.shape[-1], operation.values.shape[-1]), 16)


def _tiles(operation: Attention, queries: int) -> int:
    return operation.target.leading(-2).size * ceiling(operation.target.shape[-2], queries)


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
            return "it needs work-groups of 256"
        return None if _columns(operation) <= _MAX_COLUMNS else f"it needs heads of at most {_MAX_COLUMNS}"

    def tolerance(self, operation: Attention, device: DeviceTraits, tuning: Tuning) -> float:
        return 5e-3

    def tunables(self, operation: Attention, device: DeviceTraits) -> Tunables:
        """Where the queries are too few to fill the GPU, two slices of warps share their keys."""
        is_few = _tiles(operation, 64) <= 2 * device.compute_units and operation.keys.shape[-1] > 64
        return {"slices": (2, 1) if is_few else (1, 2)}

    def joins_sequences(self, operation: Attention, device: DeviceTraits, tuning: Tuning) -> bool:
        return _columns(operation) <= 64

    def dispatch(self, operation: Attention, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        columns, slices = _columns(operation), tuning["slices"]
        room = 110 * 2**10 if device.has_warpgroups else device.local_memory_bytes
        block = tuning.get("block") or next(each for each in (64, 32, 16) if 8 * each * slices * columns <= room)
        stage_bytes = 4 * block * slices * columns
        stages = tuning.get("stages") or min(room // stage_bytes, 3)
        warps = tuning.get("warps", 4)
        factors = operation.source, operation.keys, operation.values
        spec = kernel(
            "network/attention_tensor_cores.cl",
            32 * warps * slices,
            HALVES=1,
            WARPGROUPS=device.has_warpgroups,
            COLUMNS=columns,
            SLICES=slices,
            BLOCK=block,
            STAGES=stages,
            LOCAL_BYTES=max(stages * stage_bytes, 256 * (columns + 8)),
            IN_CHUNKS=all(each.is_half and operation.is_in_runs(each, 8) for each in factors),
            BIASED=operation.bias is not None or operation.scale <= 0,
            **({"MAX_REGISTERS": tuning["registers"]} if "registers" in tuning else {}),
        )
        return Dispatch(spec, _tiles(operation, 16 * warps), operation.arguments)


ATTENTION_VARIANTS = (*GENERAL, TensorCores())
