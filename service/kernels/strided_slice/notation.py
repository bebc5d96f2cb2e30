"""NumPy's index notation, parsed as text and never evaluated."""

import re
from types import EllipsisType

from ...errors import clipped, invalid

Entry = int | slice | EllipsisType | None

_INTEGER = re.compile(r"([+-]?)\s*([0-9]{1,40})")
_NONE = ("None", "newaxis", "np.newaxis", "numpy.newaxis", "tf.newaxis")
# Word processors and chat programs put these in place of what was typed.
_TYPOGRAPHY = str.maketrans({"\N{HORIZONTAL ELLIPSIS}": "...", "\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"})


def parse_index(text: str) -> list[Entry]:
    text = text.translate(_TYPOGRAPHY).strip()
    for opening, closing in ("[]", "()"):
        if text.startswith(opening) and text.endswith(closing):
            text = text[1:-1].strip()
    return [_entry(part.strip()) for part in text.removesuffix(",").split(",")] if text else []


def _entry(text: str) -> Entry:
    if text in ("...", "Ellipsis"):
        return ...
    if text in _NONE:
        return None
    parts = [part.strip() for part in text.split(":")]
    if not text or len(parts) > 3 or not all(part in ("", "None") or _INTEGER.fullmatch(part) for part in parts):
        message = f"The entry {clipped(text)!r} must be an integer, start:stop:step, None or an ellipsis."
        raise invalid("params.index", message)
    numbers = [int("".join(number.groups())) if (number := _INTEGER.fullmatch(part)) else None for part in parts]
    return numbers[0] if len(numbers) == 1 else slice(*numbers)
