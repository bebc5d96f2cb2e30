"""prepare_image: from a camera's or a decoder's bytes to a network's input."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, get_args

import numpy as np
from pydantic import Field, Strict

from ...errors import invalid
from ...fields import one_of
from ...tensor import DTYPE_ALIASES, Array, TensorSpec, random_bits
from ..grid import Grid
from ..primitive import OUTPUT, Arrays, Input, Layout, Parameters, Sample, Specs, Types
from ..variant import ceiling, pack, type_code
from .head import KERNEL_TYPES
from .letterbox import Letterbox, Span, fit, resample
from .operation import DetectionPrimitive, KernelCall
from .values import MAX_SIDE, PositiveReal, Real, Size, listed

ImageFormat = Literal["rgb", "bgr", "nv12"]
_Means = Annotated[tuple[Real, ...], Field(min_length=3, max_length=3)]
_Deviations = Annotated[tuple[PositiveReal, ...], Field(min_length=3, max_length=3)]


class NetworkInput(Parameters):
    input_size: Size = Field((640, 640), description="The network's input: its side, or its height and width.")
    pad_value: Annotated[float, Strict(), Field(ge=0, le=255)] = Field(114.0, description="Before normalising.")
    channel_order: Annotated[Literal["rgb", "bgr"], one_of("order", ("rgb", "bgr"))] = Field(
        "rgb", description="The output's."
    )
    mean: Annotated[_Means, listed(3, Real | _Means)] | None = Field(
        None,
        description="A value is `(pixel - mean) / std`, with pixels from 0 to 255. By default 0, or 128 for `int8`.",
    )
    std: Annotated[_Deviations, listed(3, PositiveReal | _Deviations)] | None = Field(
        None, description="One, or one for each of the output's channels. By default 255, or 1 for integers."
    )


class PrepareImageParameters(NetworkInput):
    letterbox: Letterbox = Field("center", description="How the image is fitted into it.")
    image_format: Annotated[ImageFormat, one_of("format", get_args(ImageFormat))] = "rgb"
    layout: Layout = "nchw"
    dtype: Annotated[Literal["float32", "float16", "int8", "uint8"], one_of("type", KERNEL_TYPES, DTYPE_ALIASES)] = (
        "float32"
    )

    @property
    def means(self) -> tuple[float, ...]:
        return self.mean or (128.0 if self.dtype == "int8" else 0.0,) * 3

    @property
    def deviations(self) -> tuple[float, ...]:
        return self.std or (1.0 if "int" in self.dtype else 255.0,) * 3

    @property
    def swaps(self) -> bool:
        return (self.image_format == "bgr") != (self.channel_order == "bgr")

    def spans(self, height: int, width: int) -> list[Span]:
        """Down, and across."""
        fits = zip(fit((height, width), self.input_size, self.letterbox), (height, width), strict=True)
        return [
            Span(padding, padding + content, float(padding), side / content, -0.5) for (padding, content), side in fits
        ]


def _source(params: PrepareImageParameters, spec: TensorSpec) -> tuple[int, int, int]:
    """Images, height and width."""
    shape = spec.shape
    if params.image_format == "nv12":
        if len(shape) not in (2, 3) or shape[-2] % 3 or shape[-1] % 2:
            message = f"image has shape {list(shape)}, but NV12 is [H * 3 / 2, W], or a batch of that, with even sides."
            raise invalid("inputs.image", message)
        images, height, width = (1, *shape[:-2], shape[-2] // 3 * 2, shape[-1])[-3:]
    else:
        if len(shape) not in (3, 4) or shape[-1] != 3:
            raise invalid("inputs.image", f"image has shape {list(shape)}, but it must be [H, W, 3] or [B, H, W, 3].")
        images, height, width = (1, *shape[:-1])[-3:]
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise invalid("inputs.image", f"The image is {height} by {width}, but each side must be from 1 to {MAX_SIDE}.")
    return images, height, width


def _from_nv12(planes: Array, height: int) -> Array:
    light = 1.164 * np.maximum(planes[:, :height] - 16, 0)
    blue, red = ((planes[:, height:, part::2] - 128).repeat(2, axis=1).repeat(2, axis=2) for part in (0, 1))
    colours = [light + 1.596 * red, light - 0.813 * red - 0.391 * blue, light + 2.018 * blue]
    pixels: Array = np.clip(np.stack(colours, axis=1), 0, 255)
    return pixels


class PrepareImage(DetectionPrimitive[PrepareImageParameters]):
    name = "prepare_image"
    summary = "Letterboxes, resizes and normalises RGB, BGR or NV12 images for a network, in one launch."
    inputs = (
        Input("image", "[H, W, 3], or for NV12 [H * 3 / 2, W]; or a batch of either.", ("uint8",), bare_dtype="uint8"),
    )
    size_field = "params.input_size"
    parameters = PrepareImageParameters
    scalars = frozenset({"letterbox", "pad_value", "mean", "std"})
    kernel_dtypes: ClassVar = {}
    # A device may divide less exactly than NumPy, which shows in the last digit of a half.
    tolerance = 1e-3
    example: ClassVar[dict[str, Any]] = {"inputs": {"image": [[[255, 0, 0], [0, 0, 255]]]}, "params": {"input_size": 4}}

    def check(self, params: PrepareImageParameters, dtypes: Types) -> str:
        return params.dtype

    def infer(self, params: PrepareImageParameters, specs: Specs) -> TensorSpec:
        images, _, _ = _source(params, specs["image"])
        shape = (images, 3, *params.input_size) if params.layout == "nchw" else (images, *params.input_size, 3)
        return TensorSpec(params.dtype, shape)

    def calls(self, params: PrepareImageParameters, specs: Specs) -> list[KernelCall]:
        images, height, width = _source(params, specs["image"])
        output, (down, across) = self.infer(params, specs), params.spans(height, width)
        arguments = pack(
            *across,
            *down,
            images,
            height,
            width,
            *params.input_size,
            params.image_format == "nv12",
            params.swaps,
            params.layout == "nhwc",
            type_code(params.dtype),
            params.pad_value,
            *params.means,
            *params.deviations,
        )
        grid = Grid(ceiling(output.size, 2**16), ceiling(output.size, 3 * 256))
        return [KernelCall("prepare_image", ["image", None], {OUTPUT: output}, grid, arguments)]

    def define(self, params: PrepareImageParameters, inputs: Arrays) -> Array:
        images, height, width = _source(params, TensorSpec.of(inputs["image"]))
        stored = inputs["image"].astype(np.float32)
        if params.image_format == "nv12":
            planes = _from_nv12(stored.reshape(images, height * 3 // 2, width), height)
        else:
            planes = stored.reshape(images, height, width, 3).transpose(0, 3, 1, 2)
        down, across = params.spans(height, width)
        pixels = np.full((images, 3, *params.input_size), params.pad_value, np.float32)
        pixels[..., down.first : down.end, across.first : across.end] = resample(
            planes[:, ::-1] if params.swaps else planes, down, across
        )
        means, deviations = np.array([params.means, params.deviations], np.float32)[..., None, None]
        with np.errstate(over="ignore"):
            values = (pixels - means) / deviations
            if "int" in params.dtype:
                values = np.rint(np.clip(values, np.iinfo(params.dtype).min, np.iinfo(params.dtype).max))
            output: Array = values.astype(params.dtype)
        return output if params.layout == "nchw" else output.transpose(0, 2, 3, 1)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        params: dict[str, Any]
        for shape, params in (
            ((2, 30, 17, 3), {"input_size": [12, 27], "mean": [1, 2, 3], "std": [50, 60, 70]}),
            ((5, 90, 3), {"input_size": [7, 261], "image_format": "bgr", "dtype": "float16", "layout": "nhwc"}),
            ((2, 18, 20), {"input_size": [15, 19], "image_format": "nv12", "dtype": "uint8", "letterbox": "top_left"}),
            ((9, 9, 3), {"input_size": [13, 11], "dtype": "int8", "layout": "nhwc", "letterbox": "stretch"}),
        ):
            yield Sample(params, {"image": random_bits(TensorSpec("uint8", shape), random)})
