"""The pictures that `clserve predict` writes carry a comment, by which a later run tells them from photographs."""

from contextlib import suppress
from io import BytesIO
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

COMMENT = "Written by clserve predict"
_HEADER_BYTES = 4096


def encoded(picture: Image.Image, suffix: str, quality: int) -> bytes:
    file, text = BytesIO(), PngInfo()
    text.add_text("Comment", COMMENT)
    picture.save(file, "PNG" if suffix.lower() == ".png" else "JPEG", quality=quality, comment=COMMENT, pnginfo=text)
    return file.getvalue()


def is_own(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return COMMENT.encode() in file.read(_HEADER_BYTES)
    return False
