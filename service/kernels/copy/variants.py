"""The kernels that copy a view. They serve every primitive that only moves data."""

from collections.abc import Sequence
from math import prod

from ...plan import DeviceTraits, Dispatch
from ...tensor import MAX_RANK
from ..launch import ceiling, divisor, group_sizes, kernel, pack, padded, share_among_cores, streams
from ..variant import GeneralVariant, RowsVariant, Tunables, Tuning, Variant
from .operation import CACHE_LINE, MAX_FAN, Copy, Fan, Rows
from .view import Axis

VECTOR_BYTES = 16


def _view_fields(start: int, axes: Sequence[Axis]) -> list[int]:
    """The fields of `View` in view.cl."""
    slots = padded(axes[::-1], MAX_RANK, Axis(1, 0))
    return [*(field for length, step in slots for field in (*divisor(length), step)), start, len(axes)]


def _pixel_constants(copy: Copy) -> dict[str, int]:
    _, pixels, channels = copy.rows()
    step = pixels.step if copy.is_small(pixels.step) else 0
    return {"PIXEL_STEP": step, "CHANNELS": channels.length, "CHANNEL_STEP": channels.step}


def _gather_arguments(copy: Copy, fan: Fan) -> bytes:
    offsets, plane_size, axes = fan
    view, count = _view_fields(copy.view.start, axes), prod(axis.length for axis in axes)
    return pack(*view, count, *divisor(plane_size), *padded(offsets, MAX_FAN, 0), copy.is_sparse)


