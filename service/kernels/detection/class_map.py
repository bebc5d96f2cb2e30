"""class_map: the best class of each of a photograph's pixels, with no tensor of all classes at that size."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ...fields import one_of
from ...tensor import Array, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import Arrays, Input, Sample, Specs, Types, specs_of, wrong_shape
from ..variant import WorstCase
from .maps import GEOMETRY, PARTS, MapParameters, Planes, planes_of, resized, sample_geometry, within
from .operation import DetectionPrimitive, KernelCall
from .values import exponential

MAX_MAP_CLASSES = 2**12
# A part of the largest picture has under 2**19 pixels, so its sum fits 32 bits.
_UNITS = 2.0**13


class ClassMapParameters(MapParameters):
    activation: Annotated[Literal["softmax", "none"], one_of("activation", ("softmax", "none"))] = Field(
        "softmax", description="`none` where the network gives probabilities already. It changes only the scores."
    )


def _resolve(params: ClassMapParameters, specs: Specs) -> tuple[int, Planes]:
    images = specs["geometry"].size // 8
    if (planes := planes_of(specs, "logits", params.layout, images)).channels > MAX_MAP_CLASSES:
        raise wrong_shape("logits", specs["logits"].shape, f"it may have at most {MAX_MAP_CLASSES} classes")
    return images, planes


def _best(values: Array) -> Array:
    """The first of the greatest. NaN never wins."""
    best: Array = np.fmax(values, -np.inf).argmax(axis=0)
    return best


class ClassMap(DetectionPrimitive[ClassMapParameters]):
    name = "class_map"
    inputs = (Input("logits", "[B, C, h, w], or [B, h, w, C].", ("float32",)), GEOMETRY)
    # A picture's columns follow each other from the start of its own row of `classes`.
    outputs = ("classes", "scores")
    scalars = frozenset({"align_corners", "activation"})
    # A probability may round to the next unit.
    tolerance = 2 / _UNITS

    def check(self, params: ClassMapParameters, dtypes: Types) -> Types:
        return {"classes": "uint16", "scores": "float32"}

    def infer(self, params: ClassMapParameters, specs: Specs) -> Specs:
        images, planes = _resolve(params, specs)
        return {
            "classes": TensorSpec("uint16", (images, params.capacity)),
            "scores": TensorSpec("float32", (images, planes.channels)),
        }

    def worst_case(self, params: ClassMapParameters, specs: Specs) -> WorstCase:
        images, planes = _resolve(params, specs)
        return WorstCase(10 * specs["logits"].size + images * params.capacity * (40 + 2 * planes.channels))

    def calls(self, params: ClassMapParameters, specs: Specs) -> list[KernelCall]:
        (images, planes), outputs = _resolve(params, specs), self.infer(params, specs)
        cells, parts = images * planes.height * planes.width, images * PARTS
        shape = params.packed(images, planes) + pack(params.activation == "softmax")
        first = {"winners": TensorSpec("uint32", (cells,)), "probabilities": TensorSpec("float32", (cells,))}
        second = {"classes": outputs["classes"], "tallies": TensorSpec("uint32", (parts, planes.channels, 2))}
        return [
            KernelCall("class_cells", ["logits"], first, Grid(ceiling(cells, 2**10), ceiling(cells, 256)), shape),
            KernelCall(
                "class_pixels", ["logits", "geometry", *first], second, Grid(parts, parts), shape + pack(_UNITS)
            ),
            KernelCall(
                "class_scores",
                ["tallies"],
                {"scores": outputs["scores"]},
                Grid(1, ceiling(outputs["scores"].size, 64), 64),
                pack(images, planes.channels, _UNITS),
            ),
        ]

    def define(self, params: ClassMapParameters, inputs: Arrays) -> dict[str, Array]:
        images, planes = _resolve(params, specs_of(inputs))
        classes = np.zeros((images, params.capacity), np.uint16)
        scores = np.zeros((images, planes.channels), np.float32)
        for image, logits in enumerate(planes.of_each_image(inputs["logits"])):
            axes, shares = params.axes(inputs["geometry"][image], planes), logits
            if params.activation == "softmax":
                shares = (powers := exponential(logits - logits.max(axis=0))) / powers.sum(axis=0)
            labels = _best(resized(logits, *axes))
            own = np.take_along_axis(resized(shares, *axes), labels[None], axis=0)
            sums = np.bincount(labels.ravel(), within(own, 0, 1).ravel(), planes.channels)
            scores[image] = sums / np.maximum(np.bincount(labels.ravel(), minlength=planes.channels), 1)
            classes[image, : labels.size] = labels.T.ravel()
        return {"classes": classes, "scores": scores}

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        params: dict[str, Any]
        for shape, params in (
            ((2, 5, 7, 9), {}),
            ((2, 9, 6, 3), {"layout": "nhwc", "activation": "none", "align_corners": True}),
        ):
            logits = random.random(shape, np.float32)
            # So that some neighbouring cells have one winner.
            Planes.of(shape, str(params.get("layout"))).of_each_image(logits)[:, 1, :4] += 1
            inputs = {"logits": logits, "geometry": sample_geometry("align_corners" in params)}
            yield Sample(params | {"capacity": 1400}, inputs)
