"""The convolution's variants for NVIDIA's tensor cores."""

from collections.abc import Mapping
from typing import NamedTuple

from ...plan import DeviceTraits, Dispatch
from ..variant import Tuning, Variant, ceiling, kernel
from .convolution import Convolution
from .convolution_variants import alignments, arguments_of, fixed_constants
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

    def groups(self, operation: Convolution) -> int:
        panels = ceiling(operation.channels, self.tile_channels)
        return operation.groups * ceiling(operation.pixels, self.tile_pixels) * panels


# Microseconds on an H100, in the terms of convolution_variants.py, fitted to 192 layers of ResNet-50 and YOLOv8n at
# three sizes of batch. Choosing by these comes within 4% of the best tile, on average.
_TIMES = {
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
WARP_TILES = tuple(_TIMES)


def _is_evenly_spaced(images: Strided) -> bool:
    count, height, width, _ = images.shape
    image_step, row_step, step, _ = images.steps
    return (height == 1 or row_step == width * step) and (count == 1 or image_step == height * width * step)


def _spacings(operation: Convolution) -> dict[str, int]:
    return {
        "third": all(_is_evenly_spaced(each) for each in (operation.target, operation.residual) if each),
        "fourth": operation.window == Window() and _is_evenly_spaced(operation.source),
    }


class TensorCores(Variant[Convolution]):
    name = "tensor_cores"
    summary = "For weights in float16, on NVIDIA's GPUs from Ampere on: a tiled product in PTX, summed in float32."
    made_for = ("gpu",)
    general = True

    def refusal(self, operation: Convolution, device: DeviceTraits) -> str | None:
        if not device.has_tensor_cores:
            return "it needs NVIDIA's tensor cores"
        return None if operation.half_weights else "it needs weights in float16"

    def tunables(self, operation: Convolution, device: DeviceTraits) -> Mapping[str, tuple[int, ...]]:
        def microseconds(tile: WarpTile) -> float:
            turns, steps = ceiling(tile.groups(operation), device.compute_units), ceiling(operation.terms, tile.depth)
            both, each_step, each_turn, once = _TIMES[tile]
            return both * turns * steps + each_step * steps + each_turn * turns + once

        return {"tile": tuple(map(WARP_TILES.index, sorted(WARP_TILES, key=microseconds)))}

    def efficiency(self, operation: Convolution, device: DeviceTraits) -> float:
        return 0.9 if self.specialised else 0.8

    def dispatch(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        tile, aligned = WARP_TILES[tuning["tile"]], alignments(operation, 8) | _spacings(operation)
        constants = {"HALVES": 1} | {name.upper(): value for name, value in tile._asdict().items()}
        constants |= fixed_constants(operation, aligned) if self.specialised else {}
        spec = kernel("network/convolution_tensor_cores.cl", "convolution_tensor_cores", tile.group_size, **constants)
        return Dispatch(spec, tile.groups(operation), arguments_of(operation, *aligned.values()))


class SpecialisedTensorCores(TensorCores):
    name = "specialised_tensor_cores"
    summary = "The same, with the layer's channels, window and activation compiled in."
    general = False
    specialised = True
