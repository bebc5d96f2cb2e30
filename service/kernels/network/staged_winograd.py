"""Winograd's F(4x4, 3x3) on a GPU: transform the source, take 36 products as one convolution, and transform back.

All that lies between the source and the target is in float32 at any precision, since transforms magnify rounding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, TensorSpec
from ..launch import ceiling, kernel
from ..variant import Operation, Stage, Stages, Tunables, Tuning, Variant
from . import convolution_variants
from .convolution import Convolution, PackedConvolution
from .convolution_constants import alignments
from .functions import Function
from .operation import in_halves
from .strided import Strided
from .tiles import DIVISIONS, ITEMS
from .window import ADDED_AFTER, ADDED_BEFORE, AS_SLOPES, Epilogue, Window
from .winograd import BOTH_WAYS, PLACES, suits_winograd, tiles_of

# Positions among a step's buffers.
_SOURCE, _WEIGHTS, _RESIDUAL, _TARGET, _VALUES, _PRODUCTS = range(6)
# It has no barriers and needs few registers, so it is the likeliest to work.
_PLAINEST = {"tile": DIVISIONS.index(ITEMS[-1])}


def staged_winograd_pays(direct: Convolution, device: DeviceTraits, in_float16: bool) -> bool:
    """Whether it should be quicker than `direct`, in a network of that precision."""
    if device.kind != "gpu" or not suits_winograd(direct) or (in_float16 and device.has_tensor_cores):
        return False
    depth, channels = direct.depth, direct.channels
    # The products that are saved grow with both counts multiplied, and the transforms' traffic with their sum.
    is_wide = depth * channels >= (64 if in_float16 else 24) * (depth + channels)
    # Four times the weights must be read, and two more launches made.
    is_long = tiles_of(direct.target) >= 16 and direct.arithmetic >= 5e6 * device.compute_units
    return is_wide and is_long and 4 * PLACES * depth * channels <= min(device.max_buffer_bytes // 2, 2**26)


def _scratch_bytes(device: DeviceTraits) -> int:
    """The most for each of the two buffers. A larger layer takes its tiles in several turns."""
    return min(
        2**20 * min(max(device.compute_units, 8), 16 if device.shares_host_memory else 128), device.max_buffer_bytes
    )


class StagedWinograd(PackedConvolution):
    name = "staged_winograd"
    gain = 1

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        return self.source, None, self.residual

    def with_types(self, reads: Sequence[str], target: str) -> Self:
        return replace(super().with_types(reads, target), residual=self.residual and self.residual.of_type(reads[2]))

    @property
    def arithmetic(self) -> int:
        return 2 * tiles_of(self.target) * PLACES * self.depth * self.channels

    @property
    def shape_class(self) -> str:
        return f"winograd {self.depth} to {self.channels}, {tiles_of(self.target)} tiles"

    def product(self, tiles: int) -> Convolution:
        """Each of a tile's places is a group."""
        values, products = (Strided.dense((1, 1, tiles, PLACES * each)) for each in (self.depth, self.channels))
        return Convolution(values, products, Window(), PLACES)

    def turn(self, device: DeviceTraits) -> int:
        """The tiles in each turn but the last."""
        tiles, most = tiles_of(self.target), _scratch_bytes(device) // (4 * PLACES * max(self.depth, self.channels))
        return ceiling(tiles, ceiling(tiles, max(most, 1)))

    @cached_property
    def first_bias(self) -> int:
        return self.product(1).packed_spec.size

    @property
    def packed_spec(self) -> TensorSpec:
        return TensorSpec("float32", (self.first_bias + self.channels,))

    def packed(self, weights: Array, biases: Array) -> Array:
        """The product's, and then the biases."""
        places = (BOTH_WAYS @ weights.reshape(-1, 9).T).reshape(-1, self.depth, 1, 1)
        return np.concatenate([self.product(1).packed(places, np.zeros(len(places), np.float32)), biases])

    def unpacked(self, packed: Array) -> tuple[Array, Array]:
        places = self.product(1).unpacked(packed)[0].reshape(PLACES, -1)
        return (np.linalg.pinv(BOTH_WAYS) @ places).T.reshape(self.channels, -1, 3, 3), packed[self.first_bias :]


