"""Detection beside PyTorch in process, and beside local NumPy over HTTP: python -m benchmarks.detection."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks import scenes, servers
from benchmarks.peers import numpy_tails
from benchmarks.peers.worker import Peer
from benchmarks.timing import median_ms, report, summarise, take_turns
from clserve.client import Client, Handle, Result
from clserve.engine.device_setup import find_device
from clserve.settings import DeviceSettings


def _repeats(call: Callable[[], object]) -> int:
    """Enough for a turn of some 20 ms."""
    return int(np.clip(20 / median_ms(call, 1), 2, 100))


def _beside_torch(
    client: Client, torch: Peer, call: Callable[[], Result], peers: dict[str, str], work: object, **turns
) -> dict:
    repeats, result = _repeats(call), call()
    found = result.outputs | {output: client.get(handle) for output, handle in result.kept.items()}
    names = [each for each in ("indices", "boxes", "scores", "classes", "masks") if each in found]
    timers = {
        "clserve": partial(median_ms, call, repeats),
        "clserve's kernels": lambda: float(np.median([call().timing["kernel_ms"] for _ in range(3)])),
    }
    for label, name in peers.items():
        theirs = torch.call("prepare_call", name, work, max(repeats // 4, 2))
        numpy_tails.require_same(
            found, {each: np.concatenate(theirs[place :: len(names)]) for place, each in enumerate(names)}
        )
        timers[label] = partial(torch.call, "time_ms", name)
    row = summarise(take_turns(timers, **turns))
    ratios = {label: row["ms"][label] / row["ms"]["clserve"] for label in peers}
    launches = [(launch["node"], launch["ms"]) for launch in call().kernels]
    return {"ratios": ratios, "kept": len(found[names[0]]), "launches": launches, **row}


def in_process(client: Client, torch: Peer, **turns) -> Iterator[dict]:
    """Boxes come to the host, which PyTorch is spared. Masks stay on the device on both sides."""
    cases = (scenes.yolo, 1, {}), (scenes.yolo, 16, {}), (scenes.yolo_segment, 1, {"masks": "masks"})
    for (make, images, keep), candidates in product(cases, (100, 1000)):
        name, inputs, params = scene = make(images, candidates)
        call = partial(client.pipeline, name, _resident(client, inputs), params, keep=keep)
        peers = {"Ultralytics": f"with_ultralytics.{name}", "lean PyTorch": f"with_torch_calls.{name}"}
        row = _beside_torch(client, torch, call, peers, scene, **turns)
        yield {"work": f"{name}, batch {images}, {candidates} candidates", **row}
    for count in (1000, 30_000):
        inputs = scenes.nms_inputs(count)
        call = partial(client.primitive, "nms", _resident(client, inputs))
        row = _beside_torch(client, torch, call, {"torchvision": "with_torch_calls.suppress"}, inputs, **turns)
        yield {"work": f"nms, {count} boxes", **row}


def _resident(client: Client, inputs: dict[str, np.ndarray]) -> dict[str, Handle]:
    return {name: client.put(name, array) for name, array in inputs.items()}


def over_http(client: Client, rounds: int) -> Iterator[dict]:
    """One image. Every input is sent, but for R-CNN's feature maps, and masks come back packed."""
    for make in scenes.SCENES:
        scene = make()
        inputs = {
            name: client.put(name, array) if name[1:].isdigit() else array for name, array in scene.inputs.items()
        }
        expected = numpy_tails.run(scene)
        call = partial(
            client.pipeline, scene.pipeline, inputs, scene.params | ({"packed": True} if "masks" in expected else {})
        )
        found = call().outputs
        if "masks" in found:
            found["masks"] = np.unpackbits(found["masks"], axis=2).view(bool)
        numpy_tails.require_same(found, expected)
        while "features" in found and call().kernels[-1]["variant"] == "general":
            time.sleep(0.1)
        calls = {"clserve": call, "NumPy": partial(numpy_tails.run, scene)}
        row = summarise(
            take_turns({name: partial(median_ms, each, _repeats(each)) for name, each in calls.items()}, rounds, 0.03)
        )
        sent = sum(array.nbytes for array in inputs.values() if isinstance(array, np.ndarray))
        yield {
            "work": f"{scene.pipeline}, over HTTP",
            "ratios": {"NumPy": row["ms"]["NumPy"] / row["ms"]["clserve"]},
            "sent_bytes": sent,
            **row,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=["process", "http"])
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    options = parser.parse_args()

    device, rows = find_device(DeviceSettings(device=options.device)), []
    on_gpu = device.traits.kind == "gpu"

    def record(measured: Iterator[dict]) -> None:
        for row in measured:
            rows.append(row)
            times = {name: round(ms, 3) for name, ms in row["ms"].items()}
            ratios = ", ".join(f"{ratio:.2f} x as fast as {name}" for name, ratio in row["ratios"].items())
            print(f"{row['work']}: {ratios};", times, flush=True)
            report({"device": str(device), "rows": rows}, options.output)

    if options.only != "http":
        with Client.local(options.device) as client, closing(Peer(sys.executable, "torch", on_gpu)) as torch:
            record(in_process(client, torch, rounds=options.rounds, pause=0 if on_gpu else 0.03))
    if options.only != "process":
        with servers.clserve("--device", options.device) as server, Client(f"127.0.0.1:{server.port}") as client:
            record(over_http(client, options.rounds))


if __name__ == "__main__":
    main()
