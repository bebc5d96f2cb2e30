"""The kernels of one_hot."""

from ...plan import DeviceTraits, Dispatch
from ...tensor import DTYPES
from ..launch import ceiling, divisor, group_sizes, kernel, pack, share_among_cores, streams, type_code
from ..variant import GeneralVariant, RowsVariant, Tunables, Tuning, Variant
from .operation import Encoding

VECTOR_BYTES = 16
# Indices that a GPU fetches at once: enough to be worth a turn of the memory, few enough to stay in the cache.
BURST_BYTES = 3 * 2**20


def _arguments(encoding: Encoding, *more: int) -> bytes:
    """The fields of `Encoding` in one_hot.cl, then the kernel's own."""
    return pack(
        *divisor(encoding.depth),
        *divisor(encoding.inner),
        encoding.outer,
        encoding.output.size,
        type_code(encoding.index_dtype),
        encoding.depth if encoding.wrap else 0,
        encoding.on_bits,
        encoding.on_bits >> 32,
        encoding.off_bits,
        encoding.off_bits >> 32,
        *more,
    )


def _types(encoding: Encoding) -> dict[str, int]:
    return {
        "WIDTH": encoding.width,
        "INDEX_TYPE": type_code(encoding.index_dtype),
        "INDEX_BYTES": DTYPES[encoding.index_dtype].itemsize,
    }


def _has_whole_vectors(encoding: Encoding) -> bool:
    return encoding.inner * encoding.width % VECTOR_BYTES == 0 and encoding.index_dtype in ("uint8", "int32", "int64")


