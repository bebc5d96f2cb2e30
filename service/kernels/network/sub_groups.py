"""How the convolution on sub-groups divides its work, and which divisions a device can run."""

from typing import NamedTuple

from ...plan import DeviceTraits
from .convolution import Convolution


class SubGroupTile(NamedTuple):
    """As in convolution_sub_groups.cl."""

    tile_pixels: int
    tile_channels: int
    item_pixels: int
    item_channels: int
    block_reads: bool

    @property
    def group_size(self) -> int:
        return 64


_ONE_BLOCK, _TWO_BLOCKS = SubGroupTile(32, 16, 8, 1, True), SubGroupTile(32, 32, 8, 2, True)
# Each keeps every lane busy in sub-groups of up to 16, as on Mali, and of up to 32, as on AMD's RDNA.
_NARROW = SubGroupTile(16, 32, 4, 2, False)
_WIDE, _WIDEST = SubGroupTile(16, 64, 8, 2, False), SubGroupTile(16, 128, 8, 4, False)
SUB_GROUP_TILES = _ONE_BLOCK, _TWO_BLOCKS, _NARROW, _WIDE, _WIDEST


def sub_group_tiles(channels: int, device: DeviceTraits) -> tuple[SubGroupTile, ...]:
    """Those that the device can run, the likeliest first."""
    if not device.has_sub_groups or device.max_group_size < _NARROW.group_size:
        return ()
    if device.has_block_reads:
        return (_TWO_BLOCKS, _ONE_BLOCK) if channels > 16 else (_ONE_BLOCK, _TWO_BLOCKS)
    if device.has_few_registers:
        return (_NARROW,)
    return (_WIDEST, _WIDE) if -channels % 128 < 64 else (_WIDE, _WIDEST)


def fetching(operation: Convolution, aligned_source: int) -> dict[str, int]:
    """What spares the kernel work as it fetches the source."""
    return {
        "whole_runs": aligned_source and operation.depth % 16 == 0,
        "is_padded": any(operation.window.before + operation.window.after),
    }
