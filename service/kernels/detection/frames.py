"""The forms in which cameras and decoders give their pixels."""

from typing import Annotated, Literal, get_args

import numpy as np
from pydantic import Field

from ...errors import invalid
from ...fields import one_of
from ...tensor import Array, Shape
from ..primitive import Parameters, wrong_shape
from .values import MAX_SIDE

# In the order of preparation.cl.
ImageFormat = Literal["rgb", "bgr", "rgba", "bgra", "grey", "nv12", "i420", "yuyv"]
Matrix = Literal["bt601", "bt709"]
Range = Literal["limited", "full"]

_CHANNELS = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "grey": 1, "yuyv": 2}
_YUV = ("nv12", "i420", "yuyv")
_OTHER_NAMES = {"gray": "grey", "yuv420p": "i420", "yuy2": "yuyv"}
# The fields of `Frames` from `black` on.
_GAINS = {
    ("bt601", "limited"): (16.0, 1.164, 1.596, 0.813, 0.391, 2.018),
    ("bt601", "full"): (0.0, 1.0, 1.402, 0.714136, 0.344136, 1.772),
    ("bt709", "limited"): (16.0, 1.164384, 1.792741, 0.532909, 0.213249, 2.112402),
    ("bt709", "full"): (0.0, 1.0, 1.5748, 0.468124, 0.187324, 1.8556),
}


class FrameParameters(Parameters):
    image_format: Annotated[ImageFormat, one_of("format", get_args(ImageFormat), _OTHER_NAMES)] = "rgb"
    color_matrix: Annotated[Matrix, one_of("matrix", get_args(Matrix))] = Field(
        "bt601", description="For YUV frames. HD cameras and video use `bt709`."
    )
    color_range: Annotated[Range, one_of("range", get_args(Range))] = Field(
        "limited", description="For YUV frames. Black is 16 in `limited`, and 0 in `full`."
    )

    def require_consistent(self) -> None:
        if self.image_format not in _YUV and (self.color_matrix, self.color_range) != ("bt601", "limited"):
            message = f"color_matrix and color_range are for YUV, but image_format is {self.image_format}."
            raise invalid("params.image_format", message)

    def sizes(self, shape: Shape) -> tuple[int, int, int]:
        """Images, height and width."""
        kind, channels = self.image_format, _CHANNELS.get(self.image_format)
        has_channels = channels and (kind != "grey" or (len(shape) > 2 and shape[-1] == 1))
        planes = shape[:-1] if has_channels else shape
        fits = len(planes) in (2, 3) and (not has_channels or shape[-1] == channels)
        if not fits or (kind in _YUV and planes[-1] % 2) or (not channels and planes[-2] % 3):
            wanted = f"[H, W, {channels}]" if has_channels else "[H, W]" if channels else "[H * 3 / 2, W]"
            rule = f"{kind} it must be {wanted}, or a batch of that{', with even sides' * (kind in _YUV)}"
            raise wrong_shape("image", shape, f"in the image_format {rule}")
        images, height, width = (1, *planes)[-3:]
        height = height if channels else height // 3 * 2
        if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
            message = f"The image is {height} by {width}, but each side must be from 1 to {MAX_SIDE}."
            raise invalid("inputs.image", message)
        return images, height, width

    def frame_fields(self, shape: Shape) -> tuple[float, ...]:
        """The fields of `Frames` in preparation.cl."""
        images, height, width = self.sizes(shape)
        size = int(height * width * _CHANNELS.get(self.image_format, 1.5))
        code = get_args(ImageFormat).index(self.image_format)
        return images, height, width, size, code, *_GAINS[self.color_matrix, self.color_range]

    def alpha(self, frames: Array) -> Array:
        """In NumPy: float32 [B, H, W, 1]. A format that has none is opaque."""
        shape = (*self.sizes(frames.shape), 1)
        levels = frames[..., 3:].reshape(shape) if self.image_format in ("rgba", "bgra") else np.full(shape, 255)
        return levels.astype(np.float32)

    def colours(self, frames: Array) -> Array:
        """In NumPy: float32 [B, H, W, 3], in RGB."""
        (images, height, width), kind = self.sizes(frames.shape), self.image_format
        if kind not in _YUV:
            pixels = frames.reshape(images, height, width, _CHANNELS[kind]).astype(np.float32)
            return pixels[..., [0, 0, 0] if kind == "grey" else [2, 1, 0] if kind[0] == "b" else [0, 1, 2]]
        if kind == "yuyv":
            pairs = frames.reshape(images, height, width // 2, 4).astype(np.float32)
            levels, chroma = pairs[..., ::2].reshape(images, height, width), pairs[..., 1::2]
        else:
            levels, rest = np.split(frames.reshape(images, height * 3 // 2, width).astype(np.float32), [height], axis=1)
            sides = height // 2, width // 2
            interleaved = rest if kind == "nv12" else np.moveaxis(rest.reshape(images, 2, *sides), 1, 3)
            chroma = interleaved.reshape(images, *sides, 2).repeat(2, axis=1)
        blue, red = np.moveaxis(chroma.repeat(2, axis=2) - 128, 3, 0)
        black, gain, red_red, red_green, blue_green, blue_blue = _GAINS[self.color_matrix, self.color_range]
        light = gain * np.maximum(levels - black, 0)
        planes = [light + red_red * red, light - red_green * red - blue_green * blue, light + blue_blue * blue]
        return np.stack(planes, axis=3).clip(0, 255)
