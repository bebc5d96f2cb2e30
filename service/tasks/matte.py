"""An opacity for every pixel, as a background remover gives."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from PIL import Image

from ..graph.format import PipelineDescription
from ..graph.shipped.parts import node, passed
from ..kernels.primitive import Arrays
from ..tensor import Array
from .maps import GEOMETRY, MAP_DEFAULTS, MapTask, floats
from .task import Fields, TaskRequest

_RESIZING = MAP_DEFAULTS | {"interpolation": "bilinear", "output_range": [0, 1], "normalize": False}
_HEAD = {
    "inputs": {"matte": None, **GEOMETRY},
    "params": _RESIZING | {"activation": "none"},
    "nodes": [
        floats("matte"),
        node("opacities", "opacities", {"data": "floats"}, passed("activation")),
        node("map", "resize_map", {"maps": "opacities", "geometry": "geometry"}, passed(*_RESIZING)),
    ],
    "outputs": {"levels": "map.levels"},
}


class Matte(MapTask):
    name = "matte"
    outputs = ("levels",)
    head = PipelineDescription.model_validate(_HEAD)
    makes_picture = True

    def read(self, request: TaskRequest, outputs: Arrays) -> Fields:
        return {"picture": outputs["levels"][0, : prod(request.sides)].reshape(request.sides)}

    def draw(self, photograph: Array, found: Mapping[str, Any]) -> Image.Image:
        return Image.fromarray(np.dstack([photograph, found["picture"]]))
