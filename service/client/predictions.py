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


def photograph_of(image: "ImageLike | None") -> Photograph:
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


def parameters_for(image: "ImageLike | None", params: Mapping[str, Any] | None) -> dict[str, Any]:
    return {**(params or {}), **(RGB_FRAME if hasattr(image, "getexif") else {})}


# Those that a task may give, in the order of a reply.
TASK_FIELDS = ("predictions", "embedding", "text", "score", "picture", "range")


@dataclass(frozen=True, slots=True)
class Predictions:
    """What its task does not give is None, or an empty list of predictions."""

    model: str
    task: str
    # The upright image's height and width. None for a text.
    image: dict[str, int]
    # The best first, each with its label, class and score, and what its task adds: box, mask, keypoints or corners.
    predictions: list[dict[str, Any]]
    device: str
    timing: dict[str, float]
    truncated: tuple[str, ...]
    limited: tuple[str, ...]
    _photograph: Photograph | None = field(repr=False, compare=False)
    _given: tuple[str, ...] = field(repr=False, compare=False)
    embedding: list[float] | None = None
    text: str | None = None
    score: float | None = None
    picture: Array | None = field(default=None, repr=False, compare=False)
    # The depths that the picture's least and greatest levels stand for.
    range: list[float] | None = None

    @property
    def fields(self) -> dict[str, Any]:
        """Those that its task gives."""
        return {name: getattr(self, name) for name in self._given}

    def pixels(self) -> Array:
        """The upright photograph or frame, as uint8 [H, W, 3] in RGB."""
        from ..models.photograph_file import pixels_to_show

        if self._photograph is None:
            raise invalid("text", "A text has no pixels, and nothing to draw on.")
        return pixels_to_show(self._photograph)

    def draw(self) -> "Image.Image":
        """The photograph with the predictions on it, or the picture that the task makes."""
        from ..tasks import TASKS

        return TASKS[self.task].draw(self.pixels(), self.fields)


def predictions_of(reply: Mapping[str, Any], photograph: Photograph | None) -> Predictions:
    """Fields that a later server adds are passed over."""
    given = tuple(key for key in TASK_FIELDS if key in reply)
    known: dict[str, Any] = {"predictions": []}
    known |= {key: reply[key] for key in ("model", "task", "image", "device", "timing", *given)}
    known |= {key: tuple(reply.get(key, ())) for key in ("truncated", "limited")}
    return Predictions(**known, _photograph=photograph, _given=given)
