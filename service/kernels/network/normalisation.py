"""Layer normalisation on a GPU, with each row in registers."""

from ...plan import DeviceTraits, Dispatch
from ..launch import ceiling, kernel, pack
from ..variant import Tuning, Variant
from .operation import GENERAL
from .reduction import Reduction
from .strided import row_fields

# Of a work item. A few counts keep the kernels few.
_QUADS = 1, 3, 6
_WARP = 32


def _largest_team(device: DeviceTraits) -> int:
    return min(256, device.max_group_size)


class InRegisters(Variant[Reduction]):
    name = "registers"
    summary = "Layer normalisation of aligned rows, each of which a few work items read once and keep in registers."
    general = True
    usual_efficiency = 0.9

    def refusal(self, operation: Reduction, device: DeviceTraits) -> str | None:
        length, tensors = operation.source.shape[-1], (operation.source, operation.target)
        if operation.mode != "layer_norm" or length > 4 * _QUADS[-1] * _largest_team(device):
            return f"it needs a layer normalisation of at most {4 * _QUADS[-1] * _largest_team(device)} elements"
        in_quads = length % 4 == 0 and all(each.runs_along(-1) and each.is_aligned(4) for each in tensors)
        return None if in_quads else "it needs rows that are whole, aligned vectors of four"

    def joins_sequences(self, operation: Reduction, device: DeviceTraits, tuning: Tuning) -> bool:
        return True

    def dispatch(self, operation: Reduction, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        source, target, length = operation.source, operation.target, operation.source.shape[-1]
        # Within a warp, a sum needs no barrier.
        quads = next((each for each in _QUADS if 4 * each * _WARP >= length), _QUADS[-1])
        team = 1 << (ceiling(length, 4 * quads) - 1).bit_length()
        group_size = max(team, min(128, device.max_group_size))
        rows, accesses = row_fields((source, target), -1)
        arguments = pack(
            *rows, *accesses[0], *accesses[1], length, team, float(operation.number), source.is_half, target.is_half
        )
        spec = kernel("network/normalisation.cl", group_size, QUADS=quads, **operation.constants)
        return Dispatch(spec, ceiling(rows[-1] * team, group_size), arguments)


REDUCTION_VARIANTS = (*GENERAL, InRegisters())
