"""Whole networks beside PyTorch on a GPU and ONNX Runtime on a CPU: python -m benchmarks.networks.

Also how closely each family agrees with ONNX Runtime, how soon `clserve predict` answers, and a server's memory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from functools import partial
from io import BytesIO
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from skimage import data

from benchmarks import servers
from benchmarks.peers.worker import Peer
from benchmarks.timing import median_ms, report, summarise, take_turns
from clserve import Client
from clserve.core.device_setup import find_device
from clserve.settings import DeviceSettings

FAMILIES = "resnet50", "mobilenetv3", "yolov8n", "yolo11n", "detr"
OTHER_EXPORTS = "resnet50-dynamo", "mobilenetv3-dynamo", "yolov8n-free", "yolo11n-free", "detr-dynamo"
PHOTOGRAPHS = data.astronaut, data.coffee, data.chelsea, data.rocket


def model(options: argparse.Namespace, name: str) -> Path:
    if not (path := options.models / name / f"{name}.onnx").exists():
        command = [options.peer_python, "-m", "benchmarks.peers.networks", options.models, name]
        subprocess.run([*command, *["--untrained"] * options.untrained], check=True, stdout=sys.stderr)
    return path


def images(name: str, count: int) -> np.ndarray:
    side = 224 if name.startswith(("resnet", "mobilenet")) else 640
    pictures = [Image.fromarray(PHOTOGRAPHS[number % 4]()).resize((side, side)) for number in range(count)]
    return np.stack(pictures).transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255


def error_of(name: str, found: list[np.ndarray], expected: list[np.ndarray], precision: str = "model") -> float:
    """Boxes and scores are each held to their own largest value."""
    if name.startswith("yolo"):
        found, expected = (np.split(each[0], [4], axis=1) for each in (found, expected))
    error = max(
        float(np.abs(one - other).max() / np.abs(other).max()) for one, other in zip(found, expected, strict=True)
    )
    if not error <= (0.05 if precision == "float16" else 1e-3 if name.startswith("detr") else 1e-4):
        raise SystemExit(f"{name} differs from ONNX Runtime by {error:.1e} of its largest value.")
    return error


def agreement(options: argparse.Namespace) -> Iterator[dict]:
    for name in FAMILIES + OTHER_EXPORTS:
        session = onnxruntime.InferenceSession(model(options, name), providers=["CPUExecutionProvider"])
        with Client.local(options.device, models=model(options, name)) as client:
            errors, firsts = [], []
            for batch in np.split(images(name, 2), 2):
                inputs = {session.get_inputs()[0].name: batch}
                result = client.model(name, inputs, profile=True)
                errors.append(error_of(name, list(result.outputs.values()), session.run(None, inputs)))
                firsts.append(next(iter(result.outputs.values())))
        if (change := float(np.abs(firsts[0] - firsts[1]).max() / np.abs(firsts[0]).max())) < 0.01:
            raise SystemExit(f"{name} hardly depends on its input, so its agreement shows nothing.")
        yield {
            "work": name,
            "error": max(errors),
            "change between photographs": change,
            "launches": len(result.kernels),
        }


def speed(options: argparse.Namespace, on_gpu: bool) -> Iterator[dict]:
    with closing(Peer(options.peer_python, "torch", True)) if on_gpu else nullcontext() as torch:
        yield from _speeds(options, torch)


def _speeds(options: argparse.Namespace, torch: Peer | None) -> Iterator[dict]:
    """Inputs and outputs stay on the device."""
    counts, precisions = (1, 16) if torch else (1,), ("model", "float16")
    for name, count, precision in product(("resnet50", "yolov8n-free"), counts, precisions):
        session, batch = (
            onnxruntime.InferenceSession(model(options, name), providers=["CPUExecutionProvider"]),
            images(name, count),
        )
        (output,), expected = session.get_outputs(), session.run(None, {"images": batch})
        with Client.local(options.device, models=model(options, name), precision=precision) as client:
            call = partial(
                client.model, name, {"images": client.put("images", batch, ttl=3600)}, keep={output.name: "output"}
            )
            call()
            # Specialising begins after these.
            general_ms = median_ms(call, 5)
            while call().kernels[0]["variant"] == "general":
                time.sleep(0.2)
            error = error_of(name, [client.get("output")], expected, precision)
            timers = {"clserve": partial(median_ms, call, 20 if torch else 3)}
            if torch:
                work = name.partition("-")[0], not options.untrained, batch, precision
                error_of(name, torch.call("prepare_call", "with_networks.in_a_graph", work, 20), expected, precision)
                timers["PyTorch"] = partial(torch.call, "time_ms", "with_networks.in_a_graph")
                if precision == "model":
                    torch.call("prepare_call", "with_networks.in_a_graph_with_tf32", work, 20)
                    timers["PyTorch with TF32"] = partial(torch.call, "time_ms", "with_networks.in_a_graph_with_tf32")
                row = summarise(take_turns(timers, options.rounds, 0))
            else:
                timers["ONNX Runtime"] = partial(median_ms, partial(session.run, None, {"images": batch}), 3)
                row = summarise(take_turns(timers, options.rounds, 0.2))
        ratios = {peer: ms / row["ms"]["clserve"] for peer, ms in row["ms"].items() if peer != "clserve"}
        yield {
            "work": f"{name}, batch {count}, {precision}",
            "ratios": ratios,
            "error": error,
            "general_ms": general_ms,
            **row,
        }


def jpeg(number: int) -> bytes:
    """In many sizes."""
    picture = Image.fromarray(PHOTOGRAPHS[number % 4]()).resize((810 + 37 * number, 1080 - 29 * number))
    picture.save(file := BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def start_up(options: argparse.Namespace) -> Iterator[dict]:
    """From the command to its first line."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "photograph.jpg").write_bytes(jpeg(0))
        command = [sys.executable, "-m", "clserve", "predict", model(options, "yolov8n").absolute(), "photograph.jpg"]
        command += ["--device", options.device, "--cache-dir", "cache", "--log-level", "warning"]
        # This process has pointed the drivers at its own cache.
        environment = {
            key: value for key, value in os.environ.items() if key not in ("POCL_CACHE_DIR", "CUDA_CACHE_PATH")
        }
        seconds = []
        for _ in range(6):
            began = time.perf_counter()
            with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
                process.stdout.readline()
                seconds.append(time.perf_counter() - began)
                process.communicate()
            if process.returncode:
                raise SystemExit("clserve predict failed.")
    yield {"work": "first result", "empty_cache_s": seconds[0], "warm_cache_s": float(np.median(seconds[1:]))}


