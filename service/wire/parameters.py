"""Parameters as people type them, on a command line or in a query."""

import json
from collections.abc import Iterable
from typing import Any

from ..errors import clipped, invalid

# These may be given several times, and then add up.
_LISTS = ("classes",)
# These are text, even where that looks like a number or a list.
_TEXTS = ("prefix",)


def typed(text: str) -> object:
    """JSON if it is that, and otherwise text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def parameters_of(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for name, text in pairs:
        value = typed(text)
        if name in _TEXTS and not isinstance(value, str):
            value = text
        if name in _LISTS:
            # A label may look like a number.
            entries = value if isinstance(value, list) else [value if isinstance(value, str) else text]
            params.setdefault(name, []).extend(entries)
        elif params.setdefault(name, value) is not value:
            raise invalid(f"params.{clipped(name)}", f"Parameter {clipped(name)!r} is given twice.")
    return params
