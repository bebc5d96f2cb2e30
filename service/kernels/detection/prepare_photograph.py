"""The first node of a prediction: prepare_image for one frame of any size, which also gives that size to the head."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from ...tensor import Array, Shape, TensorSpec, random_bits
from ..primitive import OUTPUT, Arrays, Input, Sample, Specs, Types, wrong_shape
from .letterbox import Placement
from .operation import KernelCall
from .prepare_image import PrepareImage, PrepareImageParameters, prepared_spec
from .sizing import Sizing

SIZES = "image_sizes"
_AS_PICTURE = {"dtype": "uint8", "layout": "nhwc", "channel_order": "rgb", "mean": None, "std": None}


class PhotographParameters(PrepareImageParameters):
    # In place of `letterbox` and `crop_fraction`. The caller works out the `input_size` that it gives.
    sizing: Sizing | None = None
    # For a library that resizes or pads more than once. Each makes a picture in whole levels, for the next to read.
    earlier_sizings: tuple[Sizing, ...] = Field((), max_length=3)

    def passes(self, image: Shape) -> Iterator["PhotographParameters"]:
        """One for each launch. `image` is the photograph's height and width."""
        params = self.model_copy(update={"earlier_sizings": ()})
        for sizing in self.earlier_sizings:
            image = sizing.input_size_for(image)
            yield params.model_copy(update=_AS_PICTURE | {"sizing": sizing, "input_size": image})
            params = params.model_copy(update={"image_format": "rgb"})
        yield params

    def placement(self, image: Shape) -> Placement:
        return self.sizing.placement(image) if self.sizing else super().placement(image)

    def require_in_levels(self, is_float: bool) -> None:
        """A library's configuration may mean just that. What a user states is checked with the model's settings."""


def _passes(params: PrepareImageParameters, frame: Shape) -> list[PhotographParameters]:
    assert isinstance(params, PhotographParameters)
    return list(params.passes(params.sizes(frame)[1:]))


class PreparePhotograph(PrepareImage):
    name = "prepare_photograph"
    inputs: tuple[Input, ...] = (
        Input("image", "One frame: [H, W, 3], or as `image_format` says.", ("uint8",), bare_dtype="uint8"),
    )
    outputs = (OUTPUT, SIZES)
    parameters = PhotographParameters
    scalars = PrepareImage.scalars | {"channel_order", "image_format", "color_matrix", "color_range"}

    def check(self, params: PrepareImageParameters, dtypes: Types) -> Types:
        super().check(params, dtypes)
        return {OUTPUT: params.dtype, SIZES: "int64"}

    def infer(self, params: PrepareImageParameters, specs: Specs) -> Specs:
        if (output := prepared_spec(params, specs)).shape[0] != 1:
            raise wrong_shape("image", specs["image"].shape, f"it must be one frame in {params.image_format}")
        return {SIZES: TensorSpec("int64", (1, 2)), OUTPUT: output}

    def calls(self, params: PrepareImageParameters, specs: Specs) -> list[KernelCall]:
        sizes, source, spec = {SIZES: self.infer(params, specs)[SIZES]}, "image", specs["image"]
        passes, calls = _passes(params, spec.shape), list[KernelCall]()
        for number, each in enumerate(passes, 1):
            (call,) = super().calls(each, {"image": spec})
            target, spec = OUTPUT if number == len(passes) else f"picture {number}", call.writes[OUTPUT]
            # Only the first sees the photograph's size.
            reads = [source, *call.reads[1 : -1 if sizes else None]]
            calls.append(call._replace(reads=reads, writes=sizes | {target: spec}))
            sizes, source = {}, target
        return calls

    def define(self, params: PrepareImageParameters, inputs: Arrays) -> dict[str, Array]:
        sizes = np.array([params.sizes(inputs["image"].shape)[1:]])
        image = inputs["image"]
        for each in _passes(params, image.shape):
            image = np.asarray(super().define(each, {"image": image}))
        return {SIZES: sizes, OUTPUT: image}

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        yield from (each for each in super().samples(random) if len(each.inputs) == 1 and len(each.inputs["image"]) > 2)
        sizing = {"source_crop": [0.7, 0.9], "mode": "cover", "size": 6, "crop": [9, 5], "pad": [10, 7]}
        image = random_bits(TensorSpec("uint8", (17, 25, 3)), random)
        for resize in ("linear", "pillow_bilinear"):
            yield Sample({"input_size": [10, 7], "sizing": sizing, "resize": resize}, {"image": image})
        earlier = [{"mode": "stretch", "size": [6, 20]}, {"mode": "none", "crop": [10, 20]}]
        params = {"input_size": [13, 11], "letterbox": "stretch", "resize": "opencv", "image_format": "bgr"}
        yield Sample(params | {"earlier_sizings": earlier}, {"image": image})
