"""A photograph as the caller gives it, and what was found in it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from ..errors import invalid
from ..tensor import Array
from .calls import as_tensor

if TYPE_CHECKING:
    from PIL import Image

ImageLike: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | ArrayLike"
# A file's bytes, or uint8 [H, W, 3] in RGB.
Photograph = bytes | Array

# What pixels that are decoded here need, whatever a description says of a camera's frames.
RGB_FRAME = {"image_format": "rgb", "color_matrix": "bt601", "color_range": "limited"}


def photograph_of(image: ImageLike) -> Photograph:
    if image is None:
        raise invalid("inputs.image", "The image is None. cv2.imread gives that for a file that it cannot read.")
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser().read_bytes()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if hasattr(image, "getexif"):
        from ..models.images import as_photograph

        return as_photograph(image)  # type: ignore[arg-type]
    return as_tensor(image, "inputs.image")


def own_copy(image: ImageLike) -> Photograph | Path:
    """A generator may refill its one array, or close its Pillow image, as soon as it is asked for the next."""
    if isinstance(image, str | os.PathLike):
        return Path(image)
    photograph = photograph_of(image)
    return photograph if isinstance(photograph, bytes) or hasattr(image, "getexif") else photograph.copy()


def parameters_for(image: ImageLike, params: Mapping[str, Any] | None) -> dict[str, Any]:
    return {**(params or {}), **(RGB_FRAME if hasattr(image, "getexif") else {})}


@dataclass(frozen=True, slots=True)
class Predictions:
    model: str
    task: str
    # The upright image's height and width.
    image: dict[str, int]
    # The best first, each with its label, class and score, and what its task adds: box, mask, keypoints or corners.
    predictions: list[dict[str, Any]]
    device: str
    timing: dict[str, float]
    truncated: tuple[str, ...]
    limited: tuple[str, ...]
    _photograph: Photograph = field(repr=False, compare=False)

    def draw(self) -> "Image.Image":
        """The photograph, with the predictions on it."""
        from ..models.photograph_file import pixels_to_show
        from ..tasks import TASKS

        return TASKS[self.task].draw(pixels_to_show(self._photograph), {"predictions": self.predictions})


def predictions_of(reply: Mapping[str, Any], photograph: Photograph) -> Predictions:
    """Fields that a later server adds are passed over."""
    known = {key: reply[key] for key in ("model", "task", "image", "predictions", "device", "timing")}
    known |= {key: tuple(reply.get(key, ())) for key in ("truncated", "limited")}
    return Predictions(**known, _photograph=photograph)
