"""An icon's pictures may be PNG files, with all that those can hold."""

from . import png
from .refusals import require_at_most

SIGNATURE = b"\0\0\1\0"
_MAX_PICTURES = 64


def check(content: bytes) -> None:
    """Other formats may start with the same bytes, so only what points at a PNG counts."""
    entries = range(6, 6 + 16 * int.from_bytes(content[4:6], "little"), 16)
    starts = {int.from_bytes(content[entry + 12 : entry + 16], "little") for entry in entries}
    pictures = [start for start in starts if content.startswith(png.SIGNATURE, start)]
    require_at_most(len(pictures), _MAX_PICTURES, "pictures in an icon")
    for start in pictures:
        png.check(content, start)
