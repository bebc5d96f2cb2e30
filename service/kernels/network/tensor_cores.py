"""Convolution on NVIDIA's tensor cores."""

from collections.abc import Mapping
from typing import NamedTuple

from ...plan import DeviceTraits, Dispatch
from ..launch import ceiling, kernel
from ..variant import Tuning, Variant
from .convolution import Convolution
from .convolution_constants import alignments, fixed_constants
from .strided import Strided
from .window import Window


class WarpTile(NamedTuple):
    """As in convolution_tensor_cores.cl."""

    tile_pixels: int
    tile_channels: int
    warp_pixels: int
    warp_channels: int
    slices: int
    depth: int
    stages: int

    @property
    def group_size(self) -> int:
        return 32 * self.tile_pixels // self.warp_pixels * (self.tile_channels // self.warp_channels) * self.slices

    @property
    def local_bytes(self) -> int:
        sums = 16 * self.slices * self.tile_pixels // self.warp_pixels * (self.tile_channels + 8)
        return max(2 * self.stages * self.depth * (self.tile_pixels + self.tile_channels), 4 * sums)


# Microseconds on an H100, in the same terms, fitted to 192 layers of ResNet-50 and YOLOv8n at
# three sizes of batch. Choosing by these comes within 4% of the best tile, on average.
_WARP_TIMES = {
    WarpTile(128, 64, 32, 32, 1, 64, 2): (0.346, 0.261, 2.252, 6.578),
    WarpTile(128, 96, 64, 32, 1, 32, 3): (0.173, 0.301, 3.639, 7.413),
    WarpTile(128, 64, 64, 32, 1, 32, 3): (0.151, 0.236, 2.151, 8.361),
    WarpTile(128, 32, 32, 32, 1, 32, 3): (0.113, 0.223, 1.189, 7.115),
    WarpTile(128, 16, 32, 16, 1, 32, 3): (0.126, 0.261, 0.692, 7.08),
    WarpTile(64, 64, 32, 32, 2, 64, 3): (0.215, 0.111, 1.678, 6.105),
    WarpTile(64, 128, 32, 32, 1, 32, 4): (0.187, 0.116, 2.131, 7.17),
    WarpTile(32, 32, 16, 32, 2, 64, 4): (0.129, 0.129, 0.475, 6.814),
    WarpTile(32, 32, 32, 32, 8, 128, 3): (0.188, 0.051, 1.214, 6.534),
    WarpTile(16, 16, 16, 16, 8, 256, 3): (0.204, 0.028, 0.578, 7.16),
}
WARP_TILES = tuple(_WARP_TIMES)


def work_groups(tile: WarpTile, operation: Convolution) -> int:
    panels = ceiling(operation.channels, tile.tile_channels)
    return operation.groups * ceiling(operation.pixels, tile.tile_pixels) * panels


def warp_tiles_by_time(operation: Convolution, device: DeviceTraits) -> tuple[int, ...]:
    found = []
    for number, (tile, (both, each_step, each_turn, once)) in enumerate(_WARP_TIMES.items()):
        if tile.group_size <= device.max_group_size and tile.local_bytes <= device.local_memory_bytes:
            turns, steps = (
                ceiling(work_groups(tile, operation), device.compute_units),
                ceiling(operation.terms, tile.depth),
            )
            found.append((both * turns * steps + each_step * steps + each_turn * turns + once, number))
    return tuple(number for _, number in sorted(found))


def _is_evenly_spaced(images: Strided) -> bool:
    count, height, width, _ = images.shape
    image_step, row_step, step, _ = images.steps
    return (height == 1 or row_step == width * step) and (count == 1 or image_step == height * width * step)


def _spacings(operation: Convolution) -> dict[str, int]:
    return {
        "even_results": all(_is_evenly_spaced(each) for each in (operation.target, operation.residual) if each),
        "is_pointwise": operation.window == Window() and _is_evenly_spaced(operation.source),
    }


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
        return None if warp_tiles_by_time(operation, device) else "none of its tiles fits in a work-group here"

    def tunables(self, operation: Convolution, device: DeviceTraits) -> Mapping[str, tuple[int, ...]]:
        return {"tile": warp_tiles_by_time(operation, device)}

    def dispatch(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        tile, own = WARP_TILES[tuning["tile"]], alignments(operation, 8) | _spacings(operation)
        constants = {"HALVES": 1} | {name.upper(): value for name, value in tile._asdict().items()}
        constants |= fixed_constants(operation, own) if self.specialised else {}
        spec = kernel("network/convolution_tensor_cores.cl", tile.group_size, **constants)
        return Dispatch(spec, work_groups(tile, operation), operation.arguments(own))


class SpecialisedTensorCores(TensorCores):
    name = "specialised_tensor_cores"
    summary = "The same, with the layer's channels, window and activation compiled in."
    general = False
    specialised = True
    usual_efficiency = 0.9
