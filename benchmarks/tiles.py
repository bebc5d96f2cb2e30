"""Tiles beside SAHI: the time for 24 megapixels, and what a trained DETR finds in a mosaic of labelled photographs.

python -m benchmarks.tiles [--coco FILE]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from functools import partial
from itertools import cycle, product
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.model_files import PHOTOGRAPHS, model
from benchmarks.parts import compared, parser_for, run_parts
from benchmarks.peers.worker import Peer
from benchmarks.tasks import settle
from benchmarks.timing import median_ms
from clserve import Client

NAME, OBJECTS, CELL, COLUMNS = "yolov8n", 300, 640, 5


def _rows(predictions: list[dict]) -> np.ndarray:
    return np.array([[*each["box"], each["score"], each["class"]] for each in predictions])


def _share_found(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Of their boxes, those that one of ours with the same class overlaps by half of their union."""
    shared = (np.minimum(theirs[:, None, 2:4], ours[:, 2:4]) - np.maximum(theirs[:, None, :2], ours[:, :2])).clip(0)
    one, other = ((each[:, 2:4] - each[:, :2]).prod(axis=1) for each in (theirs, ours))
    overlaps = shared.prod(axis=2) / (one[:, None] + other - shared.prod(axis=2))
    return float(((overlaps > 0.5) & (theirs[:, None, 5] == ours[:, 5])).any(axis=1).mean())


def _large_photograph(path: Path) -> str:
    picture, random = Image.new("RGB", (6000, 4000)), np.random.default_rng(0)
    for corner, each in zip(product(range(0, 6000, 1000), range(0, 4000, 800)), cycle(PHOTOGRAPHS)):
        picture.paste(Image.fromarray(each()).resize(random.integers(1000, 1300, 2).tolist()), corner)
    picture.save(path, quality=90)
    return str(path)


def speed(options: argparse.Namespace) -> Iterator[dict]:
    function, precision = "with_sahi.with_ultralytics", "float16" if options.on_gpu else "model"
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Peer(options.peer_python, "torch", options.on_gpu)) as peer,
        Client.local(options.device, models=model(options, NAME), precision=precision) as client,
    ):
        path = _large_photograph(Path(folder, "large.jpg"))
        # An untrained network finds thousands at the usual threshold.
        threshold = client.predict(NAME, path, {"tile": 640}).predictions[OBJECTS]["score"]
        call = partial(client.predict, NAME, path, {"tile": 640, "score_threshold": threshold})
        (theirs,) = peer.call("prepare_call", function, (path, precision, threshold), 1)
        settle(client, partial(client.predict, NAME, np.zeros((1100, 1100, 3), np.uint8), {"tile": 640}))
        timers = {"clserve": partial(median_ms, call, 1), "SAHI": partial(peer.call, "time_ms", function)}
        row, found = compared(options, "24 megapixels in tiles of 640, from a JPEG file", timers), call()
        counts = {"boxes": len(found.predictions), "SAHI's boxes": len(theirs)}
        yield row | counts | {"share found": _share_found(_rows(found.predictions), theirs), "timing": found.timing}


def _mosaic(coco: Path, folder: Path) -> Path:
    """The first twenty photographs, which lie beside the annotations, as one. Gives its own annotations."""
    labels, picture, moved = json.loads(coco.read_text()), Image.new("RGB", (COLUMNS * CELL, 4 * CELL), "gray"), []
    for place, image in enumerate(labels["images"][: 4 * COLUMNS]):
        top, left = np.multiply(divmod(place, COLUMNS), CELL).tolist()
        picture.paste(Image.open(coco.with_name(image["file_name"])), (left, top))
        for each in (each for each in labels["annotations"] if each["image_id"] == image["id"]):
            own = {"image_id": 1, "bbox": np.add(each["bbox"], [left, top, 0, 0]).tolist()}
            moved.append({key: each[key] for key in ("id", "category_id", "area", "iscrowd")} | own)
    picture.save(folder / "mosaic.png")
    images = [{"id": 1, "file_name": "mosaic.png", "width": picture.width, "height": picture.height}]
    (path := folder / "mosaic.json").write_text(json.dumps(labels | {"images": images, "annotations": moved}))
    return path


def _mean_precisions(labels: Path, rows: np.ndarray) -> dict[str, float]:
    """Of all the rows, where COCO's usual rule would count 100."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    table = np.column_stack([np.ones(len(rows)), rows[:, :2], rows[:, 2:4] - rows[:, :2], rows[:, 4:]])
    with redirect_stdout(None):
        scoring = COCOeval(truth := COCO(labels), truth.loadRes(table), "bbox")
        scoring.params.maxDets = [len(rows)]
        scoring.evaluate()
        scoring.accumulate()
    precisions = scoring.eval["precision"][..., 0, 0]
    return {name: float(own[own >= 0].mean()) for name, own in (("mAP", precisions), ("mAP50", precisions[0]))}


def accuracy(options: argparse.Namespace) -> Iterator[dict]:
    if not options.coco:
        return
    if not (detr := options.models / "detr" / "detr-resnet-50.onnx").exists():
        subprocess.run([options.peer_python, "examples/detr_onnx.py", detr.parent], check=True, stdout=sys.stderr)
    with tempfile.TemporaryDirectory() as folder, closing(Peer(options.peer_python, "torch", options.on_gpu)) as peer:
        labels, path = _mosaic(options.coco, Path(folder)), str(Path(folder, "mosaic.png"))
        (theirs,) = peer.call("prepare_call", "with_sahi.with_detr", (path, 0.5), 1)
        yield {"work": "SAHI", "boxes": len(theirs), **_mean_precisions(labels, theirs)}
        with Client.local(options.device, models=detr) as client:
            for work, tile in (("The whole mosaic", False), ("Tiles of 640", 640)):
                ours = _rows(client.predict(detr.stem, path, {"tile": tile, "score_threshold": 0.5}).predictions)
                shares = {"share of SAHI's": _share_found(ours, theirs)}
                yield {"work": work, "boxes": len(ours), **shares, **_mean_precisions(labels, ours)}


if __name__ == "__main__":
    parser = parser_for(__doc__, PARTS := {"speed": speed, "accuracy": accuracy})
    parser.add_argument("--coco", type=Path, help="COCO annotations, beside their photographs, for the mosaic")
    run_parts(parser.parse_args(), PARTS)