class General(GeneralVariant[Copy]):
    summary = "Any view, with its shape in the arguments."

    def efficiency(self, operation: Copy, device: DeviceTraits) -> float:
        return 0.15 if device.kind == "cpu" else 0.05 * min(operation.width, 4)

    def dispatch(self, operation: Copy, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        view = operation.view
        if device.kind == "cpu":
            items, share = share_among_cores(view.size, 4096, device)
            spec = kernel("copy/copy_runs.cl", 1, WIDTH=operation.width)
            return Dispatch(spec, items, pack(*_view_fields(*view), view.size, share))
        group_size, items = min(256, device.max_group_size), 4
        spec = kernel("copy/copy_gather.cl", group_size, WIDTH=operation.width, ITEMS=items, FAN=1)
        arguments = _gather_arguments(operation, Fan((0,), view.size, view.axes))
        return Dispatch(spec, ceiling(view.size, group_size * items), arguments)


class Gather(Variant[Copy]):
    name = "gather"
    summary = "Neighbouring work items take neighbouring elements, as wide as runs allow, of all interleaved planes."

    def tunables(self, operation: Copy, device: DeviceTraits) -> Tunables:
        copy = operation.widened(VECTOR_BYTES)
        items = min(max(VECTOR_BYTES // (copy.width * len(copy.fan().offsets)), 1), 8)
        if copy.is_sparse:
            items = 1
        return {"group_size": group_sizes(device, 256, 128, 512), "items": (items, 2 * items, 4 * items)}

    def efficiency(self, operation: Copy, device: DeviceTraits) -> float:
        copy = operation.widened(VECTOR_BYTES)
        return min(0.94, 0.2 + 0.14 * copy.width * len(copy.fan().offsets))

    def dispatch(self, operation: Copy, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        copy = operation.widened(VECTOR_BYTES)
        offsets, _, axes = fan = copy.fan()
        group_size, items, planes = tuning["group_size"], tuning["items"], len(offsets)
        spec = kernel("copy/copy_gather.cl", group_size, WIDTH=copy.width, ITEMS=items, FAN=planes, RANK=len(axes))
        return Dispatch(spec, ceiling(copy.view.size // planes, group_size * items), _gather_arguments(copy, fan))


class Vector(Variant[Copy]):
    name = "vector"
    summary = "Each work item shuffles wide loads into one 16-byte store."

    def tunables(self, operation: Copy, device: DeviceTraits) -> Tunables:
        return {"group_size": group_sizes(device, 256, 128, 512), "items": (1, 2, 4)}

    def refusal(self, operation: Copy, device: DeviceTraits) -> str | None:
        rows = operation.rows()
        if rows.length * operation.width < VECTOR_BYTES:
            return f"its rows must hold {VECTOR_BYTES} bytes, and these hold {rows.length * operation.width}"
        if not operation.is_small(rows.pixels.step):
            return f"it needs a small step along a row, not {rows.pixels.step} elements"
        return None

    def efficiency(self, operation: Copy, device: DeviceTraits) -> float:
        row_bytes = operation.rows().length * operation.width
        seldom_straddles = row_bytes % VECTOR_BYTES == 0 or row_bytes > 1024
        if len(operation.fan().offsets) > 1:
            return 0.88 if seldom_straddles else 0.55 + 0.08 * min(operation.width, 4)
        return 0.96 if seldom_straddles or operation.width >= 4 else 0.8

    def dispatch(self, operation: Copy, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        view, rows = operation.view, operation.rows()
        group_size, items = tuning["group_size"], tuning["items"]
        constants = {"RANK": len(rows.outer), **_pixel_constants(operation)}
        spec = kernel("copy/copy_vector.cl", group_size, WIDTH=operation.width, ITEMS=items, **constants)
        arguments = pack(*_view_fields(view.start, rows.outer), *divisor(rows.length), view.size, operation.source_size)
        return Dispatch(spec, ceiling(view.size * operation.width, VECTOR_BYTES * group_size * items), arguments)


class Tiles(Variant[Copy]):
    name = "tiles"
    summary = "Transposes square tiles in local memory, so that reads and writes both run along cache lines."
    made_for = ("cpu", "gpu")
    SIDE = 32

    def refusal(self, operation: Copy, device: DeviceTraits) -> str | None:
        *outer, inner = operation.view.axes
        if all(abs(axis.step) >= abs(inner.step) for axis in outer):
            return "it is for transposes, and here the source's nearest elements lie along the last axis already"
        return None

    def efficiency(self, operation: Copy, device: DeviceTraits) -> float:
        axes = operation.view.axes
        lengths = axes[-1].length, min(axes, key=lambda axis: abs(axis.step)).length
        if min(lengths) <= MAX_FAN:
            return 0.04
        return 0.9 if device.kind == "cpu" else 0.98

    def dispatch(self, operation: Copy, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        axes = operation.view.axes
        position = min(range(len(axes) - 1), key=lambda position: abs(axes[position].step))
        down, between, across = axes[position], axes[position + 1 : -1], axes[-1]
        batch = axes[:position] + between
        tiles_across, tiles_down = ceiling(across.length, self.SIDE), ceiling(down.length, self.SIDE)
        tiles = tiles_across * tiles_down * prod(axis.length for axis in batch)
        if device.kind == "cpu":
            group_size, (groups, share) = 1, share_among_cores(tiles, 1, device)
        else:
            group_size, groups, share = min(128, device.max_group_size), tiles, 1
        arguments = pack(
            *_view_fields(operation.view.start, batch),
            *divisor(tiles_across),
            *divisor(tiles_down),
            *divisor(prod(axis.length for axis in between)),
            *across,
            *down,
            tiles,
            share,
        )
        spec = kernel("copy/copy_tiles.cl", group_size, WIDTH=operation.width, SIDE=self.SIDE)
        return Dispatch(spec, groups, arguments)


class RowLoops(RowsVariant[Copy]):
    summary = "Each core shuffles whole rows into a small buffer, and streams that past the caches."
    usual_efficiency = 0.85

    def tunables(self, operation: Copy, device: DeviceTraits) -> Tunables:
        return {"stage_bytes": (512, 256, 2048), "prefetch_bytes": (2048, 512, 8192)}

    @staticmethod
    def _ahead(rows: Rows, width: int, distance: int) -> int:
        """Where the loads will be after `distance` bytes. Going by whole rows skips gaps, and follows reversals."""
        step_bytes = rows.pixels.step * width
        row_bytes = rows.pixels.length * abs(step_bytes)
        if rows.outer and row_bytes <= 16384 and abs(step_bytes) <= CACHE_LINE:
            return ceiling(distance, row_bytes) * rows.outer[-1].step * width
        return ceiling(distance, min(abs(step_bytes), CACHE_LINE)) * step_bytes

    def dispatch(self, operation: Copy, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        copy = operation.widened(8)
        rows, fan = copy.rows(), copy.fan()
        planes, plane_size = len(fan.offsets), fan.plane_size
        # Planes this small share the cache without help.
        if plane_size * copy.width < 16384:
            planes, plane_size = 1, copy.view.size
        piece_size = 16384 // copy.width * rows.channels.length
        pieces_per_plane = ceiling(plane_size, piece_size)
        pieces = copy.view.size // plane_size * pieces_per_plane
        items, share = share_among_cores(pieces, planes, device)
        constants = {"STAGE_BYTES": tuning["stage_bytes"], **_pixel_constants(copy)}
        spec = kernel("copy/copy_rows.cl", 1, WIDTH=copy.width, **constants)
        arguments = pack(
            *_view_fields(copy.view.start, rows.outer),
            *rows.pixels,
            self._ahead(rows, copy.width, tuning["prefetch_bytes"]),
            copy.source_size,
            planes,
            plane_size,
            piece_size,
            pieces_per_plane,
            pieces,
            share,
            streams(copy.output, tuning),
        )
        return Dispatch(spec, items, arguments)


COPY_VARIANTS = (General(), Gather(), Vector(), Tiles(), RowLoops())
