"""Which of a network's inputs takes the image, and what the others are given."""

from math import ceil
from typing import NamedTuple

import numpy as np

from ..compiler.network import Network, fits
from ..errors import clipped, invalid
from ..graph.unchosen_model import ModelParameters
from ..kernels.primitive import Input
from ..tensor import DTYPES, Array, Shape, TensorSpec
from .evidence import UnreadableError

# The first marks the pixels that are not padding. The second is all ones, so that the boxes come as fractions.
MASK, TARGET_SIZES = "pixel_mask", "orig_target_sizes"
# PaddleDetection's: the resized image's height and width, and each of those over the photograph's.
RESIZED_SIDES, SCALE_FACTOR = "im_shape", "scale_factor"
_OTHERS = (MASK, TARGET_SIZES, RESIZED_SIDES, SCALE_FACTOR)
# Colour, grey, and colour with alpha, with the likeliest first.
_CHANNELS = (3, 1, 4)


class ImageInput(NamedTuple):
    port: Input
    channels_first: bool
    channels: int
    # -1 is free.
    sides: Shape
    others: tuple[Input, ...]

    @classmethod
    def candidates(cls, network: Network) -> list["ImageInput"]:
        """Where the file leaves its channels free, only its layers can show which is right."""
        others = tuple(each for each in network.inputs if each.name in _OTHERS)
        images = [each for each in network.inputs if each not in others]
        shape = tuple(images[0].shape or ()) if len(images) == 1 else ()
        if len(shape) != 4 or images[0].bare_dtype not in ("float32", "float16", "uint8"):
            taken = ", ".join(f"{each.name} as {each.bare_dtype} {list(each.shape or ())}" for each in network.inputs)
            raise UnreadableError(f"It takes {clipped(taken, 200) or 'nothing'}, and not one image of floats or uint8.")
        if shape[0] not in (1, -1):
            cause = f"It takes {shape[0]} images at once, and not all its outputs are declared with as many rows."
            raise UnreadableError(f"{cause} Export it with a batch of 1, or a free one.")
        for is_free in (False, True):
            found = [
                cls(images[0], axis == 1, channels, shape[2:] if axis == 1 else shape[1:3], others)
                for channels in _CHANNELS
                for axis in (1, 3)
                if shape[axis] == (-1 if is_free else channels)
            ]
            if found:
                return found if is_free else found[:1]
        raise UnreadableError(f"Its input, {list(shape)}, does not have one, three or four channels.")

    def shape(self, size: Shape) -> Shape:
        """As the file takes it."""
        return (1, self.channels, *size) if self.channels_first else (1, *size, self.channels)

    @property
    def params(self) -> ModelParameters:
        """The preparation always puts the channels last, as the convolutions want them."""
        return ModelParameters(layout="nhwc" if self.channels_first else "nchw")

    @property
    def is_told_its_scale(self) -> bool:
        return any(each.name == SCALE_FACTOR for each in self.others)

    def require_fitting(self, size: Shape) -> None:
        if not fits(size, self.sides):
            raise invalid("params.input_size", f"input_size is {list(size)}, but the model takes {list(self.sides)}.")

    def other_arrays(self, size: Shape, unpadded: Shape | None = None, sides: Shape | None = None) -> dict[str, Array]:
        """With the photograph's `sides`, a network that is told its scale gives boxes in the photograph's pixels."""
        arrays = {}
        for port in self.others:
            usual = (1, *size) if port.name == MASK else (1, 2)
            declared = port.shape if port.shape and len(port.shape) == len(usual) else usual
            spec = TensorSpec("uint8", tuple(own if own > 0 else it for own, it in zip(declared, usual, strict=True)))
            if spec.size > 2**24:
                raise invalid("params.input_size", f"The input {port.name} would be too large, at {list(spec.shape)}.")
            arrays[port.name] = array = np.ones(spec.shape, DTYPES[port.bare_dtype])
            if port.name == MASK and unpadded:
                rows, columns = (ceil(spec.shape[1 + axis] * unpadded[axis] / size[axis]) for axis in (0, 1))
                array[:, rows:] = array[:, :, columns:] = 0
            elif port.name == RESIZED_SIDES and spec.shape[1] == 2:
                array[:] = unpadded or size
            elif port.name == SCALE_FACTOR and spec.shape[1] == 2 and sides:
                array[:] = np.divide(unpadded or size, sides)
        return arrays

    def specs(self, size: Shape) -> dict[str, TensorSpec]:
        others = {name: TensorSpec.of(array) for name, array in self.other_arrays(size).items()}
        return {self.port.name: TensorSpec(self.port.bare_dtype, (1, *size, self.channels)), **others}
