"""An index out of range, or an integer divided by zero, fails a run exactly where it fails ONNX Runtime's."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from clserve.compiler.lower import lower_primitive
from clserve.errors import ServiceError
from tests.compiler.networks import network_of, run, specs_of
from tests.kernels.test_network import forms
from tests.models.building import Builder, answers, assert_close

REFUSALS = Fail, InvalidArgument, RuntimeException
DATA = Builder().normal(3, 5)
IMAGES, BOXES = Builder().normal(3, 2, 4, 4), [[0.0, 0, 3, 3], [1, 0, 2, 3]]


def as_floats(build, value):
    return build.Cast(value, to=1)


# Of the data and two integers, with values that the second of those may have, and some that it may not.
INSIDE, OUTSIDE, DIVISORS = (-3, 2), (-4, 3, 2**32, -(2**63)), ((-1, 2**32), (0,))
CASES = {
    "Gather": (lambda b, x, i: b.Gather(x, i), INSIDE, OUTSIDE),
    "GatherElements": (lambda b, x, i: b.GatherElements(x, b.Expand(b.Reshape(i, [2, 1]), [2, 5])), INSIDE, OUTSIDE),
    "GatherND": (lambda b, x, i: b.GatherND(b.Transpose(x), i), INSIDE, OUTSIDE),
    "ScatterND": (lambda b, x, i: b.ScatterND(x, b.Reshape(i, [2, 1]), b.normal(2, 5)), INSIDE, OUTSIDE),
    "ScatterElements": (lambda b, x, i: b.ScatterElements(x, b.Reshape(i, [1, 2]), b.normal(1, 2)), INSIDE, OUTSIDE),
    "RoiAlign": (lambda b, x, i: b.RoiAlign(b.Add(IMAGES, b.ReduceSum(x)), BOXES, i), (0, 2), (-1, 3, 2**32)),
    "Div": (lambda b, x, i: as_floats(b, b.Div([7, 9], i)), *DIVISORS),
    "Mod": (lambda b, x, i: as_floats(b, b.Mod([7, 9], i)), *DIVISORS),
    "Mod as in C": (lambda b, x, i: as_floats(b, b.Mod([7, 9], i, fmod=1)), *DIVISORS),
    "OneHot": (lambda b, x, i: b.OneHot(i, 3, [0.5, 2.0]), (*INSIDE, -4, 3), ()),
}


def model_of(spell, inputs):
    build = Builder()
    names = [build.input(name, array.shape, array.dtype) for name, array in inputs.items()]
    return build.model({"y": spell(build, *names)})


def checked_layers(network, inputs):
    return [step.layer for step in lower_primitive(network, {}, specs_of(inputs)).assertions.values()]


@pytest.mark.parametrize("origin", ["input", "computed", "constant"])
@pytest.mark.parametrize("name", CASES)
def test_each_operator_fails_where_onnx_runtime_does(harness, tmp_path, name, origin):
    spell, allowed, refused = CASES[name]
    for number in (*refused, *allowed):
        given = np.array([1, number])
        inputs = {"x": DATA, "i": np.array([1, 0]) if origin == "computed" else given}

        def whole(b, x, i, given=given):
            return spell(b, x, {"input": i, "computed": b.Add(i, given - [1, 0]), "constant": given}[origin])

        network = network_of(model := model_of(whole, inputs), tmp_path)
        for device in forms(harness):
            if number in allowed:
                assert_close(run(harness, network, inputs, kind=device.kind), answers(model, inputs))
                continue
            with pytest.raises(REFUSALS):
                answers(model, inputs)
            with pytest.raises(ServiceError, match=rf"{name.split()[0]} '/{name.split()[0]}\.\d+/0'") as refusal:
                run(harness, network, inputs, kind=device.kind)
            assert (refusal.value.status, refusal.value.field) == (422, "inputs.i" if origin == "input" else None)
            assert (f"index {number} " if number else "divided by 0") in refusal.value.message


def test_the_first_fault_of_many_is_named(harness, tmp_path):
    inputs = {"tokens": np.zeros((3, 9000), np.int32)}
    inputs["tokens"][1:, 8000:] = np.arange(3, 1003)
    network = network_of(model_of(lambda b, i: b.Gather(DATA[:, 0], i), inputs), tmp_path)
    for device in forms(harness):
        with pytest.raises(ServiceError, match=r"^tokens has a value at entry 17000 .* index 3 is .* from -3 to 2\.$"):
            run(harness, network, inputs, kind=device.kind)


def test_a_fault_is_blamed_on_its_node_and_not_on_one_that_it_upsets(harness, tmp_path):
    inputs = {"i": np.array([2])}
    network = network_of(model_of(lambda b, i: as_floats(b, b.Div([9], b.Gather([4, 5], i))), inputs), tmp_path)
    with pytest.raises(ServiceError, match="Gather"):
        run(harness, network, inputs)


def test_indices_along_more_axes_than_a_kernel_takes(harness, tmp_path):
    inputs = {"i": np.ones([2] * 6, np.int64)}
    model = model_of(lambda b, i: as_floats(b, b.Div(b.Transpose(i), b.Transpose(i))), inputs)
    assert_close(run(harness, network := network_of(model, tmp_path), inputs), answers(model, inputs))
    inputs["i"].flat[37] = 0
    with pytest.raises(ServiceError, match="divided by 0"):
        run(harness, network, inputs)


def floored(b, i, n):
    """As PyTorch's older exporter spells `i // n`."""
    quotient = b.Div(i, n)
    is_rounded_up = b.And(b.Xor(b.Less(i, 0), b.Less(n, 0)), b.Not(b.Equal(b.Mod(i, n), 0)))
    return b.Where(is_rounded_up, b.Sub(quotient, 1), quotient)


