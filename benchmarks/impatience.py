"""Far more clients than the device can answer, each of which gives up soon and asks again. YOLOv9t at 320.

python -m benchmarks.impatience
"""

import argparse
import http.client
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import servers
from benchmarks.cameras import NAME, SIDE
from benchmarks.frigate_client import FrigateClient
from benchmarks.model_files import PHOTOGRAPHS, images, model
from benchmarks.parts import parser_for, run_parts

# Gives an answer, or None if none came in time.
Ask = Callable[[], object]

_PATIENT_CLIENTS, _FRIGATE_SECONDS, _HTTP_SECONDS, _HTTP_CLIENTS = 4, 0.2, 0.25, 64


@contextmanager
def over_http(port: int, path: str, body: bytes, seconds: float) -> Iterator[Ask]:
    def ask() -> bytes | None:
        began = time.perf_counter()
        try:
            connection.request("POST", path, body)
            content = (reply := connection.getresponse()).read()
        except (OSError, http.client.HTTPException):
            connection.close()
            return None
        return content if reply.status == 200 and time.perf_counter() - began < seconds else None

    with closing(http.client.HTTPConnection("127.0.0.1", port, seconds)) as connection:
        yield ask


@contextmanager
def as_frigate(endpoint: str, path: Path, frame: np.ndarray, seconds: float) -> Iterator[Ask]:
    def ask() -> np.ndarray | None:
        """A refusal comes as zeros."""
        rows = client.detect(frame)
        return rows if rows is not None and rows.any() else None

    with closing(FrigateClient(endpoint, path, "yologeneric", round(seconds * 1e3))) as client:
        yield ask


def answers_of(connect: Callable, clients: int, seconds: float, check: Callable[[object], object] = bool) -> np.ndarray:
    """How many each client gets."""

    def client(_: int) -> int:
        count = 0
        with connect() as ask:
            while time.perf_counter() < end:
                if (answer := ask()) is not None and time.perf_counter() < end:
                    check([answer])
                    count += 1
        return count

    with ThreadPoolExecutor(clients) as threads:
        end = time.perf_counter() + seconds
        return np.array(list(threads.map(client, range(clients))))


def _compared(work: str, connect: Callable, clients: Callable[[float], int], patience: float, seconds: float) -> dict:
    patient = partial(connect, 60)
    rate = answers_of(patient, _PATIENT_CLIENTS, seconds / 4).sum() / (seconds / 4)
    counts = answers_of(partial(connect, patience), clients(rate), seconds)
    rate = max(rate, answers_of(patient, _PATIENT_CLIENTS, seconds / 4).sum() / (seconds / 4))
    return {
        "work": f"{len(counts)} {work} that give up after {patience} s",
        "a second": {"patient clients": float(rate), "these": float(counts.sum() / seconds)},
        "share": float(counts.sum() / seconds / rate),
        "answers for one": {"least": int(counts.min()), "mean": float(counts.mean()), "most": int(counts.max())},
    }


def overload(options: argparse.Namespace) -> Iterator[dict]:
    path, endpoint = model(options, NAME), f"tcp://127.0.0.1:{servers.free_port()}"
    Image.fromarray(PHOTOGRAPHS[0]()).resize((640, 480)).save(jpeg := BytesIO(), "JPEG")
    with servers.clserve("--device", options.device, "--models", str(path.absolute()), "--zmq", endpoint) as server:
        frigate = partial(as_frigate, endpoint, path, images(SIDE, 1))
        plain, told = (
            partial(over_http, server.port, f"/v1/models/{NAME}/predict?max_detections=20{query}", jpeg.getvalue())
            for query in ("", f"&timeout_ms={_HTTP_SECONDS * 1e3}")
        )
        quiet = 0
        while quiet < 3:
            for connect in (frigate, plain):
                answers_of(partial(connect, 60), 2 * _PATIENT_CLIENTS, 0.5)
            quiet = 0 if server.health()["cache"]["building"] else quiet + 1
        too_many = lambda rate: round(3 * rate * _FRIGATE_SECONDS)  # noqa: E731
        yield _compared("Frigate detectors", frigate, too_many, _FRIGATE_SECONDS, options.seconds)
        for work, connect in (("HTTP clients", plain), ("HTTP clients with timeout_ms", told)):
            yield _compared(work, connect, lambda _: _HTTP_CLIENTS, _HTTP_SECONDS, options.seconds)


if __name__ == "__main__":
    parser = parser_for(__doc__, PARTS := {"overload": overload})
    parser.add_argument("--seconds", type=float, default=20)
    run_parts(parser.parse_args(), PARTS)
