"""The command line and the report that the benchmarks of models share."""

import argparse
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from benchmarks.timing import report, summarise, take_turns
from clserve.engine.device_setup import find_device
from clserve.settings import DeviceSettings

Parts = Mapping[str, Callable[[argparse.Namespace], Iterator[dict]]]


def parser_for(description: str, parts: Parts) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--models", type=Path, default=Path(__file__).with_name("results") / "models")
    parser.add_argument("--untrained", action="store_true", help="build every network from a seed, with no hub")
    parser.add_argument("--only", nargs="*", choices=list(parts))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    return parser


def compared(options: argparse.Namespace, work: str, timers: dict[str, Callable[[], float]]) -> dict:
    """A row, with how many times as fast clserve is as each of the others."""
    row = summarise(take_turns(timers, options.rounds, 0 if options.on_gpu else 0.2))
    ratios = {name: ms / row["ms"]["clserve"] for name, ms in row["ms"].items() if name != "clserve"}
    return {"work": work, "ratios": ratios, **row}


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return "(" + ", ".join(f"{name} {_shown(each)}" for name, each in value.items()) + ")"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def run_parts(options: argparse.Namespace, parts: Parts) -> None:
    device, rows = find_device(DeviceSettings(device=options.device)), []
    options.on_gpu = device.traits.kind == "gpu"
    print(device)
    for part in options.only or parts:
        for row in parts[part](options):
            rows.append(row | {"part": part})
            print(
                f"{row['work']}:",
                _shown({key: row[key] for key in row if key not in ("work", "spread")})[1:-1],
                flush=True,
            )
            report({"device": str(device), "rows": rows}, options.output)
