"""Refuses a file whose decoding would take far more time or memory than its pixels warrant.

A decoder cannot be stopped once it has started, so all of this is found from the bytes.
"""

from PIL import Image, ImageFile

from . import heif, icon, jpeg, jpeg2000, png, tiff
from .refusals import require_at_most

# Enough for 1080p. They take microseconds for each pixel, and hold the GIL.
MAX_PIXELS_IN_PYTHON = 2**21


def check_bytes(content: bytes) -> None:
    """Before Pillow sees them, since it does some of the work as it opens a file."""
    if content.startswith(jpeg.SIGNATURE):
        jpeg.check(content)
    elif content.startswith(png.SIGNATURE):
        png.check(content)
    elif content.startswith(tiff.SIGNATURES):
        tiff.check_directory(content)
    elif content.startswith(icon.SIGNATURE):
        icon.check(content)


def is_decoded_in_python(image: ImageFile.ImageFile) -> bool:
    return bool(image.tile) and image.tile[0][0] in Image.DECODERS


def check_opened(image: ImageFile.ImageFile, content: bytes) -> None:
    pixels = image.width * image.height
    if is_decoded_in_python(image):
        require_at_most(pixels, MAX_PIXELS_IN_PYTHON, f"pixels in a kind of {image.format} that is slow to decode")
    elif image.format == "TIFF":
        tiff.check_pieces(image, content)
    elif image.format == "JPEG2000":
        jpeg2000.check(content)
    elif image.format in ("AVIF", "HEIF"):
        heif.check(content, pixels)
