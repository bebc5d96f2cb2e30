"""Kernel times beside the peers and the memory floor: python -m benchmarks.kernels [--sweep]."""

import argparse
import re
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contenders import Contenders
from benchmarks.peers.worker import Peer, fingerprint
from benchmarks.timing import report, summarise, take_turns
from benchmarks.workloads import OneHot, RoiAlign, Workload, headline, sweep
from clserve.engine.device_setup import open_context
from clserve.runtime.context import DeviceContext
from clserve.settings import DeviceSettings

BANDWIDTH_BYTES = {"gpu": 2**30, "cpu": 2**27}


def measure(context: DeviceContext, workload: Workload, peers: dict[str, Peer], options: argparse.Namespace) -> dict:
    kind = context.device.traits.kind
    repeats = 50 if kind == "gpu" else 1 if isinstance(workload, RoiAlign) else 3
    for peer in peers.values():
        peer.send("prepare", workload, repeats, kind == "gpu" and not options.no_compile)
    ours = Contenders(context, workload)
    timers = ours.timers(repeats, options.tunings)
    own_names, peer_names = list(timers), []
    for peer in peers.values():
        for name, theirs in peer.receive().items():
            tolerance = (1e-3 if workload.dtype == "float32" else 1e-2) if isinstance(workload, RoiAlign) else 0
            np.testing.assert_allclose(fingerprint(ours.output), theirs, atol=tolerance, err_msg=f"{name}, {workload}")
            timers[name] = partial(peer.call, "time_ms", name)
            peer_names.append(name)
    if "torch" in peers and not isinstance(workload, RoiAlign):
        fills = isinstance(workload, OneHot)
        share = workload.bytes_moved() / (BANDWIDTH_BYTES[kind] * (1 if fills else 2))
        timers["floor"] = lambda: share * peers["torch"].call("time_ms", "fill" if fills else "copy")
    times = take_turns(timers, options.rounds, 0.03 if kind == "cpu" and peers else 0)
    return {
        "workload": str(workload),
        "chosen": ours.chosen,
        "variants": [name for name in own_names if name != "plain"],
        "peers": peer_names,
        **summarise(times),
    }


def describe(row: dict) -> str:
    ms = row["ms"]
    ours = ms[row["chosen"]]
    ratios = [f"{ours / ms['floor']:.2f} x floor"] if "floor" in ms else []
    if row["peers"]:
        best = min(row["peers"], key=ms.get)
        ratios.append(f"{ms[best] / ours:.2f} x as fast as {best}")
    ratios.append(f"{ours / min(ms[name] for name in row['variants']):.2f} x best variant")
    ratios.append(f"first request {ms['general'] / ms['plain']:.2f} x plain")
    tuned = sorted((name for name in ms if "/" in name or name[-1].isdigit()), key=ms.get)
    times = ", ".join(f"{name} {ms[name] * 1e3:.1f}" for name in ms if name not in tuned[4:])
    headline_time = f"{row['chosen']} {ours * 1e3:.1f} us (spread {row['spread'][row['chosen']]:.0%})"
    return f"{row['workload']}\n  {headline_time}: {', '.join(ratios)}\n    {times}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--sweep", action="store_true", help="the neighbouring shapes, not the headline ones")
    parser.add_argument("--only", default="", help="a pattern for the workloads' names")
    parser.add_argument("--tunings", action="store_true", help="time every combination of tunable values too")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--peers", nargs="*", choices=["numpy", "torch", "openvino"])
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    options = parser.parse_args()

    context = open_context(DeviceSettings(device=options.device))
    kind = context.device.traits.kind
    print(f"{context.device}, {context.device.traits.compute_units} compute units")
    if options.peers is None:
        options.peers = ["torch"] if kind == "gpu" else ["numpy", "torch", "openvino"]
    rows = []
    with ExitStack() as stack:
        peers = {
            name: stack.enter_context(closing(Peer(options.peer_python, name, kind == "gpu"))) for name in options.peers
        }
        if "torch" in peers:
            peers["torch"].call("prepare_bandwidth", BANDWIDTH_BYTES[kind])
        for workload in (sweep if options.sweep else headline)(8 if kind == "gpu" else 1):
            if re.search(options.only, str(workload)):
                rows.append(measure(context, workload, peers, options))
                print(describe(rows[-1]), flush=True)
                report({"device": str(context.device), "kind": kind, "rows": rows}, options.output)
    near_best = sum(row["ms"][row["chosen"]] <= 1.1 * min(row["ms"][name] for name in row["variants"]) for row in rows)
    print(f"The selector's choice is within 10% of the best variant on {near_best} of {len(rows)} workloads.")


if __name__ == "__main__":
    main()
