"""How the convolution on tensor cores divides its work, and which division suits a layer."""

from functools import lru_cache, partial
from typing import NamedTuple

from ...plan import DeviceTraits
from ...tensor import Shape
from ..launch import ceiling

_HOPPER_LOCAL_BYTES = 225 * 2**10


class LayerSizes(NamedTuple):
    groups: int
    # Of the target: its images, height and width.
    pixels: Shape
    depth: int
    channels: int
    terms: int
    # Whether source_patches.cl can read its source.
    takes_patches: bool


class WarpTile(NamedTuple):
    """As in convolution_tensor_cores.cl."""

    tile_pixels: int
    tile_channels: int
    warp_pixels: int
    warp_channels: int
    slices: int
    depth: int
    stages: int
    running: int = 0
    patch_width: int = 0
    warpgroups: bool = False

    @property
    def group_size(self) -> int:
        return 32 * self.tile_pixels // self.warp_pixels * (self.tile_channels // self.warp_channels) * self.slices

    @property
    def sums(self) -> int:
        """Of each work item."""
        return self.warp_pixels * self.warp_channels // 32

    @property
    def is_general(self) -> bool:
        """The general kernels are kept few, since a first request waits for them."""
        return not (self.warpgroups or self.patch_width)

    def work_groups(self, layer: LayerSizes) -> int:
        images, height, width = layer.pixels
        if self.patch_width:
            tiles = images * ceiling(height, self.tile_pixels // self.patch_width) * ceiling(width, self.patch_width)
        else:
            tiles = ceiling(images * height * width, self.tile_pixels)
        return layer.groups * tiles * ceiling(layer.channels, self.tile_channels)

    def local_bytes(self, layer: LayerSizes, is_specialised: bool) -> int:
        """A specialised kernel has no more stages than steps."""
        stages = min(self.stages, ceiling(layer.terms, self.depth)) if is_specialised else self.stages
        if self.patch_width:
            plane = (self.tile_pixels // self.patch_width + 2) * (self.patch_width + 2) | 1
            values = 256 * ceiling(layer.depth // 8 * plane, 16)
        else:
            values = 2 * stages * self.depth * self.tile_pixels
        sums = 64 * self.slices * self.tile_pixels // self.warp_pixels * (self.tile_channels + 8)
        return max(values + 2 * stages * self.depth * self.tile_channels, sums)

    def takes(self, layer: LayerSizes, device: DeviceTraits, is_specialised: bool) -> bool:
        if not (self.is_general or is_specialised):
            return False
        if (self.warpgroups and not device.has_warpgroups) or (self.patch_width and not layer.takes_patches):
            return False
        room = _HOPPER_LOCAL_BYTES if self.warpgroups else device.local_memory_bytes
        return self.group_size <= device.max_group_size and self.local_bytes(layer, is_specialised) <= room


_HopperTile = partial(WarpTile, warpgroups=True)

# Microseconds on an H200, in the terms of tiles.py, fitted to 31 kinds of layer at 13 sizes. Choosing by these comes
# within 4% of the best of 67 tiles, on average. Tuning stores name a tile by its place, so a new one goes last.
_TIMES = {
    WarpTile(128, 64, 32, 32, 1, 64, 2): (0.501, 0.037, 0.761, 2.527),
    WarpTile(128, 96, 64, 32, 1, 32, 3): (0.349, 0.155, 1.184, 2.397),
    WarpTile(128, 64, 64, 32, 1, 32, 3): (0.218, 0.111, 0.691, 2.822),
    WarpTile(128, 32, 32, 32, 1, 32, 3): (0.136, 0.052, 0.434, 2.677),
    WarpTile(128, 16, 32, 16, 1, 32, 3): (0.108, 0.122, 0.249, 2.402),
    WarpTile(64, 64, 32, 32, 2, 64, 3): (0.255, 0.061, 0.63, 2.486),
    WarpTile(64, 128, 32, 32, 1, 32, 4): (0.232, 0.081, 0.756, 2.473),
    WarpTile(32, 32, 16, 32, 2, 64, 4): (0.082, 0.074, 0.24, 2.428),
    WarpTile(32, 32, 32, 32, 8, 128, 3): (0.16, 0.113, 0.746, 2.317),
    WarpTile(16, 16, 16, 16, 8, 256, 3): (0.132, 0.156, 0.301, 2.424),
    WarpTile(128, 16, 32, 16, 1, 144, 2, patch_width=16): (0.486, 0.0, 0.162, 3.251),
    WarpTile(128, 32, 32, 32, 1, 48, 3, patch_width=8): (0.198, 0.066, 0.369, 3.133),
    _HopperTile(128, 256, 16, 256, 1, 64, 4, running=1): (0.75, 0.0, 5.65, 0.0),
    _HopperTile(128, 160, 16, 160, 1, 64, 5, running=1): (0.554, 0.0, 2.412, 1.962),
    _HopperTile(128, 144, 16, 144, 1, 64, 3): (0.446, 0.056, 2.207, 2.081),
    _HopperTile(128, 128, 16, 128, 1, 64, 3): (0.39, 0.064, 2.049, 1.969),
    _HopperTile(128, 128, 16, 128, 1, 64, 6, running=1): (0.457, 0.0, 2.163, 1.763),
    _HopperTile(128, 80, 16, 80, 1, 64, 4): (0.316, 0.037, 1.301, 2.51),
    _HopperTile(64, 128, 16, 64, 1, 128, 4): (0.596, 0.0, 0.954, 2.453),
    _HopperTile(128, 64, 16, 64, 1, 64, 3): (0.284, 0.122, 0.873, 2.265),
    _HopperTile(128, 64, 32, 64, 1, 32, 4): (0.158, 0.054, 0.756, 2.672),
    _HopperTile(64, 96, 16, 48, 1, 128, 4): (0.553, 0.0, 0.765, 2.448),
    _HopperTile(64, 64, 16, 64, 1, 64, 3): (0.173, 0.096, 0.395, 2.484),
    _HopperTile(64, 64, 16, 64, 2, 128, 4): (0.41, 0.0, 0.59, 2.473),
    _HopperTile(128, 32, 16, 32, 1, 128, 4): (0.576, 0.0, 0.477, 2.276),
    _HopperTile(128, 32, 32, 32, 1, 32, 4): (0.128, 0.019, 0.424, 2.602),
    _HopperTile(32, 64, 32, 32, 4, 256, 4): (0.711, 0.0, 0.549, 2.625),
    _HopperTile(64, 32, 16, 32, 2, 64, 4): (0.117, 0.091, 0.452, 2.219),
    _HopperTile(64, 32, 16, 32, 2, 256, 4): (0.596, 0.0, 0.397, 2.617),
    _HopperTile(32, 32, 16, 32, 4, 128, 6): (0.207, 0.065, 0.444, 2.328),
    _HopperTile(32, 32, 32, 32, 8, 256, 4): (0.435, 0.0, 0.596, 2.693),
    _HopperTile(16, 32, 16, 32, 8, 256, 4): (0.269, 0.041, 0.354, 2.486),
    _HopperTile(16, 16, 16, 16, 8, 512, 4): (0.496, 0.02, 0.087, 2.633),
    _HopperTile(128, 64, 32, 64, 1, 48, 4, patch_width=8): (0.237, 0.02, 0.0, 3.563),
    _HopperTile(128, 32, 32, 32, 1, 144, 3, patch_width=8): (0.529, 0.0, 0.242, 3.173),
    _HopperTile(64, 16, 16, 16, 1, 144, 4, patch_width=8): (0.257, 0.141, 0.097, 2.739),
}
WARP_TILES = tuple(_TIMES)
# What a layer saves by having no more work-groups than compute units, and so joining a sequence.
_SEQUENCE_SAVING = 0.8


# Each variant asks several times, and a network has many layers alike.
@lru_cache(1024)
def warp_tiles_by_time(layer: LayerSizes, device: DeviceTraits, is_specialised: bool) -> tuple[int, ...]:
    """The numbers of those that can take it."""
    found = []
    for number, (tile, (both, each_step, each_turn, once)) in enumerate(_TIMES.items()):
        if tile.takes(layer, device, is_specialised):
            turns, steps = ceiling(tile.work_groups(layer), device.compute_units), ceiling(layer.terms, tile.depth)
            saving = _SEQUENCE_SAVING * (turns == 1 and device.has_warpgroups)
            found.append((both * turns * steps + each_step * steps + each_turn * turns + once - saving, number))
    return tuple(number for _, number in sorted(found))
