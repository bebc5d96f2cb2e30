"""resize_map: a depth map or a matte, as a grey picture of the photograph's size."""

from collections.abc import Iterator
from math import frexp, ldexp
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field

from ...fields import Flag, one_of
from ...tensor import Array, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import Arrays, Input, Sample, Specs, Types, specs_of, wrong_shape
from ..variant import WorstCase
from .maps import GEOMETRY, PARTS, MapParameters, Planes, planes_of, resized, sample_geometry, within
from .operation import DetectionPrimitive, KernelCall
from .values import Pair, Real


def _rising(ends: tuple[float, ...]) -> tuple[float, ...]:
    if not 1e-20 < ends[1] - ends[0] < 1e20:
        raise ValueError("should be a low value and then a higher one, less than 1e20 apart")
    return ends


OutputRange = Annotated[Pair[Real], AfterValidator(_rising)]


class ResizeMapParameters(MapParameters):
    interpolation: Annotated[Literal["bilinear", "bicubic"], one_of("interpolation", ("bilinear", "bicubic"))] = (
        "bilinear"
    )
    dtype: Literal["uint8", "uint16"] = "uint8"
    output_range: OutputRange = Field((0.0, 1.0), description="The values of the lowest and the highest level.")
    normalize: Flag = Field(False, description="Those are each picture's own least and greatest values instead.")

    @property
    def top_level(self) -> float:
        return float(np.iinfo(self.dtype).max)


def _resolve(params: ResizeMapParameters, specs: Specs) -> tuple[int, Planes]:
    images = specs["geometry"].size // 8
    if (planes := planes_of(specs, "maps", params.layout, images)).channels != 1:
        raise wrong_shape("maps", specs["maps"].shape, "it must have one channel")
    return images, planes


def _reciprocal(span: float) -> np.float32:
    """As in map_range.cl."""
    if not 2.0**-100 < span < 2.0**100:
        return np.float32(0)
    fraction, exponent = frexp(span)
    return np.float32(ldexp(2**47 // int(fraction * 2**24), -23 - exponent))


class ResizeMap(DetectionPrimitive[ResizeMapParameters]):
    name = "resize_map"
    inputs = (Input("maps", "[B, h, w], with or without an axis for its one channel.", ("float32",)), GEOMETRY)
    # A picture's rows follow each other from the start of its own row of `levels`.
    outputs = ("levels", "range")
    scalars = frozenset({"interpolation", "align_corners", "output_range", "normalize"})

    def check(self, params: ResizeMapParameters, dtypes: Types) -> Types:
        return {"levels": params.dtype, "range": "float32"}

    def infer(self, params: ResizeMapParameters, specs: Specs) -> Specs:
        images, _ = _resolve(params, specs)
        return {
            "levels": TensorSpec(params.dtype, (images, params.capacity)),
            "range": TensorSpec("float32", (images, 2)),
        }

    def worst_case(self, params: ResizeMapParameters, specs: Specs) -> WorstCase:
        return WorstCase(40 * self.infer(params, specs)["levels"].size)

    def calls(self, params: ResizeMapParameters, specs: Specs) -> list[KernelCall]:
        (images, planes), outputs = _resolve(params, specs), self.infer(params, specs)
        shape, parts = params.packed(images, planes), images * PARTS
        first = {
            "resized": TensorSpec("float32", outputs["levels"].shape),
            "extremes": TensorSpec("uint32", (parts, 2)),
        }
        second = {"range": outputs["range"], "gains": TensorSpec("float32", (images,))}
        is_cubic = params.interpolation == "bicubic"
        ends = pack(images, not params.normalize, *map(float, params.output_range), params.top_level)
        return [
            KernelCall("map_resize", ["maps", "geometry"], first, Grid(parts, parts), shape + pack(is_cubic)),
            KernelCall("map_range", ["extremes"], second, Grid(1, 1, 64), ends),
            KernelCall(
                "map_levels",
                ["resized", "geometry", "range", "gains"],
                {"levels": outputs["levels"]},
                Grid(ceiling(params.capacity, 2**16), ceiling(params.capacity, 256)),
                shape + pack(params.top_level),
            ),
        ]

    def define(self, params: ResizeMapParameters, inputs: Arrays) -> dict[str, Array]:
        images, planes = _resolve(params, specs_of(inputs))
        levels, ranges = np.zeros((images, params.capacity), params.dtype), np.zeros((images, 2), np.float32)
        for image, (cells,) in enumerate(planes.of_each_image(inputs["maps"])):
            axes = params.axes(inputs["geometry"][image], planes)
            values = resized(cells, *axes, params.interpolation == "bicubic").ravel()
            if not params.normalize:
                ranges[image] = params.output_range
            elif (finite := values[np.isfinite(values)]).size:
                ranges[image] = finite.min(), finite.max()
            low, high = ranges[image]
            gain = params.top_level * _reciprocal(float(high - low))
            levels[image, : values.size] = within((values - low) * gain, 0, params.top_level) + 0.5
        return {"levels": levels, "range": ranges}

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        params: dict[str, Any]
        for shape, params in (
            ((2, 7, 9), {"interpolation": "bicubic", "dtype": "uint16", "normalize": True}),
            ((2, 9, 6, 1), {"layout": "nhwc", "output_range": [-1, 2], "align_corners": True}),
        ):
            geometry = sample_geometry("align_corners" in params)
            maps = random.standard_normal(shape, np.float32)
            yield Sample(params | {"capacity": 1400}, {"maps": maps, "geometry": geometry})
