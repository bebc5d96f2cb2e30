"""Turning a photograph upright as it is copied, with no whole copy in between."""

from collections.abc import Callable
from contextlib import suppress
from itertools import product

from PIL import ExifTags, Image

from ..tensor import Array, Shape

Turn = Image.Transpose | None

# By EXIF's orientation. The last four swap the sides.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_UNDOINGS: dict[Turn, Callable[[Array], Array]] = {
    None: lambda upright: upright,
    Image.Transpose.FLIP_LEFT_RIGHT: lambda upright: upright[:, ::-1],
    Image.Transpose.ROTATE_180: lambda upright: upright[::-1, ::-1],
    Image.Transpose.FLIP_TOP_BOTTOM: lambda upright: upright[::-1],
    Image.Transpose.TRANSPOSE: lambda upright: upright.swapaxes(0, 1),
    Image.Transpose.ROTATE_270: lambda upright: upright[:, ::-1].swapaxes(0, 1),
    Image.Transpose.TRANSVERSE: lambda upright: upright[::-1, ::-1].swapaxes(0, 1),
    Image.Transpose.ROTATE_90: lambda upright: upright[::-1].swapaxes(0, 1),
}
# A square of this side stays in the processor's cache while its channels are copied.
_BLOCK = 256


def turn_of(image: Image.Image) -> Turn:
    """Only the orientation is read, since cameras and editors write much else that Pillow cannot write back."""
    with suppress(Exception):
        return _TURNS.get(image.getexif()[ExifTags.Base.Orientation])
    return None


def upright_sides(stored: Shape, turn: Turn) -> Shape:
    return stored[::-1] if turn in list(_TURNS.values())[3:] else stored


def place_rows(upright: Array, turn: Turn, first: int, rows: Array) -> None:
    """`first` and `rows` are as the file stores them."""
    target = _UNDOINGS[turn](upright)[first : first + len(rows)]
    if target.strides[1] == target.shape[2]:
        target[...] = rows
        return
    # NumPy is several times slower when its innermost loop is over a pixel's channels.
    for top, left in product(range(0, len(rows), _BLOCK), range(0, rows.shape[1], _BLOCK)):
        for channel in range(rows.shape[2]):
            block = slice(top, top + _BLOCK), slice(left, left + _BLOCK), channel
            target[block] = rows[block]
