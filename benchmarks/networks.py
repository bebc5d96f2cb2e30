"""Whole networks beside PyTorch and ncnn on a GPU, and ONNX Runtime and OpenVINO on a CPU.

python -m benchmarks.networks
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import product
from math import inf
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime

from benchmarks.architectures import CONVOLUTIONAL_SIDES, FAMILY_SIDES, LARGER_SIDES, TRANSFORMER_SIDES, ZOO_SIDES
from benchmarks.model_files import error_of, images, model
from benchmarks.parts import compared, parser_for, run_parts
from benchmarks.peers.worker import Peer
from benchmarks.timing import median_ms
from clserve import Client
from clserve.graph.onnx.file import read_onnx

# With a free batch axis.
HEADLINE = {"resnet50": "resnet50", "yolov8n": "yolov8n-free"}


def never_specialised(timer: Callable[[], float]) -> Callable[[], float]:
    return patch("clserve.engine.compilation.RUNS_BEFORE_SPECIALISING", inf)(lambda: timer())


class Contest:
    """One network on one batch. On a GPU its inputs and outputs stay on the device, unless it is `host_to_host`."""

    def __init__(
        self, options: argparse.Namespace, client: Client, path: Path, batch: np.ndarray, host_to_host: bool
    ) -> None:
        self.repeats, self._client = 30 if options.on_gpu else 3, client
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self.inputs = {self.session.get_inputs()[0].name: batch}
        self.expected = self.session.run(None, self.inputs)
        self._keep = (
            {}
            if host_to_host
            else {each.name: f"output{place}" for place, each in enumerate(self.session.get_outputs())}
        )
        given = {
            name: each if host_to_host else client.put("images", each, ttl=3600) for name, each in self.inputs.items()
        }
        self.call = partial(client.model, path.stem, given, keep=self._keep)
        self.timers = {"clserve": partial(median_ms, self.call, self.repeats)}

    def specialise(self) -> None:
        """Runs it until its last kernels have been built and swapped in."""
        quiet_since = time.perf_counter()
        while time.perf_counter() - quiet_since < 3:
            is_general = any(entry["variant"] == "general" for entry in self.call().kernels)
            if is_general or self._client.health()["cache"]["building"]:
                quiet_since = time.perf_counter()
            time.sleep(0.02)

    def found(self) -> list[np.ndarray]:
        outputs = self.call().outputs
        return [self._client.get(name) for name in self._keep.values()] or list(outputs.values())

    def add(self, name: str, peer: Peer, function: str, work: object) -> list[np.ndarray]:
        self.timers[name] = partial(peer.call, "time_ms", function)
        return peer.call("prepare_call", function, work, self.repeats)

    def add_onnx_runtime(self) -> None:
        self.timers["ONNX Runtime"] = partial(median_ms, partial(self.session.run, None, self.inputs), self.repeats)


@contextmanager
def contest(
    options: argparse.Namespace, path: Path, batch: np.ndarray, precision: str, host_to_host: bool
) -> Iterator[Contest]:
    with Client.local(options.device, models=path, precision=precision) as client:
        yield Contest(options, client, path, batch, host_to_host or not options.on_gpu)


def headline_row(options: argparse.Namespace, peer: Peer, name: str, count: int, precision: str) -> dict:
    path, batch = model(options, HEADLINE[name]), images(FAMILY_SIDES[name], count)
    with contest(options, path, batch, precision, False) as own:
        work = "networks", name, not options.untrained, batch, precision
        check = partial(error_of, name, expected=own.expected, precision=precision)
        if options.on_gpu:
            check(own.add("PyTorch", peer, "with_networks.in_a_graph", work)[:1])
            if precision == "model":
                own.add("PyTorch with TF32", peer, "with_networks.in_a_graph_with_tf32", work)
            else:
                own.add("cuDNN's convolutions", peer, "with_networks.convolutions_alone", work)
        else:
            own.add_onnx_runtime()
            check(own.add("OpenVINO", peer, "with_runtimes.openvino", (path, batch)))
        own.specialise()
        with contest(options, path, batch, precision, False) as other:
            own.timers["general kernels"] = never_specialised(other.timers["clserve"])
            title = f"{name}, batch {count}, {'float32' if precision == 'model' else precision}"
            return compared(options, title, own.timers) | {"error": check(own.found())}


def headline(options: argparse.Namespace) -> Iterator[dict]:
    cases = product(HEADLINE, (1, 16), ("model", "float16")) if options.on_gpu else product(HEADLINE, (1,), ("model",))
    with closing(Peer(options.peer_python, "torch", options.on_gpu)) as peer:
        yield from (headline_row(options, peer, *case) for case in cases)


def beside_ncnn(options: argparse.Namespace) -> Iterator[dict]:
    for name, precision in product(HEADLINE, ("model", "float16")) if options.on_gpu else ():
        path, batch = model(options, name), images(FAMILY_SIDES[name], 1)
        with (
            closing(Peer(options.peer_python, "torch", False)) as peer,
            contest(options, path, batch, precision, True) as own,
        ):
            theirs = own.add("ncnn", peer, "with_runtimes.ncnn_on_vulkan", (path, batch, precision))
            own.specialise()
            error_of(name, own.found(), own.expected, precision)
            row = compared(
                options, f"{name}, host to host, {'float32' if precision == 'model' else precision}", own.timers
            )
            yield row | {"ncnn's error": _typical_error(path, theirs, own.expected)}


def _typical_error(path: Path, found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Of the worst output. A network that ranks its rows may swap near ties, so there each meets its nearest."""
    ranks = any(node.operator == "TopK" for node in read_onnx(path).nodes)

    def error(one: np.ndarray, other: np.ndarray) -> float:
        if not ranks:
            return float(np.abs(one - other).mean() / np.abs(other).mean())
        apart = np.abs(one[:, None] - other[:, :, None]).mean(-1).min(-1)
        return float(np.median(apart) / np.abs(other).mean())

    return max(map(error, found, expected))


