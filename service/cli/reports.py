"""Predictions and scores, as `clserve predict` and `clserve evaluate` print them."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import category

import orjson

from ..client import Predictions
from ..errors import SetupError
from ..wire.pictures import with_picture_as_text
from .sources import Source, shown

_JOINERS = "\u200c\u200d"


def report(text: str, is_only_output: bool = True) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        # Python would meet the same error again as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise SetupError(f"Standard output cannot be written: {error.strerror}.") from None
        # A reader such as `head` has had enough.
        if is_only_output:
            raise SystemExit from None


def printable(text: object) -> str:
    """Python counts every space but ASCII's as unprintable, and the joiners that Persian and emoji need."""
    return "".join(
        letter if letter.isprintable() or letter in _JOINERS or category(letter) == "Zs" else "?"
        for letter in str(text)
    )


def _gained(fields: Mapping[str, Any]) -> str:
    """What a task or a chain gives besides predictions of its own."""
    if "embedding" in fields:
        first = " ".join(f"{each:.3f}" for each in fields["embedding"][:4])
        return f"{len(fields['embedding'])} values: {first} ..."
    if "picture" in fields:
        return "A picture of {1}x{0}. -o saves it.".format(*fields["picture"].shape)
    if "text" in fields:
        return f"{printable(fields['text'])} ({fields.get('text_score', fields.get('score')):.3f})"
    return ", ".join(f"{printable(each['label'])} {each['score']:.3f}" for each in fields.get("predictions", ())[:3])


def _rows(predictions: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [("Label", "Score", *["x1", "y1", "x2", "y2"] * any("box" in each for each in predictions))]
    for each in predictions:
        edges = (f"{edge:z.0f}" for edge in each.get("box", ()))
        rows.append((printable(each["label"]), f"{each['score']:.3f}", *edges))
    width = max(len(row[0]) for row in rows)
    lines = (f"{label:{width}}" + "".join(f" {number:>6}" for number in numbers) for label, *numbers in rows)
    return [f"{line}  {more}".rstrip() for line, more in zip(lines, ["", *map(_gained, predictions)], strict=True)]


def as_table(source: Source | None, found: Predictions, text: str = "") -> str:
    """Plain text, since rich takes half a second over a crowd."""
    title = "{}: {width}x{height},".format(printable(shown(source)), **found.image) if source else f"{printable(text)}:"
    body = _rows(found.predictions) if found.predictions else [_gained(found.fields) or "Nothing was found."]
    lines = [f"{title} {found.timing['kernel_ms']:.1f} ms on {found.device}", *(f"  {line}" for line in body)]
    if found.truncated:
        lines.append("  There were more candidates than max_candidates allows.")
    if found.limited:
        lines.append("  There were more detections than max_detections allows.")
    return "\n".join(lines)


def as_json(source: Source | None, found: Predictions, **place: Any) -> str:
    notices = (key for key in ("truncated", "limited") if getattr(found, key))
    before = {"file": shown(source)} if source else {}
    before |= place | {key: getattr(found, key) for key in ("model", "task", "image")}
    after = {key: getattr(found, key) for key in ("device", "timing", *notices)}
    return orjson.dumps({**before, **with_picture_as_text(found.fields), **after}).decode()


def scores_table(scores: Mapping[str, Any]) -> str:
    """The totals come last, where a long list of classes does not push them off the screen."""
    rows: list[tuple[str, ...]]
    if "top1" in scores:
        rows = [("Top-1 accuracy", f"{scores['top1']:.3f}"), ("Top-5 accuracy", f"{scores['top5']:.3f}")]
    else:
        kinds = {"": "Box AP", "mask_": "Mask AP", "keypoint_": "Keypoint AP"}
        prefixes = [prefix for prefix in kinds if f"{prefix}map" in scores]
        by_class = [scores[f"{prefix}classes"] for prefix in prefixes]
        rows = [("Class", *(kinds[prefix] for prefix in prefixes))]
        for name in scores["classes"]:
            rows.append((printable(name), *(f"{each[name]:.3f}" if name in each else "-" for each in by_class)))
        rows.append(("",))
        for title, key in (("mAP 0.50:0.95", "map"), ("mAP 0.50", "map50")):
            rows.append((title, *(f"{scores[prefix + key]:.3f}" for prefix in prefixes)))
    rows.append(("Images", str(scores["images"])))
    width = max(len(row[0]) for row in rows)
    return "\n".join((f"{title:{width}}" + "".join(f" {each:>11}" for each in rest)).rstrip() for title, *rest in rows)
