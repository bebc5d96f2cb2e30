"""The first node of a prediction: one photograph of any size becomes a network's input, with channels last."""

from collections.abc import Iterator
from math import floor
from typing import Annotated, Any, ClassVar, Literal, get_args

import numpy as np
from pydantic import Field, Strict

from ...errors import invalid
from ...fields import one_of
from ...tensor import Array, Shape, TensorSpec, random_bits
from ..grid import Grid
from ..primitive import OUTPUT, Arrays, Input, Sample, Specs, Types
from ..variant import ceiling, pack
from .letterbox import Fit, LetterboxName, fit
from .operation import DetectionPrimitive, KernelCall
from .prepare_image import NetworkInput, PrepareImage, PrepareImageParameters
from .values import MAX_SIDE

Fitting = Literal[LetterboxName, "crop"]
Resize = Literal["linear", "pillow_bilinear", "pillow_bicubic"]

SIZES = "image_sizes"
_LINEAR = PrepareImage()


class PhotographParameters(NetworkInput):
    letterbox: Annotated[Fitting, one_of("letterbox", get_args(Fitting))] = Field(
        "center", description="How the image is fitted into the input. `crop` fills it, and cuts off the rest."
    )
    crop_fraction: Annotated[float, Strict(), Field(ge=0.1, le=1)] = Field(
        1.0, description="With `crop`: the share of the shorter side that is kept."
    )
    resize: Annotated[Resize, one_of("method", get_args(Resize))] = Field(
        "linear", description="`linear` is OpenCV's. Pillow's two are antialiased."
    )

    def fits(self, sides: Shape) -> list[Fit]:
        if self.letterbox != "crop":
            return fit(sides, self.input_size, self.letterbox)
        # torchvision's rules: the resized sides are rounded down, and the crop's corner half to even.
        least = [floor(side / self.crop_fraction) for side in self.input_size]
        tight = 0 if least[0] * sides[1] >= least[1] * sides[0] else 1
        contents = [least[tight] * side // sides[tight] for side in sides]
        return [
            Fit(-round((content - side) / 2), content) for content, side in zip(contents, self.input_size, strict=True)
        ]

    def for_linear(self) -> PrepareImageParameters:
        shared = {name: getattr(self, name) for name in (*NetworkInput.model_fields, "letterbox")}
        return PrepareImageParameters.model_construct(**shared, layout="nhwc")


def _weights(length: int, count: int, placed: Fit, is_cubic: bool) -> Array:
    """For each place along the target, of each place along the source."""
    scale = length / placed.content
    centres = (np.arange(count)[:, None] - placed.padding + 0.5) * scale
    apart = np.abs(np.arange(length) + 0.5 - centres) / max(scale, 1)
    cubic = np.where(
        apart < 1, (1.5 * apart - 2.5) * apart**2 + 1, (((2.5 - 0.5 * apart) * apart - 4) * apart + 2) * (apart < 2)
    )
    weights = cubic if is_cubic else np.maximum(1 - apart, 0)
    shares: Array = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    return shares


class PreparePhotograph(DetectionPrimitive[PhotographParameters]):
    name = "prepare_photograph"
    inputs = (Input("image", "[H, W, 3], in RGB.", ("uint8",), bare_dtype="uint8", shape=(-1, -1, 3)),)
    outputs = (OUTPUT, SIZES)
    size_field = "params.input_size"
    parameters = PhotographParameters
    scalars = frozenset({"letterbox", "crop_fraction", "pad_value", "mean", "std", "channel_order"})
    kernel_dtypes: ClassVar = {}
    # A level that is nearly a tie may round either way, in each of two passes.
    tolerance = 2.1 / 255

    def check(self, params: PhotographParameters, dtypes: Types) -> Types:
        if params.letterbox == "crop" and params.resize == "linear":
            raise invalid("params.resize", "resize is linear, but a crop needs pillow_bilinear or pillow_bicubic.")
        return {OUTPUT: "float32", SIZES: "int64"}

    def infer(self, params: PhotographParameters, specs: Specs) -> Specs:
        shape = specs["image"].shape
        if shape[2:] != (3,) or not 0 < min(shape) <= max(shape) <= MAX_SIDE:
            message = f"image has shape {list(shape)}, but it must be [H, W, 3], with sides from 1 to {MAX_SIDE}."
            raise invalid("inputs.image", message)
        return {SIZES: TensorSpec("int64", (1, 2)), OUTPUT: TensorSpec("float32", (1, *params.input_size, 3))}

    def calls(self, params: PhotographParameters, specs: Specs) -> list[KernelCall]:
        writes, sides = self.infer(params, specs), specs["image"].shape[:2]
        if params.resize == "linear":
            return [call._replace(reads=["image"], writes=writes) for call in _LINEAR.calls(params.for_linear(), specs)]
        fields: list[float] = []
        for side, target, (padding, content) in zip(sides, params.input_size, params.fits(sides), strict=True):
            fields += side, target, padding, content, side / content
        linear = params.for_linear()
        fields += params.resize == "pillow_bicubic", linear.swaps, params.pad_value, *linear.means, *linear.deviations
        pixels = writes[OUTPUT].size // 3
        return [
            KernelCall(
                "resample_image",
                ["image"],
                writes,
                Grid(ceiling(pixels, 2**11), ceiling(pixels, 64), 64),
                pack(*fields),
            )
        ]

    def define(self, params: PhotographParameters, inputs: Arrays) -> Arrays:
        pixels, linear = inputs["image"], params.for_linear()
        sizes = {SIZES: np.array([pixels.shape[:2]])}
        if params.resize == "linear":
            return sizes | {OUTPUT: _LINEAR.define(linear, inputs)}
        fits = params.fits(pixels.shape[:2])
        for axis in (1, 0):
            weights = _weights(
                pixels.shape[axis], params.input_size[axis], fits[axis], params.resize == "pillow_bicubic"
            )
            pixels = np.moveaxis(np.floor(np.tensordot(weights, pixels, (1, axis)) + 0.5).clip(0, 255), 0, axis)
        filled = np.full(pixels.shape, params.pad_value)
        inside = tuple(slice(max(padding, 0), padding + content) for padding, content in fits)
        filled[inside] = pixels[inside]
        values = (filled[..., :: -1 if linear.swaps else 1] - linear.means) / linear.deviations
        return sizes | {OUTPUT: values[None].astype(np.float32)}

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        params: dict[str, Any]
        for shape, params in (
            ((30, 17, 3), {"input_size": [12, 27], "mean": [1, 2, 3]}),
            (
                (41, 30, 3),
                {"input_size": [11, 9], "resize": "pillow_bicubic", "letterbox": "crop", "crop_fraction": 0.8},
            ),
            (
                (5, 9, 3),
                {"input_size": [19, 14], "resize": "pillow_bilinear", "channel_order": "bgr", "mean": [0, 50, 99]},
            ),
            ((4, 90, 3), {"input_size": 3, "resize": "pillow_bicubic", "letterbox": "stretch"}),
        ):
            yield Sample(params, {"image": random_bits(TensorSpec("uint8", shape), random)})
