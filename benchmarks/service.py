"""The whole service with YOLOv8n: JPEGs over HTTP and from a folder, beside decoding alone, and how soon it starts.

python -m benchmarks.service
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from io import BytesIO
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
import simplejpeg
from PIL import Image
from skimage import data

from benchmarks import servers
from benchmarks.model_files import model
from benchmarks.parts import parser_for, run_parts
from benchmarks.timing import median_ms
from clserve import Client
from clserve.host import usable_cores

# As Ultralytics exports it by default, with a batch of one.
NAME = "yolov8n"
SIDES = (640, 480), (1920, 1080), (4000, 3000)
CLIENTS, CLIENT_PROCESSES = 32, 4
FOLDER_LENGTH = 2000
ENVIRONMENT = dict(os.environ)

PLAIN_SCRIPT = """
import sys, numpy, onnxruntime
from PIL import Image
session = onnxruntime.InferenceSession(sys.argv[1])
pixels = numpy.asarray(Image.open(sys.argv[2]).resize((640, 640)), "float32").transpose(2, 0, 1)[None] / 255
session.run(None, {"images": pixels})
"""
SAVE_WEIGHTS = """
import sys, torch
from benchmarks.peers.networks import yolo
torch.save({"model": yolo("yolov8n").model}, sys.argv[1])
"""
ULTRALYTICS_SCRIPT = """
import os, sys
os.environ["YOLO_OFFLINE"] = "true"
from ultralytics import YOLO
weights, folder, batch, threshold, device = sys.argv[1:]
settings = dict(batch=int(batch), conf=float(threshold), iou=0.45, quantize=None if device == "cpu" else 16)
for found in YOLO(weights).predict(folder, stream=True, device=device, verbose=False, **settings):
    print(found.boxes.data.tolist())
"""


def jpeg_of(sides: tuple[int, int]) -> bytes:
    """With a sensor's noise, since a picture that is only enlarged decodes faster than a photograph."""
    pixels = np.asarray(Image.fromarray(data.coffee()).resize(sides, Image.Resampling.BICUBIC))
    noisy = pixels + np.random.default_rng(0).normal(0, 4, (*pixels.shape[:2], 1))
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file := BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def _flags(options: argparse.Namespace) -> tuple[str, ...]:
    return "--device", options.device, "--precision", "float16" if options.on_gpu else "model"


def _threshold(client: Client, jpeg: bytes) -> float:
    """One that leaves 20 boxes, as in a street. At the usual one, an untrained network may find hundreds."""
    found = client.predict(NAME, jpeg, {"score_threshold": 0.001}).predictions
    return float(np.mean([each["score"] for each in found[19:21]]))


def repeated(make_call: Callable[[], Callable[[], object]], threads: int, start: float, seconds: float) -> int:
    def repeat(_: int) -> int:
        call, count = make_call(), 0
        time.sleep(max(start - time.time(), 0))
        while time.time() < start + seconds:
            call()
            count += time.time() < start + seconds
        return count

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(repeat, range(threads)))


def _decoder(jpeg: bytes) -> Callable[[], object]:
    return partial(simplejpeg.decode_jpeg, jpeg, buffer=simplejpeg.decode_jpeg(jpeg))


def sender_of(server: servers.Server, message: servers.Message) -> Callable[[], float]:
    return servers.Client(server, message).round_trip_ms


