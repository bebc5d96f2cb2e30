"""What the tasks share whose network gives a map of its input, which is then resized to the photograph."""

from collections.abc import Mapping
from math import prod
from typing import Any, ClassVar

from ..errors import Code, ServiceError, invalid
from ..fields import validated
from ..graph.nodes import Params
from ..graph.shipped.parts import node
from ..kernels.detection.maps import MAX_PICTURE_PIXELS, geometry_of
from ..kernels.detection.prepare_photograph import PhotographParameters
from ..tensor import Shape
from .task import PREFIX, NetworkShapes, Task, TaskRequest, TaskStep

# Outputs have room for a power of two of pixels, from this up, so that few plans serve every photograph.
_LEAST_CAPACITY = 2**19

WHOLE_PHOTOGRAPH = {"letterbox": "stretch", "crop_fraction": 1}
MAP_DEFAULTS = {"capacity": _LEAST_CAPACITY, "layout": "nchw", "align_corners": False}
GEOMETRY = {"geometry": {"optional": True}}


def floats(port: str) -> dict[str, Any]:
    return node("floats", "cast", {"data": port}, {"dtype": "float32"})


def has_architecture(config: Mapping[str, Any], ending: str) -> bool:
    return any(name.endswith(ending) for name in config.get("architectures") or ())


def require_within_limit(height: int, width: int) -> None:
    if height * width > MAX_PICTURE_PIXELS:
        cause = f"The output would be {height} by {width} pixels, and the limit is {MAX_PICTURE_PIXELS} in all."
        raise ServiceError(Code.TOO_LARGE, f"{cause} Send a smaller image.", "image")


def _spans(sides: Shape, params: Params) -> list[tuple[float, float]]:
    """transformers takes the map of a crop that a processor made to be of the whole photograph."""
    own = {name: value for name, value in params.items() if name in PhotographParameters.model_fields}
    preparation = validated(PhotographParameters, own, "params")
    if preparation.sizing is None and "crop" in preparation.letterbox:
        cause = "A crop would leave the edges of the photograph with no answer."
        raise invalid("params.letterbox", f"{cause} Give `letterbox: stretch` or `center`, beside any preset.")
    placement = preparation.placement(sides)
    return [
        (max(padding, 0) / side, min(padding + content, shown) / side)
        for (padding, content), shown, side in zip(placement.fits, placement.shown, preparation.input_size, strict=True)
    ]


class MapTask(Task):
    usual_params: ClassVar[Mapping[str, Any]] = WHOLE_PHOTOGRAPH

    def head_params(self, sides: Shape) -> dict[str, Any]:
        require_within_limit(*sides)
        return {"capacity": max(1 << (prod(sides) - 1).bit_length(), _LEAST_CAPACITY)}

    def first_step(self, request: TaskRequest, step: TaskStep, params: Params, network: NetworkShapes) -> TaskStep:
        geometry = geometry_of(request.sides, _spans(request.sides, params), bool(params["align_corners"]))
        return step._replace(arrays={**step.arrays, f"{PREFIX}geometry": geometry})
