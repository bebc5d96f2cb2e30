"""Networks in float16."""

import numpy as np
import pytest

from clserve import Client
from clserve.compiler.lower import lower_primitive
from clserve.compiler.network import Network
from clserve.graph.onnx.file import parse_onnx
from tests.compiler.networks import specs_of
from tests.harness import general
from tests.models import building
from tests.models.building import Builder, answers, assert_close, photograph, saved


def inputs_for(model):
    (port,) = model.graph.input
    shape = [each.dim_value or 2 for each in port.type.tensor_type.shape.dim]
    return {port.name: np.random.default_rng(0).random(shape, np.float32)}


def in_halves(harness, model, inputs):
    """As a GPU stores it. Gives the buffers' types too."""
    network, device = Network("test", parse_onnx(model.SerializeToString(), "test"), "float16"), harness.device
    program = lower_primitive(network, {}, specs_of(inputs))
    return harness.run(program, general(program, device), inputs), [spec.dtype for spec in program.buffers.values()]


@pytest.mark.parametrize("make", [building.yolo, building.classifier, building.detr])
def test_images_stored_as_halves_give_nearly_the_same(harness, make):
    found, dtypes = in_halves(harness, model := make(), inputs := inputs_for(model))
    assert_close(found, answers(model, inputs), tolerance=0.01)
    assert "float16" in dtypes


@pytest.mark.parametrize("gain", [1e6, 1e-7])
def test_weights_that_halves_cannot_hold_stay_floats(harness, gain):
    build = Builder()
    model = build.model({"y": build.Conv(build.input("x", [1, 8, 4, 4]), build.normal(8, 8, 1, 1, scale=gain))})
    (found,), (expected,) = (
        in_halves(harness, model, inputs := inputs_for(model))[0].values(),
        answers(model, inputs).values(),
    )
    np.testing.assert_allclose(found, expected, atol=1e-5 * gain)


def test_sums_that_would_overflow_a_half_do_not(harness):
    build = Builder()
    weights = np.float32([[300.0]] * 64 + [[-300.0]] * 63)
    model = build.model({"y": build.MatMul(build.input("x", [4, 127]), weights)})
    assert in_halves(harness, model, {"x": np.full((4, 127), 100, np.float32)})[0]["y"].tolist() == [[30000]] * 4


def test_a_sum_over_an_image_is_not_stored_as_a_half(harness):
    build = Builder()
    bright = build.Conv(build.input("x", [1, 8, 40, 40]), np.full((8, 8, 1, 1), 30, np.float32))
    model = build.model({"y": build.linear(build.Flatten(build.ReduceSum(bright, [2, 3])), 8, 8)})
    assert_close(in_halves(harness, model, inputs := inputs_for(model))[0], answers(model, inputs), tolerance=0.01)


def test_the_flag_a_description_and_a_request_each_choose_it(tmp_path):
    for name in ("plain", "described"):
        saved(building.yolo(), tmp_path / f"{name}.onnx")
    (tmp_path / "described.yaml").write_text("precision: float16")

    def scores(client, name, **params):
        return [
            each["score"] for each in client.predict(name, photograph(), params | {"max_detections": 5}).predictions
        ]

    with Client.local(models=tmp_path) as client, Client.local(models=tmp_path, precision="FP16") as flagged:
        single = scores(client, "plain")
        assert scores(flagged, "plain", precision="model") == pytest.approx(single, abs=1e-6)
        for half in (
            scores(client, "described"),
            scores(client, "plain", precision="float16"),
            scores(flagged, "plain"),
        ):
            assert 1e-6 < np.abs(np.subtract(half, single)).max() < 0.02


def test_the_weights_take_half_the_memory(tmp_path):
    build, held = Builder(), []
    path = saved(build.model({"y": build.linear(build.input("x", [1, 512]), 512, 512)}), tmp_path / "wide.onnx")
    for precision in ("model", "float16"):
        with Client.local(models=path, precision=precision) as client:
            assert client.model("wide", {"x": build.normal(1, 512)})["y"].dtype == np.float32
            held.append(client._backend._service.health()["memory"]["weight_bytes"])
    assert held[1] < 0.51 * held[0]
