"""The kernels of pyramid_roi_align. All sum in the same order, so all give the same bits."""

from ...plan import DeviceTraits, Dispatch, KernelSpec
from ..launch import ceiling, group_sizes, kernel, pack, padded, share_among_cores, streams, type_code
from ..variant import GeneralVariant, RowsVariant, Tunables, Tuning, Variant
from .levels import MAX_LEVELS, thresholds
from .operation import MAX_ADAPTIVE_SAMPLES, Level, Pooling

# The tuned kernels table a box's taps, two for each sample, and leave a box that has more to the general routine.
MAX_TAPS = 256
# Adaptive samples are a pixel apart, and a long thin box stays on the finest map: this is 1,024 pixels on p2.
ADAPTIVE_TAPS = 512


def _arguments(pooling: Pooling, *more: int) -> bytes:
    """The fields of `Pooling` in roi_geometry.cl, then the kernel's own."""
    levels = padded(pooling.levels, MAX_LEVELS, Level(0, 0, 1))
    needs_area = pooling.rule.convention == "openvino"
    return pack(
        *(field for level in levels for field in (level.height, level.width, float(level.scale))),
        *thresholds(pooling.rule),
        len(pooling.levels),
        pooling.images,
        pooling.channels,
        pooling.boxes,
        max(pooling.boxes // pooling.images, 1),
        pooling.pool_height,
        pooling.pool_width,
        pooling.sampling_ratio,
        MAX_ADAPTIVE_SAMPLES,
        pooling.corner_grid,
        pooling.channels_last,
        needs_area,
        pooling.widens_thin_boxes,
        0.5 if pooling.aligned else 0.0,
        float(pooling.image_area),
        type_code(pooling.box_dtype),
        type_code(pooling.batch_dtype) if pooling.batch_dtype else -1,
        type_code(pooling.meta_dtype) if pooling.meta_dtype else -1,
        *more,
    )


def _shape_constants(pooling: Pooling) -> dict[str, int]:
    return {
        "HALF": pooling.dtype == "float16",
        "POOL_HEIGHT": pooling.pool_height,
        "POOL_WIDTH": pooling.pool_width,
        "SAMPLING_RATIO": pooling.sampling_ratio,
        "MAX_TAPS": _taps(pooling) if pooling.sampling_ratio else ADAPTIVE_TAPS,
    }


def _gpu_kernel(name: str, pooling: Pooling, tuning: Tuning, **own: int) -> KernelSpec:
    # A GPU's work-group waits while one warp reads its box, so that is worth shortening.
    inputs = {
        "CORNER_GRID": pooling.corner_grid,
        "BOX_TYPE": type_code(pooling.box_dtype),
        "BATCH_TYPE": type_code(pooling.batch_dtype) if pooling.batch_dtype else -1,
        "LEVELS": 4 if len(pooling.levels) <= 4 else MAX_LEVELS,
    }
    return kernel(f"pyramid_roi_align/{name}.cl", tuning["group_size"], **_shape_constants(pooling), **inputs, **own)


def _is_crowded(pooling: Pooling, device: DeviceTraits) -> bool:
    return pooling.boxes * pooling.channels >= 1024 * device.compute_units


def _taps(pooling: Pooling) -> int:
    return 2 * max(pooling.pool_height, pooling.pool_width) * (pooling.sampling_ratio or 1)


def _too_many_taps(pooling: Pooling) -> str | None:
    if _taps(pooling) > MAX_TAPS:
        return f"it takes {MAX_TAPS // 2} samples along a side of a box, and this needs {_taps(pooling) // 2}"
    return None


class General(GeneralVariant[Pooling]):
    summary = "Any request: a work item pools one cell for eight channels."

    def efficiency(self, operation: Pooling, device: DeviceTraits) -> float:
        return 0.1 if device.kind == "cpu" else 0.4

    def dispatch(self, operation: Pooling, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        count = operation.boxes * operation.cells * ceiling(operation.channels, 8)
        if device.kind == "cpu":
            group_size, (groups, share) = 1, share_among_cores(count, 1, device)
        else:
            share = group_size = min(128, device.max_group_size)
            groups = ceiling(count, share)
        spec = kernel("pyramid_roi_align/roi_general.cl", group_size, HALF=operation.dtype == "float16")
        return Dispatch(spec, groups, _arguments(operation, count, share))


class Separable(Variant[Pooling]):
    name = "separable"
    summary = "For nchw: a work-group sums a box's rows with coalesced reads, then its columns in local memory."
    usual_efficiency = 0.9

    def tunables(self, operation: Pooling, device: DeviceTraits) -> Tunables:
        large = operation.cells > 100
        return {
            "group_size": group_sizes(device, *((128, 64, 256) if large else (64, 128, 256))),
            "depth": (8, 4),
            "slots": (448, 256) if large else (256, 448),
            # Wide slices save work, but pay only while there are still enough work-groups to hide latency.
            "channels": (16, 32, 8) if _is_crowded(operation, device) else (8, 16, 32),
            "reuse": (1, 0),
        }

    def refusal(self, operation: Pooling, device: DeviceTraits) -> str | None:
        if operation.channels_last:
            return "it needs the nchw layout"
        if device.local_memory_bytes < 24 * 1024:
            return "it needs 24 KiB of local memory"
        return _too_many_taps(operation)

    def dispatch(self, operation: Pooling, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        depth = min(tuning["depth"], 1 << (operation.channels.bit_length() - 1))
        reuse, slots = tuning["reuse"], tuning["slots"]
        spec = _gpu_kernel("roi_separable", operation, tuning, DEPTH=depth, REUSE=reuse, MAX_SLOTS=slots)
        groups = operation.boxes * ceiling(operation.channels, tuning["channels"])
        return Dispatch(spec, groups, _arguments(operation, tuning["channels"]))


class Columns(Variant[Pooling]):
    name = "columns"
    summary = "For nchw and small pools: a work item walks down one column of a box, and reads each row once."

    def tunables(self, operation: Pooling, device: DeviceTraits) -> Tunables:
        return {"group_size": (128, 64), "channels": (32, 16, 8)}

    def refusal(self, operation: Pooling, device: DeviceTraits) -> str | None:
        if operation.channels_last:
            return "it needs the nchw layout"
        if operation.channels % 4:
            return "it needs channels in a multiple of 4"
        if max(operation.pool_height, operation.pool_width) > 8 or not 1 <= operation.sampling_ratio <= 4:
            return "it pools to 8x8 at most, with 1 to 4 samples along a bin"
        return "it needs work-groups of 128" if device.max_group_size < 128 else None

    def efficiency(self, operation: Pooling, device: DeviceTraits) -> float:
        return 1.0 if _is_crowded(operation, device) else 0.8

    def dispatch(self, operation: Pooling, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        spec = _gpu_kernel("roi_columns", operation, tuning)
        narrow, wide_slices = tuning["channels"] // 2, (operation.channels - 1) // tuning["channels"]
        groups = operation.boxes * (ceiling(operation.channels, narrow) - wide_slices)
        return Dispatch(spec, groups, _arguments(operation, narrow, wide_slices))


class Vector(Variant[Pooling]):
    name = "vector"
    summary = "For nhwc: a work-group tables a box's taps once, and its work items pool vectors of channels."
    usual_efficiency = 1.0

    def tunables(self, operation: Pooling, device: DeviceTraits) -> Tunables:
        # Few boxes make too few work-groups to load the device evenly, so their cells are split into bands.
        return {
            "group_size": group_sizes(device, 256, 128, 512),
            "vectors": (16, 8, 32) if _is_crowded(operation, device) else (32, 16, 8),
            "cells": (64, 28, 8) if _is_crowded(operation, device) else (28, 64, 8),
        }

    def refusal(self, operation: Pooling, device: DeviceTraits) -> str | None:
        return _too_many_taps(operation) if operation.channels_last else "it needs the nhwc layout"

    def dispatch(self, operation: Pooling, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        lanes = min(operation.channels & -operation.channels, 4)
        vectors = min(tuning["vectors"] * 4 // lanes, 1 << (operation.channels // lanes - 1).bit_length())
        bands = ceiling(operation.cells, tuning["cells"])
        spec = _gpu_kernel("roi_vector", operation, tuning, LANES=lanes, VECTORS=vectors, BANDS=bands)
        groups = operation.boxes * bands * ceiling(operation.channels, lanes * vectors)
        return Dispatch(spec, groups, _arguments(operation))


class RowLoops(RowsVariant[Pooling]):
    summary = "Each core takes boxes in order of place, and sums rows and then columns in vectors of channels."
    # Boxes are put in order within windows of this many.
    WINDOW = 2048
    usual_efficiency = 0.5

    def tunables(self, operation: Pooling, device: DeviceTraits) -> Tunables:
        return {"channels": (128, 64, 256) if operation.channels_last else (64, 32, 128), "prefetch": (1, 0)}

    def refusal(self, operation: Pooling, device: DeviceTraits) -> str | None:
        if operation.cells > 1024:
            return f"it pools to 1024 cells at most, not {operation.cells}"
        return super().refusal(operation, device) or _too_many_taps(operation)

    def dispatch(self, operation: Pooling, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        slices = ceiling(operation.channels, tuning["channels"])
        # Every work item sorts its window, so there are only as many as keep the cores evenly busy.
        wanted_parts = ceiling(8 * min(device.compute_units, 256), slices)
        share = ceiling(operation.boxes, wanted_parts)
        items = min(slices * ceiling(operation.boxes, share), 4096)
        own = {"CHANNELS_LAST": operation.channels_last, "WINDOW": self.WINDOW, "PREFETCH": tuning["prefetch"]}
        spec = kernel("pyramid_roi_align/roi_rows.cl", 1, **_shape_constants(operation), **own)
        arguments = _arguments(operation, tuning["channels"], share, streams(operation.output, tuning))
        return Dispatch(spec, items, arguments)


ROI_VARIANTS = (General(), Separable(), Columns(), Vector(), RowLoops())
