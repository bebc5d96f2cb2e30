"""CSV, with a row for each prediction."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...client import Predictions
from ..sources import shown
from .export import FileExport, Result

_COLUMNS = (
    *("file", "frame", "seconds", "width", "height", "track", "label", "class", "score", "x1", "y1", "x2", "y2"),
    *("text", "second_label", "second_score", "corners", "keypoints"),
)


def _as_text(cell: object) -> object:
    """A spreadsheet would run it as a formula, even in quotes."""
    if isinstance(cell, str) and unicodedata.normalize("NFKC", cell).lstrip(" ").startswith((*"=+-@\t\r\n",)):
        return f"'{cell}"
    return cell


def _lines(rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Text is always quoted, since some locales' spreadsheets split at semicolons."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [_as_text(row.get(key)) for key in _COLUMNS] for row in rows
    )
    return text.getvalue().encode(errors="replace")


def _cells(prediction: Mapping[str, Any]) -> dict[str, Any]:
    cells = {**prediction, "score": round(prediction["score"], 5)}
    cells |= zip(("x1", "y1", "x2", "y2"), (round(edge, 2) for edge in prediction.get("box", ())), strict=False)
    cells |= {key: json.dumps(np.round(cells[key], 2).tolist()) for key in cells.keys() & {"corners", "keypoints"}}
    for best in prediction.get("predictions", ())[:1]:
        cells |= {"second_label": best["label"], "second_score": round(best["score"], 5)}
    return cells | ({"second_score": round(cells["text_score"], 5)} if "text_score" in cells else {})


class Table(FileExport):
    name = "csv"
    # Without the mark, Excel does not take it for UTF-8.
    head = f"\ufeff{','.join(_COLUMNS)}\r\n".encode()

    def takes(self, found: Predictions) -> bool:
        return bool(found.fields.keys() & {"predictions", "text"})

    def _render(self, result: Result) -> bytes:
        found = result.found
        place = {"file": shown(result.input.source), "frame": result.frame, "seconds": result.seconds, **found.image}
        return _lines(place | _cells(each) for each in (found.predictions if found.text is None else [found.fields]))

    def _write(self, name: str, result: Result, rendered: bytes) -> int:
        return self._append(rendered)
