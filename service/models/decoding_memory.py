"""The memory that Pillow needs for a file, from its header. `benchmarks.photographs` compares this with real peaks."""

from typing import NamedTuple

from PIL import Image, ImageFile

from .image_limits import is_decoded_in_python
from .image_limits.heif import deepest_coding
from .image_limits.jpeg2000 import Tiling
from .image_limits.tiff import piece_sides
from .images import STRIP_PIXELS
from .jpeg_header import JpegHeader

# A strip is held in several forms as it is converted.
_IN_A_STRIP = 24
# A pointer to each row, and a decoder's few rows of its own.
_FOR_EACH_ROW, _FOR_EACH_COLUMN = 8, 256
_BITS, _ORIENTATION = 258, 274


class Needs(NamedTuple):
    # While the file is decoded, which is before the pixels have a place.
    loading_bytes: int
    # While Pillow's image is copied to that place.
    copying_bytes: int

    @classmethod
    def of(cls, height: int, width: int, depth: int, library_bytes: int) -> "Needs":
        held = depth * height * width + _FOR_EACH_ROW * height + _FOR_EACH_COLUMN * width
        return cls(held + library_bytes, held + _IN_A_STRIP * min(height * width, max(STRIP_PIXELS, width)))

    @classmethod
    def of_jpeg(cls, in_colour: JpegHeader) -> "Needs":
        height, width = in_colour.sides
        return cls.of(height, width, 4, in_colour.coefficient_bytes)


def _depth(image: Image.Image) -> int:
    if image.format == "GIF":
        # Pillow keeps what is to replace the first frame, too.
        return 2
    return 1 if image.mode in ("1", "L", "P") else 2 if image.mode.startswith("I;16") else 4


def _library_bytes(image: ImageFile.ImageFile, content: bytes) -> int:
    pixels, bands = image.width * image.height, len(image.getbands())
    if is_decoded_in_python(image):
        return 16 * pixels
    if image.format in ("JPEG", "MPO"):
        return header.coefficient_bytes if (header := JpegHeader.of(content)) else 2 * bands * pixels
    if image.format == "JPEG2000":
        tiling = Tiling.of(content)
        return len(content) + tiling.width * tiling.height * (tiling.components * (4 + tiling.sample_bytes) + 1)
    if image.format == "TIFF":
        # Pillow turns a TIFF itself, into a second image.
        tags, (width, height) = image.getexif(), piece_sides(image)
        turned = _depth(image) * pixels * (tags.get(_ORIENTATION, 1) != 1)
        piece = width * height * (8 if max(getattr(image, "tag_v2", {}).get(_BITS, (1,))) > 8 else 4)
        return max(turned, piece * getattr(image, "use_load_libtiff", False))
    if image.format == "WEBP":
        # Two canvases, and for an animation they outlast the copy that Pillow is given.
        return (13 if getattr(image, "is_animated", False) else 9) * pixels + 2 * len(content)
    if image.format in ("AVIF", "HEIF"):
        # The planes and the converted pixels may each be held twice, before Pillow's image is made.
        sample_bytes, samples = deepest_coding(content)
        most = 2 * sample_bytes * (samples + image.has_transparency_data + bands)
        return round(max(most - _depth(image), bands + 1) * pixels) + 2 * len(content)
    if image.format in ("PNG", "GIF", "BMP"):
        return 0
    return 2 * _depth(image) * pixels


def needs_of(image: ImageFile.ImageFile, content: bytes) -> Needs:
    return Needs.of(image.height, image.width, _depth(image), _library_bytes(image, content))
