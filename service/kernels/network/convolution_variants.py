"""The kernels of convolution. Each is general, or specialised: the same source with a layer's sizes compiled in."""

from collections.abc import Mapping
from typing import NamedTuple

from ...plan import DeviceTraits, Dispatch
from ...tensor import Shape
from ..grid import Grid
from ..variant import Tuning, Variant, ceiling, kernel
from .convolution import Convolution
from .functions import CODES
from .window import dispatch_by_vectors, window_arguments

_PIXELS_IN_REGISTERS = 6
# Of a chunk's source: under half of a small second-level cache, which a block of weights shares.
_CHUNK_BYTES = 3 * 2**16


class Tile(NamedTuple):
    """As in convolution_tiles.cl."""

    tile_pixels: int
    tile_channels: int
    item_pixels: int
    item_channels: int
    slices: int
    depth: int
    stages: int

    @property
    def group_size(self) -> int:
        return self.tile_pixels // self.item_pixels * (self.tile_channels // self.item_channels) * self.slices

    @property
    def local_bytes(self) -> int:
        stage = self.depth * (self.tile_pixels + 2 + self.tile_channels) + self.tile_channels
        return 4 * max(self.stages * stage, (self.slices > 1) * self.slices * self.tile_pixels * self.tile_channels)

    def groups(self, pixels: int, channels: int) -> int:
        return ceiling(pixels, self.tile_pixels) * ceiling(channels, self.tile_channels)


# Microseconds on an H100, fitted to 273 layers of four networks: for each step along the depth of each work-group that
# a compute unit gets, for each step alone, for each such work-group alone, and once. Choosing by these comes within
# 9% of the best of 28 tiles for every layer.
_TIMES = {
    Tile(128, 64, 8, 8, 1, 16, 2): (0.839, 0.130, 1.251, 7.08),
    Tile(128, 16, 4, 4, 1, 16, 2): (0.304, 0.122, 0.366, 6.45),
    Tile(64, 32, 8, 4, 4, 32, 1): (0.482, 0.082, 0.848, 6.08),
    Tile(32, 32, 4, 4, 1, 16, 2): (0.130, 0.244, 0.170, 6.31),
    Tile(32, 32, 8, 4, 8, 64, 1): (0.563, 0.067, 0.591, 6.01),
    Tile(16, 16, 4, 4, 16, 64, 2): (0.184, 0.046, 0.261, 6.26),
    Tile(16, 16, 4, 4, 16, 128, 1): (0.364, 0.033, 0.298, 6.29),
}
TILES = tuple(_TIMES)


def _tiles_by_time(operation: Convolution, device: DeviceTraits) -> tuple[int, ...]:
    """The numbers of those that the device can hold."""
    pixels, channels, terms = operation.pixels, operation.channels, operation.terms

    def microseconds(tile: Tile) -> float:
        turns = ceiling(operation.groups * tile.groups(pixels, channels), device.compute_units)
        steps, (both, each_step, each_turn, once) = ceiling(terms, tile.depth), _TIMES[tile]
        return both * turns * steps + each_step * steps + each_turn * turns + once

    fitting = [
        tile
        for tile in TILES
        if tile.group_size <= device.max_group_size and tile.local_bytes <= device.local_memory_bytes
    ]
    return tuple(map(TILES.index, sorted(fitting, key=microseconds)))


def alignments(operation: Convolution, source_vector: int) -> dict[str, int]:
    """`first` and `second` of convolution.cl."""
    results = [each for each in (operation.target, operation.residual) if each]
    return {
        "first": operation.depth % source_vector == 0 and operation.source.is_aligned(source_vector),
        "second": operation.channels % 4 == 0 and all(each.is_aligned(4) for each in results),
    }


def arguments_of(operation: Convolution, *own: int) -> bytes:
    source, target, window = operation.source, operation.target, operation.window
    return window_arguments(source, target, window, own, operation.groups, operation.epilogue, operation.residual)


