"""Each kind of work on unfavourable values, beside the estimate by which a server refuses heavy requests.

    python -m benchmarks.worst_cases

A server leaves a margin of two, so this fails if any takes more than twice its estimate.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from clserve import Client
from clserve.engine.service import Service
from tests.models.building import Builder, saved

random = np.random.default_rng(0)
MANY = 2_000_000


def floats(*shape: int) -> np.ndarray:
    return random.random(shape, np.float32)


def five_times(operator: Callable, value: str, *others: str) -> str:
    for _ in range(5):
        value = operator(value, *others)
    return value


def attention(build: Builder, x: str) -> str:
    return build.MatMul(build.Softmax(build.MatMul(x, build.Transpose(x, perm=[0, 1, 3, 2]))), x)


def networks() -> Iterator[tuple[str, list[np.ndarray], Callable]]:
    row, whole = floats(1, MANY), random.integers(1, 2**62, (1, MANY))
    yield "sine", [row * 1e20], lambda build, x: build.Cos(build.Sin(x))
    yield "power", [row], lambda build, x: five_times(build.Pow, x, x)
    yield "remainder", [row * 1e30, row * 1e-30], lambda build, x, z: build.Mod(x, z, fmod=1)
    yield "mish", [row], lambda build, x: five_times(build.Mish, x)
    yield "softplus", [row], lambda build, x: five_times(build.Softplus, x)
    yield "integer power", [whole], lambda build, x: build.Cast(build.Pow(x, x), to=1)
    yield "integer quotient", [whole], lambda build, x: build.Cast(build.Div(x, x), to=1)
    yield "square product", [floats(1500, 1500)], lambda build, x: build.MatMul(x, x)
    yield "tiny products", [floats(500_000, 2, 2)], lambda build, x: build.MatMul(x, x)
    yield "thin product", [floats(4000, 4000), floats(4000, 1)], lambda build, x, z: build.MatMul(x, z)
    yield "shallow attention", [floats(1, 2, 8192, 2)], attention
    yield "deep attention", [floats(1, 2, 4096, 64)], attention
    for name, depth, channels, size, groups, side in (
        ("depthwise convolution", 8, 8, 31, 8, 256),
        ("wide depthwise convolution", 256, 256, 7, 256, 128),
        ("grouped convolution", 64, 64, 7, 32, 256),
        ("convolution of one channel", 1, 1, 31, 1, 512),
        ("dense convolution", 256, 256, 5, 1, 64),
    ):
        shape = depth, channels, size, 1, groups
        yield name, [floats(1, depth, side, side)], lambda build, x, shape=shape: build.conv(x, *shape)
    for channels in (1, 64):
        image, grid = floats(1, channels, 1024, 1024), floats(1, 512, 512, 2) * 2 - 1
        yield f"grid sample of {channels}", [image, grid], lambda build, x, z: build.GridSample(x, z, mode="bicubic")
        small = floats(1, channels, 256, 256)
        yield f"pool of {channels}", [small], lambda build, x: build.MaxPool(x, kernel_shape=[31, 31])
        yield f"resize of {channels}", [small], lambda build, x: build.Resize(x, "", [1.0, 1, 3, 3], mode="linear")
    yield "softmax of pairs", [floats(MANY, 2)], lambda build, x: build.Softmax(x)
    yield "sum down columns", [floats(4096, 4096)], lambda build, x: build.ReduceSum(x, [0])
    yield "top k", [np.arange(MANY, dtype=np.float32)[None]], lambda build, x: build.TopK(x, [300], outputs=2)[0]
    scattered = [floats(10 * MANY), random.integers(0, 10 * MANY, MANY)]
    yield "gather of elements", scattered, lambda build, x, z: build.GatherElements(x, z)


def primitives() -> Iterator[tuple[str, str, dict, dict]]:
    for channels in (8, 256):
        large, small = (np.zeros((1, channels, side, side), np.float32) for side in (512, 8))
        boxes, align = np.tile(np.float32([0, 0, 2000, 2000]), (10, 1)), "pyramid_roi_align"
        yield f"whole maps of {channels}", align, {"boxes": boxes, "p2": large}, {"convention": "detectron2"}
        dense = {"convention": "torchvision", "sampling_ratio": 64}
        yield f"dense samples of {channels}", align, {"boxes": boxes, "p2": large}, dense
        middle = {"boxes": np.tile(boxes / 10, (10, 1)), "p2": small, "p3": large, "p4": small}
        yield f"a large middle map of {channels}", align, middle, {"convention": "openvino", "pyramid_scales": [1] * 3}
    corners = floats(8000, 2) * 10
    crowd = {"boxes": np.hstack([corners, corners + 100 + floats(8000, 2) * 50]), "scores": floats(8000)}
    yield "a crowd", "nms", crowd, {"iou_threshold": 0.9999}
    yield "a rotated crowd", "nms", crowd | {"angles": floats(8000)}, {"iou_threshold": 1.0}
    yield "eight axes", "transpose", {"data": np.zeros((8,) * 8, np.uint8)}, {}
    yield "a square", "transpose", {"data": np.zeros((4096, 4096), np.uint8)}, {}
    rows = {"data": random.integers(0, 9, 25 * MANY, np.uint8), "indices": random.integers(0, 25 * MANY, MANY)}
    yield "scattered rows", "gather", rows, {}
    cells = {"data": [floats(1, 8, MANY)], "indices": random.integers(0, MANY, MANY // 4)}
    yield "scattered cells", "gather_channels", cells, {"shape": [8]}
    whole, packed = np.tile(np.float32([0, 0, 2000, 2000]), (50, 1)), {"mask_size": [2000, 2000], "packed": True}
    yield "pasted masks", "paste_masks", {"masks": floats(50, 1, 28, 28), "boxes": whole}, packed
    prototypes = {"prototypes": floats(1, 1, 160, 160), "coefficients": [floats(1, 1, 50)], "boxes": whole}
    yield "large masks", "prototype_masks", prototypes, packed | {"input_size": 640}
    yield "one class", "one_hot", {"indices": np.zeros(10 * MANY, np.uint8)}, {"depth": 1, "dtype": "uint8"}
    every = {"multi_label": True, "max_candidates": MANY, "activation": "softmax"}
    yield "every candidate", "select", {"data": [floats(1, 80, 50_000)]}, every


def requests(device: str) -> Iterator[tuple[str, Callable]]:
    """Each case's name, and a call that makes its request."""
    with tempfile.TemporaryDirectory() as folder:
        given = {}
        for number, (name, arrays, spell) in enumerate(networks()):
            build, inputs = Builder(), dict(zip("xz", arrays, strict=False))
            output = spell(build, *(build.input(key, each.shape, each.dtype.name) for key, each in inputs.items()))
            given[name] = saved(build.model({"y": output}), Path(folder, f"network{number}.onnx")).stem, inputs
        with Client.local(models=folder, device=device) as client:
            for name, arguments in given.items():
                yield name, partial(client.model, *arguments)
            for name, *arguments in primitives():
                yield name, partial(client.primitive, *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    estimates, ratios, accept = [], [], Service.accept

    def noted(*arguments, **keywords):
        estimates.append((call := accept(*arguments, **keywords)).compilation.worst_seconds)
        return call

    Service.accept = noted
    for name, run in requests(parser.parse_args().device):
        seconds = min(run().timing["kernel_ms"] for _ in range(3)) / 1e3
        ratios.append(seconds / estimates[-1])
        print(f"{name:32} {seconds:10.6f} s, which is {ratios[-1]:5.2f} of its estimate", flush=True)
    sys.exit(max(ratios) > 2)


if __name__ == "__main__":
    main()
