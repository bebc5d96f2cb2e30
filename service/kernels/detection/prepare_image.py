"""prepare_image: from a camera's or a decoder's bytes to a network's input."""

from collections.abc import Iterator
from math import floor
from typing import Annotated, Any, ClassVar, Literal, get_args

import numpy as np
from pydantic import Field, Strict

from ...errors import invalid
from ...fields import Whole, one_of
from ...tensor import DTYPE_ALIASES, NUMBER_TYPES, Array, Shape, TensorSpec, random_bits
from ..launch import Grid, ceiling, pack, padded, type_code
from ..primitive import OUTPUT, Arrays, Input, Layout, Sample, Specs, Types, rows_of
from ..variant import WorstCase
from .frames import FrameParameters
from .head import KERNEL_TYPES
from .image_resizing import Filtered, Resize, placed, weight_unit
from .letterbox import LetterboxName, Placement, crop, fit
from .operation import DetectionPrimitive, KernelCall
from .values import (
    PositiveReal,
    Real,
    Size,
    count_boxes,
    index_input,
    listed,
    require_bearable,
    require_bound,
    require_inside,
    require_rows,
)

# In the order of letterbox.cl.
Fitting = Literal[LetterboxName, "line", "crop", "stretch_crop"]
_MAX_CHANNELS = 4
_ForEachChannel = Field(min_length=1, max_length=_MAX_CHANNELS)
_Level = Annotated[float, Strict(), Field(ge=0, le=255)]
_Levels = Annotated[tuple[_Level, ...], _ForEachChannel]
_Means = Annotated[tuple[Real, ...], _ForEachChannel]
_Deviations = Annotated[tuple[PositiveReal, ...], _ForEachChannel]
_DType = Annotated[Literal["float32", "float16", "int8", "uint8"], one_of("type", KERNEL_TYPES, DTYPE_ALIASES)]


class NetworkInput(FrameParameters):
    input_size: Size = Field((640, 640), description="The network's input: its side, or its height and width.")
    pad_value: Annotated[_Levels, listed(1, _Level | _Levels)] = Field(
        (114.0,), description="Before normalising. One, or one for each of the output's channels."
    )
    channel_order: Annotated[Literal["rgb", "bgr"], one_of("order", ("rgb", "bgr"))] = Field(
        "rgb", description="The order of the output's channels."
    )
    mean: Annotated[_Means, listed(1, Real | _Means)] | None = Field(
        None,
        description="A value is `(pixel - mean) / std`, with pixels from 0 to 255. By default 0, or 128 for `int8`.",
    )
    std: Annotated[_Deviations, listed(1, PositiveReal | _Deviations)] | None = Field(
        None, description="One, or one for each of the output's channels. By default 255, or 1 for integers."
    )
    letterbox: Annotated[Fitting, one_of("letterbox", get_args(Fitting))] = Field(
        "center", description="How the image is fitted into the input. The two crops fill it, and cut off the rest."
    )
    crop_fraction: Annotated[float, Strict(), Field(ge=0.1, le=1)] = Field(
        1.0, description="With a crop: the share of the shorter side that is kept."
    )
    resize: Annotated[Resize, one_of("method", get_args(Resize))] = Field(
        "linear",
        description="`opencv` is `linear` rounded to whole pixel values. Pillow's and torchvision's are antialiased.",
    )

    def require_in_levels(self, is_float: bool) -> None:
        """People copy a mean and a deviation that are meant for pixels from 0 to 1."""
        means, deviations = self.mean or (0,), self.std or (1,)
        advice = "pixels are from 0 to 255; multiply mean and std by 255"
        if 0 < min(means) <= max(means) < 1 and (max(deviations) < 1 or len(set(means)) >= 3):
            levels = [round(255 * mean, 3) for mean in means]
            raise invalid("params.mean", f"mean is {list(means)}, but {advice}, as in {levels}.")
        if is_float and max(deviations) < 1 and len(set(deviations)) >= 3:
            raise invalid("params.std", f"std is {list(deviations)}, but {advice}.")


