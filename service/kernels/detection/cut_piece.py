"""cut_piece: the first node of a prediction that takes its photograph in pieces, and does not resize it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...tensor import Array, TensorSpec, random_bits
from ..launch import Grid, ceiling
from ..primitive import Arrays, Input, Sample, Specs, Types, wrong_shape
from ..variant import WorstCase
from .operation import KernelCall
from .prepare_image import PrepareImage, PrepareImageParameters, prepared_spec
from .prepare_photograph import PhotographParameters, PreparePhotograph


class CutPiece(PrepareImage):
    """Of the preparation's parameters, those that fit or resize an image have no effect."""

    name = "cut_piece"
    inputs = (*PreparePhotograph.inputs, Input("corner", "[1, 2]: its top and left.", ("uint32",), bare_dtype="uint32"))
    parameters = PhotographParameters
    scalars = PreparePhotograph.scalars | {"resize"}

    def tolerance_for(self, params: PrepareImageParameters) -> float:
        return 1e-3

    def check(self, params: PrepareImageParameters, dtypes: Types) -> str | Types:
        return super().check(params, {"image": dtypes["image"]})

    def infer(self, params: PrepareImageParameters, specs: Specs) -> TensorSpec:
        if (output := prepared_spec(params, specs)).shape[0] != 1:
            raise wrong_shape("image", specs["image"].shape, f"it must be one frame in {params.image_format}")
        if specs["corner"].size != 2:
            raise wrong_shape("corner", specs["corner"].shape, "it must be [1, 2]")
        return output

    def worst_case(self, params: PrepareImageParameters, specs: Specs) -> WorstCase:
        return WorstCase(6 * self.infer(params, specs).size)

    def calls(self, params: PrepareImageParameters, specs: Specs) -> list[KernelCall]:
        (call,), size = super().calls(params, specs), self.infer(params, specs).size
        grid = Grid(ceiling(size, 2**16), ceiling(size // params.channels, 256))
        return [call._replace(kernel="cut_piece", reads=["image", "corner"], grid=grid)]

    def define(self, params: PrepareImageParameters, inputs: Arrays) -> Array:
        pixels = params.planes(inputs["image"])
        for axis, start, side in zip((2, 3), inputs["corner"].ravel(), params.input_size, strict=True):
            mirrored = np.concatenate([pixels, np.flip(pixels, axis)], axis)
            pixels = mirrored.take(start + np.arange(side, dtype=np.uint32), axis, mode="wrap")
        return params.normalised(pixels)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        params: dict[str, Any]
        for shape, corner, params in (
            ((30, 17, 3), [4, 9], {"input_size": [12, 27], "mean": [1, 2, 3], "std": [50, 60, 70], "layout": "nhwc"}),
            ((3, 4, 4), [0, 1], {"input_size": 11, "image_format": "bgra", "channels": 4, "dtype": "uint8"}),
            ((18, 20), [2, 3], {"input_size": [7, 9], "image_format": "nv12", "channel_order": "bgr"}),
        ):
            image = random_bits(TensorSpec("uint8", shape), random)
            yield Sample(params, {"image": image, "corner": np.array([corner], np.uint32)})
