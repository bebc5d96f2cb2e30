"""Convolution on NVIDIA's tensor cores."""

from collections.abc import Mapping

from ...plan import DeviceTraits, Dispatch
from ..launch import kernel
from ..variant import Tuning, Variant
from .convolution import Convolution
from .convolution_constants import alignments, fixed_constants, spacings
from .warp_tiles import WARP_TILES, LayerSizes, warp_tiles_by_time


def _sizes(operation: Convolution) -> LayerSizes:
    source, depth = operation.source, operation.depth
    takes_patches = operation.window[:3] == ((3, 3), (1, 1), (1, 1)) and source.is_half and depth % 16 == 0
    takes_patches = takes_patches and source.is_aligned(8) and source.runs_along(3)
    pixels = operation.target.shape[:3]
    return LayerSizes(operation.groups, pixels, depth, operation.channels, operation.terms, takes_patches)


class TensorCores(Variant[Convolution]):
    name = "tensor_cores"
    summary = "For weights in float16, on NVIDIA's GPUs from Ampere on: a tiled product in PTX, summed in float32."
    made_for = ("gpu",)
    general = True
    usual_efficiency = 0.8

    def refusal(self, operation: Convolution, device: DeviceTraits) -> str | None:
        if not device.has_tensor_cores:
            return "it needs NVIDIA's tensor cores"
        if not operation.half_weights:
            return "it needs weights in float16"
        return (
            None
            if warp_tiles_by_time(_sizes(operation), device, self.specialised)
            else "none of its tiles fits in a work-group here"
        )

    def tunables(self, operation: Convolution, device: DeviceTraits) -> Mapping[str, tuple[int, ...]]:
        return {"tile": warp_tiles_by_time(_sizes(operation), device, self.specialised)}

    def joins_sequences(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> bool:
        return True

    def dispatch(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        tile, own = WARP_TILES[tuning["tile"]], alignments(operation, 8, 8) | spacings(operation)
        local_bytes = tile.local_bytes(sizes := _sizes(operation), self.specialised)
        constants = {name.upper(): value for name, value in tile._asdict().items()}
        constants |= {"HALVES": 1, "LOCAL_BYTES": local_bytes}
        if self.specialised:
            constants |= fixed_constants(operation, own)
            if tile.sums <= 72 and tile.group_size == 256 and local_bytes <= 112 * 2**10:
                # Two work-groups then fit on a compute unit.
                constants["MAX_REGISTERS"] = 128
        spec = kernel("network/convolution_tensor_cores.cl", tile.group_size, **constants)
        return Dispatch(spec, tile.work_groups(sizes), operation.arguments(own))


class SpecialisedTensorCores(TensorCores):
    name = "specialised_tensor_cores"
    summary = "The same, with the layer's channels, window and activation compiled in."
    general = False
    specialised = True
    usual_efficiency = 0.9
