"""The record of which inputs an output has, by which a run is resumed.

It is lines of JSON: the run's settings, and then an entry for each input, written once all its results are. The output
itself cannot serve, since a photograph with nothing in it leaves no trace there, and an unfinished one looks whole.
"""

import json
from collections.abc import Callable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import SetupError
from .file_system import close_quietly

_FORMAT = 1


class Entry(NamedTuple):
    place: str
    # What the input is called in the export.
    name: str
    # A file's length after it, or in a folder the last file that it wrote.
    end: int | str | None
    # The input's, when it was run.
    stamp: str | None = None
    # Of all that a file has up to `end`.
    checksum: int = 0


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


def is_current(entry: Entry, stamps: Mapping[str | None, str | None]) -> bool:
    """`stamps` are those of this run's inputs, by their places. What is known of other inputs is kept."""
    return stamps.get(entry.place, entry.stamp) == entry.stamp


def before_first_change(path: Path, entries: list[Entry], stamps: Mapping[str | None, str | None]) -> list[Entry]:
    """One file can only be cut off, so the inputs that follow a changed one are run again."""
    kept = list(takewhile(lambda entry: is_current(entry, stamps), entries))
    for lost in (each for each in entries[len(kept) :] if each.place not in stamps):
        cause = f"{entries[len(kept)].place} has changed, so all that came after it must run again"
        raise SetupError(f"{path} cannot be resumed: {cause}, and {lost.place} is no longer an input.")
    return kept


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
        close_quietly(self._file)
