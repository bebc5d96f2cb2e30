"""The kernels of cast."""

from ...plan import DeviceTraits, Dispatch
from ...tensor import DTYPES
from ..variant import (
    GeneralVariant,
    RowsVariant,
    Tuning,
    Variant,
    ceiling,
    kernel,
    pack,
    share_among_cores,
    streams,
    type_code,
)
from .operation import Conversion


def _arguments(conversion: Conversion, share: int, streaming: bool = False) -> bytes:
    """The fields of `Conversion` in cast.cl."""
    return pack(type_code(conversion.source), type_code(conversion.target), conversion.count, share, streaming)


def _types(conversion: Conversion) -> dict[str, int]:
    return {
        "FROM": type_code(conversion.source),
        "TO": type_code(conversion.target),
        "FROM_BYTES": DTYPES[conversion.source].itemsize,
        "TO_BYTES": DTYPES[conversion.target].itemsize,
    }


class General(GeneralVariant[Conversion]):
    summary = "Any two types, with both in the arguments."
    usual_efficiency = 0.1

    def dispatch(self, operation: Conversion, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        if device.kind == "cpu":
            group_size, (groups, share) = 1, share_among_cores(operation.count, 4096, device)
        else:
            group_size = min(256, device.max_group_size)
            groups, share = ceiling(operation.count, 4 * group_size), 4 * group_size
        return Dispatch(kernel("cast/cast_general.cl", group_size), groups, _arguments(operation, share))


class Vector(Variant[Conversion]):
    name = "vector"
    summary = "Each work item converts vectors of 16 bytes."
    made_for = ("gpu",)
    usual_efficiency = 0.9

    def dispatch(self, operation: Conversion, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        types, group_size, items = _types(operation), min(256, device.max_group_size), 2
        groups = ceiling(operation.count * max(types["FROM_BYTES"], types["TO_BYTES"]), 16 * group_size * items)
        spec = kernel("cast/cast_vector.cl", group_size, **types, ITEMS=items)
        return Dispatch(spec, groups, _arguments(operation, 0))


class RowLoops(RowsVariant[Conversion]):
    summary = "Each core converts in vectors into a small buffer, and streams that past the caches."
    usual_efficiency = 0.9

    def dispatch(self, operation: Conversion, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        items, share = share_among_cores(operation.count, 4096, device)
        spec = kernel("cast/cast_rows.cl", 1, **_types(operation))
        return Dispatch(spec, items, _arguments(operation, share, streams(operation.output, tuning)))


CAST_VARIANTS = (General(), Vector(), RowLoops())
