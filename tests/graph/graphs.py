"""Seeded random pipelines, with what NumPy makes of them."""

import numpy as np

from clserve.tensor import TensorSpec, random_bits
from tests.harness import define


def node(name, primitive, data, **params):
    return {"name": name, "primitive": primitive, "inputs": {"data": data}, "params": params}


def _slice(array, random):
    entries = []
    for length in array.shape:
        start, stop = (random.choice(["", "", random.integers(-2, 3), length // 2]) for _ in range(2))
        whole = random.random() < 0.5
        entries.append(
            f"::{random.choice([1, 1, -1])}" if whole else f"{start}:{stop or ''}:{random.choice([1, 1, 2])}"
        )
    return "strided_slice", {"index": ", ".join(entries) or "None"}


def _reshape(array, random):
    shape, left = [], array.size
    for _ in range(random.integers(0, 4) if left else 0):
        shape.append(int(random.choice([factor for factor in range(1, 17) if left % factor == 0])))
        left //= shape[-1]
    return "reshape", {"shape": random.permutation([*shape, left]).tolist()}


def _transpose(array, random):
    return "transpose", {"axes": random.permutation(array.ndim).tolist()}


def _reorg(array, random):
    layout = random.choice(["nchw", "nhwc"]).item()
    if array.ndim != 4 or any(array.shape[layout.index(axis)] % 2 for axis in "hw"):
        return _transpose(array, random)
    modes = ["focus", "space_to_depth", "pixel_unshuffle", *["darknet"] * (array.shape[layout.index("c")] % 4 == 0)]
    return "reorg_yolo", {"mode": random.choice(modes).item(), "layout": layout}


def _cast(array, random):
    return "cast", {"dtype": random.choice(["uint8", "float16", "float32", "int64"]).item()}


def _concat(array, random):
    return "concat", {"axis": int(random.integers(array.ndim))}


def random_pipeline(random, empties=False):
    """The description, with its nodes shuffled; the inputs; and the outputs."""
    dtype = random.choice(["uint8", "float16", "float32", "int64"]).item()
    shapes = {
        name: tuple(random.choice([0, 2, 2, 4, 4, 4, 6, 8, 12] if empties else [2, 4, 4, 6, 8, 12], 4).tolist())
        for name in "ab"
    }
    inputs = {name: random_bits(TensorSpec(dtype, shape), random) for name, shape in shapes.items()}
    values, nodes = dict(inputs), []
    for number in range(random.integers(1, 10)):
        source = list(values)[-1 if random.random() < 0.7 else random.integers(len(values))]
        make = random.choice([_slice, _slice, _reshape, _transpose, _reorg, _reorg, _cast, _concat])
        primitive, params = make(values[source], random)
        if primitive == "concat":
            alike = [name for name, array in values.items() if TensorSpec.of(array) == TensorSpec.of(values[source])]
            source = [source, *random.choice(alike, random.integers(0, 3)).tolist()]
            arrays = {f"data.{place}": values[name] for place, name in enumerate(source)}
        else:
            arrays = {"data": values[source]}
        nodes.append(node(f"n{number}", primitive, source, **params))
        values[f"n{number}"] = np.asarray(define(primitive, params, arrays), order="C")
    chosen = [nodes[-1]["name"], *random.choice(list(values), random.integers(0, 3)).tolist()]
    outputs = {f"out{place}": name for place, name in enumerate(chosen)}
    random.shuffle(nodes)
    description = {"inputs": {"a": {}, "b": {}}, "nodes": nodes, "outputs": outputs}
    return description, inputs, {name: values[value] for name, value in outputs.items()}
