"""The layers that only passes make, each of which does the work of several."""

import numpy as np

from ..kernels.network.deformable_attention import attend_deformably
from ..kernels.network.functions import Function
from ..kernels.network.pool_cascade import pool_in_cascade
from ..kernels.network.rearrangement import rearrange
from ..kernels.network.rotation import rotate
from ..tensor import Array, TensorSpec
from .layers import CHANNELS_FIRST, CHANNELS_LAST, spliced
from .values import Layer


class Rotating(Layer):
    """A rotary embedding. Its inputs are the cosines, the signed sines, and one or two sources of one shape.

    Its result has a first axis for the sources.
    """

    writes_whole = True
    span: int

    def infer(self, cosines: TensorSpec, sines: TensorSpec, *sources: TensorSpec) -> TensorSpec:
        return TensorSpec(sources[0].dtype, (len(sources), *sources[0].shape))

    def define(self, cosines: Array, sines: Array, *sources: Array) -> Array:
        return rotate(np.stack(sources), cosines, sines, self.span)


class Rearranging(Layer):
    """Its inputs are a matrix, and a constant table of its rows, in which -1 gives zeros."""

    def infer(self, source: TensorSpec, table: TensorSpec) -> TensorSpec:
        return TensorSpec(source.dtype, (*table.shape, source.shape[1]))

    def define(self, source: Array, table: Array) -> Array:
        return rearrange(source, table)


class Gating(Layer):
    """Squeeze-and-excitation. Its inputs are the images, and then the weights, scales and biases of two layers."""

    activations: tuple[Function, Function]

    def infer(self, images: TensorSpec, *constants: TensorSpec) -> TensorSpec:
        return images

    @staticmethod
    def scaled(*constants: Array) -> list[Array]:
        """The weights and the biases of each layer."""
        layers = constants[:3], constants[3:]
        return [each for weights, scales, biases in layers for each in (weights[:, :, 0, 0] * scales[:, None], biases)]

    def define(self, images: Array, *constants: Array) -> Array:
        gates, layers = images.mean((2, 3), np.float64), self.scaled(*constants)
        for activation, weights, biases in zip(self.activations, layers[::2], layers[1::2], strict=True):
            gates = activation.apply(gates @ weights.T + biases)
        return np.asarray(images * gates[:, :, None, None], images.dtype)


class AttendingDeformably(Layer):
    """Its inputs and its result are those of `attend_deformably`."""

    def infer(self, weights: TensorSpec, images: TensorSpec, *others: TensorSpec) -> TensorSpec:
        return TensorSpec(weights.dtype, (*weights.shape[:3], images.shape[4]))

    def define(self, *arrays: Array) -> Array:
        return attend_deformably(*arrays)


class PoolingInCascade(Layer):
    """Maximum pools that keep the sides, each of the one before, joined along the channels."""

    radius: int
    stages: int

    def infer(self, images: TensorSpec) -> TensorSpec:
        return TensorSpec(images.dtype, spliced(images.shape, 1, images.shape[1] * self.stages))

    def define(self, images: Array) -> Array:
        return pool_in_cascade(images.transpose(CHANNELS_LAST), self.radius, self.stages).transpose(CHANNELS_FIRST)
