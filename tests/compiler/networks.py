"""Seeded random networks, and running one on the harness."""

from functools import reduce

import numpy as np

from clserve.compiler.lower import lower
from clserve.compiler.network import Network
from clserve.compiler.remainder import Remainder
from clserve.graph.nodes import SingleNode
from clserve.graph.onnx.file import read_onnx
from clserve.graph.unchosen_model import ModelParameters
from clserve.tensor import TensorSpec
from tests.harness import general
from tests.kernels.test_network import pick
from tests.models.building import Builder, answers, saved


def network_of(model, folder):
    return Network("test", read_onnx(saved(model, folder / "test.onnx")))


def specs_of(inputs):
    return {name: TensorSpec.of(array) for name, array in inputs.items()}


def layers_of(network, inputs, passes=()):
    return reduce(lambda graph, each: each(graph), passes, network.layers(ModelParameters(), specs_of(inputs)))


def evaluated(graph, inputs):
    """The outputs, by each layer's definition in NumPy."""
    arrays = {graph.inputs[name]: array for name, array in inputs.items()}
    for value in graph.layers():
        arrays[value] = value.layer.define(*(arrays.get(each, each.array) for each in value.inputs))
    return {name: arrays.get(value, value.array) for name, value in graph.outputs.items()}


def run(harness, network, inputs, guarded=True, kind=None, programs=None):
    """Each part in turn, if it is cut. Their programs are added to `programs`."""
    device, source = harness.device._replace(kind=kind or harness.device.kind), SingleNode(network)
    while True:
        program = lower(source.graph({}, inputs), specs_of(inputs), False, device)
        outputs = harness.run(program, general(program, device), inputs, guarded)
        if programs is not None:
            programs.append(program)
        if not (rest := program.rest):
            return outputs
        source, inputs = Remainder(source, rest, rest.answers(outputs)), {name: outputs[name] for name in rest.kept}


def _activation(build, x):
    return pick(
        build.random,
        lambda: build.Relu(x),
        lambda: build.silu(x),
        lambda: build.Tanh(x),
        lambda: build.Clip(x, -1.0, 2.0),
        lambda: build.Div(build.Mul(x, build.Clip(build.Add(x, 3.0), 0.0, 6.0)), 6.0),
        lambda: build.Mul(build.Mul(x, build.Add(build.Erf(build.Div(x, 2**0.5)), 1.0)), 0.5),
        lambda: build.Sub(1.0, x),
    )()


def _layer(build, x, shape, others):
    """Of rank 4. `others` gives the values so far by their shapes."""
    random, (_, channels, height, width) = build.random, shape
    alike, axis = [name for name, each in others.items() if each == shape], int(random.integers(4))

    def convolution():
        group = pick(random, 1, 1, channels)
        padded = build.Pad(x, [0, 0, 1, 0, 0, 0, 0, 1]) if random.random() < 0.2 else x
        return build.conv(
            padded,
            channels,
            channels if group > 1 else pick(random, channels, 4, 6),
            pick(random, 1, 3),
            pick(random, 1, 1, 2),
            group,
            1,
        )

    def normalisation():
        apart = build.Sub(x, build.ReduceMean(x, [axis]))
        deviation = build.Sqrt(build.Add(build.ReduceMean(build.Pow(apart, 2.0), [axis]), 0.1))
        return build.Mul(build.Div(apart, deviation), build.normal(shape[axis], *[1] * (3 - axis)))

    def attention():
        scores = build.Div(build.MatMul(x, build.Transpose(pick(random, *alike), perm=[0, 1, 3, 2])), 3.0)
        return build.MatMul(build.Softmax(scores), pick(random, *alike))

    def split_and_join():
        parts = build.Split(x, [1, channels - 1], axis=1, outputs=2)
        return build.Concat(*parts, pick(random, *alike, parts[0]), axis=1)

    def broadcast():
        lengths = [pick(random, 1, length) for length in shape[random.integers(4) :]]
        return pick(random, build.Add, build.Mul, build.Sub, build.Max)(
            *[x, build.normal(*lengths)][:: pick(random, 1, 1, -1)]
        )

    return pick(
        random,
        *[convolution] * 4,
        *[lambda: _activation(build, x)] * 3,
        *[lambda: pick(random, build.Add, build.Add, build.Sub, build.Min)(x, pick(random, *alike))] * 2,
        broadcast,
        normalisation,
        attention,
        split_and_join,
        lambda: build.BatchNormalization(x, *(np.abs(build.normal(channels)) + 0.5 for _ in range(4))),
        lambda: build.Concat(x, pick(random, *alike), axis=axis),
        lambda: build.Transpose(x, perm=random.permutation(4).tolist()),
        lambda: build.Reshape(x, pick(random, [0, 0, -1, 1], [1, -1, height, width], [0, channels * height, 1, width])),
        lambda: (
            build.Slice(x, [pick(random, 0, -1)], [9], [axis])
            if random.random() < 0.5
            else build.Slice(x, [-1], [-99], [axis], [-2])
        ),
        lambda: build.MaxPool(x, kernel_shape=[2, 2], pads=[1, 0, 0, 1]),
        lambda: build.Resize(x, "", [1.0, 1, 2, 1], mode="linear"),
        lambda: build.Softmax(x, axis=axis),
        lambda: build.ReduceMean(x, sorted({axis, int(random.integers(4))})),
        lambda: build.linear(x, width, pick(random, width, 5)),
        lambda: build.Pad(x, [0, 1, 0, 1, 0, 0, 1, 0], 0.5),
        lambda: build.Expand(x, [2 if shape[0] == 1 else 1, 1, 1, 1]),
    )()


def random_network(seed):
    """The model, its inputs, and ONNX Runtime's answers."""
    build = Builder(seed)
    random = build.random
    inputs = {"x": build.normal(pick(random, 1, 2), pick(random, 3, 4, 8), *random.integers(3, 7, 2))}
    shapes = {build.input("x", inputs["x"].shape): inputs["x"].shape}
    for _ in range(random.integers(4, 14)):
        source = list(shapes)[-1 if random.random() < 0.75 else random.integers(len(shapes))]
        result = _layer(build, source, shapes[source], shapes)
        shape = answers(build.model({"y": result}), inputs)["y"].shape
        if 0 < np.prod(shape) < 20_000 and max(shape) < 200 and shape[1] > 1:
            shapes[result] = shape
    names = [list(shapes)[-1], *random.choice(list(shapes), random.integers(3)).tolist()]
    model = build.model({f"out.{place}": name for place, name in enumerate(names)})
    return model, inputs, answers(model, inputs)
