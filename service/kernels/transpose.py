"""transpose: permutes a tensor's axes."""

from collections.abc import Collection, Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from ..errors import invalid
from ..fields import Integer
from ..tensor import MAX_RANK, Array, TensorSpec, random_bits
from .copy.variants import COPY_VARIANTS
from .copy.view import View
from .primitive import Arrays, Input, Parameters, Primitive, Sample, Specs, Types, Views, Workload


class TransposeParameters(Parameters):
    axes: Annotated[tuple[Integer, ...], Field(max_length=MAX_RANK)] | None = Field(
        None, description="For each axis of the output, the input's axis. By default, all of them reversed."
    )

    def order(self, rank: int) -> list[int]:
        if self.axes is None:
            return list(reversed(range(rank)))
        order = [axis + rank if axis < 0 else axis for axis in self.axes]
        if sorted(order) != list(range(rank)):
            raise invalid("params.axes", f"axes is {list(self.axes)}, but it must name each of {rank} axes once.")
        return order


class Transpose(Primitive[TransposeParameters]):
    name = "transpose"
    summary = "Permutes a tensor's axes."
    inputs = (Input("data", "A tensor of any type."),)
    variants = COPY_VARIANTS
    example: ClassVar[dict[str, Any]] = {"inputs": {"data": [[1, 2, 3], [4, 5, 6]]}, "params": {"axes": [1, 0]}}

    def check(self, params: TransposeParameters, dtypes: Types) -> str | None:
        params.order(len(params.axes or ()))
        return dtypes["data"]

    def infer(self, params: TransposeParameters, specs: Specs) -> TensorSpec:
        dtype, shape = specs["data"]
        return TensorSpec(dtype, tuple(shape[axis] for axis in params.order(len(shape))))

    def lower(self, params: TransposeParameters, specs: Specs) -> Views:
        shape = specs["data"].shape
        return Views("data", (View.transposing(shape, params.order(len(shape))),))

    def row_inputs(self, params: TransposeParameters, specs: Specs) -> Collection[str]:
        return specs if params.order(len(specs["data"].shape))[:1] == [0] else ()

    def define(self, params: TransposeParameters, inputs: Arrays) -> Array:
        return inputs["data"].transpose(params.axes)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        for dtype, shape, axes in (("float32", (2, 84, 100), [0, 2, 1]), ("uint8", (2, 20, 36, 3), [0, 3, 1, 2])):
            yield Sample({"axes": axes}, {"data": random_bits(TensorSpec(dtype, shape), random)})

    def workloads(self, batch: int) -> Iterator[Workload]:
        for shape, axes in (
            ((1, 84, 8400), [0, 2, 1]),
            ((1, 256, 56, 56), [0, 2, 3, 1]),
            ((1, 640, 640, 3), [0, 3, 1, 2]),
        ):
            for dtype, images in (("float32", 4), ("uint8", 16), ("float16", 8)):
                yield Workload({"axes": axes}, {"data": TensorSpec(dtype, (images * batch, *shape[1:]))})
