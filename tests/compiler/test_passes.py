"""Each pass keeps the answer, and does what it is for."""

from collections import Counter

import numpy as np
import pytest

from clserve.compiler import network as module
from clserve.compiler.lower import lower_primitive
from clserve.compiler.network import PASSES
from clserve.compiler.passes.attention import recognise_attention
from clserve.compiler.passes.copies import remove_copies
from clserve.compiler.passes.fusion import fuse
from clserve.compiler.passes.patterns import recognise_patterns
from clserve.compiler.passes.weights import fold_into_weights
from clserve.graph.layers import Chain, Convolving
from tests.compiler.networks import evaluated, layers_of, network_of, random_network, run, specs_of
from tests.models import building
from tests.models.building import Builder, answers, assert_close


@pytest.mark.parametrize("first", range(0, 160, 40))
def test_random_networks_keep_their_answers_after_each_pass_and_on_the_device(harness, tmp_path, monkeypatch, first):
    layers, launches = Counter(), Counter()
    for seed in range(first, first + 40):
        model, inputs, expected = random_network(seed)
        network = network_of(model, tmp_path)
        for count in range(len(PASSES) + 1):
            graph = layers_of(network, inputs, PASSES[:count])
            layers[count] += len(graph.layers())
            assert_close(evaluated(graph, inputs), expected, f"seed {seed}, after {count} passes")
        for passes in (PASSES, tuple(each for each in PASSES if each is not remove_copies)):
            monkeypatch.setattr(module, "PASSES", passes)
            launches[len(passes)] += len(lower_primitive(network, {}, specs_of(inputs)).steps)
            for guarded, kind in ((True, None), (False, None), (False, "gpu")):
                assert_close(run(harness, network, inputs, guarded, kind), expected, f"seed {seed}")
    for shortening in (recognise_patterns, recognise_attention, fold_into_weights, fuse):
        assert layers[PASSES.index(shortening) + 1] < layers[PASSES.index(shortening)]
    assert launches[len(PASSES)] < 0.9 * launches[len(PASSES) - 1]


def operations(model, inputs, folder):
    program = lower_primitive(network_of(model, folder), {}, specs_of(inputs))
    return dict(Counter(type(step.operation).__name__ for step in program.steps))


@pytest.mark.parametrize(
    ("make", "side", "expected"),
    [
        (building.yolo, 64, {"Convolution": 17, "Elementwise": 5, "Pool": 1, "Resize": 1, "Reduction": 1}),
        (building.classifier, 32, {"Convolution": 5, "Reduction": 2, "Elementwise": 1}),
        (building.detr, 48, {"Convolution": 5, "Elementwise": 1, "Attention": 1, "Reduction": 1}),
    ],
    ids=["yolo", "classifier", "detr"],
)
def test_what_is_left_to_launch(harness, tmp_path, make, side, expected):
    model = make()
    inputs = {model.graph.input[0].name: np.random.default_rng(0).random((1, 3, side, side), np.float32)}
    assert operations(model, inputs, tmp_path) == expected
    assert_close(run(harness, network_of(model, tmp_path), inputs), answers(model, inputs))


@pytest.mark.parametrize(
    ("spell", "name"),
    [
        (lambda b, x: b.Div(x, b.Add(b.Exp(b.Neg(x)), 1.0)), "silu"),
        (lambda b, x: b.Mul(x, b.HardSigmoid(x, alpha=1 / 6)), "hard_swish"),
        (lambda b, x: b.Mul(b.Mul(0.5, x), b.Add(1.0, b.Erf(b.Mul(x, 0.5**0.5)))), "gelu"),
        (
            lambda b, x: b.Mul(
                b.Mul(x, 0.5), b.Add(b.Tanh(b.Mul(b.Add(x, b.Mul(b.Pow(x, 3.0), 0.044715)), 0.7978846)), 1.0)
            ),
            "gelu_tanh",
        ),
        (lambda b, x: b.Mul(x, b.Sigmoid(b.Mul(x, 1.702))), "silu"),
        (lambda b, x: b.Mul(x, b.Sigmoid(b.Add(x, 0.01))), "identity"),
        (lambda b, x: b.Mul(x, b.HardSigmoid(x)), "identity"),
    ],
)
def test_an_activation_is_recognised_however_it_is_spelled_and_a_near_one_is_not(harness, tmp_path, spell, name):
    build = Builder()
    model = build.model({"y": spell(build, build.conv(build.input("x", [1, 4, 5, 5]), 4, 4, gain=3))})
    network, inputs = network_of(model, tmp_path), {"x": build.normal(1, 4, 5, 5)}
    assert layers_of(network, inputs, PASSES).layers()[0].layer.epilogue.activation.name == name
    assert_close(run(harness, network, inputs), answers(model, inputs))


