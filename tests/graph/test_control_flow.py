"""If and Loop on the data, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from clserve.compiler.lower import outline
from clserve.errors import ServiceError
from clserve.graph.nodes import SingleNode
from tests.compiler.networks import network_of, run, specs_of
from tests.graph.test_varying_shapes import COUNTS, check, inputs_with, model_of, rows
from tests.graph.varying_networks import branch, looped, typed_model
from tests.models.building import Builder

NUMBERS = [{"x": np.float32([first, 1, 2])} for first in (-9, 0, 3, 40)]


def above(b, x, number):
    return b.Greater(b.ReduceSum(x, keepdims=0), number)


def test_nested_branches_of_other_shapes_read_what_is_around_them(harness, tmp_path):
    def make(b, x):
        def inner():
            own = b.Mul(outer, 2.0)
            longer, same = branch(b, lambda: [b.Concat(own, x, axis=0), x]), branch(b, lambda: [own, outer])
            return b.If(above(b, own, 20.0), then_branch=longer, else_branch=same, outputs=2)

        outer = b.Add(x, 1.0)
        other = branch(b, lambda: [b.Compress(x, b.Less(x, 2.0)), np.float32([7])])
        first, second = b.If(above(b, x, 0.0), then_branch=branch(b, inner), else_branch=other, outputs=2)
        return b.Neg(first), second

    assert check(harness, tmp_path, make, NUMBERS) == 3


def test_a_branch_that_is_not_taken_may_be_impossible(harness, tmp_path):
    def make(b, x, keep):
        kept = rows(b, x, keep)
        first, nothing = branch(b, lambda: [b.Gather(kept, b.ArgMax(b.ReduceSum(kept, [1])))]), branch(b, lambda: [x])
        return b.If(b.Greater(b.Size(kept), 0), then_branch=first, else_branch=nothing)

    check(harness, tmp_path, make, list(map(inputs_with, COUNTS)))


@pytest.mark.parametrize("most", ["", 0, 2, 99])
def test_a_loop_ends_by_its_condition_or_its_count(harness, tmp_path, most):
    def make(b, x):
        def body(iteration, _, state):
            later = b.Add(state, b.Abs(x))
            return b.Not(above(b, later, 20.0)), later, b.Mul(later, b.Cast(iteration, to=1))

        loop = looped(b, body, 1)
        loop.output[2].CopyFrom(helper.make_tensor_value_info(loop.output[2].name, TensorProto.FLOAT, [3]))
        return b.Loop(most, b.Not(above(b, x, 20.0)), x, body=loop, outputs=2)

    check(harness, tmp_path, make, NUMBERS)


def test_a_loop_over_kept_rows_with_a_loop_and_a_branch_inside(harness, tmp_path):
    def make(b, x, keep):
        def inner(row):
            def body(iteration, goes_on, total):
                more, less = (branch(b, lambda each=each: [each(total, row)]) for each in (b.Add, b.Sub))
                return goes_on, b.If(above(b, row, b.Cast(iteration, to=1)), then_branch=more, else_branch=less)

            return b.Loop(2, True, row, body=looped(b, body, 1))

        def body(iteration, goes_on, found):
            return goes_on, b.Concat(found, inner(b.Gather(kept, b.Unsqueeze(iteration, [0]))), axis=0)

        kept = rows(b, x, keep)
        return b.Loop(b.Squeeze(b.Shape(kept, end=1)), True, np.zeros((0, 4)), body=looped(b, body, 1))

    check(harness, tmp_path, make, list(map(inputs_with, COUNTS[:3])))


def test_a_loop_whose_value_shrinks_by_the_data(harness, tmp_path):
    def make(b, x):
        def body(_, __, left):
            fewer = b.Compress(left, b.Less(left, b.ReduceMax(left)))
            return b.Greater(b.Size(fewer), 0), fewer, b.ReduceSum(left)

        return b.Loop("", True, x, body=looped(b, body, 1), outputs=2)

    check(harness, tmp_path, make, NUMBERS)


@pytest.mark.parametrize("is_on_data", [False, True])
def test_a_loop_that_does_not_end_is_stopped(harness, tmp_path, is_on_data):
    def body(_, goes_on, state):
        return above(build, state, 0.0) if is_on_data else goes_on, build.Abs(state)

    build = Builder()
    result = build.Loop("", True, build.input("x", [3]), body=looped(build, body, 1))
    network = network_of(typed_model(build, {"y": result}, {"y": np.dtype("float32")}), tmp_path)
    with pytest.raises(ServiceError, match=r"Loop '/Loop.*have not ended after 1000 iterations"):
        run(harness, network, NUMBERS[-1], guarded=False)


def test_a_long_chain_of_integers_before_a_cut_is_outlined(tmp_path):
    def make(b, x):
        for _ in range(1200):
            x = b.Sub(2, x)
        return b.Range(0, x, 1)

    inputs = {"x": np.array(3)}
    graph = SingleNode(network_of(model_of(make, inputs), tmp_path)).graph({}, inputs)
    assert outline(graph, specs_of(inputs)).outputs["y0"].spec.dtype == "int64"
