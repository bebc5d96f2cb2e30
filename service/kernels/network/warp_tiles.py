"""How the convolution on tensor cores divides its work, and which division suits a layer."""

from functools import lru_cache, partial
from math import prod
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

# Microseconds on an H200, in the terms of tiles.py, fitted to 33 kinds of layer at up to 20 sizes. Choosing by these
# came within 4% of the best of 67 tiles, on average. The last row is estimated from its neighbours and from whole
# networks. Tuning stores name a tile by its place, so a new one goes last.
_TIMES = {
    WarpTile(128, 64, 32, 32, 1, 64, 2): (0.478, 0.05, 0.812, 2.564),
    WarpTile(128, 96, 64, 32, 1, 32, 3): (0.328, 0.16, 1.252, 2.448),
    WarpTile(128, 64, 64, 32, 1, 32, 3): (0.209, 0.122, 0.72, 2.866),
    WarpTile(128, 32, 32, 32, 1, 32, 3): (0.135, 0.045, 0.439, 2.736),
    WarpTile(128, 16, 32, 16, 1, 32, 3): (0.11, 0.109, 0.254, 2.44),
    WarpTile(64, 64, 32, 32, 2, 64, 3): (0.246, 0.056, 0.649, 2.524),
    WarpTile(64, 128, 32, 32, 1, 32, 4): (0.22, 0.072, 0.771, 2.567),
    WarpTile(32, 32, 16, 32, 2, 64, 4): (0.078, 0.079, 0.27, 2.401),
    WarpTile(32, 32, 32, 32, 8, 128, 3): (0.153, 0.122, 0.749, 2.319),
    WarpTile(16, 16, 16, 16, 8, 256, 3): (0.122, 0.192, 0.335, 2.347),
    WarpTile(128, 16, 32, 16, 1, 144, 2, patch_width=16): (0.481, 0.017, 0.162, 3.247),
    WarpTile(128, 32, 32, 32, 1, 48, 3, patch_width=8): (0.196, 0.08, 0.372, 3.065),
    _HopperTile(128, 256, 16, 256, 1, 64, 4, running=1): (0.692, 0.058, 5.556, 0.0),
    _HopperTile(128, 160, 16, 160, 1, 64, 5, running=1): (0.524, 0.0, 2.527, 1.986),
    _HopperTile(128, 144, 16, 144, 1, 64, 3): (0.437, 0.065, 2.212, 2.231),
    _HopperTile(128, 128, 16, 128, 1, 64, 3): (0.401, 0.056, 1.918, 2.26),
    _HopperTile(128, 128, 16, 128, 1, 64, 6, running=1): (0.461, 0.0, 2.121, 1.874),
    _HopperTile(128, 80, 16, 80, 1, 64, 4): (0.308, 0.061, 1.32, 2.531),
    _HopperTile(64, 128, 16, 64, 1, 128, 4): (0.598, 0.0, 1.007, 2.507),
    _HopperTile(128, 64, 16, 64, 1, 64, 3): (0.278, 0.153, 0.875, 2.285),
    _HopperTile(128, 64, 32, 64, 1, 32, 4): (0.156, 0.062, 0.762, 2.746),
    _HopperTile(64, 96, 16, 48, 1, 128, 4): (0.535, 0.0, 0.849, 2.455),
    _HopperTile(64, 64, 16, 64, 1, 64, 3): (0.174, 0.103, 0.396, 2.51),
    _HopperTile(64, 64, 16, 64, 2, 128, 4): (0.423, 0.0, 0.594, 2.493),
    _HopperTile(128, 32, 16, 32, 1, 128, 4): (0.572, 0.0, 0.537, 2.301),
    _HopperTile(128, 32, 32, 32, 1, 32, 4): (0.13, 0.022, 0.428, 2.619),
    _HopperTile(32, 64, 32, 32, 4, 256, 4): (0.722, 0.0, 0.613, 2.501),
    _HopperTile(64, 32, 16, 32, 2, 64, 4): (0.119, 0.086, 0.452, 2.254),
    _HopperTile(64, 32, 16, 32, 2, 256, 4): (0.619, 0.0, 0.412, 2.603),
    _HopperTile(32, 32, 16, 32, 4, 128, 6): (0.204, 0.054, 0.467, 2.36),
    _HopperTile(32, 32, 32, 32, 8, 256, 4): (0.442, 0.0, 0.582, 2.69),
    _HopperTile(16, 32, 16, 32, 8, 256, 4): (0.277, 0.047, 0.333, 2.486),
    _HopperTile(16, 16, 16, 16, 8, 512, 4): (0.52, 0.035, 0.037, 2.654),
    _HopperTile(128, 64, 32, 64, 1, 48, 4, patch_width=8): (0.24, 0.015, 0.0, 3.557),
    _HopperTile(128, 32, 32, 32, 1, 144, 3, patch_width=8): (0.532, 0.004, 0.232, 3.175),
    _HopperTile(64, 16, 16, 16, 1, 144, 4, patch_width=8): (0.251, 0.139, 0.106, 2.775),
    _HopperTile(128, 96, 16, 96, 1, 64, 6, running=1): (0.39, 0.0, 1.6, 1.9),
}
WARP_TILES = tuple(_TIMES)
# What a layer saves by having no more work-groups than compute units, and so joining a sequence.
_SEQUENCE_SAVING = 0.8
# What sum_splits takes, and the bytes of sums that are written and read again in each further microsecond.
_SUMMING, _SUMMED_BYTES = 3.5, 3e6
# More sums than these cost what sharing saves.
_MAX_SUMS = 2**20
# The most that the second-level cache delivers to each compute unit in a microsecond, while they all read.
_FETCHED_BYTES = 55e3
_SPLITS = 2, 3, 4, 6, 8, 16


