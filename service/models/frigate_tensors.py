"""The tensor that Frigate sends, and the settings of Frigate's that would make it the one a model takes."""

import numpy as np

from ..tensor import Array, Shape, TensorSpec
from .image_input import ImageInput

# Frigate's own default.
USUAL_SIDE = 320


class MismatchError(Exception):
    """Frigate's configuration does not suit the model. The cause is one of a few words, for the metrics."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def _mend(settings: str) -> str:
    return f"In Frigate's configuration, set {settings} under `model`."


def spec_for(image: ImageInput, sides: Shape) -> TensorSpec:
    return TensorSpec("uint8" if image.port.bare_dtype == "uint8" else "float32", image.shape(sides))


def sides_of(image: ImageInput, spec: TensorSpec, white: int | None) -> Shape:
    """Its height and width, if the model takes it. `white` is the model's brightest level, where that is known."""
    sides = spec.shape[2:] if image.channels_first else spec.shape[1:3]
    wanted, sent = spec_for(image, sides), f"Frigate sent {spec}, but the model takes"
    if len(spec.shape) != 4 or spec.shape != wanted.shape:
        layout = "nchw" if image.channels_first else "nhwc"
        raise MismatchError("layout", f"{sent} the layout {layout}. {_mend(f'`input_tensor: {layout}`')}")
    if any(own not in (-1, given) for own, given in zip(image.sides, sides, strict=True)) or not spec.size:
        height, width = (own if own > 0 else given or USUAL_SIDE for own, given in zip(image.sides, sides, strict=True))
        settings = f"`width: {width}` and `height: {height}`"
        raise MismatchError("size", f"{sent} images {width} wide and {height} high. {_mend(settings)}")
    if spec.dtype != wanted.dtype:
        kinds = ["int"] if wanted.dtype == "uint8" else ["float"] * (white != 255) + ["float_denorm"] * (white != 1)
        settings = " or ".join(f"`input_dtype: {kind}`" for kind in kinds)
        raise MismatchError("type", f"{sent} {wanted.dtype}. {_mend(settings)}")
    return sides


def require_levels(tensor: Array, white: int | None) -> None:
    """A frame that is nearly black has only the levels 0 and 1, and shows nothing either way."""
    if tensor.dtype == np.uint8 or white is None:
        return
    brightest = tensor.max()
    if white == 1 and not brightest <= 1.001:
        sent, taken, kind, other = "above 1", "0 to 1", "float", 1
    elif white == 255 and brightest <= 1 and (tensor % 1).any():
        sent, taken, kind, other = "from 0 to 1", "0 to 255", "float_denorm", 255
    else:
        return
    raise MismatchError(
        "range",
        f"Frigate sent levels {sent}, but the model takes {taken}. {_mend(f'`input_dtype: {kind}`')} "
        f"If Frigate is right, put `params: {{std: {other}}}` in the model's description.",
    )
