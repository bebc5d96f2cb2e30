"""What the shape and the last layers of an output prove, for the tasks whose answer is a map or a picture."""

from collections.abc import Mapping
from typing import Any

from ..errors import clipped
from ..graph import layers
from ..graph.values import Value
from ..kernels.detection.maps import Planes
from ..tasks.depth import Depth
from ..tasks.image import ImageToImage
from ..tasks.matte import Matte
from ..tasks.semantic import Semantic
from ..tensor import Shape
from .evidence import UnreadableError, UnstatedError
from .tracing import first_element

# What each needs, for a refusal.
PICTURE_HEADS = {
    Semantic.name: "a map of floats for each of two or more classes; for one map, the task is `matte`",
    Depth.name: "one map, in the input's proportions",
    Matte.name: "one map, in the input's proportions; for a map of each class, the task is `semantic`",
    ImageToImage.name: "one, three or four channels, with sides that are one whole multiple of the input's",
}


def _suits(head: str, value: Value, planes: Planes, size: Shape) -> bool:
    channels, height, width, _, _ = planes
    if value.spec.size != channels * height * width or not value.spec.size:
        return False
    if head == ImageToImage.name:
        scale = height // size[0]
        return channels in (1, 3, 4) and (height, width) == (scale * size[0], scale * size[1])
    # Strided layers round each side, by up to a few cells.
    is_in_proportion = abs(height * size[1] - width * size[0]) <= max(size) + height * size[1] / 4
    if head == Semantic.name:
        return is_in_proportion and channels > 1 and "float" in value.spec.dtype
    return is_in_proportion and channels == 1


def _is_probability(value: Value) -> bool:
    while (last := first_element(value)).term and isinstance(last.term.value.layer, layers.Resizing):
        value = last.term.value.inputs[0]
    return last.is_probability


def proven_of_picture(head: str, wired: Mapping[str, Value], size: Shape, channels_first: bool) -> dict[str, Any]:
    """Where the shape suits both layouts, it has the input's."""
    value, *_ = wired.values()
    layouts = ("nchw", "nhwc") if channels_first or value.rank < 4 else ("nhwc", "nchw")
    suiting = [
        each for each in layouts if 2 <= value.rank <= 4 and _suits(head, value, Planes.of(value.shape, each), size)
    ]
    if not suiting:
        given = f"On an image of {size[0]} by {size[1]} its output is {clipped(str(value.spec))}"
        raise UnreadableError(f"{given}, but the task {head} needs {PICTURE_HEADS[head]}.")
    is_activated = head in (Semantic.name, Matte.name) and _is_probability(value)
    return {"layout": suiting[0]} | ({"activation": "none"} if is_activated else {})


def require_stated_for_picture(head: str, params: Mapping[str, Any], has_size: bool) -> None:
    """`has_size` if the file or a source says how large the input is."""
    if head != ImageToImage.name and not has_size:
        cause = "Its input has free sides, and nothing says what size it was trained at."
        line = "`params: {input_size: SIZE}`, or `sizing: {mode: cover, size: SHORTER_SIDE}` there,"
        raise UnstatedError(cause, line)
    if head == Matte.name and not params.keys() & {"activation", "output_range"}:
        cause = "Its output may be logits, which need a sigmoid, or opacities, and its layers do not prove which."
        raise UnstatedError(cause, "`params: {activation: sigmoid}`, or `none`,")


def classes_of_map(head: str, wired: Mapping[str, Value], params: Mapping[str, Any]) -> int | None:
    return Planes.of(wired["logits"].shape, params["layout"].lower()).channels if head == Semantic.name else None
