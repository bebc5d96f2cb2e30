"""The parts of a launch: its kernel, its work sizes and its arguments."""

import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from ..plan import DeviceTraits, Dispatch, KernelSpec
from ..tensor import NUMBER_TYPES, TensorSpec

_Entry = TypeVar("_Entry")


# So that the plans for all shapes share one object for each kernel.
@lru_cache(1024)
def kernel(file: str, group_size: int, **constants: int) -> KernelSpec:
    """The one that has its file's name."""
    entry = PurePosixPath(file).stem
    return KernelSpec(file, entry, tuple((name, int(value)) for name, value in constants.items()), group_size)


def group_sizes(device: DeviceTraits, *sizes: int) -> tuple[int, ...]:
    return tuple(dict.fromkeys(min(size, device.max_group_size) for size in sizes))


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def share_among_cores(count: int, least: int, device: DeviceTraits) -> tuple[int, int]:
    """How many work items take `count` things on a CPU, and how many things each takes, a multiple of `least`.

    Several items for each core even out the load. The grid stays under 65,535, where PoCL would compile again.
    """
    share = least * ceiling(count, least * min(16 * device.compute_units, 4096))
    return ceiling(count, share), share


@lru_cache(1024)
def divisor(value: int) -> tuple[int, int, int]:
    """The fields of `Divisor` in common.cl: Granlund and Montgomery's division by multiplication."""
    shift = (value - 1).bit_length()
    return value, (((1 << shift) - value) << 32) // value + 1, shift


def bits_of(number: float) -> int:
    return int.from_bytes(struct.pack("<f", number), "little")


def pack(*fields: int | float) -> bytes:
    """A struct of 32-bit fields, which has no padding under any compiler."""
    words = [bits_of(field) if isinstance(field, float) else field & 0xFFFFFFFF for field in fields]
    return struct.pack(f"<{len(words)}I", *words)


def padded(entries: Sequence[_Entry], length: int, filler: _Entry) -> list[_Entry]:
    """For a kernel's arrays and lists of buffers, which have fixed lengths."""
    return [*entries, *[filler] * (length - len(entries))]


def streams(output: TensorSpec, tuning: Mapping[str, int]) -> bool:
    """Whether a CPU should write past its caches, which pays once the output would not stay in them anyway."""
    return bool(tuning.get("streams", output.nbytes >= 4 * 2**20))


def type_code(dtype: str) -> int:
    """A type's number in scalars.cl."""
    return (*NUMBER_TYPES, "bool").index(dtype)


class Grid(NamedTuple):
    """How many work-groups a launch can keep busy. Kernels that include group.cl make do with any number."""

    on_cpu: int
    on_gpu: int
    # On a GPU. A CPU's groups are single work items.
    group_size: int = 256

    def dispatch(self, file: str, device: DeviceTraits, arguments: bytes, **constants: int) -> Dispatch:
        if device.kind == "cpu":
            # A whole number for each core, or one would work on alone at the end.
            cores = device.compute_units
            group_size, groups = 1, min(self.on_cpu // cores * cores or self.on_cpu, 4 * cores)
        else:
            group_size = min(self.group_size, 1 << device.max_group_size.bit_length() - 1)
            groups = min(self.on_gpu, 4096 * device.compute_units // group_size)
        return Dispatch(kernel(file, group_size, **constants), groups, arguments, takes_any_grid=True)