class PrepareImageParameters(NetworkInput):
    layout: Layout = "nchw"
    dtype: _DType = "float32"
    channels: Annotated[Literal[1, 3, 4], Whole] = Field(3, description="Grey, colour, or colour and alpha.")

    def normalised(self, pixels: Array) -> Array:
        """In NumPy, from [N, C, H, W] levels to the output's values, type and layout."""
        _, means, deviations = np.array(self.levels, np.float32)[..., None, None]
        values = (pixels - means) / deviations
        if "int" in self.dtype:
            values = np.rint(np.clip(values, np.iinfo(self.dtype).min, np.iinfo(self.dtype).max))
        output: Array = values.astype(self.dtype)
        return output if self.layout == "nchw" else output.transpose(0, 2, 3, 1)

    def _for_each_channel(self, name: str, values: tuple[float, ...]) -> tuple[float, ...]:
        if len(set(values)) > 1 and len(values) != self.channels:
            advice = "Give one for all, or one for each."
            raise invalid(f"params.{name}", f"{name} has {len(values)} values, for {self.channels} channels. {advice}")
        return values if len(values) == self.channels else values[:1] * self.channels

    @property
    def levels(self) -> list[tuple[float, ...]]:
        """The padding, the mean and the deviation of each channel."""
        return [
            self._for_each_channel("pad_value", self.pad_value),
            self._for_each_channel("mean", self.mean or (128.0 if self.dtype == "int8" else 0.0,)),
            self._for_each_channel("std", self.std or (1.0 if "int" in self.dtype else 255.0,)),
        ]

    @property
    def least(self) -> tuple[int, ...]:
        """What a crop's image is resized to cover."""
        return tuple(floor(side / self.crop_fraction + 1e-9) for side in self.input_size)

    def placement(self, image: Shape) -> Placement:
        if self.letterbox.endswith("crop"):
            fits = crop(image if self.letterbox == "crop" else self.least, self.input_size, self.least)
        else:
            fits = fit(image, self.input_size, self.letterbox)
        return Placement((0, 0), image, fits, self.input_size)

    def planes(self, frames: Array) -> Array:
        """In NumPy: float32 [B, C, H, W], with the output's channels."""
        pixels = self.colours(frames)
        if self.channels == 1:
            red, green, blue = np.split(pixels, 3, axis=3)
            pixels = np.floor((19595 * red + 38470 * green + 7471 * blue + 32768) / 65536)
        elif self.channel_order == "bgr":
            pixels = pixels[..., ::-1]
        if self.channels == 4:
            pixels = np.concatenate([pixels, self.alpha(frames)], axis=3)
        return pixels.transpose(0, 3, 1, 2)


