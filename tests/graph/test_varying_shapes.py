"""Lengths that depend on the data, against ONNX Runtime."""

import re
from itertools import product

import numpy as np
import pytest
from onnx import helper

from clserve.compiler.lower import outline
from clserve.errors import ServiceError
from clserve.graph.nodes import SingleNode
from tests.compiler.networks import network_of, run, specs_of
from tests.graph.varying_networks import finished, random_varying_network
from tests.kernels.test_network import forms
from tests.models.building import Builder, answers, assert_close

ROWS = 9
COUNTS = 0, 1, 4, ROWS
# ONNX defines neither, and ONNX Runtime lets both pass where a tensor is empty.
UNDEFINED = re.compile(r"Concat.*may differ among .*\b0[],]|Arg(Max|Min).*is empty")


def inputs_with(count, dtype="float32"):
    """The rows that are not kept are NaN, or the greatest integer."""
    random = np.random.default_rng(count)
    keep, unused = random.permutation(ROWS) < count, np.nan if "float" in dtype else np.iinfo(dtype).max
    return {"x": np.where(keep[:, None], random.integers(-2, 3, (ROWS, 4)), unused).astype(dtype), "keep": keep}


def model_of(make, inputs):
    build = Builder()
    found = make(build, *(build.input(name, each.shape, each.dtype) for name, each in inputs.items()))
    return finished(build, [found] if isinstance(found, str) else found, inputs)


def check(harness, folder, make, cases):
    """Gives the most parts that any of them took."""
    model, most = model_of(make, cases[-1]), 0
    network = network_of(model, folder)
    for inputs in cases:
        assert_close(run(harness, network, inputs, programs=(programs := [])), answers(model, inputs))
        most = max(most, len(programs))
    return most


def rows(b, x, keep):
    return b.Compress(x, keep, axis=0)


def count_of(b, keep):
    return b.Shape(b.NonZero(keep), start=1)


def suppressed(b, x, keep):
    boxes = np.arange(ROWS, dtype=np.float32).reshape(1, -1, 1) * 3 + np.float32([0, 0, 2, 2])
    scores = b.Mul(b.Reshape(b.Cast(keep, to=1), [1, 1, -1]), np.linspace(1, 2, ROWS))
    return b.Gather(x, b.Gather(b.NonMaxSuppression(boxes, scores, [99], [0.5], [0.5]), 2, axis=1))


def padded_to_a_fixed_length(b, x, keep):
    """As Ultralytics ends a network that has its suppression inside."""
    kept = b.Slice(suppressed(b, x, keep), [0], [5])
    return b.Pad(kept, b.Concat([0], b.Sub([5], b.Shape(kept, end=1)), axis=0), 0.0, [0])


def best_of(b, x, keep):
    return b.TopK(rows(b, x, keep), b.Min(b.Shape(rows(b, x, keep), end=1), [3]), axis=0, outputs=2)


