"""How the convolutions for GPUs divide their work, and which division suits a layer."""

from functools import lru_cache
from itertools import chain, zip_longest
from typing import NamedTuple

from ...plan import DeviceTraits
from ...tensor import Shape
from ..launch import ceiling
from .convolution import Convolution
from .sub_groups import SUB_GROUP_TILES, SubGroupTile, sub_group_tiles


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
    def is_small(self) -> bool:
        """Whether Intel's compiler keeps a work item's sums, and what it has fetched ahead, in registers."""
        return self.item_pixels * self.item_channels <= 16 and self.tile_pixels <= 32

    @property
    def local_bytes(self) -> int:
        stage = self.depth * (self.tile_pixels + 2 + self.tile_channels) + self.tile_channels
        return 4 * max(self.stages * stage, (self.slices > 1) * self.slices * self.tile_pixels * self.tile_channels)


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


class Item(NamedTuple):
    """As in convolution_registers.cl."""

    item_pixels: int
    item_channels: int

    def count(self, operation: Convolution) -> int:
        lines = 32 * ceiling(operation.pixels, 32 * self.item_pixels)
        return lines * operation.groups * ceiling(operation.channels, self.item_channels)


ITEMS = Item(4, 8), Item(1, 4)
# Users' tuning stores hold places in this, so a new one goes at the end.
DIVISIONS: tuple[Tile | Item | SubGroupTile, ...] = (*TILES, *ITEMS, *SUB_GROUP_TILES)
_ITEM_NUMBERS = tuple(map(DIVISIONS.index, ITEMS))


def work_groups(tile: Tile | SubGroupTile, operation: Convolution) -> int:
    panels = ceiling(operation.channels, tile.tile_channels)
    return operation.groups * ceiling(operation.pixels, tile.tile_pixels) * panels


def _sizes(operation: Convolution) -> Shape:
    return operation.groups, operation.pixels, operation.channels, operation.terms


# Each variant asks several times, and a network has many layers alike.
@lru_cache(1024)
def _by_time(sizes: Shape, device: DeviceTraits) -> tuple[int, ...]:
    """The numbers of those that the device can hold."""
    found, (groups, pixels, channels, terms) = [], sizes
    for number, (tile, (both, each_step, each_turn, once)) in enumerate(_TIMES.items()):
        if tile.group_size <= device.max_group_size and tile.local_bytes <= device.local_memory_bytes:
            count = groups * ceiling(pixels, tile.tile_pixels) * ceiling(channels, tile.tile_channels)
            turns, steps = ceiling(count, device.compute_units), ceiling(terms, tile.depth)
            found.append((both * turns * steps + each_step * steps + each_turn * turns + once, number))
    return tuple(number for _, number in sorted(found))


def multiplies_halves(operation: Convolution, device: DeviceTraits) -> bool:
    """When it runs in registers or on sub-groups."""
    return device.has_half_arithmetic and operation.half_weights and operation.source.is_half


def tiles_by_time(operation: Convolution, device: DeviceTraits) -> tuple[int, ...]:
    """And the other divisions. Tuning tries the first five, which must hold every kind.

    Items come first where local memory is slow, or where halves double an integrated GPU's rate. Sub-groups come first
    where they have block reads, as in Intel's own engine, unless the layer has too few pixels to fill their tile.
    """
    tiles, items = _by_time(_sizes(operation), device), _ITEM_NUMBERS
    if ITEMS[0].count(operation) < 256 * device.compute_units:
        items = items[::-1]
    prefers_items = not device.has_local_memory or (device.shares_host_memory and multiplies_halves(operation, device))
    if device.has_few_registers:
        tiles = tuple(number for number in tiles if TILES[number].is_small)
        if device.has_local_memory and operation.half_weights:
            # Intel's compiler spills the larger item then, and the smaller one reuses too little to come first.
            items, prefers_items = (max(items),), False
    shared = tuple(map(DIVISIONS.index, sub_group_tiles(operation.channels, device)))
    if not shared:
        return items + tiles if prefers_items else tiles[:4] + items + tiles[4:]
    usual, other = (items, tiles) if prefers_items else (tiles, items)
    kinds = (shared, usual, other) if device.has_block_reads and operation.pixels >= 32 else (usual, shared, other)
    return tuple([number for number in chain(*zip_longest(*kinds)) if number is not None])
