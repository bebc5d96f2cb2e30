"""reorg_yolo: trades height and width for channels, in each of the orders that models were trained with."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from ..errors import invalid
from ..fields import Positive, one_of
from ..tensor import Array, Shape, TensorSpec, random_bits
from .copy.variants import COPY_VARIANTS
from .copy.view import View
from .primitive import Arrays, Input, Layout, Parameters, Primitive, Sample, Specs, Views, Workload, wrong_shape

_ORDERS = {
    "darknet": (0, 3, 5, 1, 2, 4),
    "space_to_depth": (0, 3, 5, 1, 2, 4),
    "pixel_unshuffle": (0, 1, 3, 5, 2, 4),
    "focus": (0, 5, 3, 1, 2, 4),
}
_TO_NCHW = (0, 3, 1, 2)
_TO_NHWC = (0, 2, 3, 1)

Mode = Annotated[Literal["darknet", "space_to_depth", "pixel_unshuffle", "focus"], one_of("mode", tuple(_ORDERS))]


class ReorgYoloParameters(Parameters):
    stride: Positive = Field(2, description="The side of the blocks that move into channels.")
    mode: Mode = Field("darknet", description="The order of the output. `darknet` is not space-to-depth.")
    layout: Layout = Field("nchw", description="The layout of the input and the output.")


def _permuted(shape: Shape, order: Shape) -> Shape:
    return tuple(shape[position] for position in order)


def _shapes(params: ReorgYoloParameters, shape: Shape) -> tuple[Shape, Shape]:
    """The six axes that the mode sees in the input, and the output's shape; both for `nchw`."""
    batch, channels, height, width = shape if params.layout == "nchw" else _permuted(shape, _TO_NCHW)
    stride = params.stride
    if height % stride or width % stride:
        message = f"The height and width, {height} and {width}, must be multiples of the stride, {stride}."
        raise invalid("params.stride", message)
    if params.mode != "darknet":
        blocks = (batch, channels, height // stride, stride, width // stride, stride)
    elif channels % stride**2 == 0:
        # Darknet reads the input as if it had the output's depth divided, not multiplied; weights depend on that.
        blocks = (batch, channels // stride**2, height, stride, width, stride)
    else:
        raise invalid(
            "params.mode",
            f"Mode darknet needs channels in multiples of the stride squared, {stride**2}, and data has {channels}; "
            "space_to_depth, pixel_unshuffle and focus take any number.",
        )
    return blocks, (batch, channels * stride**2, height // stride, width // stride)


class ReorgYolo(Primitive[ReorgYoloParameters]):
    name = "reorg_yolo"
    summary = "Moves blocks of pixels into channels: YOLOv2's reorg, space-to-depth, pixel unshuffle or YOLOv5's Focus."
    inputs = (Input("data", "A batch of images, of rank 4 and any type.", shape=(-1, -1, -1, -1)),)
    row_ports = ("data",)
    variants = COPY_VARIANTS
    example: ClassVar[dict[str, Any]] = {
        "inputs": {"data": {"dtype": "float32", "shape": [1, 4, 2, 2], "data": list(range(16))}},
        "params": {"stride": 2, "mode": "darknet"},
    }

    def infer(self, params: ReorgYoloParameters, specs: Specs) -> TensorSpec:
        dtype, shape = specs["data"]
        if len(shape) != 4:
            raise wrong_shape("data", shape, f"it must have rank 4, as {params.layout}")
        _, output = _shapes(params, shape)
        return TensorSpec(dtype, output if params.layout == "nchw" else _permuted(output, _TO_NHWC))

    def lower(self, params: ReorgYoloParameters, specs: Specs) -> Views:
        data = specs["data"]
        blocks, output = _shapes(params, data.shape)
        transposes: list[tuple[Shape, Shape]] = [(blocks, _ORDERS[params.mode])]
        if params.layout == "nhwc":
            transposes = [(data.shape, _TO_NCHW), *transposes, (output, _TO_NHWC)]
        return Views("data", tuple(View.transposing(shape, order) for shape, order in transposes))

    def define(self, params: ReorgYoloParameters, inputs: Arrays) -> Array:
        data = inputs["data"]
        blocks, output = _shapes(params, data.shape)
        if params.layout == "nhwc":
            data = data.transpose(_TO_NCHW)
        result = data.reshape(blocks).transpose(_ORDERS[params.mode]).reshape(output)
        return result if params.layout == "nchw" else result.transpose(_TO_NHWC)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        for dtype, shape, params in (
            ("float32", (2, 8, 26, 26), {"mode": "darknet"}),
            ("uint8", (1, 3, 20, 72), {"mode": "focus"}),
            ("float16", (2, 9, 6, 37), {"mode": "pixel_unshuffle", "stride": 3, "layout": "nhwc"}),
            ("float32", (1, 10, 6, 36), {"mode": "darknet", "layout": "nhwc"}),
        ):
            yield Sample(params, {"data": random_bits(TensorSpec(dtype, shape), random)})

    def workloads(self, batch: int) -> Iterator[Workload]:
        for shape, params in (
            ((32, 64, 26, 26), {"mode": "darknet"}),
            ((1, 3, 640, 640), {"mode": "focus"}),
            ((32, 26, 26, 64), {"mode": "pixel_unshuffle", "layout": "nhwc"}),
            ((1, 640, 640, 3), {"mode": "focus", "layout": "nhwc"}),
        ):
            for dtype, images in (("float32", 4), ("uint8", 16), ("float16", 8)):
                yield Workload(params, {"data": TensorSpec(dtype, (images * batch * shape[0], *shape[1:]))})
