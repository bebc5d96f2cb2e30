"""What a network keeps from one shape saves work for the next, and changes nothing else."""

import numpy as np
import pytest

from clserve.compiler.lower import lower_primitive
from clserve.errors import ServiceError
from clserve.graph import budget
from clserve.graph.layers import Chain, Joining
from clserve.tensor import TensorSpec
from tests.compiler.networks import network_of, run
from tests.models.building import Builder, answers, assert_close


def lowered(network, *shape):
    return lower_primitive(network, {}, {"x": TensorSpec("float32", shape)})


def siblings():
    """With weights that are folded, and a constant that follows from the image's width."""
    build = Builder()
    x = build.input("x", [1, 4, "height", "width"])
    left, right = (build.Conv(x, build.Tanh(build.normal(8, 4, 1, 1))) for _ in range(2))
    columns = build.Range(0.0, build.Cast(build.Gather(build.Shape(x), 3), to=1), 1.0)
    return build.model({"y": build.Add(build.Mul(left, right), columns)})


def test_weights_are_folded_once_for_all_shapes(tmp_path, monkeypatch):
    network, folded = network_of(siblings(), tmp_path), []
    for layer in (Chain, Joining):

        def define(self, *arrays, define=layer.define):
            folded.append((result := define(self, *arrays)).shape)
            return result

        monkeypatch.setattr(layer, "define", define)
    programs = [lowered(network, 1, 4, 3, 5)]
    assert (folded.count((8, 4, 1, 1)), folded.count((16, 4, 1, 1))) == (2, 1)
    folded.clear()
    programs.append(lowered(network, 1, 4, 6, 7))
    assert not folded


def test_a_program_does_not_depend_on_the_shapes_before_it(harness, tmp_path):
    network = network_of(model := siblings(), tmp_path)
    for sides in ((3, 5), (4, 5), (4, 7), (3, 5)):
        inputs = {"x": np.random.default_rng(0).random((1, 4, *sides), np.float32)}
        assert_close(run(harness, network, inputs), answers(model, inputs))
        used, fresh = (lowered(each, 1, 4, *sides) for each in (network, type(network)("test", network.file)))
        assert [step[:4] for step in used.steps] == [step[:4] for step in fresh.steps]
        assert [each.key for each in used.constants.values()] == [each.key for each in fresh.constants.values()]


def test_constants_that_are_reused_still_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_FREE_BYTES", 2**20)
    build = Builder()
    x = build.input("x", ["length"])
    fixed, own = (build.Exp(build.ConstantOfShape(shape)) for shape in ([100_000], build.Shape(x)))
    network = network_of(build.model({"y": build.Add(x, own), "fixed": fixed}), tmp_path)
    lowered(network, 60_000)
    with pytest.raises(ServiceError, match="constants takes more than"):
        lowered(network, 140_000)


def test_a_window_in_floats_is_refused_and_spoils_no_other_network(harness, tmp_path):
    def strided(*strides):
        build = Builder()
        x = build.input("x", [1, 4, 20, 20])
        return build.model({"y": build.Conv(x, build.normal(8, 4, 1, 1), strides=strides)})

    with pytest.raises(ServiceError, match="integer"):
        lowered(network_of(strided(7.0, 5.0), tmp_path), 1, 4, 20, 20)
    model, inputs = strided(7, 5), {"x": np.ones((1, 4, 20, 20), np.float32)}
    assert_close(run(harness, network_of(model, tmp_path), inputs), answers(model, inputs))