def memory(options: argparse.Namespace) -> Iterator[dict]:
    files = [jpeg(number) for number in range(16)]
    flags = "--device", options.device, "--models", model(options, "yolov8n").absolute()
    with servers.clserve(*flags) as server, Client(f"127.0.0.1:{server.port}") as client:
        for done in range(1, options.requests + 1):
            client.predict("yolov8n", files[done % len(files)], {"score_threshold": 0.25 + done % 97 / 200})
            if done % (options.requests // 10) == 0:
                yield {
                    "work": f"{done} requests",
                    "resident_mb": server.status("VmRSS") / 1e6,
                    "peak_mb": server.status("VmHWM") / 1e6,
                }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--models", type=Path, default=Path(__file__).with_name("results") / "models")
    parser.add_argument("--untrained", action="store_true", help="build every network from a seed, with no hub")
    parser.add_argument("--only", nargs="*", choices=["agreement", "speed", "start-up", "memory"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    options = parser.parse_args()

    device, rows = find_device(DeviceSettings(device=options.device)), []
    parts = {
        "agreement": agreement,
        "speed": partial(speed, on_gpu=device.traits.kind == "gpu"),
        "start-up": start_up,
        "memory": memory,
    }
    print(device)
    for part in options.only or parts:
        for row in parts[part](options):
            rows.append(row)
            print(row, flush=True)
            report({"device": str(device), "rows": rows}, options.output)


if __name__ == "__main__":
    main()
