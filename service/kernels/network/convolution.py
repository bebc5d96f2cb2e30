"""Convolution, and with it every product with constant weights, with what follows it fused."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from ...tensor import Array, Shape, TensorSpec
from ..launch import ceiling
from ..variant import WorstCase
from .functions import ACTIVATIONS, Function
from .operation import NetworkOperation, in_halves
from .strided import Strided
from .window import AS_SLOPES, NO_EPILOGUE, Epilogue, Window, window_arguments

# Channels are padded to whole pairs of blocks, which the widest vectors take at once.
_BLOCK = 16


def convolve(images: Array, weights: Array, window: Window, groups: int) -> Array:
    """`weights` is [channels, source channels in a group, height, width], as ONNX has it."""
    channels, depth = weights.shape[:2]
    sums = np.zeros((len(images), *window.sides(images.shape[1:3]), groups, channels // groups), np.float32)
    grouped = images.reshape(*images.shape[:3], groups, depth)
    for row, column, targets, sources in window.overlaps(images.shape[1:3], sums.shape[1:3]):
        taps = weights[:, :, row, column].reshape(groups, -1, depth)
        sums[targets] += np.einsum("nyxgd,gcd->nyxgc", grouped[sources], taps, optimize=depth > 1)
    return sums.reshape(*sums.shape[:3], channels)


@dataclass(frozen=True)
class PackedConvolution(NetworkOperation):
    """Its inputs are the source, the weights and biases in a form that suits its kernels, and the residual."""

    # The deviation of a check's sums.
    gain: ClassVar[float] = 2
    window: Window
    groups: int = 1
    epilogue: Epilogue = NO_EPILOGUE
    residual: Strided | None = None
    # Never for a depthwise one, whose weights are few.
    half_weights: bool = False

    @property
    def reads(self) -> Sequence[Strided | None]:
        return self.source, Strided.dense(self.packed_spec.shape), self.residual

    @property
    def depth(self) -> int:
        return self.source.shape[3] // self.groups

    @property
    def channels(self) -> int:
        """In each group."""
        return self.target.shape[3] // self.groups

    @property
    def pixels(self) -> int:
        return self.target.size // self.target.shape[3]

    @property
    def terms(self) -> int:
        return self.depth * self.window.taps

    @cached_property
    def traffic(self) -> int:
        return super().traffic + self.packed_spec.nbytes

    @property
    @abstractmethod
    def packed_spec(self) -> TensorSpec: ...

    @abstractmethod
    def packed(self, weights: Array, biases: Array) -> Array: ...

    @abstractmethod
    def unpacked(self, packed: Array) -> tuple[Array, Array]: ...

    def arguments(self, own: Mapping[str, int]) -> bytes:
        return window_arguments(self.source, self.target, self.window, own, self.groups, self.epilogue, self.residual)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        weights = random.standard_normal((self.target.shape[3], self.depth, *self.window.size), np.float32)
        biases = random.standard_normal(len(weights), np.float32)
        packed = self.packed(weights * np.float32(self.gain / self.terms**0.5), biases)
        source = self.source.random(random)
        if self.half_weights:
            # Tensor cores round their factors to halves, and other variants do not.
            source = source.astype(np.float16).astype(source.dtype)
        return [source, packed, self.residual.random(random) if self.residual else None]

    def define(self, source: Array, packed: Array, *residual: Array) -> Array:
        weights, biases = self.unpacked(packed)
        return self.epilogue.apply(convolve(source, weights, self.window, self.groups) + biases, *residual)


class Convolution(PackedConvolution):
    name = "convolution"

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.depth == self.channels == 1

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        return (self.source, None, self.residual) if self.half_weights or self.is_depthwise else ()

    def with_types(self, reads: Sequence[str], target: str) -> Self:
        return replace(super().with_types(reads, target), residual=self.residual and self.residual.of_type(reads[2]))

    @property
    def arithmetic(self) -> int:
        return 2 * self.target.size * self.terms

    @property
    def worst_case(self) -> WorstCase:
        """A group of fewer than 16 channels takes as long as one of 16."""
        if self.is_depthwise:
            return self.reading_pixels(self.window.taps)
        return self.traffic_and(0.02 * self.arithmetic * max(16 / self.channels, 1))

    @property
    def shape_class(self) -> str:
        """How well a tile fits turns on the exact sizes."""
        window = "x".join(map(str, self.window.size)) + " by " + "x".join(map(str, self.window.strides))
        stored = "".join("h" if each else "f" for each in (self.source.is_half, self.half_weights, self.target.is_half))
        return f"convolution {window}, {self.groups}x{self.depth} to {self.channels}, {self.pixels} pixels, {stored}"

    @property
    def _padded(self) -> Shape:
        """Groups and channels, as the weights are packed."""
        groups, channels = (1, self.groups) if self.is_depthwise else (self.groups, self.channels)
        return groups, 2 * _BLOCK * ceiling(channels, 2 * _BLOCK)

    @property
    def packed_spec(self) -> TensorSpec:
        groups, channels = self._padded
        weights = groups * channels * self.terms >> self.half_weights
        return TensorSpec("float32", (weights + groups * channels + self.depth,))

    def _views(self, packed: Array) -> tuple[Array, Array]:
        """The weights as [groups, blocks, channels in a block, depth, height, width], and the biases."""
        groups, channels = self._padded
        block, end = channels if self.is_depthwise else _BLOCK, groups * channels * self.terms >> self.half_weights
        stored = packed[:end].view(np.float16 if self.half_weights else np.float32)
        weights = stored.reshape(groups, -1, *self.window.size, self.depth, block).transpose(0, 1, 5, 4, 2, 3)
        return weights, packed[end : end + groups * channels].reshape(groups, channels)

    def packed(self, weights: Array, biases: Array) -> Array:
        """Every variant reads this one form, so a model's weights are held once."""
        packed = np.zeros(self.packed_spec.shape, np.float32)
        (groups, channels), (own_weights, own_biases) = self._padded, self._views(packed)
        grouped = weights.reshape(groups, -1, *weights.shape[1:])
        if spare := channels - grouped.shape[1]:
            grouped = np.concatenate([grouped, np.zeros((groups, spare, *weights.shape[1:]), np.float32)], axis=1)
        own_weights[...] = grouped.reshape(own_weights.shape)
        own_biases[:, : len(biases) // groups] = biases.reshape(groups, -1)
        return packed

    def unpacked(self, packed: Array) -> tuple[Array, Array]:
        (groups, channels), (weights, biases) = self._padded, self._views(packed)
        used, sizes = self.target.shape[3] // groups, weights.shape[3:]
        weights = weights.reshape(groups, channels, *sizes)[:, :used].reshape(-1, *sizes)
        return weights.astype(np.float32), biases[:, :used].reshape(-1)

    def small_cases(self) -> Iterator["Convolution"]:
        yield self._on_small_images()
        yield from Convolution.half_samples if self.half_weights or self.has_halves else Convolution.samples

    def _on_small_images(self) -> "Convolution":
        """With the same alignments, and tiles of pixels both inside the images and across their edges."""
        sides = [
            min(self.window.reach(axis), 64) + self.window.strides[axis] * more for axis, more in enumerate((3, 17))
        ]
        shape = (2, *self.window.sides(tuple(sides)), self.target.shape[3])

        def like(own: Strided, shape: Shape) -> Strided:
            if not own.runs_along(3):
                return Strided.dense(shape, (0, 3, 1, 2), own.dtype)
            gap = -shape[3] % 8 + (8 if own.is_aligned(8) else 4 if own.is_aligned(4) else 5)
            return Strided.among_others(shape, 0, 0 if own.steps[2] == shape[3] else gap).of_type(own.dtype)

        source, target = like(self.source, (2, *sides, self.source.shape[3])), like(self.target, shape)
        return replace(self, source=source, target=target, residual=self.residual and like(self.residual, shape))


def _sample(source: Shape, channels: int, window: Window, groups: int, margin: int, epilogue: Epilogue) -> Convolution:
    target = Strided.among_others((source[0], *window.sides(source[1:3]), channels), margin, margin)
    residual = Strided.dense(target.shape) if epilogue.adds else None
    return Convolution(Strided.among_others(source, margin, 0), target, window, groups, epilogue, residual)


_PADDED = Window((3, 3), before=(1, 1), after=(1, 1))
_UNEVEN = Window((2, 3), (2, 1), (1, 2), (0, 3), (1, 1))

Convolution.samples = (
    _sample((1, 5, 15, 8), 40, _PADDED, 1, 0, Epilogue(Function("silu"), 2)),
    _sample((2, 6, 4, 6), 10, _UNEVEN, 2, 1, Epilogue(Function("relu"), 1)),
    _sample((1, 2, 3, 136), 20, Window(), 1, 4, NO_EPILOGUE),
    _sample((1, 4, 9, 43), 43, _PADDED, 43, 0, Epilogue(Function("relu"), 1)),
    _sample((2, 6, 4, 8), 8, _UNEVEN, 8, 1, Epilogue(Function("hard_swish"), 2)),
    _sample((1, 4, 5, 12), 12, _PADDED, 12, 4, Epilogue(Function("silu"), 1)),
    replace(
        _sample((2, 5, 6, 3), 16, _PADDED, 1, 0, Epilogue(adds=AS_SLOPES)),
        source=Strided.dense((2, 5, 6, 3), (0, 3, 1, 2)),
    ),
    *(
        _sample((1, 1, 3, channels), channels, Window(), groups, 0, Epilogue(Function(name, 0.2, 0.6)))
        for name in ACTIVATIONS
        for channels, groups in ((4, 1), (4, 4), (3, 3))
    ),
)
_WITH_HALF_WEIGHTS = tuple(
    replace(each, half_weights=not each.is_depthwise)
    for each in (*Convolution.samples[:6], _sample((2, 9, 8, 48), 136, _PADDED, 1, 8, Epilogue(Function("relu"), 1)))
)
# So deep, and with so few pixels, that work-groups share its terms.
_DEEP = replace(_sample((1, 2, 3, 8192), 24, Window(), 1, 8, Epilogue(Function("gelu"), 1)), half_weights=True)
Convolution.half_samples = (*_WITH_HALF_WEIGHTS, *in_halves(_WITH_HALF_WEIGHTS), *in_halves([_DEEP])[:1])
