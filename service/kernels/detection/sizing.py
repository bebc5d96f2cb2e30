"""How a library resizes, crops and pads a photograph for its network, with that library's own rounding."""

from collections.abc import Sequence
from math import ceil, floor
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, Strict, model_validator

from ...errors import invalid
from ...fields import Model, explained, one_of
from ...tensor import Shape
from .letterbox import Fit, Placement
from .values import Pair, Side, Size

Mode = Literal["none", "stretch", "cover", "within", "shrink", "closest"]
Rounding = Literal["torchvision", "transformers", "timm", "yolos", "paddle", "dpt", "insightface", "immich"]
_Share = Annotated[float, Strict(), Field(ge=0.01, le=1)]


def within_as_insightface(image: Shape, frame: Shape) -> Shape:
    ratio, (rows, columns) = image[0] / image[1], frame
    return (rows, int(rows / ratio)) if ratio > rows / columns else (int(columns * ratio), columns)


class Sizing(Model):
    """The steps are in this order. With no `crop` and no `pad`, the input takes the resized image's size."""

    source_crop: Pair[_Share] | None = Field(
        None, description="The height and width that are kept of the photograph, as shares of its shorter side."
    )
    mode: Annotated[Mode, one_of("mode", get_args(Mode))] = Field(
        description="All but `stretch` keep the proportions. `shrink` is `within`, but never enlarges."
    )
    size: Size | None = Field(None, description="What the image is stretched to, covers, or fits within.")
    crop_fraction: Annotated[float, Strict(), Field(ge=0.1, le=10)] | None = Field(
        None, description="In place of `size`, which is then `crop` divided by this."
    )
    longest_side: Side | None = Field(None, description="With `cover`: the most that the longer side may have.")
    multiple: Side = Field(1, description="The resized sides are made multiples of this.")
    crop: Size | None = Field(None, description="Cut from the middle. A smaller image is padded on both sides.")
    pad: Size | None = Field(None, description="Reached by padding the right and the bottom.")
    pad_multiple: Side = Field(1, description="With no `pad`: the sides are padded to multiples of this.")
    rounding: Annotated[Rounding, one_of("rounding", get_args(Rounding))] = "transformers"

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if self.mode != "none" and (self.size is None) == (self.crop_fraction is None or self.crop is None):
            raise explained(f"The mode {self.mode} needs either a size, or a crop and a crop_fraction.", "size")
        if self.longest_side and (self.mode != "cover" or len(set(self._target)) > 1):
            raise explained("longest_side is for the mode cover, with one number as its size.", "longest_side")
        return self

    @classmethod
    def at_top_left(cls, size: Shape) -> "Sizing":
        return cls(mode="within", size=size, pad=size, rounding="insightface")

    @property
    def _target(self) -> Shape:
        if self.crop and self.crop_fraction:
            return tuple(max(floor(side / self.crop_fraction), 1) for side in self.crop)
        return self.size or ()

    @property
    def input_size(self) -> Shape | None:
        """None where it depends on the photograph."""
        shown = self.crop or (self._resized((1, 1)) if self.mode == "stretch" else None)
        return self.pad or (shown and self._padded(shown))

    def _padded(self, sides: Shape) -> Shape:
        return tuple(side + -side % self.pad_multiple for side in sides)

    def for_input(self, input_size: Shape) -> "Sizing":
        """The same in proportion, for one that has an input size of its own."""
        own = self.input_size
        assert own is not None

        def scaled(sides: Shape | None) -> Shape | None:
            pairs = zip(sides or (), input_size, own, strict=False)
            return tuple(max(side * new // old, 1) for side, new, old in pairs) or None

        longest = self.longest_side and self.longest_side * max(input_size) // max(own)
        sizes = {name: scaled(getattr(self, name)) for name in ("size", "crop", "pad")}
        return self.model_copy(update=sizes | {"longest_side": longest})

    def _covering(self, height: int, width: int) -> Shape:
        rows, columns = self._target
        if self.rounding == "paddle":
            gain = max(rows / height, columns / width)
            return round(height * gain), round(width * gain)
        if self.rounding == "timm" and rows != columns:
            ratio = min(height / rows, width / columns)
            return round(height / ratio), round(width / ratio)
        shorter, longer = sorted((height, width))
        if self.longest_side and longer / shorter * rows > self.longest_side:
            exact = self.longest_side * shorter / longer
            if round(exact) == shorter and not (self.rounding == "yolos" and width < height):
                return height, width
            sides = round(exact), int(exact * longer / shorter)
            return sides[::-1] if width < height else sides
        if self.rounding == "immich" and rows == columns:
            # In floats, a length that should be whole may come out just below that.
            length = int(longer / shorter * rows)
            return (length, rows) if width < height else (rows, length)
        if rows * width >= columns * height:
            return rows, rows * width // height
        return columns * height // width, columns

    def _within(self, height: int, width: int) -> Shape:
        rows, columns = self._target
        if self.rounding == "insightface" and self.mode == "within":
            return within_as_insightface((height, width), self._target)
        if self.rounding == "timm":
            ratio = max(height / rows, width / columns)
            return round(height / ratio), round(width / ratio)
        gain = min(rows / height, columns / width, *[1] * (self.mode == "shrink"))
        return int(height * gain), int(width * gain)

    def _closest(self, height: int, width: int) -> Sequence[float]:
        """One side gets its size: that whose scale is nearer to 1."""
        gain = min(self._target[0] / height, self._target[1] / width, key=lambda each: abs(1 - each))
        return gain * height, gain * width

    def _resized(self, sides: Shape) -> Shape:
        if self.mode == "none":
            return sides
        exact: Sequence[float] = self._target
        if self.mode != "stretch":
            exact = {"cover": self._covering, "closest": self._closest}.get(self.mode, self._within)(*sides)
        is_rounded = self.mode in ("shrink", "closest") or self.rounding == "dpt"
        whole = floor if self.rounding == "yolos" else round if is_rounded else ceil
        return tuple(min(max(whole(side / self.multiple), 1) * self.multiple, 2**24) for side in exact)

    def _start(self, length: int, kept: int) -> int:
        """Where a crop from the middle starts. It is negative where the crop is the longer."""
        half = (length - kept) / 2
        return round(half) if half > 0 and self.rounding in ("torchvision", "timm") else int(half)

    def input_size_for(self, image: Shape) -> Shape:
        shown = self.placement(image).shown
        if self.pad and (shown[0] > self.pad[0] or shown[1] > self.pad[1]):
            message = f"The image is resized to {list(shown)}, and so cannot be padded to {list(self.pad)}."
            raise invalid("image", message)
        return self.pad or self._padded(shown)

    def placement(self, image: Shape) -> Placement:
        window = image
        if self.source_crop:
            window = tuple(max(int(share * min(image)), 1) for share in self.source_crop)
        contents = self._resized(window)
        cropped = self.crop or contents
        fits = [Fit(-self._start(content, side), content) for content, side in zip(contents, cropped, strict=True)]
        return Placement(tuple(map(self._start, image, window)), window, fits, cropped)
