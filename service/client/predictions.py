"""A photograph as the caller gives it, and what was found in it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..errors import SetupError, invalid
from ..tensor import Array
from .calls import as_tensor

if TYPE_CHECKING:
    import supervision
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


def _in_rgb(photograph: Photograph, params: Mapping[str, Any]) -> Array:
    from ..kernels.detection.frames import FrameParameters
    from ..models.photograph_file import pixels_to_show

    if isinstance(photograph, bytes):
        return pixels_to_show(photograph)
    form = FrameParameters(**{name: params[name] for name in RGB_FRAME if params.get(name) is not None})
    if form.image_format == "rgb":
        return pixels_to_show(photograph)
    pixels: Array = form.colours(photograph)[0].round().astype(np.uint8)
    return pixels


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
    _pixels: Callable[[], Array] | None = field(repr=False, compare=False)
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
        if self._pixels is None:
            raise invalid("text", "A text has no pixels, and nothing to draw on.")
        return self._pixels()

    def draw(self) -> "Image.Image":
        """The photograph with the predictions on it, or the picture that the task makes."""
        from ..tasks import TASKS

        return TASKS[self.task].draw(self.pixels(), self.fields)

    def to_supervision(
        self, depth_kind: str | None = None
    ) -> "supervision.Detections | supervision.Classifications | supervision.DepthMap":
        """`Detections` for whatever has boxes or masks. A depth map needs one of supervision's kinds."""
        try:
            from . import for_supervision
        except ModuleNotFoundError as error:
            raise SetupError(f"to_supervision needs {error.name}: pip install 'clserve[supervision]'.") from None
        if self.task == "classify":
            return for_supervision.classifications_of(self.predictions)
        if "predictions" in self._given:
            return for_supervision.detections_of(self.task, self.predictions, self.image)
        if self.picture is not None and self.range is not None:
            return for_supervision.depth_map_of(self.picture, self.range, depth_kind)
        raise invalid("task", f"supervision has no type for what the task {self.task} gives.")


def with_pixels(found: Predictions, pixels: Callable[[], Array]) -> Predictions:
    """For a caller that has a better way to its frame's RGB."""
    return replace(found, _pixels=pixels)


def predictions_of(
    reply: Mapping[str, Any], photograph: Photograph | None, params: Mapping[str, Any] | None = None
) -> Predictions:
    """Fields that a later server adds are passed over."""
    given = tuple(key for key in TASK_FIELDS if key in reply)
    known: dict[str, Any] = {"predictions": []}
    known |= {key: reply[key] for key in ("model", "task", "image", "device", "timing", *given)}
    known |= {key: tuple(reply.get(key, ())) for key in ("truncated", "limited")}
    pixels = None if photograph is None else partial(_in_rgb, photograph, params or {})
    return Predictions(**known, _pixels=pixels, _given=given)