class General(Variant[StagedWinograd]):
    name = "general"
    summary = "Two transforms, and between them any of the kernels of convolution."
    general = True
    usual_efficiency = 0.4
    multiplier: ClassVar[convolution_variants.General] = convolution_variants.General()

    def refusal(self, operation: StagedWinograd, device: DeviceTraits) -> str | None:
        return None if device.kind == "gpu" else "it needs a GPU"

    def tunables(self, operation: StagedWinograd, device: DeviceTraits) -> Tunables:
        return self.multiplier.tunables(operation.product(operation.turn(device)), device)

    def dispatch(self, operation: StagedWinograd, device: DeviceTraits, tuning: Tuning) -> Stages:
        tiles, turn, group_size = tiles_of(operation.target), operation.turn(device), min(128, device.max_group_size)
        halves = {"HALVES": 1} if operation.has_halves else {}
        finishing = {"aligned_results": alignments(operation, 4)["aligned_results"], "first_bias": operation.first_bias}

        def transform(name: str, items: int, own: dict[str, int]) -> Dispatch:
            spec = kernel(f"network/winograd_{name}.cl", group_size, **halves)
            return Dispatch(spec, ceiling(items, group_size), operation.arguments(own))

        stages = []
        for first in range(0, tiles, turn):
            own = {"first_tile": first, "tiles": (count := min(turn, tiles - first))}
            product = self.multiplier.dispatch(operation.product(count), device, tuning)
            last = transform("target", count * operation.channels, own | finishing)
            stages += [
                Stage(transform("source", count * operation.depth, own), (_SOURCE, _VALUES)),
                Stage(product, (_VALUES, _WEIGHTS, None, _PRODUCTS)),
                Stage(last, (_PRODUCTS, _WEIGHTS, _RESIDUAL, _TARGET)),
            ]
        largest = operation.product(turn)
        return Stages(tuple(stages), (largest.source.buffer, largest.target.buffer))

    def parts(
        self, operation: StagedWinograd, device: DeviceTraits, tuning: Tuning
    ) -> Iterator[tuple[Operation, Variant[Any], Tuning]]:
        """The product's kernel serves other layers too, and its failure must not set the transforms aside."""
        yield operation.product(operation.turn(device)), self.multiplier, tuning
        if self.specialised or tuning["tile"] != _PLAINEST["tile"]:
            yield operation, STAGED_WINOGRAD_VARIANTS[0], {**tuning, **_PLAINEST}


class Specialised(General):
    name = "specialised"
    summary = "The same, with the layer's channels compiled into the product."
    general = False
    specialised = True
    usual_efficiency = 0.5
    multiplier = convolution_variants.Specialised()


STAGED_WINOGRAD_VARIANTS = General(), Specialised()
StagedWinograd.samples = (
    StagedWinograd(
        Strided.among_others((2, 9, 6, 32), 1, 0),
        Strided.among_others((2, 9, 6, 48), 0, 3),
        Window((3, 3), before=(1, 1), after=(1, 1)),
        epilogue=Epilogue(Function("silu"), ADDED_AFTER),
        residual=Strided.dense((2, 9, 6, 48)),
    ),
    StagedWinograd(
        Strided.dense((1, 6, 6, 16)),
        Strided.dense((1, 4, 7, 16)),
        Window((3, 3), before=(0, 2), after=(0, 1)),
        epilogue=Epilogue(Function("relu"), ADDED_BEFORE),
        residual=Strided.dense((1, 4, 7, 16)),
    ),
    StagedWinograd(
        Strided.dense((1, 5, 5, 16)),
        Strided.dense((1, 3, 3, 32)),
        Window((3, 3)),
        epilogue=Epilogue(adds=AS_SLOPES),
        residual=Strided.dense((1, 1, 1, 32)).broadcast((1, 3, 3, 32)),
    ),
)
StagedWinograd.half_samples = in_halves(StagedWinograd.samples)
