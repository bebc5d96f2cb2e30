"""An image file whose header has been read, and the quickest way to its pixels."""

import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import simplejpeg

from ..tensor import Array, Shape, TensorSpec
from .images import (
    AS_RGB,
    MAX_PIXELS,
    Decoding,
    open_image,
    pixels_of,
    range_to_show,
    stored_pixels_of,
    turn_of,
    upright_shape,
)

Allocate = Callable[[TensorSpec], Array]

# JPEG's markers. Exif and XMP, which may say that the picture is turned, both come under APP1.
_SEQUENTIAL, _PROGRESSIVE, _START_OF_SCAN, _APP1 = (0xC0, 0xC1), 0xC2, 0xDA, 0xE1
_MAX_SEGMENTS = 64
# The most bytes for each pixel. Pillow has it as decoded, turned, converted and laid out.
_WITH_PILLOW = 16
# With several scans, all the coefficients are held until the last.
_IN_ONE_SCAN, _IN_SEVERAL_SCANS = 3, 9


class JpegHeader(NamedTuple):
    sides: Shape
    has_one_scan: bool
    has_metadata: bool

    @classmethod
    def of(cls, content: bytes) -> "JpegHeader | None":
        """Takes microseconds, whatever the file. None unless it is an ordinary JPEG in colour."""
        if not content.startswith(b"\xff\xd8"):
            return None
        place, starts = 2, {}
        try:
            for _ in range(_MAX_SEGMENTS):
                lead, marker, length = struct.unpack_from(">BBH", content, place)
                if lead != 0xFF or not 0xC0 <= marker < 0xFF or 0xD0 <= marker <= 0xD9:
                    return None
                starts[marker], place = place + 4, place + 2 + length
                if marker == _START_OF_SCAN:
                    break
            (frame,) = starts.keys() & {*_SEQUENTIAL, _PROGRESSIVE}
            bits, height, width, components = struct.unpack_from(">BHHB", content, starts[frame])
            has_one_scan = frame != _PROGRESSIVE and content[starts[_START_OF_SCAN]] == components
        except (struct.error, LookupError, ValueError):
            return None
        is_ordinary = (bits, components) == (8, 3) and 0 < height * width <= MAX_PIXELS
        return cls((height, width), has_one_scan, _APP1 in starts) if is_ordinary else None


class Decoder(NamedTuple):
    peak_bytes: int
    # None if the next decoder must try.
    decode: Callable[[Allocate | None], Array | None]


class PhotographFile:
    def __init__(self, content: bytes, as_stored: bool = False) -> None:
        """`as_stored` is for a protocol whose own server passes over orientation and transparency."""
        self._content, self._jpeg, self._as_stored = content, JpegHeader.of(content), as_stored
        self._image = None if self._jpeg and (as_stored or not self._jpeg.has_metadata) else open_image(content)
        if self._image and self._jpeg and turn_of(self._image) is not None:
            self._jpeg = None
        if self._jpeg:
            self.sides = self._jpeg.sides
        else:
            image = self._image or open_image(content)
            # Upright, as far as the header shows. Some formats say only later that they are turned.
            self.sides = image.size[::-1] if as_stored else upright_shape(image)[:2]

    @staticmethod
    def opens_at_once(content: bytes) -> bool:
        return (jpeg := JpegHeader.of(content)) is not None and not jpeg.has_metadata

    def decoders(self, decoding: Decoding) -> list[Decoder]:
        """To be tried in order. They give the same pixels, and the last gives those or an error."""
        pixels = self.sides[0] * self.sides[1]
        general = Decoder(_WITH_PILLOW * pixels, partial(self._with_pillow, decoding))
        if not self._jpeg or decoding.keeps_alpha:
            return [general]
        depth = _IN_ONE_SCAN if self._jpeg.has_one_scan else _IN_SEVERAL_SCANS
        return [Decoder(depth * pixels, self._in_place), general]

    def pixels(self, decoding: Decoding = AS_RGB, allocate: Allocate | None = None) -> Array:
        decoded = (decoder.decode(allocate) for decoder in self.decoders(decoding))
        return next(pixels for pixels in decoded if pixels is not None)

    def _in_place(self, allocate: Allocate | None) -> Array | None:
        shape = *self.sides, 3
        pixels = allocate(TensorSpec("uint8", shape)) if allocate else np.empty(shape, np.uint8)
        try:
            # It refuses any flaw, so nothing that the memory held before is left. Pillow tells harmless ones apart.
            written = simplejpeg.decode_jpeg(self._content, buffer=pixels, strict=True)
        except ValueError:
            return None
        return pixels if written.shape == shape else None

    def _with_pillow(self, decoding: Decoding, allocate: Allocate | None) -> Array:
        image = self._image or open_image(self._content)
        pixels = stored_pixels_of(image) if self._as_stored else pixels_of(image, decoding)
        if allocate is None:
            return pixels
        np.copyto(placed := allocate(TensorSpec.of(pixels)), pixels)
        return placed


def pixels_to_show(photograph: bytes | Array) -> Array:
    """In RGB, to draw on."""
    if not isinstance(photograph, bytes):
        # A frame's fourth channel is often no alpha.
        return photograph[..., :3] if photograph.shape[2:] in ((3,), (4,)) else np.atleast_3d(photograph)[..., [0] * 3]
    return PhotographFile(photograph).pixels(Decoding(pixel_range=range_to_show(open_image(photograph))))
