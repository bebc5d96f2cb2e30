"""The layers that networks are reduced to. Axes are in ONNX's order, wherever the elements lie in memory."""

from functools import lru_cache
from math import prod
from typing import TypeVar

import numpy as np

from ..kernels.conversion import convert
from ..kernels.launch import ceiling
from ..kernels.network.attention import Guard, attend
from ..kernels.network.convolution import convolve
from ..kernels.network.elementwise import apply_chain
from ..kernels.network.functions import Function
from ..kernels.network.grid_sample import Sampler
from ..kernels.network.pool import PoolMode, pool
from ..kernels.network.reduction import NORMALISATIONS, Mode, reduce
from ..kernels.network.resize import resize_along
from ..kernels.network.strided import Strided
from ..kernels.network.window import NO_EPILOGUE, Epilogue, Window
from ..tensor import DTYPES, Array, Shape, TensorSpec
from .values import Layer

CHANNELS_LAST = (0, 2, 3, 1)
CHANNELS_FIRST = (0, 3, 1, 2)

_Entry = TypeVar("_Entry")


def spliced(entries: tuple[_Entry, ...], axis: int, *others: _Entry) -> tuple[_Entry, ...]:
    """With these in place of the entry for one axis."""
    return (*entries[:axis], *others, *entries[axis + 1 :])


def require(condition: object, rule: str) -> None:
    if not condition:
        raise ValueError(rule)


def one_type(specs: tuple[TensorSpec, ...]) -> str:
    if len(dtypes := {spec.dtype: None for spec in specs}) > 1:
        raise ValueError(f"its inputs must have one type, and they have {' and '.join(dtypes)}")
    return specs[0].dtype


# NumPy takes microseconds, and a network repeats a few shapes.
broadcast_shapes = lru_cache(256)(np.broadcast_shapes)


class MovingLayer(Layer):
    kernel_dtypes = DTYPES


class ViewLayer(MovingLayer):
    """It only says where its input's elements are, so it needs no launch."""

    def view(self, layout: Strided) -> Strided | None:
        raise NotImplementedError

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        """It makes nothing, unless it is a reshape that must copy. Whatever reads it still takes time."""
        return result.nbytes if isinstance(self, Reshaping) else result.size


class Transposing(ViewLayer):
    order: Shape

    def infer(self, source: TensorSpec) -> TensorSpec:
        dtype, shape = source
        require(sorted(self.order) == [*range(len(shape))], f"{list(self.order)} is no order of {len(shape)} axes")
        return TensorSpec(dtype, tuple(shape[axis] for axis in self.order))

    def define(self, source: Array) -> Array:
        return source.transpose(self.order)

    def view(self, layout: Strided) -> Strided:
        return layout.transposed(self.order)


class Reshaping(ViewLayer):
    shape: Shape

    def infer(self, source: TensorSpec) -> TensorSpec:
        if min(self.shape, default=0) < 0 or prod(self.shape) != source.size:
            raise ValueError(f"{source} cannot have the shape {list(self.shape)}")
        return TensorSpec(source.dtype, self.shape)

    def define(self, source: Array) -> Array:
        return source.reshape(self.shape)

    def view(self, layout: Strided) -> Strided | None:
        return layout.reshaped(self.shape)


class Slicing(ViewLayer):
    ranges: tuple[range, ...]

    def infer(self, source: TensorSpec) -> TensorSpec:
        for taken, length in zip(self.ranges, source.shape, strict=True):
            if taken and not (0 <= taken[0] < length and 0 <= taken[-1] < length):
                raise ValueError(f"it reaches outside {source}")
        return TensorSpec(source.dtype, tuple(map(len, self.ranges)))

    def define(self, source: Array) -> Array:
        return source[
            tuple(slice(each.start, each.stop if each.stop >= 0 else None, each.step) for each in self.ranges)
        ]

    def view(self, layout: Strided) -> Strided:
        return layout.sliced(self.ranges)


