"""Winograd's F(4x4, 3x3), which takes a quarter of a direct convolution's multiplications. It is for CPUs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, TensorSpec
from ..launch import ceiling, kernel
from ..variant import RowsVariant, Stage, Stages, Tuning
from .convolution import Convolution, PackedConvolution
from .convolution_constants import fixed_constants
from .functions import Function
from .strided import Strided
from .window import Epilogue, Window

# As in winograd_points.cl. These points lose a third as much to rounding as 0, 1, -1, 2 and -2 do.
_POINTS = np.array([0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)])
_BLOCK, _PANEL, PLACES = 16, 32, 36
_SPREADS = np.array([np.prod(np.delete(point - _POINTS, place)) for place, point in enumerate(_POINTS)])
_TRANSFORM = np.vstack([_POINTS[:, None] ** range(3) / _SPREADS[:, None], [0, 0, 1]])
# From a window's 9 weights to its 36.
BOTH_WAYS = np.kron(_TRANSFORM, _TRANSFORM).astype(np.float32)
# With fewer, reading four times the weights takes longer than the multiplications that are saved.
_MIN_TILES = 16
# Of a chunk's transformed source, which stays in the second-level cache while the weights pass.
_CHUNK_BYTES = 2**18


def tiles_of(target: Strided) -> int:
    return target.shape[0] * ceiling(target.shape[1], 4) * ceiling(target.shape[2], 4)


def suits_winograd(direct: Convolution) -> bool:
    """Whether the kernels can take it, and at least half of what they would compute lies on its images."""
    takes = direct.window[:3] == ((3, 3), (1, 1), (1, 1)) and direct.groups == 1
    return (
        takes
        and direct.depth % _BLOCK == direct.channels % _BLOCK == 0
        and tiles_of(direct.target) <= direct.pixels / 8
    )


def winograd_pays(direct: Convolution, device: DeviceTraits) -> bool:
    """Whatever the batch's length, so that all batches share one form of the weights."""
    takes = device.kind == "cpu" and suits_winograd(direct)
    return takes and _MIN_TILES * direct.target.shape[0] <= tiles_of(direct.target)


class Winograd(PackedConvolution):
    name = "winograd"
    gain = 1

    @property
    def arithmetic(self) -> int:
        return 2 * tiles_of(self.target) * PLACES * self.source.shape[3] * self.target.shape[3]

    @property
    def packed_spec(self) -> TensorSpec:
        return TensorSpec("float32", (self.target.shape[3] * (PLACES * self.source.shape[3] + 1),))

    def small_cases(self) -> Iterator["Winograd"]:
        source = Strided.dense((1, 11, 14, self.depth))
        target = Strided.dense((1, *self.window.sides((11, 14)), self.channels))
        yield replace(self, source=source, target=target, residual=self.residual and target)
        yield from super().small_cases()

    def packed(self, weights: Array, biases: Array) -> Array:
        """As [blocks, places, depth, channels in a block], and then the biases."""
        blocks = weights.reshape(-1, _BLOCK, weights.shape[1], 9).transpose(0, 3, 2, 1)
        return np.concatenate([(BOTH_WAYS @ blocks.reshape(len(blocks), 9, -1)).reshape(-1), biases])

    def unpacked(self, packed: Array) -> tuple[Array, Array]:
        channels = self.target.shape[3]
        blocks = np.linalg.pinv(BOTH_WAYS) @ packed[:-channels].reshape(channels // _BLOCK, PLACES, -1)
        weights = blocks.reshape(len(blocks), 3, 3, -1, _BLOCK).transpose(0, 4, 3, 1, 2).reshape(channels, -1, 3, 3)
        return weights, packed[-channels:]


class General(RowsVariant[Winograd]):
    name = "general"
    summary = "Each core transforms a few tiles, multiplies them and transforms them back, within its cache."
    general = True
    usual_efficiency = 0.5

    def joins_sequences(self, operation: Winograd, device: DeviceTraits, tuning: Tuning) -> bool:
        return True

    def dispatch(self, operation: Winograd, device: DeviceTraits, tuning: Tuning) -> Stages:
        source, target, cores = operation.source, operation.target, device.compute_units
        tiles, depth = tiles_of(target), source.shape[3]
        # Cores share the tiles if there are enough, and otherwise the channels, at the cost of transforming again.
        splits = min(ceiling(cores * 24, tiles), ceiling(target.shape[3], _PANEL), cores)
        shares = min(cores // splits * (1 + (tiles >= 192 * cores)), ceiling(tiles, 8))
        chunk = 24 if 4 * PLACES * 24 * depth <= _CHUNK_BYTES else 16
        room = PLACES * (chunk * (depth + _PANEL) + 2 * _BLOCK)
        arguments = operation.arguments({"chunk": chunk, "splits": splits, "scratch_floats": room})
        constants = fixed_constants(operation, {}) if self.specialised else {}
        dispatch = Dispatch(kernel("network/winograd.cl", 1, **constants), shares * splits, arguments)
        return Stages((Stage(dispatch, (0, 1, 2, 3, 4)),), (TensorSpec("float32", (shares * splits * room,)),))


class Specialised(General):
    name = "specialised"
    summary = "The same, with the layer's channels and activation compiled in."
    general = False
    specialised = True
    usual_efficiency = 0.6


WINOGRAD_VARIANTS = General(), Specialised()
Winograd.samples = (
    Winograd(
        Strided.among_others((2, 13, 14, 32), 1, 0),
        Strided.among_others((2, 13, 14, 48), 0, 3),
        Window((3, 3), before=(1, 1), after=(1, 1)),
        epilogue=Epilogue(Function("silu"), 2),
        residual=Strided.dense((2, 13, 14, 48)),
    ),
    Winograd(Strided.dense((1, 5, 6, 16)), Strided.dense((1, 3, 7, 16)), Window((3, 3), before=(0, 2), after=(0, 1))),
)
