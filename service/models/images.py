"""Photographs, as people save them, made into the pixels that a viewer shows."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from typing import Annotated, NamedTuple

import numpy as np
import pi_heif
from PIL import Image, ImageFile, UnidentifiedImageError
from pydantic import Field

from ..errors import Code, ServiceError, clipped, invalid
from ..fields import Model, validated
from ..kernels.detection.values import Real
from ..tensor import Array, Shape, TensorSpec
from .image_limits import check_bytes, check_opened, is_decoded_in_python
from .image_limits.metered_file import MeteredFile
from .image_limits.refusals import FIELD as FIELD
from .orientation import Turn, place_rows, turn_of, upright_sides

Allocate = Callable[[TensorSpec], Array]

MAX_PIXELS = 100_000_000
STRIP_PIXELS = 2**19
# Pillow hands the first two to other programs. The rest wrap another format, whose limits they would get round.
_REFUSED_FORMATS = ("EPS", "WMF", "BLP", "ICNS", "IPTC")
_NOT_PICTURES = ("BUFR", "GRIB", "HDF5", "MPEG")
_SIXTEEN_BITS = 0, 2**16 - 1
# TIFF's tags.
_BITS, _LEAST_SAMPLE, _MOST_SAMPLE = 258, 340, 341

pi_heif.register_heif_opener()
# Our own limit is a little above the one that Pillow warns at.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Its readers warn of the damage that they then fail on, or that does not touch the pixels.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")


class _Range(Model):
    pixel_range: Annotated[tuple[Real, ...], Field(min_length=2, max_length=2)] | None = None


class Decoding(NamedTuple):
    keeps_alpha: bool = False
    # The values of black and of white, in a grey image of more than 8 bits.
    pixel_range: tuple[float, ...] | None = None

    @classmethod
    def of(cls, keeps_alpha: bool, pixel_range: object) -> "Decoding":
        ends = None if pixel_range is None else validated(_Range, {"pixel_range": pixel_range}, "params").pixel_range
        if ends and ends[0] == ends[1]:
            raise invalid("params.pixel_range", "pixel_range gives black and white the same value.")
        return cls(keeps_alpha, ends)

    @property
    def channels(self) -> int:
        return 3 + self.keeps_alpha


AS_RGB = Decoding()


def is_picture_suffix(suffix: str) -> bool:
    kind = Image.registered_extensions().get(suffix.lower())
    return kind in Image.OPEN and kind not in (*_REFUSED_FORMATS, *_NOT_PICTURES)


def _too_large(pixels: str) -> ServiceError:
    return ServiceError(Code.TOO_LARGE, f"The image has {pixels} pixels, and the limit is {MAX_PIXELS}.", FIELD)


def _damaged(error: Exception) -> ServiceError:
    return ServiceError(Code.UNREADABLE, f"The image is damaged or cut short: {clipped(str(error), 200)}", FIELD)


def _why_no_image(content: bytes) -> str:
    if re.fullmatch(rb"[^\x00-\x1f]{1,255}\.[A-Za-z]{3,4}", content):
        return "This is a file's name, and not an image. With curl, put @ before the name."
    if content.startswith((b"{", b"\x93NUMPY")):
        return "This is JSON or a .npy file, and not an image. Send a JPEG or a PNG, or give the client an array."
    return "This is not an image in a known format, such as JPEG or PNG, or it is cut short."


@contextmanager
def _failing_as_damaged() -> Iterator[None]:
    try:
        yield
    except (ServiceError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise _too_large("too many") from None
    except Exception as error:
        # Each format's reader fails in ways of its own.
        raise _damaged(error) from None


def open_image(content: bytes) -> ImageFile.ImageFile:
    """Decodes nothing, and refuses a file that is past any limit."""
    with _failing_as_damaged():
        check_bytes(content)
        try:
            image = Image.open(file := MeteredFile(content))
        except UnidentifiedImageError as error:
            raise ServiceError(Code.UNREADABLE, _why_no_image(content), FIELD) from error
        if image.format in _REFUSED_FORMATS:
            raise invalid(FIELD, f"The image is in {image.format}, which is not read here; save it as PNG.")
        if image.format == "FITS" and is_decoded_in_python(image):
            raise invalid(FIELD, "The image is in compressed FITS, which could be of any size; decompress it.")
        if image.width * image.height > MAX_PIXELS:
            raise _too_large(f"{image.width} by {image.height}")
        check_opened(image, content)
    file.allow_for(image.width * image.height, is_decoded_in_python(image))
    return image


def upright_shape(image: Image.Image) -> Shape:
    """As far as the header shows. Some formats say only later that they are turned."""
    return *upright_sides(image.size[::-1], turn_of(image) if image.format in ("JPEG", "MPO") else None), 3


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _own_range(image: Image.Image) -> tuple[float, ...] | None:
    """Unsigned integers of up to 16 bits use all their range. Pillow opens some of those as 32-bit ones."""
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG")):
        return 0, 2 ** tags.get(_BITS, (16,))[0] - 1
    ends = tuple(float(np.ravel(tags[tag])[0]) for tag in (_LEAST_SAMPLE, _MOST_SAMPLE) if tag in tags)
    return ends if len(ends) == 2 and 0 < ends[1] - ends[0] < 1e38 else None


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Each with its first row. To convert the whole image would take several copies of it."""
    rows = max(STRIP_PIXELS // max(image.width, 1), 1)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _without_range(image: Image.Image) -> ServiceError:
    ends = np.array([(np.min(strip), np.max(strip)) for strip in (np.asarray(each) for _, each in _strips(image))])
    kind = "floats" if image.mode == "F" else "32-bit or signed integers"
    cause = f"The image has {kind} from {ends.min():g} to {ends.max():g}, and does not say which is white."
    line = f"`pixel_range: [0, {1 if image.mode == 'F' and not ends.max() > 2 else 255}]`"
    advice = f"Give the values of black and of white as a parameter, such as {line}, or save it with 8 or 16 bits."
    return invalid(FIELD, f"{cause} {advice}")


def _in_eight_bits(image: Image.Image, ends: tuple[float, ...]) -> Image.Image:
    """Pillow would cut deeper levels off at 255."""
    levels = np.asarray(image)
    if ends == _SIXTEEN_BITS and image.mode != "F":
        # As OpenCV does.
        grey = levels.clip(*_SIXTEEN_BITS) >> 8
    else:
        grey = (levels.astype(np.float32) - ends[0]) * (255 / (ends[1] - ends[0]))
        grey = np.nan_to_num(grey, False).clip(0, 255).round()
    picture = Image.fromarray(grey.astype(np.uint8))
    if (hidden := image.info.get("transparency")) is not None:
        picture.putalpha(Image.fromarray(levels != hidden))
    return picture


def _in_rgb(image: Image.Image) -> Image.Image:
    return image if image.mode == "RGB" else image.convert("RGB")


def _in_colour(image: Image.Image, keeps_alpha: bool, ends: tuple[float, ...] | None) -> Image.Image:
    image = _in_eight_bits(image, ends) if ends else image
    if not (keeps_alpha or image.has_transparency_data):
        return _in_rgb(image)
    # Pillow has no direct way from grey that is multiplied by its alpha.
    image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    return image if keeps_alpha else over_white(image)


def over_white(image: Image.Image) -> Image.Image:
    """From RGBA to RGB."""
    white = Image.new("RGB", image.size, "white")
    white.paste(image, mask=image)
    return white


def new_array(spec: TensorSpec) -> Array:
    return np.empty(spec.shape, np.uint8)


def _copied(
    image: Image.Image, convert: Callable[[Image.Image], Image.Image], turn: Turn, channels: int, allocate: Allocate
) -> Array:
    pixels = allocate(TensorSpec("uint8", (*upright_sides(image.size[::-1], turn), channels)))
    with _failing_as_damaged():
        for top, strip in _strips(image):
            place_rows(pixels, turn, top, np.asarray(convert(strip)))
    return pixels


def pixels_of(image: Image.Image, decoding: Decoding = AS_RGB, allocate: Allocate = new_array) -> Array:
    """uint8 [H, W, 3], with any transparency over white, or [H, W, 4]. A file of several frames gives its first."""
    with _failing_as_damaged():
        image.load()
        ends = (decoding.pixel_range or _own_range(image)) if is_deep(image) else None
        if is_deep(image) and ends is None:
            raise _without_range(image)
    convert = partial(_in_colour, keeps_alpha=decoding.keeps_alpha, ends=ends)
    return _copied(image, convert, turn_of(image), decoding.channels, allocate)


def stored_pixels_of(image: Image.Image, allocate: Allocate = new_array) -> Array:
    """Pillow's plain conversion to RGB, which turns nothing, and shows what lies under any transparency."""
    with _failing_as_damaged():
        image.load()
    return _copied(image, _in_rgb, None, 3, allocate)


def as_photograph(image: Image.Image) -> bytes | Array:
    """Its pixels, unless they depend on the model or on a parameter. Then it is a file that keeps them."""
    if not (is_deep(image) or image.has_transparency_data):
        return pixels_of(image)
    file, ends = BytesIO(), _own_range(image) if is_deep(image) else None
    if not is_deep(image) or image.has_transparency_data:
        Image.fromarray(pixels_of(image, decoding=Decoding(keeps_alpha=True))).save(file, "TIFF")
    else:
        is_sixteen = ends == _SIXTEEN_BITS
        levels = Image.fromarray(np.asarray(image).astype(np.uint16 if is_sixteen else np.float32))
        tags = {_LEAST_SAMPLE: float(ends[0]), _MOST_SAMPLE: float(ends[1])} if ends and not is_sixteen else {}
        (levels if (turn := turn_of(image)) is None else levels.transpose(turn)).save(file, "TIFF", tiffinfo=tags)
    return file.getvalue()


def range_to_show(image: Image.Image) -> tuple[float, float] | None:
    """An image with no range of its own is shown from its least value to its greatest."""
    if not is_deep(image) or _own_range(image):
        return None
    levels = np.nan_to_num(np.asarray(image))
    return float(levels.min()), float(levels.min()) + (float(np.ptp(levels)) or 1)