def architecture(options: argparse.Namespace, peer: Peer, collection: str, name: str, count: int) -> dict:
    """Beside PyTorch in float16 on a GPU. On a CPU it is beside ONNX Runtime, and a larger one beside OpenVINO too."""
    precision, path = "float16" if options.on_gpu else "model", model(options, name, collection)
    batch = images((ZOO_SIDES | LARGER_SIDES)[name], count)
    with contest(options, path, batch, precision, False) as own:
        if options.on_gpu:
            work = collection, name, not options.untrained, batch, precision
            own.add("PyTorch", peer, "with_networks.in_a_graph", work)
        else:
            own.add_onnx_runtime()
            if collection == "larger":
                own.add("OpenVINO", peer, "with_runtimes.openvino", (path, batch))
        own.specialise()
        if not (error := _typical_error(path, own.found(), own.expected)) < (0.03 if options.on_gpu else 1e-3):
            raise SystemExit(f"{name} differs from ONNX Runtime by {error:.1e}.")
        return compared(options, name if collection == "zoo" else f"{name}, batch {count}", own.timers) | {
            "error": error
        }


def _with_summary(work: str, rows: Iterable[dict]) -> Iterator[dict]:
    """Each network counts beside its faster peer."""
    ratios = {}
    for row in rows:
        ratios[row["work"]] = min(row["ratios"].values())
        yield row
    if ratios:
        mean, worst = float(np.exp(np.log(list(ratios.values())).mean())), min(ratios, key=ratios.get)
        yield {"work": work, "geometric mean": mean, "worst": {worst: ratios[worst]}}


def zoo(options: argparse.Namespace) -> Iterator[dict]:
    with closing(Peer(options.peer_python, "torch", options.on_gpu)) as peer:
        names = (name for name in options.architectures if name in ZOO_SIDES)
        yield from _with_summary("the zoo", (architecture(options, peer, "zoo", name, 1) for name in names))


def larger(options: argparse.Namespace) -> Iterator[dict]:
    kinds = {"transformers": TRANSFORMER_SIDES, "convolutional networks": CONVOLUTIONAL_SIDES}
    with closing(Peer(options.peer_python, "torch", options.on_gpu)) as peer:
        for kind, count in product(kinds, (1, 8) if options.on_gpu else (1,)):
            names = (name for name in options.architectures if name in kinds[kind])
            rows = (architecture(options, peer, "larger", name, count) for name in names)
            yield from _with_summary(f"the {kind}, batch {count}", rows)


if __name__ == "__main__":
    parser = parser_for(__doc__, PARTS := {"headline": headline, "ncnn": beside_ncnn, "larger": larger, "zoo": zoo})
    names = [*ZOO_SIDES, *LARGER_SIDES]
    parser.add_argument("--architectures", nargs="*", choices=names, default=names, metavar="NAME")
    run_parts(parser.parse_args(), PARTS)
