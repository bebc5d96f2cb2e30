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
    is_for_hopper: bool = False
    running: int = 0

    @property
    def group_size(self) -> int:
        return 32 * self.tile_pixels // self.warp_pixels * (self.tile_channels // self.warp_channels) * self.slices

    @property
    def sums(self) -> int:
        """Of each work item."""
        return self.warp_pixels * self.warp_channels // 32

    def local_bytes(self, steps: int) -> int:
        sums = 16 * self.slices * self.tile_pixels // self.warp_pixels * (self.tile_channels + 8)
        return max(2 * min(self.stages, steps) * self.depth * (self.tile_pixels + self.tile_channels), 4 * sums)

    def fits(self, device: DeviceTraits) -> bool:
        has_room = (
            device.has_warpgroups if self.is_for_hopper else self.local_bytes(self.stages) <= device.local_memory_bytes
        )
        return has_room and self.group_size <= device.max_group_size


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
H = lambda *a, r=0: WarpTile(*a, True, r)
WARP_TILES = (
    *_WARP_TIMES,
    H(128, 256, 16, 256, 1, 64, 4, r=1),
    H(128, 192, 16, 192, 1, 64, 5, r=1),
    H(256, 128, 32, 128, 1, 64, 4, r=1),
    H(128, 128, 16, 128, 1, 64, 3),
    H(128, 128, 16, 128, 1, 32, 6, r=1),
    H(128, 128, 16, 128, 1, 64, 6, r=1),
    H(128, 96, 16, 96, 1, 64, 3),
    H(128, 80, 16, 80, 1, 64, 4),
    H(256, 64, 32, 64, 1, 32, 5),
    H(128, 64, 16, 64, 1, 64, 4),
    H(128, 64, 16, 64, 1, 64, 3),
    H(128, 64, 32, 64, 1, 32, 4),
    H(64, 128, 16, 128, 1, 64, 3),
    H(64, 64, 16, 64, 1, 64, 3),
    H(128, 32, 32, 32, 1, 32, 4),
    H(256, 32, 32, 32, 1, 32, 4),
    H(256, 16, 64, 16, 1, 32, 3),
    H(128, 48, 16, 48, 1, 64, 4),
    H(64, 128, 16, 64, 1, 64, 4),
    H(64, 96, 16, 48, 1, 64, 5),
    H(64, 64, 16, 32, 1, 128, 3),
    H(64, 64, 16, 64, 2, 128, 3),
    H(64, 32, 16, 32, 2, 128, 4),
    H(64, 16, 16, 16, 2, 128, 5),
    H(128, 32, 16, 32, 1, 64, 5),
    H(32, 32, 32, 32, 8, 256, 3),
    H(32, 32, 16, 32, 4, 128, 6),
    H(32, 16, 32, 16, 8, 256, 4),
    H(16, 32, 16, 32, 8, 256, 4),
    H(16, 16, 16, 16, 8, 512, 3),
    H(32, 64, 16, 32, 2, 128, 4),
    H(64, 32, 16, 32, 2, 64, 8),
    H(64, 16, 16, 16, 2, 64, 8),
    H(128, 80, 16, 80, 1, 64, 6, r=1),
    H(128, 96, 16, 96, 1, 64, 4, r=1),
    H(128, 64, 16, 64, 1, 64, 4, r=1),
    H(64, 128, 16, 128, 1, 64, 4, r=1),
    H(128, 144, 16, 144, 1, 64, 3),
    H(64, 64, 16, 32, 1, 64, 6, r=1),
)


def work_groups(tile: WarpTile, operation: Convolution) -> int:
    panels = ceiling(operation.channels, tile.tile_channels)
    return operation.groups * ceiling(operation.pixels, tile.tile_pixels) * panels


def warp_tiles_by_time(operation: Convolution, device: DeviceTraits) -> tuple[int, ...]:
    found = []
    for number, (tile, (both, each_step, each_turn, once)) in enumerate(_WARP_TIMES.items()):
        if tile.fits(device):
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

    def _local_bytes(self, operation: Convolution, tile: WarpTile) -> int:
        return tile.local_bytes(ceiling(operation.terms, tile.depth) if self.specialised else tile.stages)

    def joins_sequences(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> bool:
        tile = WARP_TILES[tuning["tile"]]
        return tile.sums <= 64 and self._local_bytes(operation, tile) <= 112 * 2**10

    def dispatch(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        tile, own = WARP_TILES[tuning["tile"]], alignments(operation, 8, 8) | _spacings(operation)
        constants = {"HALVES": 1, "LOCAL_BYTES": self._local_bytes(operation, tile), "WARPGROUPS": tile.is_for_hopper}
        constants |= {name.upper(): value for name, value in tile._asdict().items() if name != "is_for_hopper"}
        constants |= {"INTERLEAVES": tuning.get("interleaves", 0), "PREFETCHES": tuning.get("prefetches", 1)}
        if tile.sums <= 64 and tile.group_size == 256 and self.specialised:
            constants["MAX_REGISTERS"] = 128
        constants |= fixed_constants(operation, own) if self.specialised else {}
        spec = kernel("network/convolution_tensor_cores.cl", tile.group_size, **constants)
        return Dispatch(spec, work_groups(tile, operation), operation.arguments(own))


class SpecialisedTensorCores(TensorCores):
    name = "specialised_tensor_cores"
    summary = "The same, with the layer's channels, window and activation compiled in."
    general = False
    specialised = True
    usual_efficiency = 0.9
