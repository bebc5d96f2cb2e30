"""Spatial pyramid pooling in one launch: a maximum pool, the same of its result, and so on, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array
from ..launch import Grid, ceiling, divisor, pack
from ..variant import WorstCase
from .operation import SingleKernel, in_halves
from .pool import pool
from .strided import Strided
from .window import Window

# As in pool_cascade.cl.
MAX_PIXELS, _CPU_LANES = 960, 8
_LOCAL_BYTES = 2 * 16 * MAX_PIXELS


def centred_window(radius: int) -> Window:
    return Window((2 * radius + 1, 2 * radius + 1), before=(radius, radius), after=(radius, radius))


def pool_in_cascade(images: Array, radius: int, stages: int) -> Array:
    """The images have their channels last."""
    results = [images]
    for _ in range(stages):
        results.append(pool(results[-1], centred_window(radius), images.shape[1:3], "max"))
    return np.concatenate(results[1:], 3)


def can_cascade(device: DeviceTraits) -> bool:
    return device.kind == "cpu" or (device.has_local_memory and device.local_memory_bytes >= _LOCAL_BYTES)


@dataclass(frozen=True)
class PoolCascade(SingleKernel):
    name = "pool_cascade"
    radius: int

    @property
    def _stages(self) -> int:
        return self.target.shape[3] // self.source.shape[3]

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        return (self.source,)

    @property
    def worst_case(self) -> WorstCase:
        return self.reading_pixels(4 * self.radius + 2, 20 * self._stages)

    def refusal(self, device: DeviceTraits) -> str | None:
        return None if can_cascade(device) else f"it needs {_LOCAL_BYTES} bytes of fast local memory"

    def joins_sequences(self, device: DeviceTraits) -> bool:
        return True

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        (images, height, width, channels), tensors = self.source.shape, (self.source, self.target)
        vectors = ceiling(channels, _CPU_LANES if device.kind == "cpu" else 4)
        fields = [*divisor(vectors), *divisor(width), images, height, channels, self._stages, self.radius]
        fields.append(channels % 4 == 0 and all(each.is_aligned(4) for each in tensors))
        for each in tensors:
            fields += each.start, *each.steps[:3], each.is_half
        grid = Grid(min(ceiling(self.target.size, 2**13), images * vectors), images * vectors)
        return grid.dispatch("network/pool_cascade.cl", device, pack(*fields), **self.constants)

    def define(self, images: Array) -> Array:
        return pool_in_cascade(images, self.radius, self._stages)


PoolCascade.samples = (
    PoolCascade(Strided.among_others((2, 15, 19, 12), 4, 0), Strided.among_others((2, 15, 19, 36), 12, 0), 2),
    PoolCascade(Strided.dense((1, 2, 7, 5)), Strided.among_others((1, 2, 7, 10), 1, 0), 1),
)
PoolCascade.half_samples = in_halves(PoolCascade.samples)