def test_a_layer_normalisation_in_parts_is_one_launch(harness, tmp_path):
    build = Builder()
    apart = build.Sub(build.input("x", [2, 5, 24]), build.ReduceMean("x", [-1]))
    normalised = build.Div(apart, build.Sqrt(build.Add(build.ReduceMean(build.Pow(apart, 2.0), [-1]), 1e-5)))
    model, inputs = (
        build.model({"y": build.Add(build.Mul(normalised, build.normal(24)), build.normal(24))}),
        {"x": build.normal(2, 5, 24) + 50},
    )
    assert operations(model, inputs, tmp_path) == {"Reduction": 1}
    assert_close(run(harness, network_of(model, tmp_path), inputs), answers(model, inputs))


def _densely_joined(b, x):
    parts = [b.conv(x, 8, 8)]
    for count in range(1, 4):
        parts.append(b.conv(b.Concat(*parts, axis=1), 8 * count, 8, 3))
    return b.conv(b.Concat(*parts, axis=1), 32, 8)


def _shuffled(b, x):
    groups = b.Transpose(b.Reshape(b.conv(x, 8, 8), [2, 2, 4, 6, 6]), perm=[0, 2, 1, 3, 4])
    return b.conv(b.Reshape(groups, [2, 8, 6, 6]), 8, 8)


def _scores(b, x):
    return b.MatMul(b.Transpose(b.Mul(x, 0.3), perm=[0, 1, 3, 2]), x)


def _masked_as_swin(b, x):
    biased = b.Reshape(b.Add(_scores(b, x), b.normal(8, 6, 6)), [1, 2, 8, 6, 6])
    return b.MatMul(b.Softmax(b.Reshape(b.Add(biased, b.normal(2, 1, 6, 6)), [2, 8, 6, 6])), x)


def _too_deep_to_fuse(b, x):
    rows = b.Reshape(x, [1, 2, 288])
    scores = b.Div(b.MatMul(rows, b.Transpose(rows, perm=[0, 2, 1])), 17.0)
    return b.MatMul(b.Softmax(b.Add(scores, b.normal(2, 2))), rows)


# Each with its launches. Most of the copies turn the input or the output.
MERGED = {
    "siblings": (
        lambda b, x: b.Mul(b.Relu(b.conv(x, 8, 16, 3)), b.Relu(b.conv(x, 8, 16, 3))),
        {"Convolution": 1, "Elementwise": 1, "Copy": 1},
    ),
    "unlike siblings": (
        lambda b, x: b.Mul(b.Relu(b.conv(x, 8, 16)), b.Tanh(b.conv(x, 8, 16))),
        {"Convolution": 2, "Elementwise": 1, "Copy": 1},
    ),
    "dense joins": (_densely_joined, {"Convolution": 5, "Copy": 2}),
    "shuffle": (_shuffled, {"Convolution": 2, "Copy": 3}),
    "activation past views": (
        lambda b, x: b.Relu(b.Transpose(b.Reshape(b.conv(x, 8, 8), [2, 8, 36]), perm=[0, 2, 1])),
        {"Convolution": 1, "Copy": 1},
    ),
    "expectation": (lambda b, x: b.conv(b.Transpose(b.Softmax(x, axis=3), perm=[0, 3, 2, 1]), 6, 1), {"Reduction": 1}),
    "values on the left": (
        lambda b, x: b.MatMul(x, b.Transpose(b.Softmax(_scores(b, x)), perm=[0, 1, 3, 2])),
        {"Attention": 1},
    ),
    "constant masks": (_masked_as_swin, {"Attention": 1}),
    "variable mask": (
        lambda b, x: b.MatMul(b.Softmax(b.Add(_scores(b, x), b.ReduceMean(x, [1, 2]))), x),
        {"Attention": 1, "Reduction": 1},
    ),
    "deep attention": (_too_deep_to_fuse, {"MatrixProduct": 2, "Elementwise": 1, "Reduction": 1, "Copy": 1}),
    "reflected padding": (lambda b, x: b.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0], mode="reflect"), {"Resize": 1, "Copy": 2}),
}


@pytest.mark.parametrize("name", MERGED)
def test_layers_that_share_a_launch(harness, tmp_path, name):
    build, (spell, expected) = Builder(), MERGED[name]
    model, inputs = build.model({"y": spell(build, build.input("x", [2, 8, 6, 6]))}), {"x": build.normal(2, 8, 6, 6)}
    assert operations(model, inputs, tmp_path) == expected
    for kind in (None, "gpu"):
        assert_close(run(harness, network_of(model, tmp_path), inputs, kind=kind), answers(model, inputs))