class Broadcasting(ViewLayer):
    shape: Shape

    def infer(self, source: TensorSpec) -> TensorSpec:
        require(broadcast_shapes(source.shape, self.shape) == self.shape, f"{source} does not broadcast")
        return TensorSpec(source.dtype, self.shape)

    def define(self, source: Array) -> Array:
        return np.broadcast_to(source, self.shape)

    def view(self, layout: Strided) -> Strided:
        return layout.broadcast(self.shape)


class Padded(ViewLayer):
    """Its input as it is. It stands where a value's lengths change, since those belong to the value."""

    def infer(self, source: TensorSpec) -> TensorSpec:
        return source

    def define(self, source: Array) -> Array:
        return source

    def view(self, layout: Strided) -> Strided:
        return layout


class Joining(MovingLayer):
    axis: int

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        axis, first = self.axis, specs[0].shape
        if len({(len(shape), shape[:axis], shape[axis + 1 :]) for _, shape in specs}) > 1:
            raise ValueError(f"only axis {axis} may differ among {', '.join(map(str, specs[:8]))}")
        return TensorSpec(one_type(specs), (*first[:axis], sum(each.shape[axis] for each in specs), *first[axis + 1 :]))

    def define(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)


class Padding(MovingLayer):
    before: Shape
    after: Shape
    filler: float

    def infer(self, source: TensorSpec) -> TensorSpec:
        return TensorSpec(source.dtype, tuple(map(sum, zip(source.shape, self.before, self.after, strict=True))))

    def define(self, source: Array) -> Array:
        return np.pad(source, list(zip(self.before, self.after, strict=True)), constant_values=self.filler)


class Casting(MovingLayer):
    writes_whole = True
    dtype: str
    # The type holds every value exactly, so casting back gives the input.
    is_exact: bool = False

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return 8 * result.size

    def infer(self, source: TensorSpec) -> TensorSpec:
        return TensorSpec(self.dtype, source.shape)

    def define(self, source: Array) -> Array:
        return convert(np.asarray(source, order="C"), self.dtype)


class Chain(Layer):
    """Its inputs are the first value, and then an operand for each function that has a tensor."""

    functions: tuple[Function, ...]

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        if specs.count(specs[0]) == len(specs):
            return specs[0]
        return TensorSpec(one_type(specs), broadcast_shapes(*[spec.shape for spec in specs]))

    def define(self, source: Array, *operands: Array) -> Array:
        return apply_chain(self.functions, source, operands)


