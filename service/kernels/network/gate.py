"""Squeeze-and-excitation in two launches: channels are scaled by what two small layers make of their means."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod

import numpy as np

from ...plan import DeviceTraits
from ...tensor import Array, Shape, TensorSpec
from ..launch import Grid, ceiling, pack
from ..variant import Stage, Stages, WorstCase
from .functions import CODES, Function
from .operation import SingleKernel, in_halves
from .strided import Strided

# As in gate_arguments.cl.
MAX_HIDDEN, _WIDTH, _LANES = 1024, 32, 8
# Every piece of an image adds up the shares of all of them.
_MAX_PIECES = 128


def gates_for(means: Array, activations: Sequence[Function], *layers: Array) -> Array:
    """`layers` is the weights, with a row for each result, and the biases: of the first layer and then the second."""
    for activation, weights, biases in zip(activations, layers[::2], layers[1::2], strict=True):
        means = activation.apply(means @ weights.T + biases)
    return means


@dataclass(frozen=True)
class Gate(SingleKernel):
    """Its inputs are the source and the packed weights. The source and the target are [images, pixels, channels]."""

    name = "gate"
    hidden: int
    activations: tuple[Function, Function]

    @property
    def _shapes(self) -> list[Shape]:
        """Of the weights and the biases of each layer, as they are packed."""
        blocks, hidden = ceiling(self.source.shape[2], _WIDTH), _LANES * ceiling(self.hidden, _LANES)
        return [(blocks * _WIDTH, hidden), (hidden,), (blocks, hidden, _WIDTH), (blocks * _WIDTH,)]

    @property
    def packed_spec(self) -> TensorSpec:
        return TensorSpec("float32", (sum(map(prod, self._shapes)),))

    def packed(self, *layers: Array) -> Array:
        (channels, hidden), own = self._shapes[0], self.source.shape[2]
        spare = (0, channels - own), (0, hidden - self.hidden)
        second = np.pad(layers[2], spare).reshape(-1, _WIDTH, hidden).transpose(0, 2, 1)
        parts = np.pad(layers[0].T, spare), np.pad(layers[1], spare[1]), second, np.pad(layers[3], spare[0])
        return np.concatenate([each.ravel() for each in parts], dtype=np.float32)

    def _unpacked(self, packed: Array) -> list[Array]:
        parts = np.split(packed, list(accumulate(map(prod, self._shapes[:3]))))
        first, biases, second, last = (each.reshape(shape) for each, shape in zip(parts, self._shapes, strict=True))
        channels, hidden = self.source.shape[2], self.hidden
        second = second.transpose(0, 2, 1).reshape(first.shape)
        return [first[:channels, :hidden].T, biases[:hidden], second[:channels, :hidden], last[:channels]]

    @property
    def reads(self) -> Sequence[Strided]:
        return self.source, Strided.dense(self.packed_spec.shape)

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        return self.source, None

    @property
    def traffic(self) -> int:
        return super().traffic + self.source.nbytes + self.packed_spec.nbytes

    @property
    def worst_case(self) -> WorstCase:
        images, pixels, _ = self.source.shape
        return self.traffic_and(images * (self.packed_spec.size + 20 * pixels * self._shapes[2][0]))

    def dispatch(self, device: DeviceTraits) -> Stages:
        (images, pixels, channels), (across, hidden, _) = self.source.shape, self._shapes[2]
        # A run must be worth its share of the weights, and yet so short that its sum keeps its digits.
        wanted = max(ceiling(4 * device.compute_units, images * across), ceiling(pixels, 2048))
        run = ceiling(pixels, max(min(wanted, _MAX_PIECES // across, pixels // 64), 1))
        pieces, tensors = across * ceiling(pixels, run), (self.source, self.target)
        fields: list[float] = [images, pixels, channels, hidden, run, across, pieces]
        fields += (
            channels % 4 == 0 and all(each.is_aligned(4) for each in tensors),
            *accumulate(map(prod, self._shapes[:3])),
        )
        for each in tensors:
            fields += each.start, *each.steps[:2], each.is_half
        for function in self.activations:
            fields += CODES[function.name], float(function.alpha), float(function.beta)
        work = self.source.size + images * self.packed_spec.size // 2
        grid, arguments = Grid(min(ceiling(work, 2**15), images * pieces), images * pieces), pack(*fields)
        squeeze = Stage(grid.dispatch("network/squeeze.cl", device, arguments, **self.constants), (0, 1, 3))
        excite = Stage(grid.dispatch("network/excite.cl", device, arguments, **self.constants), (0, 1, 3, 2))
        return Stages((squeeze, excite), (TensorSpec("float32", (images, pieces, hidden)),))

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        (_, pixels, channels), hidden = self.source.shape, self.hidden
        shapes = (hidden, channels), (hidden,), (channels, hidden), (channels,)
        gains = (pixels / channels) ** 0.5, 1, hidden**-0.5, 1
        layers = (gain * random.standard_normal(shape) for shape, gain in zip(shapes, gains, strict=True))
        return [self.source.random(random), self.packed(*layers)]

    def define(self, images: Array, packed: Array) -> Array:
        means = images.mean(1, np.float64, keepdims=True)
        return np.asarray(images * gates_for(means, self.activations, *self._unpacked(packed)), np.float32)


Gate.samples = (
    Gate(
        Strided.among_others((2, 150, 20), 4, 0),
        Strided.dense((2, 150, 20)),
        10,
        (Function("silu"), Function("sigmoid")),
    ),
    Gate(
        Strided.dense((1, 3, 45)),
        Strided.among_others((1, 3, 45), 1, 1),
        270,
        (Function("relu"), Function("hard_sigmoid", 0.2, 0.5)),
    ),
)
Gate.half_samples = in_halves(Gate.samples)