class PrepareImage(DetectionPrimitive[PrepareImageParameters]):
    name = "prepare_image"
    summary = "Letterboxes, resizes and normalises images, or crops of them, for a network, in one launch."
    inputs: tuple[Input, ...] = (
        Input("image", "[H, W, 3], or as `image_format` says; or a batch.", ("uint8",), bare_dtype="uint8"),
        Input("boxes", "[K, 4]: x1, y1, x2, y2. Each is cut out and prepared as an image.", NUMBER_TYPES, False),
        index_input("batch_indices", "[K]: each box's image."),
    )
    row_ports = ("boxes", "batch_indices")
    size_field = "params.input_size"
    scalars = frozenset({"letterbox", "crop_fraction", "pad_value", "mean", "std"})
    example: ClassVar[dict[str, Any]] = {"inputs": {"image": [[[255, 0, 0], [0, 0, 255]]]}, "params": {"input_size": 4}}

    def tolerance_for(self, params: PrepareImageParameters) -> float:
        """A device may divide less exactly than NumPy. That shows in the last digit of a half, and in whole levels."""
        return 1e-3 if params.resize == "linear" else 2.1 / min(params.levels[2])

    def check(self, params: PrepareImageParameters, dtypes: Types) -> str | Types:
        params.require_consistent()
        if "batch_indices" in dtypes and "boxes" not in dtypes:
            raise invalid("inputs.boxes", "inputs.boxes is required with batch_indices.")
        _ = params.levels
        params.require_in_levels("float" in params.dtype)
        return params.dtype

    def infer(self, params: PrepareImageParameters, specs: Specs) -> TensorSpec | Specs:
        return prepared_spec(params, specs)

    def check_values(self, params: PrepareImageParameters, specs: Specs, inputs: Arrays) -> None:
        if "batch_indices" in inputs:
            require_inside(inputs, "batch_indices", 0, params.sizes(specs["image"].shape)[0])
        if "boxes" in inputs and not (finite := np.isfinite(inputs["boxes"])).all():
            raise invalid("inputs.boxes", f"Box {finite.argmin() // 4} has a coordinate that is not finite.")

    def worst_case(self, params: PrepareImageParameters, specs: Specs) -> WorstCase:
        output = prepared_spec(params, specs)
        return WorstCase(6 * output.size + 14 * _resampled_pixels(params, specs, output.shape[0]))

    def calls(self, params: PrepareImageParameters, specs: Specs) -> list[KernelCall]:
        placement = params.placement(params.sizes(specs["image"].shape)[1:])
        return [self.call(params, specs, prepared_spec(params, specs), placement)]

    def call(self, params: PrepareImageParameters, specs: Specs, output: TensorSpec, whole: Placement) -> KernelCall:
        corner, window, fits, shown = whole
        is_filtered = params.resize in get_args(Filtered)
        # The size of a box's crop is known only on the device, so its weights stay as they are.
        units = [
            0.0 if "boxes" in specs else weight_unit(side, own.content, params.resize)
            for side, own in zip(window, fits, strict=True)
        ]
        arguments = pack(
            *params.frame_fields(specs["image"].shape),
            output.shape[0],
            params.channels,
            *params.input_size,
            *params.least,
            *(each for pair in (corner, window, *zip(*fits, strict=True), shown) for each in pair[::-1]),
            *units[::-1],
            get_args(Fitting).index(params.letterbox),
            get_args(Filtered).index(params.resize) if is_filtered else params.resize == "opencv",
            params.image_format.startswith("bgr") != (params.channel_order == "bgr" and params.channels > 1),
            params.layout == "nhwc",
            type_code(params.dtype),
            *(each for levels in params.levels for each in padded(levels, _MAX_CHANNELS, 1.0)),
        )
        reads = ["image", "boxes", "batch_indices", rows_of("boxes"), "placements", None]
        pixels = output.size // params.channels
        if is_filtered:
            kernel, grid = "resample_image", Grid(ceiling(pixels, 2**11), ceiling(pixels, 64), 64)
        else:
            kernel, grid = "prepare_image", Grid(ceiling(output.size, 2**16), ceiling(pixels, 256))
        return KernelCall(kernel, reads, {OUTPUT: output}, grid, arguments)

    def define(self, params: PrepareImageParameters, inputs: Arrays) -> Array | Arrays:
        planes = params.planes(inputs["image"])
        sources = _crops(planes, inputs) if "boxes" in inputs else list(planes)
        return self.prepared(
            params, [(each, params.placement(each.shape[1:])) if each.size else None for each in sources]
        )

    def prepared(self, params: PrepareImageParameters, sources: list[tuple[Array, Placement] | None]) -> Array:
        """In NumPy, from each output's planes and their placement. None gives padding."""
        frame = params.input_size
        padding = np.array(params.levels[0], np.float32)[:, None, None]
        pixels = np.full((len(sources), params.channels, *frame), padding, np.float32)
        for number, source in enumerate(sources):
            if source:
                pixels[number] = placed(*source, frame, params.resize, padding)
        return params.normalised(pixels)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        stretched = {"letterbox": "stretch_crop", "crop_fraction": 0.7}
        with_alpha = {"channels": 4, "pad_value": [1, 2, 3, 4], "mean": [9, 8, 7, 6]}
        params: dict[str, Any]
        for shape, params in (
            ((2, 30, 17, 3), {"input_size": [12, 27], "mean": [1, 2, 3], "std": [50, 60, 70]}),
            ((5, 90, 3), {"input_size": [7, 261], "image_format": "bgr", "dtype": "float16", "layout": "nhwc"}),
            ((2, 18, 20), {"input_size": [15, 19], "image_format": "nv12", "dtype": "uint8", "letterbox": "top_left"}),
            ((9, 9, 3), {"input_size": [13, 11], "dtype": "int8", "layout": "nhwc", "letterbox": "stretch"}),
            ((2, 9, 10), {"input_size": 7, "image_format": "i420", "color_matrix": "bt709", "letterbox": "crop"}),
            ((7, 9, 4), {"input_size": [9, 14], "image_format": "bgra", "resize": "opencv"}),
            (
                (41, 30, 3),
                {"input_size": [11, 9], "resize": "pillow_bicubic", "letterbox": "crop", "crop_fraction": 0.8},
            ),
            (
                (5, 8, 2),
                {"input_size": [19, 14], "resize": "pillow_bilinear", "image_format": "yuyv", "color_range": "full"},
            ),
            ((4, 90), {"input_size": 3, "resize": "pillow_bicubic", "image_format": "grey"} | stretched),
            ((2, 9, 7, 4), {"input_size": [11, 13], "image_format": "rgba", "layout": "nhwc"} | with_alpha),
            ((9, 7, 3), {"input_size": [6, 10], "channels": 4, "channel_order": "bgr", "resize": "opencv"}),
            ((2, 9, 7, 3), {"input_size": [11, 13], "image_format": "bgr", "channels": 1, "layout": "nhwc"}),
            ((20, 13, 4), {"input_size": [7, 9], "image_format": "bgra", "resize": "cubic"} | with_alpha),
            ((8, 23, 3), {"input_size": [12, 11], "resize": "cubic_uint8", "channels": 1} | stretched),
            ((40, 9, 3), {"input_size": [9, 12], "resize": "pillow_bicubic", "letterbox": "stretch"}),
            ((12, 40, 3), {"input_size": [15, 12], "resize": "torchvision_bicubic", "letterbox": "stretch"}),
            ((20, 60, 3), {"input_size": [14, 21], "resize": "nearest", "letterbox": "stretch"}),
            ((31, 6, 3), {"input_size": [9, 13], "resize": "pillow_lanczos", "letterbox": "stretch"}),
            ((7, 25, 3), {"input_size": [12, 10], "resize": "torchvision_lanczos", "letterbox": "stretch"}),
        ):
            yield Sample(params, {"image": random_bits(TensorSpec("uint8", shape), random)})
        crops = {
            "image": random_bits(TensorSpec("uint8", (2, 20, 30, 3)), random),
            "boxes": np.array([[2.5, 3.4, 17, 19], [-9, 8, 50, 11], [9, 9, 3, 12]], np.float32),
            "batch_indices": np.array([1, 0, 1]),
        }
        yield from (Sample({"input_size": [6, 9], "resize": each}, crops) for each in ("linear", "pillow_bilinear"))
        yield Sample({"input_size": [6, 9], "letterbox": "line", "resize": "opencv"}, crops)


