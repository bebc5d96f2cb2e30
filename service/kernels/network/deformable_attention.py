"""Deformable attention in one launch, whose samples never reach memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, Shape
from ..launch import Grid, ceiling, divisor, pack, padded
from ..variant import CACHE_MISS_NANOSECONDS, WorstCase
from .grid_sample import Sampler
from .operation import SingleKernel, in_halves
from .strided import Strided, row_fields

# As in deformable_attention.cl.
MAX_LEVELS = 4
SAMPLER = Sampler(2, "zeros", False)


def attend_deformably(weights: Array, *levels: Array) -> Array:
    """The weights are [batch, heads, queries, points], and the result has channels in the place of those points.

    Each level is its images, [batch, heads, height, width, channels], and then its grid, with x and y for its points.
    """
    flat = [each.reshape(-1, *each.shape[2:]) for each in levels]
    samples = np.concatenate(list(map(SAMPLER.sample, flat[::2], flat[1::2])), 2)
    return np.asarray((samples.reshape(*weights.shape, -1) * weights[..., None]).sum(3))


@dataclass(frozen=True)
class DeformableAttention(SingleKernel):
    """Its source is the weights. The images and the target run along their channels."""

    name = "deformable_attention"
    levels: tuple[Strided, ...]

    @property
    def reads(self) -> Sequence[Strided | None]:
        return self.source, *padded(self.levels, 2 * MAX_LEVELS, None)

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        """A half could not say where in a pixel a point lies."""
        return [each if place % 2 else None for place, each in enumerate(self.reads)]

    def with_types(self, reads: Sequence[str], target: str) -> Self:
        levels = (each if place % 2 else each.of_type(reads[1 + place]) for place, each in enumerate(self.levels))
        return replace(self, target=self.target.of_type(target), levels=tuple(levels))

    @property
    def traffic(self) -> int:
        return super().traffic + 4 * self.source.shape[3] * self.target.nbytes

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(4 * CACHE_MISS_NANOSECONDS * self.source.size * ceiling(self.target.shape[3], 32))

    def joins_sequences(self, device: DeviceTraits) -> bool:
        return True

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        target, pairs = self.target, list(zip(self.levels[::2], self.levels[1::2], strict=True))
        tensors = [target, self.source]
        for images, grid in pairs:
            # As each query sees them.
            tensors += (
                images._replace(shape=(*target.shape[:3], 1), steps=(*images.steps[:2], 0, images.steps[3])),
                grid,
            )
        rows, (written, weights, *accesses) = row_fields(tensors, 3)
        channels = target.shape[3]
        is_in_quads = channels % 4 == 0 and all(each.is_aligned(4) for each in (target, *self.levels[::2]))
        fields = [
            *rows,
            *divisor(quads := ceiling(channels, 4)),
            channels,
            is_in_quads,
            target.is_half,
            *weights,
            *written,
        ]
        levels = [
            [grid.shape[3], *images.shape[2:4], images.steps[2], grid.steps[4], images.is_half, *sampled, *located]
            for (images, grid), sampled, located in zip(pairs, accesses[::2], accesses[1::2], strict=True)
        ]
        fields += (field for level in padded(levels, MAX_LEVELS, [0] * len(levels[0])) for field in level)
        groups = Grid(ceiling(self.traffic, 2**18), ceiling(target.leading().size * quads, 128), 128)
        return groups.dispatch("network/deformable_attention.cl", device, pack(*fields), **self.constants)

    def define(self, *arrays: Array) -> Array:
        return attend_deformably(*arrays)


def _sample(channels: int, margin: int, *levels: Shape) -> DeformableAttention:
    """Each level is its height, its width and its points."""
    tensors = []
    for height, width, points in levels:
        images = Strided.among_others((2, height, width, 3, channels), margin, 0).transposed((0, 3, 1, 2, 4))
        tensors += [images, Strided.dense((2, 3, 5, points, 2), (0, 2, 1, 3, 4))]
    weights = Strided.dense((2, 3, 5, sum(each[2] for each in levels)))
    return DeformableAttention(weights, Strided.dense((2, 3, 5, channels), (0, 2, 1, 3)), tuple(tensors))


DeformableAttention.samples = (_sample(40, 4, (5, 4, 3), (2, 3, 2), (2, 2, 1), (1, 1, 2)), _sample(7, 1, (3, 4, 4)))
DeformableAttention.half_samples = in_halves(DeformableAttention.samples)
