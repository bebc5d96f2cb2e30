"""Faster ways for layer normalisation than the general reduction."""

from ...plan import DeviceTraits, Dispatch
from ...tensor import TensorSpec
from ..launch import Grid, ceiling, kernel, pack
from ..variant import RowsVariant, Stage, Stages, Tuning, Variant
from .operation import GENERAL
from .reduction import Reduction
from .strided import row_fields

# Of a work item. A few counts keep the kernels few.
_QUADS = 1, 3, 6
_WARP = 32
_LONGEST_KEPT = 4 * _QUADS[-1] * 256
_LEAST_SPLIT = 4096


def _largest_team(device: DeviceTraits) -> int:
    return min(256, 1 << device.max_group_size.bit_length() - 1)


class InRegisters(Variant[Reduction]):
    name = "registers"
    summary = "Layer normalisation of aligned rows, each of which a few work items read once and keep in registers."
    general = True
    usual_efficiency = 0.9

    def refusal(self, operation: Reduction, device: DeviceTraits) -> str | None:
        length, tensors = operation.source.shape[-1], (operation.source, operation.target)
        if operation.mode != "layer_norm" or length > _LONGEST_KEPT:
            return f"it needs a layer normalisation of at most {_LONGEST_KEPT} elements"
        in_quads = length % 4 == 0 and all(each.runs_along(-1) and each.is_aligned(4) for each in tensors)
        return None if in_quads else "it needs rows that are whole, aligned vectors of four"

    def joins_sequences(self, operation: Reduction, device: DeviceTraits, tuning: Tuning) -> bool:
        return True

    def dispatch(self, operation: Reduction, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        source, target, length = operation.source, operation.target, operation.source.shape[-1]
        # Within a warp, a sum needs no barrier.
        quads = next((each for each in _QUADS if 4 * each * _WARP >= length), _QUADS[-1])
        # Where a driver allows only small groups, each work item must keep more.
        quads = max(quads, ceiling(length, 4 * _largest_team(device)))
        team = 1 << (ceiling(length, 4 * quads) - 1).bit_length()
        group_size = max(team, min(128, _largest_team(device)))
        rows, accesses = row_fields((source, target), -1)
        arguments = pack(
            *rows, *accesses[0], *accesses[1], length, team, float(operation.number), source.is_half, target.is_half
        )
        spec = kernel("network/normalisation.cl", group_size, QUADS=quads, **operation.constants)
        return Dispatch(spec, ceiling(rows[-1] * team, group_size), arguments)


class InParts(Variant[Reduction]):
    name = "parts"
    summary = "Layer normalisation of a few long rows, such as an image's channels, whose parts many work-groups share."
    general = True
    usual_efficiency = 0.8

    def refusal(self, operation: Reduction, device: DeviceTraits) -> str | None:
        is_few = operation.source.leading().size < 8 * device.compute_units
        takes = operation.mode == "layer_norm" and operation.source.shape[-1] > _LEAST_SPLIT and is_few
        return None if takes else f"it needs a layer normalisation of a few rows, each over {_LEAST_SPLIT} long"

    def dispatch(self, operation: Reduction, device: DeviceTraits, tuning: Tuning) -> Stages:
        source, target, length = operation.source, operation.target, operation.source.shape[-1]
        rows, accesses = row_fields((source, target), -1)
        # Rows that lie side by side go to neighbouring work items.
        group_size, teams = _largest_team(device), 1 if source.runs_along(-1) or rows[-1] < 8 else 8
        blocks = ceiling(rows[-1], teams)
        part_length = max(ceiling(length * blocks, 4 * device.compute_units), 4 * group_size // teams)
        parts = ceiling(length, part_length)
        sizes = length, part_length, parts, teams, float(operation.number), source.is_half, target.is_half
        arguments, file = pack(*rows, *accesses[0], *accesses[1], *sizes), "network/normalisation_in_parts.cl"
        kernels = (kernel(file, group_size, FINISHES=finishes, **operation.constants) for finishes in (0, 1))
        stages = tuple(Stage(Dispatch(each, blocks * parts, arguments), (0, 1, 2, 3, 4)) for each in kernels)
        return Stages(stages, (TensorSpec("float32", (parts, rows[-1], 2)),))


class InRows(RowsVariant[Reduction]):
    summary = "Layer normalisation of rows whose elements lie side by side, in the widest vectors."
    general = True
    usual_efficiency = 0.9

    def refusal(self, operation: Reduction, device: DeviceTraits) -> str | None:
        in_rows = operation.source.runs_along(-1) and operation.target.runs_along(-1) and not operation.has_halves
        if operation.mode != "layer_norm" or not in_rows:
            return "it needs a layer normalisation of floats that lie side by side"
        return super().refusal(operation, device)

    def joins_sequences(self, operation: Reduction, device: DeviceTraits, tuning: Tuning) -> bool:
        return True

    def dispatch(self, operation: Reduction, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        rows, accesses = row_fields((operation.source, operation.target), -1)
        arguments = pack(*rows, *accesses[0], *accesses[1], operation.source.shape[-1], float(operation.number))
        return Grid(ceiling(operation.source.size, 2**14), 0).dispatch(
            "network/normalisation_rows.cl", device, arguments
        )


REDUCTION_VARIANTS = (*GENERAL, InRows(), InRegisters(), InParts())
