"""The memory of `clserve predict` over a folder of very many photographs, with every export.

python -m benchmarks.folders
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from PIL import Image

from benchmarks.parts import parser_for, run_parts
from benchmarks.video import resident_megabytes
from tests.models import building

_IN_A_FOLDER = 1000


def _photographs(root: Path, count: int) -> Path:
    """Each folder has links to the same small files."""
    root.mkdir()
    for number in range(_IN_A_FOLDER):
        Image.fromarray(building.photograph(seed=number)).save(root / f".{number}.jpg")
    for day, number in (divmod(each, _IN_A_FOLDER) for each in range(count)):
        (root / f"day {day:03}").mkdir(exist_ok=True)
        (root / f"day {day:03}/IMG_{number:04}.jpg").hardlink_to(root / f".{number}.jpg")
    return root


def memory(options: argparse.Namespace) -> Iterator[dict]:
    """The photographs and the model are small, so the first minute may be most of the run. It is cut at a tenth."""
    with tempfile.TemporaryDirectory() as folder:
        photographs = _photographs(Path(folder, "photographs"), options.count)
        exports = [f"--export={name}={folder}/{name}" for name in ("coco", "yolo", "csv", "crops")]
        flags = "--json", "--device", options.device, "--param", "max_detections=2", *exports
        command = [
            sys.executable,
            "-m",
            "clserve",
            "predict",
            *flags,
            building.saved(building.yolo(), Path(folder, "small.onnx")),
        ]
        # A compiler's memory would flatter the first minute.
        subprocess.run([*command, photographs / "day 000"], check=True, stdout=subprocess.DEVNULL)
        with subprocess.Popen([*command, photographs], stdout=subprocess.PIPE) as process:
            # It is still there, because its last lines do not fit in the pipe.
            lines = islice(process.stdout, 0, options.count - 500, 100)
            samples = [(time.monotonic(), resident_megabytes(process.pid)) for _ in lines]
            process.stdout.read()
        if process.returncode:
            raise SystemExit("clserve predict failed.")
    started, most = samples[0][0], max(own for _, own in samples)
    first = max(own for moment, own in samples[: len(samples) // 10] if moment < started + 60)
    row = {"MB": {"first minute": first, "most": most}, "ratio": most / first, "seconds": samples[-1][0] - started}
    yield {"work": f"Memory over {options.count:,} photographs"} | row


if __name__ == "__main__":
    parser = parser_for(__doc__, PARTS := {"memory": memory})
    parser.add_argument("--count", type=int, default=100_000)
    run_parts(parser.parse_args(), PARTS)
