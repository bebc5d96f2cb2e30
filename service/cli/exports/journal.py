"""The record of which inputs an export has, by which a run is resumed.

It is lines of JSON: the run's settings, and then an entry for each input, written once all its results are. The export
itself cannot serve, since a photograph with nothing in it leaves no trace there, and an unfinished one looks whole.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import SetupError

_FORMAT = 1


class Entry(NamedTuple):
    place: str
    # What the input is called in the export.
    name: str
    # A file's length after it, or in a folder the last file that it wrote.
    end: int | str | None


def _line(value: object) -> bytes:
    # Unlike orjson, it takes the names that are not UTF-8.
    return json.dumps(value, sort_keys=True).encode() + b"\n"


def read_entries(path: Path, settings: Mapping[str, Any], is_whole: Callable[[Entry], bool]) -> list[Entry]:
    """A last line without its end was cut off."""
    try:
        stated, *rows = map(json.loads, path.read_bytes().split(b"\n")[:-1])
        asked = json.loads(_line({"format": _FORMAT, **settings}))
        changed = [key for key in asked if stated[key] != asked[key]]
        entries = [] if changed else list(filter(is_whole, (Entry(*row) for row in rows)))
    except (ValueError, TypeError, KeyError):
        raise SetupError(f"{path} is damaged, so the run cannot be resumed. Run it without --resume.") from None
    for key in changed:
        cause = f"its {key} was {json.dumps(stated[key])}, and is now {json.dumps(asked[key])}"
        raise SetupError(f"The run that {path} records cannot be resumed: {cause}. Give the same, or another path.")
    return entries


class Journal:
    def __init__(self, path: Path, settings: Mapping[str, Any], entries: list[Entry]) -> None:
        draft = path.with_suffix(".draft")
        draft.write_bytes(b"".join(map(_line, [{"format": _FORMAT, **settings}, *entries])))
        draft.replace(path)
        self._file = path.open("ab")

    def add(self, entry: Entry) -> None:
        self._file.write(_line(entry))
        self._file.flush()

    def close(self) -> None:
        self._file.close()