def _time(tile: WarpTile, splits: int, layer: LayerSizes, device: DeviceTraits) -> float:
    (both, each_step, each_turn, once), units = _TIMES[tile], device.compute_units
    count, steps = tile.work_groups(layer) * splits, ceiling(layer.terms, tile.depth * splits)
    turns = ceiling(count, units)
    time = both * turns * steps + each_step * steps + each_turn * turns + once
    if turns == 1:
        fetched = 2 * count * steps * tile.depth * (tile.tile_pixels * (not tile.patch_width) + tile.tile_channels)
        time = (
            max(time, once + each_turn + fetched / (_FETCHED_BYTES * units)) - _SEQUENCE_SAVING * device.has_warpgroups
        )
    return time + (splits > 1) * (_SUMMING + 4 * splits * prod(layer.pixels) * layer.channels / _SUMMED_BYTES)


class Ranked(NamedTuple):
    # The numbers of those that can take the layer, the quickest first.
    tiles: tuple[int, ...]
    # Among how many work-groups the first one's steps are best shared.
    splits: int


# Each variant asks several times, and a network has many layers alike.
@lru_cache(1024)
def ranked_tiles(layer: LayerSizes, device: DeviceTraits, is_specialised: bool) -> Ranked:
    may_split = is_specialised and layer.groups == 1 and layer.channels % 8 == 0 and layer.terms >= 1024
    found = []
    for number, tile in enumerate(WARP_TILES):
        if tile.takes(layer, device, is_specialised):
            most = may_split * (not tile.patch_width) * device.compute_units // tile.work_groups(layer)
            most = min(most, _MAX_SUMS // (prod(layer.pixels) * layer.channels))
            splits = (1, *(each for each in _SPLITS if each <= most and 2 * each * tile.depth <= layer.terms))
            found.append((*min((_time(tile, each, layer, device), each) for each in splits), number))
    found.sort()
    return Ranked(tuple(number for *_, number in found), found[0][1] if found else 1)
