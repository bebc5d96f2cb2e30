"""Photographs, as people save them, made upright and RGB."""

import warnings
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..errors import Code, ServiceError, clipped, invalid
from ..tensor import Array

MAX_PIXELS = 100_000_000
FIELD = "image"
# Pillow hands these to other programs.
_REFUSED_FORMATS = ("EPS", "WMF")

# Our own limit is a little above the one that Pillow warns at.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _too_large(pixels: str) -> ServiceError:
    return ServiceError(Code.TOO_LARGE, f"The image has {pixels} pixels, and the limit is {MAX_PIXELS}.", FIELD)


def _damaged(error: Exception) -> ServiceError:
    return ServiceError(Code.UNREADABLE, f"The image is damaged or cut short: {clipped(str(error), 200)}", FIELD)


def open_image(content: bytes) -> Image.Image:
    """Reads only the header."""
    try:
        image = Image.open(BytesIO(content))
    except UnidentifiedImageError:
        raise ServiceError(
            Code.UNREADABLE, "This is not an image in a known format, such as JPEG or PNG.", FIELD
        ) from None
    except Image.DecompressionBombError:
        raise _too_large("too many") from None
    except Exception as error:
        # Each format's reader fails in ways of its own.
        raise _damaged(error) from None
    if image.format in _REFUSED_FORMATS:
        raise invalid(FIELD, f"The image is a drawing in {image.format}; save it as PNG.")
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(f"{image.width} by {image.height}")
    return image


def decoding_bytes(image: Image.Image) -> int:
    """At the most: as decoded, turned, converted and laid out."""
    return 16 * image.width * image.height


def pixels_of(image: Image.Image) -> Array:
    """uint8 [H, W, 3]. Transparency is dropped, and a file of several frames gives its first."""
    try:
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):
            # Pillow would cut such levels off at 255.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode not in ("I", "F"):
            colours = image.convert("RGBA") if image.mode == "P" else image
            return np.asarray(colours if colours.mode == "RGB" else colours.convert("RGB"))
    except Exception as error:
        raise _damaged(error) from None
    raise invalid(FIELD, "The image has 32-bit levels, whose range is not known; save it with 8 or 16 bits.")