def fixed_constants(operation: Convolution, own: Mapping[str, int]) -> dict[str, int]:
    """What a specialised kernel has compiled in."""
    window, epilogue = operation.window, operation.epilogue
    names = "window_height", "window_width", "stride_y", "stride_x", "dilation_y", "dilation_x"
    fixed = {
        "groups": operation.groups,
        "source_channels": operation.depth,
        "channels": operation.channels,
        **dict(zip(names, (*window.size, *window.strides, *window.dilations), strict=True)),
        "adds": epilogue.adds,
        "activation": CODES[epilogue.activation.name],
        "half_source": operation.source.is_half,
        "half_target": operation.target.is_half,
        "half_residual": bool(operation.residual and operation.residual.is_half),
        **own,
    }
    return {"SPECIALISED": 1} | {f"FIXED_{name}": value for name, value in fixed.items()}


class General(Variant[Convolution]):
    name = "general"
    summary = "Any layer: direct in registers on a CPU, and as a tiled matrix product on a GPU."
    made_for = ("cpu", "gpu")
    general = True

    def tunables(self, operation: Convolution, device: DeviceTraits) -> Mapping[str, tuple[int, ...]]:
        if operation.is_depthwise:
            return {}
        if operation.form_for(device).kind == "cpu":
            return {"chunk_bytes": (_CHUNK_BYTES, _CHUNK_BYTES // 4, _CHUNK_BYTES * 4)}
        return {"tile": _tiles_by_time(operation, device)}

    def efficiency(self, operation: Convolution, device: DeviceTraits) -> float:
        return 0.5

    def _constants(self, operation: Convolution, own: Mapping[str, int]) -> dict[str, int]:
        halves = {"HALVES": 1} if operation.half_weights else {}
        return halves | (fixed_constants(operation, own) if self.specialised else {})

    def dispatch(self, operation: Convolution, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        source, window, device = operation.source, operation.window, operation.form_for(device)
        if operation.is_depthwise:
            tensors, constants = (operation.target, source, operation.residual), self._constants(operation, {})
            return dispatch_by_vectors(
                "network/depthwise.cl", device, arguments_of(operation), window.taps, tensors, **constants
            )
        if device.kind == "cpu":
            rows_are_runs = window.dilations[1] == 1 and source.steps[2] == operation.depth
            arguments = arguments_of(operation, _chunk(operation, device, tuning["chunk_bytes"]), rows_are_runs)
            grid, constants = (
                Grid(ceiling(operation.arithmetic, 2**20), 0),
                self._constants(operation, {"second": rows_are_runs}),
            )
            return grid.dispatch("network/convolution_rows.cl", device, arguments, **constants)
        tile, aligned = TILES[tuning["tile"]], alignments(operation, 4)
        constants = {name.upper(): value for name, value in tile._asdict().items()} | self._constants(
            operation, aligned
        )
        spec = kernel("network/convolution_tiles.cl", "convolution_tiles", tile.group_size, **constants)
        groups = operation.groups * tile.groups(operation.pixels, operation.channels)
        return Dispatch(spec, groups, arguments_of(operation, *aligned.values()))


def _chunk(operation: Convolution, device: DeviceTraits, chunk_bytes: int) -> int:
    """Pixels in equal chunks that fit the cache, and that are enough to keep every core busy."""
    strides: Shape = operation.window.strides
    source_bytes = 4 * operation.depth * min(strides[0] * strides[1], operation.window.taps)
    panels = operation.groups * ceiling(operation.channels, 16)
    chunks = max(ceiling(operation.pixels * source_bytes, chunk_bytes), ceiling(8 * device.compute_units, panels))
    return _PIXELS_IN_REGISTERS * ceiling(operation.pixels, _PIXELS_IN_REGISTERS * chunks)


class Specialised(General):
    name = "specialised"
    summary = "The same, with the layer's channels, window and activation compiled in. Image sizes stay free."
    general = False
    specialised = True

    def efficiency(self, operation: Convolution, device: DeviceTraits) -> float:
        return 0.6
