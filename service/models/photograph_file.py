"""An image file whose header has been read, and the quickest way to its pixels."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
import simplejpeg

from ..runtime.scratch import scratch
from ..tensor import Array, TensorSpec
from .decoding_memory import Needs, needs_of
from .image_limits import check_bytes
from .images import (
    AS_RGB,
    MAX_PIXELS,
    Allocate,
    Decoding,
    new_array,
    open_image,
    pixels_of,
    range_to_show,
    stored_pixels_of,
    upright_shape,
)
from .jpeg_header import JpegHeader
from .orientation import Turn, place_rows, turn_of, upright_sides


class Decoder(NamedTuple):
    peak_bytes: int
    # None if the next decoder must try.
    decode: Callable[[Allocate | None], Array | None]


def _colour_jpeg(content: bytes) -> JpegHeader | None:
    header = JpegHeader.of(content)
    return header if header and header.components == 3 and prod(header.sides) <= MAX_PIXELS else None


class PhotographFile:
    """It keeps none of Pillow's images, which hold their pixels for as long as they live."""

    def __init__(self, content: bytes, as_stored: bool = False) -> None:
        """`as_stored` is for a protocol whose own server passes over orientation and transparency."""
        self._content, self._jpeg, self._as_stored = content, _colour_jpeg(content), as_stored
        self._turn: Turn = None
        if self._jpeg and (as_stored or not self._jpeg.has_metadata):
            check_bytes(content)
            self.sides, self._needs = self._jpeg.sides, Needs.of_jpeg(self._jpeg)
            return
        with closing(open_image(content)) as image:
            self._needs = needs_of(image, content)
            if self._jpeg:
                self._turn = turn_of(image)
                self.sides = upright_sides(self._jpeg.sides, self._turn)
            else:
                # Upright, as far as the header shows. Some formats say only later that they are turned.
                self.sides = image.size[::-1] if as_stored else upright_shape(image)[:2]

    @staticmethod
    def opens_at_once(content: bytes) -> bool:
        return (jpeg := _colour_jpeg(content)) is not None and jpeg.has_one_scan and not jpeg.has_metadata

    def decoders(self, decoding: Decoding) -> list[Decoder]:
        """To be tried in order. They give the same pixels, and the last gives those or an error."""
        size, (loading, copying) = prod(self.sides) * decoding.channels, self._needs
        general = Decoder(max(loading, copying + size), partial(self._with_pillow, decoding))
        if not self._jpeg or decoding.keeps_alpha:
            return [general]
        # The coefficients are freed before the picture is turned.
        extra = max(self._jpeg.coefficient_bytes, size * (self._turn is not None))
        return [Decoder(size + extra, partial(self._with_simplejpeg, self._jpeg, size + extra)), general]

    def pixels(self, decoding: Decoding = AS_RGB, allocate: Allocate | None = None) -> Array:
        decoded = (decoder.decode(allocate) for decoder in self.decoders(decoding))
        return next(pixels for pixels in decoded if pixels is not None)

    def _with_simplejpeg(self, jpeg: JpegHeader, peak_bytes: int, allocate: Allocate | None) -> Array | None:
        if self._turn is not None:
            with scratch(peak_bytes):
                return self._turned(jpeg, allocate or new_array)
        if jpeg.has_one_scan:
            return self._in_place(jpeg, allocate or new_array)
        with scratch(jpeg.coefficient_bytes):
            return self._in_place(jpeg, allocate or new_array)

    def _in_place(self, jpeg: JpegHeader, allocate: Allocate) -> Array | None:
        pixels = allocate(TensorSpec("uint8", (*jpeg.sides, 3)))
        try:
            # It refuses any flaw, so nothing that the memory held before is left. Pillow tells harmless ones apart.
            written = simplejpeg.decode_jpeg(self._content, buffer=pixels, strict=True)
        except ValueError:
            return None
        return pixels if written.shape == pixels.shape else None

    def _turned(self, jpeg: JpegHeader, allocate: Allocate) -> Array | None:
        if (stored := self._in_place(jpeg, new_array)) is None:
            return None
        place_rows(pixels := allocate(TensorSpec("uint8", (*self.sides, 3))), self._turn, 0, stored)
        return pixels

    def _with_pillow(self, decoding: Decoding, allocate: Allocate | None) -> Array:
        with scratch(max(self._needs)), closing(open_image(self._content)) as image:
            if self._as_stored:
                return stored_pixels_of(image, allocate or new_array)
            return pixels_of(image, decoding, allocate or new_array)


def pixels_to_show(photograph: bytes | Array) -> Array:
    """In RGB, to draw on."""
    if not isinstance(photograph, bytes):
        # A frame's fourth channel is often no alpha.
        return photograph[..., :3] if photograph.shape[2:] in ((3,), (4,)) else np.atleast_3d(photograph)[..., [0] * 3]
    return PhotographFile(photograph).pixels(Decoding(pixel_range=range_to_show(open_image(photograph))))
