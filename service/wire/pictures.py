"""A reply's picture, as a PNG and in JSON."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np

from ..tensor import Array

PICTURE = "picture"


def png_of(picture: Array) -> bytes:
    from PIL import Image

    # Higher levels take several times as long as a network does, and save a tenth.
    Image.fromarray(picture).save(file := BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def with_picture_as_text(reply: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**reply, PICTURE: b64encode(png_of(reply[PICTURE])).decode()} if PICTURE in reply else reply


def with_picture_as_array(reply: Mapping[str, Any]) -> Mapping[str, Any]:
    if PICTURE not in reply:
        return reply
    from PIL.PngImagePlugin import PngImageFile

    # The server has its own limit on a picture's size, which may be above the one at which `Image.open` warns.
    return {**reply, PICTURE: np.array(PngImageFile(BytesIO(b64decode(reply[PICTURE]))))}
