"""The kernels of attention: the general one, and one for NVIDIA's tensor cores."""

from ...plan import DeviceTraits, Dispatch
from ..launch import ceiling, kernel
from ..variant import Tunables, Tuning, Variant
from .attention import Attention
from .operation import GENERAL

_MAX_COLUMNS = 128
# The warps that have queries of their own, the slices of keys, and the stages of local memory.
_SHAPES = (4, 1, 2), (8, 1, 3), (4, 2, 2)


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
        """Eight warps share what they fetch if there are queries enough. If there are few, they share the keys."""
        tiles, (count, length) = _tiles(operation, 64), (operation.source.shape[-2], operation.keys.shape[-1])
        if tiles <= device.compute_units and length > 256:
            return {"shape": (2, 0, 1)}
        return {"shape": (1, 0, 2) if tiles > 3 * device.compute_units and count > 256 else (0, 1, 2)}

    def joins_sequences(self, operation: Attention, device: DeviceTraits, tuning: Tuning) -> bool:
        return True

    def dispatch(self, operation: Attention, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        columns, (warps, slices, stages) = _columns(operation), _SHAPES[tuning["shape"]]
        room = 192 * 2**10 if device.has_warpgroups else device.local_memory_bytes
        block = next(each for each in (64, 32, 16) if 4 * stages * each * slices * columns <= room)
        queries, *factors = operation.source, operation.keys, operation.values
        spec = kernel(
            "network/attention_tensor_cores.cl",
            32 * warps * slices,
            HALVES=1,
            WARPGROUPS=device.has_warpgroups,
            COLUMNS=columns,
            SLICES=slices,
            BLOCK=block,
            STAGES=stages,
            LOCAL_BYTES=max(
                columns * (4 * stages * block * slices + 32 * warps * device.has_warpgroups), 256 * (columns + 8)
            ),
            IN_CHUNKS=all(each.is_half and operation.is_in_runs(each, 8) for each in factors),
            QUERIES_IN_CHUNKS=queries.is_half and operation.is_in_runs(queries, 8),
            BIASED=operation.bias is not None or operation.scale <= 0,
            # Two such work-groups then fit on a compute unit.
            **({"MAX_REGISTERS": 128} if warps == 8 and columns <= 64 else {}),
        )
        return Dispatch(spec, _tiles(operation, 16 * warps), operation.arguments)


ATTENTION_VARIANTS = (*GENERAL, TensorCores())
