"""A font for a caption. Pillow's own draws a box for nearly every letter outside ASCII."""

from contextlib import suppress
from functools import cache, lru_cache

from PIL import ImageFont

# Those that Linux, Windows and macOS usually have, with the smaller files first.
_NAMES = (
    "DejaVuSans.ttf",
    "arial.ttf",
    "NotoSans-Regular.ttf",
    "NotoSansCJK-Regular.ttc",
    "DroidSansFallbackFull.ttf",
    "msyh.ttc",
    "malgun.ttf",
    "Arial Unicode.ttf",
)
_NO_CHARACTER = "\uffff"


@cache
def _installed() -> list[ImageFont.FreeTypeFont]:
    fonts = []
    for name in _NAMES:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, 16))
    return fonts


@lru_cache(2**14)
def _lacks(font: ImageFont.FreeTypeFont, letter: str) -> bool:
    return bytes(font.getmask(letter)) == bytes(font.getmask(_NO_CHARACTER))


@lru_cache(32)
def _sized(font: ImageFont.FreeTypeFont | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return font.font_variant(size=size) if font else ImageFont.load_default(size)


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """The installed one that has the most of its letters, unless Pillow's own will do."""
    fonts, letters = [] if text.isascii() else _installed(), set("".join(text.split()))
    return _sized(min(fonts, key=lambda font: sum(_lacks(font, letter) for letter in letters), default=None), size)