# Of the places of the best four among 15, with the shortest table that the results are sure to lie in.
PROOFS = {
    "as they are": (lambda b, i: i, 15),
    "views and casts": (lambda b, i: b.Cast(b.Tile(b.Expand(b.Unsqueeze(i, [1]), [4, 2]), [2, 1]), to=6), 15),
    "divided": (lambda b, i: b.Div(i, 5), 3),
    "floored": (lambda b, i: floored(b, i, 5), 3),
    "divided as floats": (lambda b, i: b.Cast(b.Floor(b.Div(as_floats(b, i), 5.0)), to=7), 3),
    "modulo": (lambda b, i: b.Mod(i, 5), 5),
    "with a row's offset": (lambda b, i: b.Add(b.Mul([[0], [1]], 15), i), 30),
    "from the end": (lambda b, i: b.Sub(-1, i), 15),
    "chosen among": (lambda b, i: b.Gather(i, b.Mod(i, 4)), 15),
    "the best of them": (lambda b, i: b.ArgMax(i, select_last_index=1), 4),
    "clipped": (lambda b, i: b.Clip(b.Cast(b.Exp(as_floats(b, i)), to=7), 0, 6), 7),
}


@pytest.mark.parametrize("name", PROOFS)
def test_what_the_graph_proves_is_not_checked(harness, tmp_path, name):
    spell, length = PROOFS[name]
    inputs = {"x": DATA}

    def choosing_from(length):
        def whole(b, x):
            return b.Gather(b.normal(length), spell(b, b.TopK(b.Reshape(x, [-1]), [4], outputs=2)[1]))

        return model_of(whole, inputs)

    assert len(checked_layers(network_of(choosing_from(length - 1), tmp_path), inputs)) == 1
    network = network_of(model := choosing_from(length), tmp_path)
    program = lower_primitive(network, {}, specs_of(inputs))
    assert not program.assertions
    assert not any(step.operation.name == "range_check" for step in program.steps if hasattr(step.operation, "name"))
    assert_close(run(harness, network, inputs), answers(model, inputs))


def suppressing(then):
    """Of 30 boxes apart from each other, in two images and three classes. Those with a score of 1 are kept."""
    boxes = np.float32(np.arange(30)[:, None] * 2 + [0, 0, 1, 1])
    inputs = {"boxes": np.stack([boxes, boxes]), "scores": np.zeros((2, 3, 30), np.float32)}

    def whole(b, boxes, scores):
        return then(b, b.NonMaxSuppression(boxes, scores, [9], [0.5], [0.5]))

    return model_of(whole, inputs), inputs


def test_each_column_of_a_suppression_s_result_has_its_own_bounds(tmp_path):
    def then(b, kept):
        boxes = b.GatherND("boxes", b.Gather(kept, [0, 2], axis=1))
        best = b.GatherND(b.Transpose("scores", perm=[0, 2, 1]), b.Gather(kept, [0, 2, 1], axis=1))
        return b.Add(boxes, b.Unsqueeze(b.Add(best, b.GatherND("scores", kept)), [1]))

    for spell, count in (then, 0), (lambda b, kept: b.GatherND("boxes", b.Gather(kept, [1, 2], axis=1)), 1):
        model, inputs = suppressing(spell)
        assert len(checked_layers(network_of(model, tmp_path), inputs)) == count


@pytest.mark.parametrize("is_turned", [False, True])
def test_only_the_rows_that_a_suppression_keeps_are_checked(harness, tmp_path, is_turned):
    # Whatever an unused row holds, it names one of the 30 boxes, and only two of those lead to a valid index.
    lookup = np.full((30, 2), 99)
    lookup[[7, 11]] = [[0, 1], [2, 0]]

    def then(b, kept):
        indices = b.Gather(lookup, b.Gather(kept, 2, axis=1))
        return b.Transpose(b.Gather(DATA[:, 0], b.Transpose(indices))) if is_turned else b.Gather(DATA[:, 0], indices)

    model, inputs = suppressing(then)
    network = network_of(model, tmp_path)
    for device in forms(harness):
        inputs["scores"][...] = 0
        assert run(harness, network, inputs, kind=device.kind)["y"].shape == (0, 2)
        inputs["scores"][0, 1, 7] = inputs["scores"][1, 0, 11] = 1
        assert_close(run(harness, network, inputs, kind=device.kind), answers(model, inputs))
        inputs["scores"][1, 2, 12] = 1
        with pytest.raises(ServiceError, match="index 99 "):
            run(harness, network, inputs, kind=device.kind)
