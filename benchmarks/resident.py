"""What staying on the device saves: python -m benchmarks.resident."""

import argparse
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import servers
from benchmarks.peers.worker import Peer
from benchmarks.timing import median_ms, report, summarise, take_turns
from benchmarks.workloads import Reorg, RoiAlign
from clserve.client import Client
from clserve.engine.device_setup import find_device
from clserve.settings import DeviceSettings

KEEP = {"output": "result"}


def fusion(client: Client, batch: int, rounds: int) -> dict:
    """Kernel time by the device's events, for the same output."""
    image = Reorg((4 * batch, 3, 1280, 1280)).inputs()["data"]
    whole, cropped = client.put("whole", image), client.put("cropped", image[..., 8:-8, 8:-8])
    calls = {
        "fused": partial(client.pipeline, "crop_focus", {"image": whole}, keep=KEEP),
        "reorg alone": partial(client.primitive, "reorg_yolo", {"data": cropped}, {"mode": "focus"}, keep=KEEP),
    }
    np.testing.assert_array_equal(*(client.get(call().kept["output"]) for call in calls.values()))
    timers = {
        name: lambda call=call: float(np.median([call().timing["kernel_ms"] for _ in range(9)]))
        for name, call in calls.items()
    }
    row = summarise(take_turns(timers, rounds, 0))
    for handle in (whole, cropped):
        client.delete(handle)
    return {"work": "crop and focus", "ratio": row["ms"]["fused"] / row["ms"]["reorg alone"], **row}


def in_process(client: Client, torch: Peer, layout: str, on_gpu: bool, rounds: int) -> dict:
    """torchvision has only nchw kernels, so that is what it gets."""
    workload, repeats = RoiAlign(1000, 7, layout), 100 if on_gpu else 1
    arrays = workload.inputs()
    handles = {name: client.put(name, array) for name, array in arrays.items()}
    pool = partial(client.primitive, workload.primitive, params=workload.params, keep=KEEP)
    (expected,) = torch.call("prepare_call", "with_torch_calls.pool_boxes", RoiAlign(1000, 7), repeats)
    found = client.get(pool(handles).kept["output"])
    np.testing.assert_allclose(found if layout == "nchw" else found.transpose(0, 3, 1, 2), expected, atol=1e-3)
    timers = {
        "clserve": partial(median_ms, partial(pool, handles), repeats),
        "clserve, sent the boxes": partial(median_ms, partial(pool, handles | {"boxes": arrays["boxes"]}), repeats),
        "clserve's kernel": lambda: pool(handles).timing["kernel_ms"],
        "torchvision": partial(torch.call, "time_ms", "with_torch_calls.pool_boxes"),
    }
    row = summarise(take_turns(timers, rounds, 0 if on_gpu else 0.03))
    return {
        "work": f"1000 boxes in {layout}, in process",
        "ratio": row["ms"]["torchvision"] / row["ms"]["clserve"],
        **row,
    }


def over_http(client: Client, rounds: int) -> dict:
    workload = RoiAlign(100, 7)
    arrays = workload.inputs()
    handles = {name: array if name == "boxes" else client.put(name, array) for name, array in arrays.items()}
    pool = partial(client.primitive, workload.primitive, params=workload.params)
    while pool(handles).kernels[0]["variant"] == "general":
        time.sleep(0.1)
    np.testing.assert_array_equal(pool(handles)["output"], pool(arrays)["output"])
    timers = {
        "resident": partial(median_ms, partial(pool, handles), 9),
        "sent": partial(median_ms, partial(pool, arrays), 3),
    }
    row = summarise(take_turns(timers, rounds, 0))
    return {"work": "100 boxes, over HTTP", "ratio": row["ms"]["sent"] / row["ms"]["resident"], **row}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    options = parser.parse_args()

    device, rows = find_device(DeviceSettings(device=options.device)), []
    on_gpu = device.traits.kind == "gpu"

    def record(row: dict) -> None:
        rows.append(row)
        print(
            f"{row['work']}: ratio {row['ratio']:.2f};",
            {name: round(ms, 3) for name, ms in row["ms"].items()},
            flush=True,
        )
        report({"device": str(device), "rows": rows}, options.output)

    with (
        Client.local(options.device, max_store_bytes="4GiB") as client,
        closing(Peer(sys.executable, "torch", on_gpu)) as torch,
    ):
        for layout in ("nchw", "nhwc"):
            record(in_process(client, torch, layout, on_gpu, options.rounds))
        record(fusion(client, 8 if on_gpu else 1, options.rounds))
    with servers.clserve("--device", options.device) as server, Client(f"127.0.0.1:{server.port}") as client:
        record(over_http(client, options.rounds))


if __name__ == "__main__":
    main()