class Convolving(Layer):
    """Its inputs are the source, the constant weights, a scale and a bias for each channel, and perhaps a residual.

    With no window, it is a product with constant weights along the last axis, of a source of any rank.
    """

    window: Window | None
    groups: int = 1
    epilogue: Epilogue = NO_EPILOGUE

    @property
    def channel_axis(self) -> int:
        return -1 if self.window is None else 1

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        source, weights, _, biases = specs[:4]
        channels, depth = weights.shape[:2]
        fits = self.groups > 0 and depth * self.groups == source.shape[self.channel_axis]
        if not fits or channels % self.groups or biases.shape != (channels,):
            raise ValueError(f"weights of {weights} and biases of {biases} do not fit {source}")
        if self.window is None:
            return TensorSpec(one_type(specs), (*source.shape[:-1], channels))
        if min(sides := self.window.sides(source.shape[2:])) <= 0:
            raise ValueError(f"its window is larger than {source} with its padding")
        return TensorSpec(one_type(specs), (source.shape[0], channels, *sides))

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        taps = self.window.taps if self.window else 1
        return taps * (result.nbytes * (1 + specs[1].shape[1] // 16) + 2**16)

    def define(self, source: Array, weights: Array, scales: Array, biases: Array, *residual: Array) -> Array:
        if self.window is None:
            sums = source @ weights[:, :, 0, 0].T * scales + biases
        else:
            sums = convolve(source.transpose(CHANNELS_LAST), weights, self.window, self.groups) * scales + biases
            sums = sums.transpose(CHANNELS_FIRST)
        return self.epilogue.apply(sums, *residual)


class Pooling(Layer):
    window: Window
    sides: Shape
    mode: PoolMode

    def infer(self, source: TensorSpec) -> TensorSpec:
        require(min(self.sides) > 0, f"its window is larger than {source} with its padding")
        return TensorSpec(source.dtype, (*source.shape[:2], *self.sides))

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return self.window.taps * (result.nbytes + 2**13)

    def define(self, source: Array) -> Array:
        pooled = pool(source.transpose(CHANNELS_LAST), self.window, self.sides, self.mode)
        return pooled.transpose(CHANNELS_FIRST).astype(source.dtype)


class Resizing(Layer):
    """Its inputs are the images, and a constant table of neighbours: for `height` rows, and then for the columns."""

    height: int

    def infer(self, images: TensorSpec, table: TensorSpec) -> TensorSpec:
        return TensorSpec(images.dtype, (*images.shape[:2], self.height, table.shape[0] - self.height))

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return 4 * result.nbytes * ceiling(specs[0].shape[2], self.height)

    def define(self, images: Array, table: Array) -> Array:
        return resize_along(resize_along(images, table[self.height :], 3), table[: self.height], 2)


class Sampling(Layer):
    """Its inputs are the images and a grid."""

    sampler: Sampler

    def infer(self, images: TensorSpec, grid: TensorSpec) -> TensorSpec:
        require(len(images.shape) == len(grid.shape) == 4, f"it needs two spatial axes, and has {images}")
        fits = grid.shape[::3] == (images.shape[0], 2) and min(images.shape[2:]) > 0
        require(fits, f"a grid of {grid} does not fit {images}")
        return TensorSpec(one_type((images, grid)), (*images.shape[:2], *grid.shape[1:3]))

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return 4 * self.sampler.taps**2 * result.nbytes

    def define(self, images: Array, grid: Array) -> Array:
        return self.sampler.sample(images.transpose(CHANNELS_LAST), grid).transpose(CHANNELS_FIRST)


class Reducing(Layer):
    """It keeps its axis. For each place along that, a layer normalisation also has a scale and a bias, and an
    expectation a worth."""

    mode: Mode
    axis: int
    number: float = 0.0

    def infer(self, source: TensorSpec, *factors: TensorSpec) -> TensorSpec:
        return source if self.mode in NORMALISATIONS else TensorSpec(source.dtype, spliced(source.shape, self.axis, 1))

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        return 8 * specs[0].size

    def define(self, source: Array, *factors: Array) -> Array:
        along = (each.reshape(-1, *[1] * (source.ndim - 1 - self.axis)) for each in factors)
        return reduce(source, self.mode, (self.axis,), self.number, *along)


class Multiplying(Layer):
    """Of matrices, in batches that broadcast."""

    def infer(self, left: TensorSpec, right: TensorSpec) -> TensorSpec:
        require(left.shape[-1] == right.shape[-2], f"{left} cannot be multiplied by {right}")
        batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
        return TensorSpec(one_type((left, right)), (*batch, left.shape[-2], right.shape[-1]))

    def folding_cost(self, result: TensorSpec, *specs: TensorSpec) -> int:
        """Only floats have a fast product in NumPy."""
        return result.nbytes * (1 + specs[0].shape[-1] // (16 if result.dtype == "float32" else 1))

    def define(self, left: Array, right: Array) -> Array:
        return np.asarray(left @ right)


class Attending(Layer):
    """softmax(scale * queries @ keys + bias) @ values, where the keys are in columns and the bias may be absent."""

    scale: float
    guard: Guard = "none"

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        return Multiplying().infer(Multiplying().infer(*specs[:2]), specs[2])

    def define(self, *arrays: Array) -> Array:
        return attend(self.scale, self.guard, *arrays)
