"""Runs every benchmark and draws the charts: python -m benchmarks. Unknown flags go to benchmarks.transport."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.chart import draw_kernels, draw_networks
from clserve.engine.device_setup import find_device
from clserve.settings import DeviceSettings

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--device", default="auto")
parser.add_argument("--folder", type=Path, default=Path(__file__).with_name("results"))
parser.add_argument("--triton", metavar="PYTHON", help="a Python that has Triton")
parser.add_argument("--only", nargs="*", metavar="NAME", help="such as networks or jobs")
options, transport_flags = parser.parse_known_args()
triton_flags = ["--triton", options.triton] if options.triton else []
transport_flags += triton_flags
kind = find_device(DeviceSettings(device=options.device)).traits.kind

for name, module, flags in (
    ("kernels", "kernels", []),
    ("sweep", "kernels", ["--sweep", "--no-compile", "--rounds", "5"]),
    ("models", "models", []),
    ("networks", "networks", []),
    ("jobs", "jobs", []),
    ("video", "video", []),
    ("service", "service", []),
    ("tasks", "tasks", []),
    ("exports", "exports", []),
    ("tiles", "tiles", []),
    ("folders", "folders", []),
    ("photographs", "photographs", []),
    ("cameras", "cameras", []),
    ("resident", "resident", []),
    ("detection", "detection", []),
    ("transport", "transport", transport_flags),
    ("protocol", "protocol", triton_flags),
    ("overload", "overload", []),
    ("impatience", "impatience", []),
):
    if options.only and name not in options.only:
        continue
    common = ["--device", options.device, "--output", options.folder / f"{name}-{kind}.json"]
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *common, *flags], check=True)
draw_kernels(options.folder)
draw_networks(options.folder)
print(f"The charts are in {options.folder}.")
