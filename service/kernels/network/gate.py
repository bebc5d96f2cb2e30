"""Squeeze-and-excitation in two launches: channels are scaled by what two small layers make of their means."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import Self

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, Shape, TensorSpec
from ..launch import Grid, ceiling, pack
from ..variant import WorstCase
from .functions import CODES, IDENTITY, Function
from .operation import SingleKernel, in_halves
from .strided import Strided

# As in gate_arguments.cl.
MAX_HIDDEN, _WIDTH, _LANES = 1024, 32, 8
# Every piece of an image adds up the shares of all of them.
_MAX_PIECES = 128


def run_for(device: DeviceTraits, shape: Shape) -> int:
    """The pixels in a piece: enough to be worth its share of the weights, yet too few for a sum to lose digits."""
    images, pixels, across = *shape[:2], ceiling(shape[2], _WIDTH)
    wanted = max(ceiling(4 * device.compute_units, images * across), ceiling(pixels, 2048))
    return ceiling(pixels, max(min(wanted, _MAX_PIECES // across, pixels // 64), 1))


@dataclass(frozen=True)
class _Stage(SingleKernel):
    """Its first inputs are the source, as [images, pixels, channels], and the packed weights of both layers.

    A piece is 32 channels of `run` pixels of one image.
    """

    hidden: int
    run: int

    @property
    def _shapes(self) -> list[Shape]:
        """Of the weights and the biases of each layer, as they are packed."""
        blocks, hidden = ceiling(self.source.shape[2], _WIDTH), _LANES * ceiling(self.hidden, _LANES)
        return [(blocks * _WIDTH, hidden), (hidden,), (blocks, hidden, _WIDTH), (blocks * _WIDTH,)]

    @property
    def shares(self) -> Strided:
        """Of the first layer's sums, for each piece."""
        (images, pixels, _), (across, hidden, _) = self.source.shape, self._shapes[2]
        return Strided.dense((images, across * ceiling(pixels, self.run), hidden))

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
        """With their padding."""
        parts = np.split(packed, list(accumulate(map(prod, self._shapes[:3]))))
        return [each.reshape(shape) for each, shape in zip(parts, self._shapes, strict=True)]

    @property
    def traffic(self) -> int:
        return super().traffic + self.packed_spec.nbytes // 2

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(_WIDTH * self.shares.size + 20 * self.run * self.shares.leading().size)

    def joins_sequences(self, device: DeviceTraits) -> bool:
        return True

    def _dispatch(self, device: DeviceTraits, target: Strided, *activations: Function) -> Dispatch:
        (images, pieces, hidden), tensors = self.shares.shape, (self.source, target)
        fields: list[float] = [*self.source.shape, hidden, self.run, self._shapes[2][0], pieces]
        fields.append(self.source.shape[2] % 4 == 0 and all(each.is_aligned(4) for each in tensors))
        fields += accumulate(map(prod, self._shapes[:3]))
        for each in tensors:
            fields += each.start, *each.steps[:2], each.is_half
        for function in activations:
            fields += CODES[function.name], float(function.alpha), float(function.beta)
        work = self.source.size + _WIDTH * self.shares.size
        grid = Grid(min(ceiling(work, 2**15), images * pieces), images * pieces)
        return grid.dispatch(f"network/{self.name}.cl", device, pack(*fields), **self.constants)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        (_, pixels, channels), hidden = self.source.shape, self.hidden
        shapes = (hidden, channels), (hidden,), (channels, hidden), (channels,)
        gains = (pixels / channels) ** 0.5, 1, hidden**-0.5, 1
        layers = (gain * random.standard_normal(shape) for shape, gain in zip(shapes, gains, strict=True))
        source, _, *others = super().random_inputs(random)
        return [source, self.packed(*layers), *others]


class Squeeze(_Stage):
    """Its target is the shares."""

    name = "squeeze"

    @classmethod
    def of(cls, source: Strided, hidden: int, run: int) -> "Squeeze":
        return cls(source, cls(source, source, hidden, run).shares, hidden, run)

    @property
    def reads(self) -> Sequence[Strided]:
        return self.source, Strided.dense(self.packed_spec.shape)

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        return self.source, None

    def with_types(self, reads: Sequence[str], target: str) -> Self:
        """`Excite` takes no halves for the shares."""
        return super().with_types(reads, "float32")

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        return self._dispatch(device, self.source, IDENTITY, IDENTITY)

    def define(self, images: Array, packed: Array) -> Array:
        weights, (count, pixels, channels) = self._unpacked(packed)[0], images.shape
        wide = np.pad(images, ((0, 0), (0, -pixels % self.run), (0, -channels % _WIDTH)))
        means = wide.reshape(count, -1, self.run, len(weights) // _WIDTH, _WIDTH).sum(2, np.float64) / pixels
        shares = np.einsum("nrbc,bch->nrbh", means, weights.reshape(-1, _WIDTH, weights.shape[1]))
        return np.asarray(shares.reshape(self.target.shape), np.float32)


@dataclass(frozen=True)
class Excite(_Stage):
    """Its last input is the shares."""

    name = "excite"
    activations: tuple[Function, Function]

    @property
    def reads(self) -> Sequence[Strided]:
        return self.source, Strided.dense(self.packed_spec.shape), self.shares

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        return self.source, None, None

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        return self._dispatch(device, self.target, *self.activations)

    def define(self, images: Array, packed: Array, shares: Array) -> Array:
        _, biases, weights, last = self._unpacked(packed)
        hidden = self.activations[0].apply(shares.sum(1, np.float64) + biases)
        gates = self.activations[1].apply(np.einsum("nh,bhc->nbc", hidden, weights).reshape(len(images), -1) + last)
        return np.asarray(images * gates[:, None, : images.shape[2]], np.float32)


Excite.samples = (
    Excite(
        Strided.among_others((2, 150, 20), 4, 0),
        Strided.dense((2, 150, 20)),
        10,
        64,
        (Function("silu"), Function("sigmoid")),
    ),
    Excite(
        Strided.dense((1, 3, 45)),
        Strided.among_others((1, 3, 45), 1, 1),
        270,
        3,
        (Function("relu"), Function("hard_sigmoid", 0.2, 0.5)),
    ),
)
Excite.half_samples = in_halves(Excite.samples)
Squeeze.samples = tuple(Squeeze.of(each.source, each.hidden, each.run) for each in Excite.samples)
Squeeze.half_samples = in_halves(Squeeze.samples)[:2]
