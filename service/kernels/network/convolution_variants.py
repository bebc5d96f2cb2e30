"""The kernels of convolution. Each is general, or specialised: the same source with a layer's sizes compiled in."""

from collections.abc import Mapping

from ...plan import DeviceTraits, Dispatch
from ..launch import Grid, ceiling, kernel
from ..variant import GeneralVariant, Tuning
from .convolution import Convolution
from .convolution_constants import alignments, fixed_constants, spacings
from .depthwise import depthwise_dispatch, depthwise_tunables
from .sub_groups import SubGroupTile, fetching
from .tensor_cores import SpecialisedTensorCores, TensorCores
from .tiles import DIVISIONS, TILES, Item, Tile, multiplies_halves, tiles_by_time, work_groups

# Of a chunk's source: under half of a small second-level cache, which a block of weights shares.
_CHUNK_BYTES = 3 * 2**16


class General(GeneralVariant[Convolution]):
    summary = "Any layer: direct in registers on a CPU, and on a GPU in tiles, on sub-groups or in registers."
    usual_efficiency = 0.5

    def tunables(self, operation: Convolution, device: DeviceTraits) -> Mapping[str, tuple[int, ...]]:
        if operation.is_depthwise:
            return depthwise_tunables(operation, operation.form_for(device), self.specialised)
        if operation.form_for(device).kind == "cpu":
            return {"chunk_bytes": (_CHUNK_BYTES, _CHUNK_BYTES // 4, _CHUNK_BYTES * 4)}
        return {"tile": tiles_by_time(operation, device)}

    def joins_sequences(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> bool:
        return "tile" not in tuning or isinstance(DIVISIONS[tuning["tile"]], Tile)

    def _constants(self, operation: Convolution, own: Mapping[str, int]) -> dict[str, int]:
        halves = {"HALVES": 1} if operation.half_weights else {}
        return halves | (fixed_constants(operation, own) if self.specialised else {})

    def dispatch(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        source, window, device = operation.source, operation.window, operation.form_for(device)
        if operation.is_depthwise:
            return depthwise_dispatch(operation, device, tuning, self._constants(operation, {}))
        if device.kind == "cpu":
            is_planar = not source.runs_along(3)
            own = {
                "row_is_contiguous": window.dilations[1] == 1 and source.steps[2] == operation.depth and not is_planar,
                "is_planar": is_planar,
                "is_even": all(spacings(operation).values()),
            }
            arguments = operation.arguments({"chunk": _chunk(operation, device, tuning["chunk_bytes"]), **own})
            grid, constants = Grid(ceiling(operation.arithmetic, 2**20), 0), self._constants(operation, own)
            return grid.dispatch("network/convolution_rows.cl", device, arguments, **constants)
        tile, aligned = DIVISIONS[tuning["tile"]], alignments(operation, 4)
        if isinstance(tile, SubGroupTile):
            aligned |= fetching(operation, aligned["aligned_source"])
        constants = {name.upper(): value for name, value in tile._asdict().items()}
        constants |= self._constants(operation, aligned)
        if isinstance(tile, Item):
            name, group_size = "convolution_registers", min(64, device.max_group_size)
            groups = ceiling(tile.count(operation), group_size)
        else:
            name = "convolution_tiles" if isinstance(tile, Tile) else "convolution_sub_groups"
            group_size, groups = tile.group_size, work_groups(tile, operation)
        if not isinstance(tile, Tile):
            constants["HALF_ARITHMETIC"] = device.has_half_arithmetic and operation.half_weights
        spec = kernel(f"network/{name}.cl", group_size, **constants)
        return Dispatch(spec, groups, operation.arguments(aligned))

    def tolerance(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> float:
        in_halves = tuning.get("tile", 0) >= len(TILES) and multiplies_halves(operation, device)
        return 1e-2 if in_halves else operation.tolerance


def _chunk(operation: Convolution, device: DeviceTraits, chunk_bytes: int) -> int:
    """Pixels in equal chunks that fit the cache, and that are enough to keep every core busy."""
    strides = operation.window.strides
    # Each chunk reads all the weights, and large ones come from memory.
    chunk_bytes *= min(max(operation.packed_spec.nbytes // (3 * _CHUNK_BYTES), 1), 8)
    source_bytes = 4 * operation.depth * min(strides[0] * strides[1], operation.window.taps)
    panels = operation.groups * ceiling(operation.channels, 16)
    chunks = max(ceiling(operation.pixels * source_bytes, chunk_bytes), ceiling(8 * device.compute_units, panels))
    return ceiling(operation.pixels, chunks)


class Specialised(General):
    name = "specialised"
    summary = "The same, with the layer's channels, window and activation compiled in. Image sizes stay free."
    general = False
    specialised = True
    usual_efficiency = 0.6


CONVOLUTION_VARIANTS = General(), Specialised(), TensorCores(), SpecialisedTensorCores()
