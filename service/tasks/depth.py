"""A depth for every pixel, as a 16-bit picture and the range that its levels span."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from PIL import Image

from ..graph.format import PipelineDescription
from ..graph.nodes import Params
from ..graph.shipped.parts import node, passed
from ..kernels.primitive import Arrays
from ..tensor import Array, Shape
from .maps import GEOMETRY, MAP_DEFAULTS, MapTask, floats
from .task import Fields, TaskRequest

_DEFAULTS = MAP_DEFAULTS | {"interpolation": "bicubic"}
_RESIZING = passed(*_DEFAULTS, dtype="uint16", normalize=True)
_HEAD = {
    "inputs": {"depth": None, **GEOMETRY},
    "params": _DEFAULTS,
    "nodes": [floats("depth"), node("map", "resize_map", {"maps": "floats", "geometry": "geometry"}, _RESIZING)],
    "outputs": {"levels": "map.levels", "range": "map.range"},
}
# transformers does more than a resize to the outputs of the others, such as ZoeDepth and Depth Pro.
_ARCHITECTURES = ("DepthAnythingForDepthEstimation", "DPTForDepthEstimation")
# Each is lighter than the last, so that the order survives in grey.
_COLOURS = np.array([(5, 5, 30), (80, 20, 120), (190, 55, 95), (245, 140, 35), (250, 250, 180)])


class Depth(MapTask):
    name = "depth"
    outputs = ("levels", "range")
    head = PipelineDescription.model_validate(_HEAD)
    makes_picture = True

    def from_configuration(self, config: Mapping[str, Any]) -> Params | None:
        return {} if any(name in _ARCHITECTURES for name in config.get("architectures") or ()) else None

    def wiring(self, outputs: Mapping[str, Shape]) -> dict[str, str]:
        return {"depth": "predicted_depth"} if "predicted_depth" in outputs else {}

    def read(self, request: TaskRequest, outputs: Arrays) -> Fields:
        picture = outputs["levels"][0, : prod(request.sides)].reshape(request.sides)
        return {"picture": picture, "range": outputs["range"][0].tolist()}

    def draw(self, photograph: Array, found: Mapping[str, Any]) -> Image.Image:
        stops = np.linspace(0, 255, len(_COLOURS))
        palette = np.stack([np.interp(np.arange(256), stops, each) for each in _COLOURS.T], axis=1)
        return Image.fromarray(palette.round().astype(np.uint8)[found["picture"] >> 8])