class General(GeneralVariant[Encoding]):
    summary = "Any shape and type of index, with both in the arguments."
    usual_efficiency = 0.1

    def dispatch(self, operation: Encoding, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        if device.kind == "cpu":
            items, share = share_among_cores(operation.outer * operation.inner, 64, device)
            spec = kernel("one_hot/one_hot_runs.cl", 1, WIDTH=operation.width)
            return Dispatch(spec, items, _arguments(operation, share))
        group_size = min(256, device.max_group_size)
        spec = kernel("one_hot/one_hot_vector.cl", group_size, WIDTH=operation.width, ITEMS=1, ROWS=0)
        groups = ceiling(operation.output.nbytes, VECTOR_BYTES * group_size)
        return Dispatch(spec, groups, _arguments(operation, *divisor(1), 0))


class Vector(Variant[Encoding]):
    name = "vector"
    summary = "Each work item builds 16 bytes of the output from the few indices that touch them."

    def tunables(self, operation: Encoding, device: DeviceTraits) -> Tunables:
        items = (1, 2, 4) if _has_whole_vectors(operation) else (2, 1, 4)
        return {"group_size": group_sizes(device, 256, 128, 512), "items": items}

    def efficiency(self, operation: Encoding, device: DeviceTraits) -> float:
        if operation.inner == 1 or _has_whole_vectors(operation):
            return 0.95
        return 0.22 * min(operation.width, 4)

    def dispatch(self, operation: Encoding, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        lanes = VECTOR_BYTES // operation.width
        if operation.inner > 1:
            rows = -1 if _has_whole_vectors(operation) else 0
        else:
            rows = 1 if operation.depth % lanes == 0 else ceiling(lanes - 1, operation.depth) + 1
        group_size, items = tuning["group_size"], tuning["items"]
        spec = kernel("one_hot/one_hot_vector.cl", group_size, **_types(operation), ITEMS=items, ROWS=rows)
        groups = ceiling(operation.output.nbytes, VECTOR_BYTES * group_size * items)
        index_bytes = operation.traffic - operation.output.nbytes
        burst_groups = max(groups * BURST_BYTES // max(index_bytes, BURST_BYTES), 1)
        burst_bytes = index_bytes * burst_groups // groups
        return Dispatch(spec, groups, _arguments(operation, *divisor(burst_groups), burst_bytes))


class Planes(Variant[Encoding]):
    name = "planes"
    summary = "Each work item reads a vector of indices once, and writes its part of many class planes."

    def tunables(self, operation: Encoding, device: DeviceTraits) -> Tunables:
        return {"group_size": group_sizes(device, 256, 128, 512), "classes": (32, 4, 8)}

    def refusal(self, operation: Encoding, device: DeviceTraits) -> str | None:
        return "the classes lie along the last axis, so there are no planes" if operation.inner == 1 else None

    def efficiency(self, operation: Encoding, device: DeviceTraits) -> float:
        if operation.inner * operation.width % VECTOR_BYTES:
            return min(0.15 * operation.width, 0.5, operation.inner / 32)
        # Its scattered writes cost a tenth, which only single bytes win back by reading each index once.
        return min(0.96 if operation.width == 1 else 0.85, operation.inner * operation.width / 128)

    def dispatch(self, operation: Encoding, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        lanes = min(VECTOR_BYTES // operation.width, operation.inner & -operation.inner)
        group_size = tuning["group_size"]
        bands = ceiling(operation.depth, tuning["classes"])
        spec = kernel("one_hot/one_hot_planes.cl", group_size, **_types(operation), LANES=lanes)
        groups = bands * ceiling(operation.outer * operation.inner // lanes, group_size)
        return Dispatch(spec, groups, _arguments(operation, *divisor(bands), ceiling(operation.depth, bands)))


class Elements(Variant[Encoding]):
    name = "elements"
    summary = "Neighbouring work items take neighbouring elements, which suits long planes of odd sizes."

    def tunables(self, operation: Encoding, device: DeviceTraits) -> Tunables:
        return {"group_size": group_sizes(device, 128, 64, 256), "items": (8, 4, 16)}

    def refusal(self, operation: Encoding, device: DeviceTraits) -> str | None:
        return None if operation.inner >= 128 else f"it needs planes of 128 elements, and these have {operation.inner}"

    def efficiency(self, operation: Encoding, device: DeviceTraits) -> float:
        return min(0.3 * operation.width, 0.9) if operation.inner >= 4096 else 0.1

    def dispatch(self, operation: Encoding, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        group_size, items = tuning["group_size"], tuning["items"]
        spec = kernel("one_hot/one_hot_elements.cl", group_size, **_types(operation), ITEMS=items)
        return Dispatch(spec, ceiling(operation.output.size, group_size * items), _arguments(operation))


class RowLoops(RowsVariant[Encoding]):
    summary = "Each core scatters or compares into a small buffer, and streams that past the caches."
    # From here on, comparing a run of indices with each class beats scattering them.
    LONG_PLANE = 128
    SHORT_ROW_BYTES = 128
    usual_efficiency = 0.9

    def tunables(self, operation: Encoding, device: DeviceTraits) -> Tunables:
        return {"stage_bytes": (4096, 1024, 16384)}

    def dispatch(self, operation: Encoding, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        stage_bytes = tuning["stage_bytes"]
        stage_size = stage_bytes // operation.width
        constants, row_bytes = _types(operation), operation.depth * operation.width
        if operation.inner == 1 and row_bytes <= self.SHORT_ROW_BYTES:
            entry, pieces = "one_hot_slide", ceiling(operation.outer, 64)
            constants["HALF_LINES"] = ceiling(row_bytes, 32)
        elif operation.inner < self.LONG_PLANE:
            entry, pieces = "one_hot_scatter", ceiling(operation.output.size, stage_size)
        else:
            entry, pieces = "one_hot_compare", operation.outer * ceiling(operation.inner, stage_size)
            constants["CLASS_BYTES"] = min(operation.width, 4) if operation.depth < 256 else 4
        items, share = share_among_cores(pieces, 1, device)
        spec = kernel("one_hot/one_hot_rows.cl", 1, **constants, STAGE_BYTES=stage_bytes)._replace(entry=entry)
        return Dispatch(spec, items, _arguments(operation, pieces, share, streams(operation.output, tuning)))


ONE_HOT_VARIANTS = (General(), Vector(), Planes(), Elements(), RowLoops())
