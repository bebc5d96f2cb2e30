"""Whole jobs with YOLOv8n, from a file or a frame to boxes: beside Ultralytics, and with many clients at once.

python -m benchmarks.jobs
"""

import argparse
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import servers
from benchmarks.model_files import model
from benchmarks.parts import compared, parser_for, run_parts
from benchmarks.peers.worker import Peer
from benchmarks.timing import median_ms
from clserve import Client

# Its sides are free, so it takes the rectangle that Ultralytics does.
NAME = "yolov8n-free"
BUS = Path(find_spec("ultralytics").origin).with_name("assets") / "bus.jpg"
CLIENTS = 16


def _until_built(call: Callable[[], object], health: Callable[[], dict]) -> None:
    """Until no kernel has been waiting for a compiler for two seconds."""
    quiet_since = time.monotonic()
    while time.monotonic() - quiet_since < 2:
        call()
        quiet_since = time.monotonic() if health()["cache"]["building"] else quiet_since


def _threshold(client: Client, source: object) -> float:
    """One that leaves 20 boxes, as in a street. At the usual one, an untrained network finds hundreds."""
    return float(np.mean([each["score"] for each in client.predict(NAME, source).predictions[19:21]]))


def _share_found(ours: list[dict], theirs: np.ndarray) -> float:
    """Of their boxes, within 2 pixels."""
    boxes = np.array([each["box"] for each in ours])
    return float((np.abs(theirs[:, None, :4] - boxes).max(axis=2).min(axis=1) < 2).mean())


def beside_ultralytics(options: argparse.Namespace) -> Iterator[dict]:
    sources = {"from a JPEG file": str(BUS), "from a frame": np.asarray(Image.open(BUS))}
    repeats, function = 20 if options.on_gpu else 3, "with_ultralytics.predict"
    with closing(Peer(options.peer_python, "torch", options.on_gpu)) as peer:
        for precision, work in product(("model", "float16")[: 1 + options.on_gpu], sources):
            with Client.local(options.device, models=model(options, NAME), precision=precision) as client:
                threshold = _threshold(client, sources[work])
                call = partial(client.predict, NAME, sources[work], {"score_threshold": threshold})
                (theirs,) = peer.call("prepare_call", function, (sources[work], precision, threshold), repeats)
                _until_built(call, client.health)
                if not (share := _share_found(call().predictions, theirs)) > 0.7:
                    raise SystemExit(f"Only {share:.0%} of Ultralytics' {len(theirs)} boxes were found.")
                timers = {
                    "clserve": partial(median_ms, call, repeats),
                    "Ultralytics": partial(peer.call, "time_ms", function),
                }
                row = compared(options, f"YOLOv8n {work}, {'float32' if precision == 'model' else precision}", timers)
                yield row | {"boxes": len(theirs), "share found": share, "timing": call().timing}


def _send_frames(port: int, frame: np.ndarray, threshold: float, start: float, seconds: float) -> int:
    count, params = 0, {"score_threshold": threshold}
    with Client(f"127.0.0.1:{port}") as client:
        time.sleep(max(start - time.time(), 0))
        while time.time() < start + seconds:
            client.predict(NAME, frame, params)
            count += time.time() < start + seconds
    return count


def _rate(pool: ProcessPoolExecutor, sending: partial, clients: int, seconds: float) -> float:
    sends = [pool.submit(sending, start, seconds) for start in [time.time() + 0.2] * clients]
    return sum(each.result() for each in sends) / seconds


def many_clients(options: argparse.Namespace) -> Iterator[dict]:
    """Each is a process that sends its next frame as soon as it has its answer."""
    with ProcessPoolExecutor(CLIENTS, get_context("spawn")) as pool:
        for precision in ("model", "float16")[: 1 + options.on_gpu]:
            flags = "--device", options.device, "--models", model(options, NAME).absolute(), "--precision", precision
            with servers.clserve(*flags) as server, Client(f"127.0.0.1:{server.port}") as client:
                for sides in (640, 480), (1280, 720):
                    frame = np.asarray(Image.open(BUS).resize(sides))
                    rate = partial(_rate, pool, partial(_send_frames, server.port, frame, _threshold(client, frame)))
                    _until_built(partial(rate, CLIENTS, 0.5), server.health)
                    one, many = np.median([(rate(1, 1), rate(CLIENTS, 1)) for _ in range(3)], axis=0).tolist()
                    work = (
                        f"Frames of {sides[0]}x{sides[1]} over HTTP, {'float32' if precision == 'model' else precision}"
                    )
                    yield {
                        "work": work,
                        "frames a second": {"1 client": one, f"{CLIENTS} clients": many},
                        "gain": many / one,
                    }


if __name__ == "__main__":
    run_parts(
        parser_for(__doc__, PARTS := {"ultralytics": beside_ultralytics, "clients": many_clients}).parse_args(), PARTS
    )