# With the most parts that each may take.
CASES = {
    "NonZero as rows": (1, lambda b, x, keep: b.Transpose(b.NonZero(b.Greater(x, 0.0)))),
    "NonZero": (2, lambda b, x, keep: b.NonZero(keep)),
    "NonZero of kept rows": (1, lambda b, x, keep: b.Transpose(b.NonZero(rows(b, x, keep)))),
    "Compress": (1, rows),
    "Compress of an inner axis": (2, lambda b, x, keep: b.Compress(b.Transpose(x), keep, axis=-1)),
    "Compress with a short condition": (1, lambda b, x, keep: b.Compress(x, b.Slice(keep, [0], [6]), axis=0)),
    "Compress with no axis": (1, lambda b, x, keep: b.Compress(x, b.Reshape(b.Less(x, 1.0), [-1]))),
    "Unique": (1, lambda b, x, keep: b.Unique(b.Where(b.IsNaN(x), 0.0, x), outputs=4)),
    "Unique of kept rows": (2, lambda b, x, keep: b.Unique(rows(b, x, keep), outputs=4, sorted=0)),
    "NonMaxSuppression": (1, suppressed),
    "a fixed length again": (1, padded_to_a_fixed_length),
    "TopK of a count": (1, best_of),
    "TopK of a sum": (2, lambda b, x, keep: b.TopK(b.Cast(keep, to=1), b.ReduceSum(b.Cast(keep, to=7)), outputs=2)),
    "a sum": (1, lambda b, x, keep: b.ReduceSum(b.Add(rows(b, x, keep), 1.0), [0])),
    "the greatest": (1, lambda b, x, keep: b.ReduceMax(b.Sub(rows(b, x, keep), 9.0), [0])),
    "a softmax": (2, lambda b, x, keep: b.Softmax(rows(b, x, keep), axis=0)),
    "two counts joined": (1, lambda b, x, keep: b.Concat(rows(b, x, keep), suppressed(b, x, keep), axis=0)),
    "two counts added": (2, lambda b, x, keep: b.Add(rows(b, x, keep), suppressed(b, x, keep))),
    "a count of 1 that broadcasts": (
        2,
        lambda b, x, keep: b.Add(rows(b, np.eye(4), b.LessOrEqual([0, 99, 99, 99], count_of(b, keep))), x),
    ),
    "a count of 0 that Reshape takes for the input's length": (
        2,
        lambda b, x, keep: b.Reshape(b.NonZero(keep), b.Concat(count_of(b, keep), [-1], axis=0)),
    ),
    "indices from the end": (
        1,
        lambda b, x, keep: b.Gather(
            kept := rows(b, x, keep), b.Sub(-1, b.Range(0, b.Squeeze(b.Shape(kept, end=1)), 1))
        ),
    ),
    "a divisor that is 0 in unused rows": (1, lambda b, x, keep: b.Div(60, b.Compress(b.Cast(keep, to=7), keep))),
    "sequences": (
        1,
        lambda b, x, keep: b.SequenceAt(
            b.SequenceErase(b.SequenceInsert(b.SequenceInsert(b.SequenceEmpty(), x), rows(b, x, keep), 0)), -1
        ),
    ),
    "a sequence of a count's length": (
        2,
        lambda b, x, keep: [
            b.SequenceLength(parts := b.SplitToSequence(b.Concat(rows(b, x, keep), np.eye(4), axis=0), keepdims=0)),
            b.ConcatFromSequence(parts, axis=1, new_axis=1),
        ],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_with_none_one_a_few_and_all_kept(harness, tmp_path, name):
    parts, make = CASES[name]
    assert check(harness, tmp_path, make, list(map(inputs_with, COUNTS))) == parts


@pytest.mark.parametrize("dtype", ["float16", "int32", "int64"])
def test_other_types_keep_theirs_through_a_cut(harness, tmp_path, dtype):
    def make(b, x, keep):
        kept = rows(b, x, keep)
        return kept, b.Transpose(kept), b.Slice(kept, [-1], [-99], [0], [-1])

    assert check(harness, tmp_path, make, [inputs_with(count, dtype) for count in COUNTS]) == 2


@pytest.mark.parametrize("precision", ["model", "float16"])
def test_a_second_stage_on_pooled_boxes_with_features_kept_through_a_cut(harness, tmp_path, precision):
    def make(b, images, boxes, keep):
        features, kept = b.Relu(b.conv(images, 3, 16, 3)), rows(b, boxes, keep)
        zeros = b.ConstantOfShape(b.Shape(kept, end=1), value=helper.make_tensor("", 7, [1], [0]))
        pooled = b.RoiAlign(features, kept, zeros, output_height=4, output_width=4, sampling_ratio=2)
        return b.Softmax(b.linear(b.Flatten(b.Relu(b.conv(pooled, 16, 16, 3))), 256, 5)), b.Mul(kept, 1001.0)

    cases = [
        {"images": Builder().normal(1, 3, 12, 12), "boxes": each["x"] + np.float32([3, 3, 9, 9]), "keep": each["keep"]}
        for each in map(inputs_with, COUNTS)
    ]
    model = model_of(make, cases[-1])
    network = network_of(model, tmp_path)
    network.precision = precision
    for inputs, device in product(cases, forms(harness)):
        found, expected = run(harness, network, inputs, kind=device.kind), answers(model, inputs)
        assert_close(found, expected, tolerance=1e-2 if precision == "float16" else 1e-4)
        np.testing.assert_array_equal(found["y1"], expected["y1"])


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_unique_slices(harness, tmp_path, axis, is_sorted):
    cases = [{"x": np.random.default_rng(0).integers(0, most, (7, 2, 3))} for most in (1, 2, 9)]
    cases[1]["x"][4:], cases[1]["x"][..., 2] = cases[1]["x"][:3], 0
    check(harness, tmp_path, lambda b, x: b.Unique(x, axis=axis, sorted=is_sorted, outputs=4), cases)


def test_unique_slices_that_are_too_wide_are_refused(harness, tmp_path):
    with pytest.raises(ServiceError, match=r"Unique.*from 1 to 64 elements"):
        check(harness, tmp_path, lambda b, x: b.Unique(x, axis=0), [{"x": np.zeros((2, 65), np.float32)}])


def test_the_places_in_a_large_mask(harness, tmp_path):
    mask = np.random.default_rng(0).random((1100, 1000)) < 1e-4
    check(harness, tmp_path, lambda b, x: b.NonZero(x), [{"x": mask}])


def test_costly_layers_wait_for_the_count_and_are_planned_for_little_more(harness, tmp_path):
    inputs = {"keep": np.arange(5000) % 500 == 3}
    model = model_of(lambda b, keep: b.Mul(b.Cast(b.Transpose(b.NonZero(keep)), to=1), b.normal(1000)), inputs)
    found = run(harness, network_of(model, tmp_path), inputs, programs=(programs := []))
    assert_close(found, answers(model, inputs))
    assert [each.outputs["y0"].spec.shape for each in programs[1:]] == [(12, 1000)]


@pytest.mark.parametrize("index", [4, -5, ROWS - 1])
@pytest.mark.parametrize(("operator", "shape"), [("Gather", ()), ("GatherND", (1, 2)), ("GatherElements", (1, 4))])
def test_an_index_past_the_count_fails_though_there_is_room_for_it(harness, tmp_path, index, operator, shape):
    indices = np.zeros(shape, np.int64)
    indices.flat[0] = index
    model = model_of(lambda b, x, keep: getattr(b, operator)(rows(b, x, keep), indices), inputs_with(ROWS))
    with pytest.raises(ServiceError, match=r"Gather.*an index is outside an axis"):
        run(harness, network_of(model, tmp_path), inputs_with(4))


def test_more_of_the_best_than_there_are_fails(harness, tmp_path):
    model = model_of(lambda b, x, keep: b.TopK(rows(b, x, keep), [5], axis=0, outputs=2), inputs_with(ROWS))
    with pytest.raises(ServiceError, match=r"TopK.*\[4, 4\] does not have 5"):
        run(harness, network_of(model, tmp_path), inputs_with(4))


def test_random_networks(harness, tmp_path):
    compared = 0
    for seed in range(80):
        model, cases = random_varying_network(seed)
        network = network_of(model, tmp_path)
        outline(SingleNode(network).graph({}, cases[0][0]), specs_of(cases[0][0]))
        for inputs, expected in cases:
            try:
                assert_close(run(harness, network, inputs), expected, f"seed {seed}")
                compared += 1
            except ServiceError as error:
                assert UNDEFINED.search(error.message), (seed, error.message)  # noqa: PT017
    assert compared > 320
