"""The layers that only passes make, each of which does the work of several."""

import numpy as np

from ..kernels.network.rotation import rotate
from ..tensor import Array, TensorSpec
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
