"""`clserve predict`: photographs in, and what is in them as a table, as JSON or as pictures."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import orjson

from ..client import Predictions, ServiceError, SetupError
from ..models.images import is_picture_suffix
from ..settings import PipelineSettings
from ..wire.parameters import parameters_of
from .clients import open_client, pairs_of, with_model

# Decoding and drawing then overlap the device's work.
_AT_ONCE = 3


def _photographs(given: list[Path]) -> list[Path]:
    """A folder gives its own images, by name. Hidden files are thumbnails, macOS's metadata and the like."""
    paths = []
    for path in (each.expanduser() for each in given):
        if not path.is_dir():
            paths.append(path)
        elif found := sorted(each for each in path.iterdir() if is_picture_suffix(each.suffix) and each.name[0] != "."):
            paths += found
        else:
            raise SetupError(f"The folder {path} has no images.")
    return paths


def _picture_paths(folder: Path, photographs: list[Path]) -> list[Path]:
    """No two share a name, and none is a photograph's own."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"The folder {folder} cannot be made: {error}") from None
    taken, paths = {str(path.resolve()).casefold() for path in photographs}, []
    for photograph in photographs:
        name = photograph.name if photograph.suffix.lower() in (".jpg", ".jpeg", ".png") else f"{photograph.name}.png"
        path, number = folder / name, 1
        while str(path.resolve()).casefold() in taken:
            path, number = (
                (folder / name).with_stem(f"{Path(name).stem}.found{number if number > 1 else ''}"),
                number + 1,
            )
        taken.add(str(path.resolve()).casefold())
        paths.append(path)
    return paths


def _in_order(work: Callable[[int], Predictions], count: int) -> Iterator[Future[Predictions]]:
    """The first goes alone, since it may have to compile, or show that nothing can work."""
    with ThreadPoolExecutor(_AT_ONCE, "clserve-predict") as threads:
        yield threads.submit(work, 0)
        pending: deque[Future[Predictions]] = deque()
        for number in range(1, count):
            pending.append(threads.submit(work, number))
            if len(pending) == _AT_ONCE:
                yield pending.popleft()
        yield from pending


def _printable(text: object) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in str(text))


def _as_table(path: Path, found: Predictions) -> str:
    """Plain text, since rich takes half a second over a crowd."""
    size = "{width}x{height}".format(**found.image)
    lines = [f"{_printable(path)}: {size}, {found.timing['kernel_ms']:.1f} ms on {found.device}"]
    rows = [("Label", "Score", *["x1", "y1", "x2", "y2"] * (found.task != "classify"))]
    for each in found.predictions:
        rows.append(
            (_printable(each["label"]), f"{each['score']:.3f}", *(f"{edge:z.0f}" for edge in each.get("box", ())))
        )
    width = max(len(row[0]) for row in rows)
    for label, *numbers in rows if found.predictions else [("Nothing was found.",)]:
        lines.append(f"  {label:{width}}" + "".join(f" {number:>6}" for number in numbers))
    if found.truncated:
        lines.append("  There were more candidates than max_candidates allows.")
    if found.limited:
        lines.append("  There were more detections than max_detections allows.")
    return "\n".join(lines)


def _as_json(path: Path, found: Predictions) -> str:
    notices = (key for key in ("truncated", "limited") if getattr(found, key))
    keys = ("model", "task", "image", "predictions", "device", "timing", *notices)
    file = str(path).encode(errors="replace").decode()
    return orjson.dumps({"file": file} | {key: getattr(found, key) for key in keys}).decode()


def _parameters(texts: list[str]) -> dict[str, Any]:
    params = parameters_of(pairs_of(texts, "--param KEY=VALUE"))
    if isinstance(labels := params.get("labels"), str):
        from ..models.description import read_labels

        params["labels"] = read_labels(Path(labels).expanduser())
    return params


def predict(
    settings: PipelineSettings,
    model: str,
    images: list[Path],
    url: str | None,
    api_key: str | None,
    params: list[str],
    folder: Path | None,
    as_json: bool,
) -> bool:
    """Whether every photograph could be read and drawn."""
    photographs, is_whole = _photographs(images), True
    settings, name = with_model(settings, model, url)
    with open_client(settings, url, api_key) as client:
        values, pictures = _parameters(params), _picture_paths(folder, photographs) if folder else None

        def work(number: int) -> Predictions:
            found = client.predict(name, photographs[number], values)
            if pictures:
                found.draw().save(pictures[number], quality=90)
            return found

        for path, outcome in zip(photographs, _in_order(work, len(photographs)), strict=True):
            try:
                found = outcome.result()
            except (ServiceError, OSError) as error:
                is_its_own = (
                    error.field in ("image", "inputs.image")
                    if isinstance(error, ServiceError)
                    else not isinstance(error, ConnectionError | TimeoutError)
                )
                if not is_its_own:
                    raise
                is_whole = False
                print(f"clserve: {_printable(path)}: {error}", file=sys.stderr)
                continue
            print((_as_json if as_json else _as_table)(path, found), flush=True)
    return is_whole