def test_a_cpu_takes_large_images_by_winograd(harness, tmp_path):
    build = Builder()
    first = build.Relu(build.conv(build.input("x", [1, 16, 18, 19]), 16, 32, 3))
    model, inputs = (
        build.model({"y": build.Add(first, build.conv(first, 32, 32, 3))}),
        {"x": build.normal(1, 16, 18, 19)},
    )
    steps = lower_primitive(network := network_of(model, tmp_path), {}, specs_of(inputs), harness.device).steps
    assert sum(type(step.operation).__name__ == "Winograd" for step in steps) == 2 * (harness.device.kind == "cpu")
    assert_close(run(harness, network, inputs), answers(model, inputs))


def test_layers_that_need_the_same_elements_laid_out_share_one_copy(harness, tmp_path):
    build = Builder()
    x = build.input("x", [4, 6])
    one, other = (build.Reshape(build.Transpose(x), shape) for shape in ([24], [3, 8]))
    model, inputs = build.model({"one": build.Tanh(one), "other": build.Exp(other)}), {"x": build.normal(4, 6)}
    assert operations(model, inputs, tmp_path) == {"Copy": 1, "Elementwise": 2}
    assert_close(run(harness, network_of(model, tmp_path), inputs), answers(model, inputs))


@pytest.mark.parametrize("slopes", [(8, 1, 1), (1, 8, 1, 1), (1,), (8,), (8, 8, 1)])
@pytest.mark.parametrize("groups", [1, 8])
def test_a_prelu_with_a_slope_for_each_channel_is_fused(harness, tmp_path, slopes, groups):
    build = Builder()
    sums = build.conv(build.input("x", [2, 8, 8, 8]), 8, 8, 3, group=groups)
    model = build.model({"y": build.GlobalAveragePool(build.PRelu(sums, build.normal(*slopes)))})
    inputs = {"x": build.normal(2, 8, 8, 8)}
    # Slopes of one axis lie along the width.
    layers = layers_of(network_of(model, tmp_path), inputs, PASSES).layers(Chain)
    assert len(layers) == (slopes in ((8,), (8, 8, 1)))
    for kind in (None, "gpu"):
        assert_close(run(harness, network_of(model, tmp_path), inputs, kind=kind), answers(model, inputs))


@pytest.mark.parametrize(
    ("groups", "depth", "channels", "left"), [(32, 4, 4, 8), (6, 4, 2, 2), (7, 8, 8, 7), (8, 1, 2, 1), (2, 24, 24, 2)]
)
def test_narrow_groups_are_widened(harness, tmp_path, groups, depth, channels, left):
    build, shape = Builder(), (1, groups * depth, 5, 6)
    grouped = build.conv(build.input("x", shape), groups * depth, groups * channels, 3, group=groups)
    model = build.model({"y": build.conv(build.Relu(grouped), groups * channels, 8, 1)})
    inputs, network = {"x": build.normal(*shape)}, network_of(model, tmp_path)
    assert [each.layer.groups for each in layers_of(network, inputs, PASSES).layers(Convolving)] == [left, 1]
    assert_close(run(harness, network, inputs), answers(model, inputs))


def test_a_nan_stays_in_its_own_group(harness, tmp_path):
    build, shape = Builder(), (1, 32, 5, 6)
    model = build.model({"y": build.Relu(build.conv(build.input("x", shape), 32, 32, 3, group=8))})
    inputs = {"x": build.normal(*shape)}
    inputs["x"][0, 5, 2, 2] = np.nan
    found = run(harness, network_of(model, tmp_path), inputs)["y"]
    assert np.isnan(found).any((0, 2, 3)).nonzero()[0].tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize(("patch", "terms"), [(16, 768), (14, 672), (4, 3)])
def test_large_patches_are_gathered_for_a_pointwise_layer(harness, tmp_path, patch, terms):
    build, shape = Builder(), (2, 3, 37, 50)
    weights = build.normal(24, 3, patch, patch, scale=1 / patch)
    model = build.model({"y": build.Conv(build.input("x", shape), weights, build.normal(24), strides=[patch] * 2)})
    inputs, network = {"x": build.normal(*shape)}, network_of(model, tmp_path)
    assert [each.inputs[1].shape[1] for each in layers_of(network, inputs, PASSES).layers(Convolving)] == [terms]
    for kind in (None, "gpu"):
        assert_close(run(harness, network, inputs, kind=kind), answers(model, inputs))
