"""Frigate's detectors on YOLOv9t at 320: the first minutes on an empty cache, and then many cameras for a long time.

python -m benchmarks.cameras
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache

import numpy as np

from benchmarks import servers
from benchmarks.frigate_client import FrigateClient
from benchmarks.model_files import images, model
from benchmarks.parts import parser_for, run_parts

NAME, SIDE = "yolov9t-320", 320
FRAMES_A_SECOND = 5
# Of the device's time. Cameras are not in step, so some room must be left.
LOAD = 0.7


@cache
def _frames() -> list[np.ndarray]:
    return np.split(images(SIDE, 4), 4)


def _percentiles(times_ms: list[float]) -> dict[str, float]:
    return dict(
        zip(("median", "95%", "99%", "worst"), np.percentile(times_ms, (50, 95, 99, 100)).tolist(), strict=True)
    )


def _detect_ms(client: FrigateClient, frame: np.ndarray) -> float:
    began = time.perf_counter()
    client.detect(frame)
    return (time.perf_counter() - began) * 1e3


def _camera(client: FrigateClient, start: float, seconds: float) -> tuple[list[float], int]:
    """Its latencies, and how many frames it dropped: those that timed out, and those whose turn had passed."""
    frames, times_ms, dropped, timeouts = _frames(), [], 0, client.timeouts
    for number in range(round(seconds * FRAMES_A_SECOND)):
        if (early := start + number / FRAMES_A_SECOND - time.perf_counter()) < -1 / FRAMES_A_SECOND:
            dropped += 1
            continue
        time.sleep(max(early, 0))
        times_ms.append(_detect_ms(client, frames[number % len(frames)]))
    return times_ms, dropped + client.timeouts - timeouts


@contextmanager
def _new_server(options: argparse.Namespace) -> Iterator[tuple[servers.Server, str]]:
    """With an empty cache and no model, as soon as it listens."""
    with tempfile.TemporaryDirectory() as folder:
        endpoint = f"tcp://127.0.0.1:{servers.free_port()}"
        command = ["env", "-u", "POCL_CACHE_DIR", "-u", "CUDA_CACHE_PATH", sys.executable, "-m", "clserve", "serve"]
        command += ["--device", options.device, "--cache-dir", folder, "--zmq", endpoint, "--allow-model-upload"]
        command += ["--model-store", f"{folder}/store"]
        with servers.started([*command, "--port"], "/health/live") as server:
            yield server, endpoint


def _first_minutes(server: servers.Server, client: FrigateClient) -> dict:
    """One camera, until nothing has been building for five seconds."""
    times_ms, dropped, began = [], 0, time.perf_counter()
    busy = began
    while time.perf_counter() - busy < 5:
        own, lost = _camera(client, time.perf_counter(), 1)
        times_ms, dropped, health = times_ms + own, dropped + lost, server.health()
        busy = time.perf_counter() if health["cache"]["building"] or health["status"] != "ready" else busy
    row = {"first ms": times_ms[0], "ms": _percentiles(times_ms), "dropped": dropped}
    return {"work": "While the other kernels are built", "seconds": busy - began, **row}


def _memory_mb(server: servers.Server) -> tuple[int, int]:
    """The process's own, and that of its buffers on the device, which on a GPU are no part of it."""
    memory = server.health()["memory"]
    buffers = memory["weight_bytes"] + sum(memory["pools"]["device"].values())
    return round(server.status("VmRSS") / 1e6), round(buffers / 1e6)


def _many_cameras(options: argparse.Namespace, server: servers.Server, clients: list[FrigateClient]) -> dict:
    phases = np.random.default_rng(0).uniform(0, 1 / FRAMES_A_SECOND, len(clients))
    with ThreadPoolExecutor(len(clients)) as threads:
        start = time.perf_counter() + 1
        cameras = [
            threads.submit(_camera, client, start + phase, options.seconds)
            for client, phase in zip(clients, phases, strict=True)
        ]
        memory = []
        for _ in range(10):
            time.sleep(options.seconds / 10)
            memory.append(_memory_mb(server))
        times_ms, dropped = zip(*(each.result() for each in cameras), strict=True)
    return {
        "work": f"{len(clients)} cameras at {FRAMES_A_SECOND} frames a second for {options.seconds:g} s",
        "frames": len(clients) * round(options.seconds * FRAMES_A_SECOND),
        "dropped": sum(dropped),
        "ms": _percentiles(np.concatenate(times_ms).tolist()),
        "resident MB at each tenth": [resident for resident, _ in memory],
        "device MB at each tenth": [buffers for _, buffers in memory],
    }


def _require_no_refusal(server: servers.Server) -> None:
    """The server answers a frame that it refuses with zeros, and quickly. Those given up on are counted as dropped."""
    faults = dict(re.findall(r'clserve_frigate_faults_total{cause="(\w+)"} (\S+)', server.get("/metrics").decode()))
    del faults["abandoned"]
    if refused := {cause: count for cause, count in faults.items() if float(count)}:
        faults = re.findall(r".*Frigate: .*", server.log.read_text())
        raise SystemExit("\n".join([f"The server refused frames: {refused}", *faults]))


def frigate(options: argparse.Namespace) -> Iterator[dict]:
    path, frames = model(options, NAME), _frames()
    with _new_server(options) as (server, endpoint):
        began = time.perf_counter()
        with closing(FrigateClient(endpoint, path, "yologeneric")) as client:
            if not client.is_ready:
                raise SystemExit(f"The upload failed:\n{server.log.read_text()[-2000:]}")
            seconds = {"to listen": server.seconds_to_ready, "to greet and upload": time.perf_counter() - began}
            yield {"work": "From an empty cache", "seconds": seconds}
            yield _first_minutes(server, client)
            alone_ms = np.median([_detect_ms(client, frame) for frame in frames * 8])
            yield {"work": "One detector, back to back", "ms": float(alone_ms)}
        count = options.cameras or (8 if options.on_gpu else max(int(LOAD * 1e3 / alone_ms / FRAMES_A_SECOND), 1))
        clients = [FrigateClient(endpoint, path, "yologeneric") for _ in range(count)]
        row = _many_cameras(options, server, clients)
        _require_no_refusal(server)
        if not any(clients[0].detect(frame).any() for frame in frames):
            raise SystemExit("The model found nothing in any frame.")
        yield row
        for client in clients:
            client.close()


if __name__ == "__main__":
    parser = parser_for(__doc__, PARTS := {"frigate": frigate})
    parser.add_argument("--cameras", type=int, help="by default 8 on a GPU, and on a CPU as many as fit")
    parser.add_argument("--seconds", type=float, default=300)
    run_parts(parser.parse_args(), PARTS)
