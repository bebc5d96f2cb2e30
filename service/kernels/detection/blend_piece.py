"""blend_piece: a network's picture as bytes, faded into the pieces that came before it."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from pydantic import Field

from ...errors import invalid
from ...tensor import Array, TensorSpec, random_bits
from ..launch import Grid, ceiling, pack, padded
from ..primitive import OUTPUT, Arrays, Input, Layout, Sample, Specs, specs_of
from ..variant import WorstCase
from .maps import Planes, planes_of, within
from .operation import DetectionPrimitive, KernelCall
from .prepare_image import NetworkInput
from .resize_map import OutputRange


class BlendPieceParameters(NetworkInput):
    """`mean`, `std` and `channel_order` are undone."""

    layout: Layout = "nchw"
    output_range: OutputRange | None = Field(None, description="Black and white, in place of `mean` and `std`.")

    def _for_each(self, name: Literal["mean", "std"], usual: float, channels: int) -> tuple[float, ...]:
        if len(set(values := getattr(self, name) or (usual,))) > 1 and len(values) != channels:
            cause = f"{name} has {len(values)} values, and so does not give the scale of {channels} output channels."
            raise invalid("params.output_range", f"{cause} Give `output_range: [BLACK, WHITE]`.")
        return tuple(map(float, values if len(values) == channels else values[:1] * channels))

    def scaling(self, channels: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """What each channel is multiplied by, and what is then added."""
        if self.output_range is None:
            return self._for_each("std", 255, channels), self._for_each("mean", 0, channels)
        low, high = self.output_range
        return (255 / (high - low),) * channels, (-255 * low / (high - low),) * channels

    def swaps(self, channels: int) -> bool:
        return self.channel_order == "bgr" and channels >= 3


def _resolve(params: BlendPieceParameters, specs: Specs) -> tuple[int, Planes, int]:
    """With the width of a band."""
    images, band, width, channels = specs["above"].shape
    planes, height = planes_of(specs, "pictures", params.layout, images), specs["left"].shape[1]
    if planes[:3] != (channels, height, width) or channels > 4:
        cause = f"The network gives {list(specs['pictures'].shape)}, where {height} by {width} pixels were expected."
        raise invalid(
            "params.multiple", f"{cause} If its sides must be multiples of a number, give that as `multiple`."
        )
    if specs["left"].shape != (images, height, band, channels) or specs["bands"].shape != (images, 2):
        raise invalid("inputs.left", "above, left and bands do not fit together.")
    return images, planes, band


def _fade(levels: Array, earlier: Array, start: int) -> None:
    """Along the first axis."""
    step = np.float32(1 / len(earlier))
    for distance, line in enumerate(earlier.astype(np.float32)):
        if (place := (start + distance) % 2**32) < len(levels):
            levels[place] = line + (levels[place] - line) * ((distance + 0.5) * step)


class BlendPiece(DetectionPrimitive[BlendPieceParameters]):
    name = "blend_piece"
    inputs = (
        Input("pictures", "[B, C, H, W], or [B, H, W, C].", ("float32",)),
        Input("bands", "[B, 2]: the first row and column of the bands, or past the end.", ("uint32",), True, "uint32"),
        Input("above", "[B, band, W, C]: what the row of pieces above has in its band.", ("uint8",), True, "uint8"),
        Input("left", "[B, H, band, C]: what this gave for the piece to the left.", ("uint8",), True, "uint8"),
    )
    output_dtype = "uint8"
    scalars = frozenset({"mean", "std", "channel_order", "output_range"})

    def infer(self, params: BlendPieceParameters, specs: Specs) -> TensorSpec:
        images, planes, _ = _resolve(params, specs)
        params.scaling(planes.channels)
        return TensorSpec("uint8", (images, planes.height, planes.width, planes.channels))

    def worst_case(self, params: BlendPieceParameters, specs: Specs) -> WorstCase:
        return WorstCase(6 * specs["pictures"].size)

    def calls(self, params: BlendPieceParameters, specs: Specs) -> list[KernelCall]:
        (images, planes, band), output = _resolve(params, specs), self.infer(params, specs)
        scaling = (each for values in params.scaling(planes.channels) for each in padded(values, 4, 0.0))
        arguments = pack(images, *planes, band, params.swaps(planes.channels), 1 / band, *scaling)
        grid = Grid(ceiling(output.size, 2**16), ceiling(output.size // planes.channels, 256))
        return [KernelCall("blend_piece", list(self.ports), {OUTPUT: output}, grid, arguments)]

    def define(self, params: BlendPieceParameters, inputs: Arrays) -> Array:
        _, planes, _ = _resolve(params, specs_of(inputs))
        gains, offsets = np.array(params.scaling(planes.channels), np.float32)
        pictures = within(planes.of_each_image(inputs["pictures"]).transpose(0, 2, 3, 1) * gains + offsets, 0, 255)
        if params.swaps(planes.channels):
            pictures[..., [0, 2]] = pictures[..., [2, 0]]
        for image, (row, column) in enumerate(inputs["bands"].tolist()):
            _fade(pictures[image], inputs["above"][image], row)
            _fade(pictures[image].swapaxes(0, 1), inputs["left"][image].swapaxes(0, 1), column)
        return np.ascontiguousarray(pictures + 0.5, np.uint8)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        params: dict[str, Any]
        for shape, params in (
            ((2, 3, 11, 29), {"mean": [90, 120, 150], "std": [50, 60, 70], "channel_order": "bgr"}),
            ((2, 9, 13, 4), {"layout": "nhwc", "output_range": [-1, 1]}),
            ((2, 1, 9, 8), {}),
        ):
            channels, height, width, _, _ = Planes.of(shape, str(params.get("layout")))
            inputs = {
                "pictures": random.standard_normal(shape, np.float32),
                "bands": np.array([[2, 4], [height, 1]], np.uint32),
                "above": random_bits(TensorSpec("uint8", (2, 3, width, channels)), random),
                "left": random_bits(TensorSpec("uint8", (2, height, 3, channels)), random),
            }
            yield Sample(params, inputs)