def _rate(pool: ProcessPoolExecutor, make_call: Callable, seconds: float) -> float:
    share = partial(repeated, make_call, CLIENTS // CLIENT_PROCESSES, time.time() + 0.2, seconds)
    return sum(each.result() for each in [pool.submit(share) for _ in range(CLIENT_PROCESSES)]) / seconds


def over_http(options: argparse.Namespace) -> Iterator[dict]:
    with (
        ProcessPoolExecutor(CLIENT_PROCESSES, get_context("spawn")) as pool,
        servers.clserve(*_flags(options), "--models", model(options, NAME).absolute()) as server,
        Client(f"127.0.0.1:{server.port}") as client,
    ):
        for sides in SIDES:
            jpeg, quiet = jpeg_of(sides), 0
            path = f"/v1/models/{NAME}/predict?score_threshold={_threshold(client, jpeg)}"
            sender = partial(sender_of, server, servers.Message(path, jpeg, {"Content-Type": "image/jpeg"}))
            # Long enough for any workers to start, and to build their kernels.
            while quiet < 8:
                _rate(pool, sender, 0.5)
                quiet = 0 if server.health()["cache"]["building"] else quiet + 1
            served = float(np.median([_rate(pool, sender, 1.5) for _ in range(3)]))
            decoded = repeated(partial(_decoder, jpeg), usable_cores(), time.time() + 0.3, 1.5) / 1.5
            one = servers.Client(server, servers.Message(path, jpeg, {}))
            yield {
                "work": "JPEGs of {}x{} over HTTP".format(*sides),
                "a second": {f"{CLIENTS} clients": served, "decoding alone": decoded},
                "share": served / decoded,
                "ms": {"1 client": one.timer(30)(), "decoding alone": median_ms(_decoder(jpeg), 30)},
                "workers": server.health().get("workers", 0),
                "boxes": len(one.document()["predictions"]),
            }


def _seconds(*command: object) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def _predict_seconds(options: argparse.Namespace, *arguments: object) -> float:
    return _seconds(sys.executable, "-m", "clserve", "predict", *_flags(options), model(options, NAME), *arguments)


def from_a_folder(options: argparse.Namespace) -> Iterator[dict]:
    """From the start of the process to its end."""
    jpeg, length = jpeg_of(SIDES[1]), FOLDER_LENGTH if options.on_gpu else FOLDER_LENGTH // 20
    with Client.local(options.device, models=model(options, NAME)) as client:
        threshold = _threshold(client, jpeg)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(length):
            Path(folder, f"{number:05}.jpg").write_bytes(jpeg)
        ours = partial(_predict_seconds, options, folder, "--json", f"--param=score_threshold={threshold}")
        seconds = {"clserve": float(np.median([ours() for _ in range(4)][1:]))}
        weights, python = Path(folder, "yolov8n.pt"), (options.peer_python, "-c")
        for batch in options.peer_batches:
            if not weights.exists():
                _seconds(*python, SAVE_WEIGHTS, weights)
            given = weights, folder, batch, threshold, "0" if options.on_gpu else "cpu"
            seconds[f"Ultralytics, batch {batch}"] = _seconds(*python, ULTRALYTICS_SCRIPT, *given)
    yield {"work": f"{length} JPEGs of 1920x1080 from a folder", "seconds": seconds}


def starting(options: argparse.Namespace) -> Iterator[dict]:
    path = model(options, NAME).absolute()

    def server_seconds(cache: Path) -> float:
        with servers.clserve(*_flags(options), "--models", path, "--cache-dir", cache) as server:
            return server.seconds_to_ready

    # Opening a device has pointed the drivers at this process's cache, which the children must not share.
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, ENVIRONMENT, clear=True):
        (photograph := Path(folder, "photograph.jpg")).write_bytes(jpeg_of(SIDES[0]))
        predict = partial(_predict_seconds, options, photograph, "--cache-dir", Path(folder, "command"))
        for work, start in ("predict", predict), ("serve", partial(server_seconds, Path(folder, "server"))):
            seconds = {"empty cache": start(), "warm": float(np.median([start() for _ in range(3)]))}
            if work == "predict" and options.peer_python:
                plain = partial(_seconds, options.peer_python, "-c", PLAIN_SCRIPT, path, photograph)
                seconds["the plain script"] = float(np.median([plain() for _ in range(3)]))
            yield {"work": f"clserve {work}", "seconds": seconds}


def new_shapes(options: argparse.Namespace) -> Iterator[dict]:
    name, precision = f"{NAME}-free", _flags(options)[-1]
    with Client.local(options.device, models=model(options, name), precision=precision) as client:

        def extra_ms(side: int) -> float:
            call = partial(client.model, name, {"images": np.zeros((1, 3, side, side), np.float32)})
            times = []
            for _ in range(3):
                began = time.perf_counter()
                call()
                times.append((time.perf_counter() - began) * 1e3)
            return times[0] - min(times[1:])

        ms = float(np.median([extra_ms(side) for side in range(256, 640, 32)][2:]))
    yield {"work": "The first request of a new shape, beyond its run", "ms": ms}


if __name__ == "__main__":
    PARTS = {"http": over_http, "folder": from_a_folder, "start": starting, "shapes": new_shapes}
    parser = parser_for(__doc__, PARTS)
    parser.add_argument("--peer-batches", nargs="*", type=int, default=[8, 32], help="for Ultralytics on the folder")
    run_parts(parser.parse_args(), PARTS)