def _resampled_pixels(params: PrepareImageParameters, specs: Specs, outputs: int) -> int:
    """Antialiasing reads every pixel, where the other methods read only four for each that they write."""
    _, height, width = params.sizes(specs["image"].shape)
    rows, columns = params.input_size
    return outputs * max(height, rows) * max(width, columns) if params.resize in get_args(Filtered) else 0


def prepared_spec(params: PrepareImageParameters, specs: Specs) -> TensorSpec:
    count = params.sizes(specs["image"].shape)[0]
    if "boxes" in specs:
        if "batch_indices" not in specs and count != 1:
            raise invalid("inputs.batch_indices", f"There are {count} images, so boxes needs batch_indices.")
        require_bound(specs, "batch_indices", count, "image", "images")
        require_rows(specs, count := count_boxes(specs), "batch_indices")
    pixels = _resampled_pixels(params, specs, count)
    require_bearable(pixels, 2**32, "With antialiasing, the number of outputs times an image's pixels", "inputs.boxes")
    sides, channels = params.input_size, params.channels
    return TensorSpec(params.dtype, (count, channels, *sides) if params.layout == "nchw" else (count, *sides, channels))


def _crops(planes: Array, inputs: Arrays) -> list[Array]:
    """As Pillow cuts them, at the nearest edges of pixels, but never past the image."""
    boxes = inputs["boxes"].astype(np.float32).reshape(-1, 2, 2)
    edges = np.rint(np.minimum(np.fmax(boxes, 0), planes.shape[:1:-1])).astype(int).reshape(-1, 4).tolist()
    return [
        planes[image, :, top:bottom, left:right] if 0 <= image < len(planes) else planes[:0]
        for image, (left, top, right, bottom) in zip(inputs.get("batch_indices", [0] * len(edges)), edges, strict=True)
    ]
