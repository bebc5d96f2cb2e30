"""The pictures that `clserve predict` writes carry a comment, by which a later run tells them from photographs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..errors import SetupError

COMMENT = "Written by clserve predict"
_HEADER_BYTES = 4096
# No picture or video is so short. A run that is killed may leave less, without the comment.
_LEAST_BYTES = 64


def encoded(picture: Image.Image, suffix: str, quality: int, comment: str = COMMENT) -> bytes:
    file, text = BytesIO(), PngInfo()
    text.add_text("Comment", comment)
    picture.save(file, "PNG" if suffix.lower() == ".png" else "JPEG", quality=quality, comment=comment, pnginfo=text)
    return file.getvalue()


def is_own(path: Path, comment: str = COMMENT) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return comment.encode() in file.read(_HEADER_BYTES)
    return False


def is_foreign(path: Path) -> bool:
    """Whether writing there would destroy something."""
    with suppress(OSError):
        return path.stat().st_size >= _LEAST_BYTES and not is_own(path)
    return False


@contextmanager
def writing(subject: str) -> Iterator[None]:
    """A fault of the disk ends the run with one line."""
    try:
        yield
    except OSError as error:
        raise SetupError(f"{subject} cannot be written: {error}") from None
