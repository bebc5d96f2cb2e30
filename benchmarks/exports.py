"""Exports whose shapes depend on the data: Mask R-CNN from a JPEG to masks, and a YOLO with its NMS inside.

python -m benchmarks.exports
"""

import argparse
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from io import BytesIO
from itertools import product

import numpy as np
from PIL import Image, ImageEnhance

from benchmarks.model_files import PHOTOGRAPHS, model
from benchmarks.parts import compared, parser_for, run_parts
from benchmarks.peers.worker import Peer
from benchmarks.tasks import settle
from benchmarks.timing import median_ms
from clserve import Client
from clserve.wire.masks import mask_of

MASK_RCNN = "mask-rcnn-resnet50"


def _jpeg(pixels: np.ndarray, contrast: float) -> bytes:
    picture = ImageEnhance.Contrast(Image.fromarray(pixels).resize((640, 480))).enhance(contrast)
    picture.save(file := BytesIO(), "JPEG", quality=90, subsampling=0)
    return file.getvalue()


def _agreement(ours: list[dict], boxes: np.ndarray, masks: np.ndarray) -> dict[str, float]:
    """The share of their boxes that we have within 2 pixels, and the median overlap of those objects' masks."""
    apart = np.abs(boxes[:, None] - np.array([each["box"] for each in ours])).max(axis=2)
    pairs = [
        (mask_of(ours[row.argmin()]["mask"]), mask) for row, mask in zip(apart, masks, strict=True) if row.min() < 2
    ]
    overlaps = [((one & other).sum() + 1) / ((one | other).sum() + 1) for one, other in pairs]
    return {"share found": len(pairs) / len(boxes), "mask overlap": float(np.median(overlaps))}


def mask_rcnn(options: argparse.Namespace) -> Iterator[dict]:
    """With every object that the network gives, on a photograph that has few and on one that has many."""
    path, repeats = model(options, MASK_RCNN, "torchvision_detectors"), 10 if options.on_gpu else 1
    jpegs = [_jpeg(PHOTOGRAPHS[0](), contrast) for contrast in (0.75, 1.5)]
    with closing(Peer(options.peer_python, "torch", options.on_gpu)) as peer:
        for precision in ("float16", "model") if options.on_gpu else ("model",):
            functions = {"ONNX Runtime": "exported_mask_rcnn"}
            if options.on_gpu:
                functions = {"torchvision": "mask_rcnn" if precision == "float16" else "mask_rcnn_in_floats"}
                functions |= {"torchvision with TF32": "mask_rcnn"} if precision == "model" else {}
            with Client.local(options.device, models=path, precision=precision) as client:
                for jpeg in jpegs:
                    call = partial(client.predict, MASK_RCNN, jpeg, {"score_threshold": 0})
                    call()
                    timers, work = {"clserve": partial(median_ms, call, repeats)}, (path, jpeg, 0)
                    for name, function in reversed(functions.items()):
                        work = (MASK_RCNN, jpeg, precision, 0) if options.on_gpu else work
                        theirs = peer.call("prepare_call", f"with_torchvision.{function}", work, repeats)
                        timers[name] = partial(peer.call, "time_ms", f"with_torchvision.{function}")
                    settle(client, call)
                    found, kind = call(), "float32" if precision == "model" else precision
                    row = compared(options, f"Mask R-CNN, {len(found.predictions)} objects, {kind}", timers)
                    yield row | _agreement(found.predictions, *theirs) | {"timing": found.timing}


def suppression_inside(options: argparse.Namespace) -> Iterator[dict]:
    """Each round goes through photographs whose counts differ."""
    names = "yolo11n-nms-640", "yolo11n-640"
    files = [model(options, name, "detectors") for name in names]
    jpegs = [_jpeg(each(), contrast) for each, contrast in product(PHOTOGRAPHS, (0.1, 0.5, 0.7, 1))]
    for precision in ("model", "float16")[: 1 + options.on_gpu]:
        with Client.local(options.device, models=files, precision=precision) as client:

            def counts(name: str, client: Client = client) -> list[int]:
                return [len(client.predict(name, jpeg).predictions) for jpeg in jpegs]

            inside, outside = (partial(counts, name) for name in names)
            settle(client, *(partial(client.predict, name, jpegs[0]) for name in names))
            timers = {"clserve": partial(median_ms, inside, 1), "exported without": partial(median_ms, outside, 1)}
            work = f"YOLO11n with nms=True, {len(jpegs)} JPEGs, {'float32' if precision == 'model' else precision}"
            yield compared(options, work, timers) | {"counts": inside(), "counts without": outside()}


if __name__ == "__main__":
    run_parts(parser_for(__doc__, PARTS := {"mask_rcnn": mask_rcnn, "nms": suppression_inside}).parse_args(), PARTS)
