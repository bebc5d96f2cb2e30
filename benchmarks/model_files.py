"""The models that the benchmarks run, their inputs, and the check of their answers."""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

PHOTOGRAPHS = data.astronaut, data.coffee, data.chelsea, data.rocket


def model(options: argparse.Namespace, name: str, collection: str = "networks") -> Path:
    """Exported if it is not there yet. The collection is a module in peers/."""
    folder = options.models / collection
    if not (path := folder / name / f"{name}.onnx").exists():
        command = [options.peer_python, "-m", f"benchmarks.peers.{collection}", folder, name]
        subprocess.run([*command, *["--untrained"] * options.untrained], check=True, stdout=sys.stderr)
    return path


def images(side: int, count: int) -> np.ndarray:
    pictures = [Image.fromarray(PHOTOGRAPHS[number % 4]()).resize((side, side)) for number in range(count)]
    return np.stack(pictures).transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255


def error_of(name: str, found: list[np.ndarray], expected: list[np.ndarray], precision: str = "model") -> float:
    """As a share of each output's largest value. Boxes and scores are each held to their own."""
    if name.startswith("yolo"):
        found, expected = (np.split(each[0], [4], axis=1) for each in (found, expected))
    pairs = zip(found, expected, strict=True)
    error = max(float(np.abs(one - other).max() / np.abs(other).max()) for one, other in pairs)
    if not error <= (0.05 if precision == "float16" else 1e-3 if name.startswith("detr") else 1e-4):
        raise SystemExit(f"{name} differs from ONNX Runtime by {error:.1e} of its largest value.")
    return error
