"""Whole networks, as ONNX Runtime's quantiser writes them."""

from itertools import product

import numpy as np
import onnx
import pytest

from benchmarks.peers.rewriting import FORMS, QUANTISED
from clserve import Client
from clserve.graph import budget
from tests.compiler.networks import layers_of, network_of
from tests.graph.layer_by_layer import assert_agrees_layer_by_layer
from tests.models import building, decoders
from tests.models.building import answers, photograph, saved

LOGITS = "head/logits.0"
NETWORKS = {
    "logits": building.classifier,
    "shares": lambda: building.classifier(softmax=True),
    "queries": building.detr,
    "described": building.yolo,
    "yolo": lambda: building.yolo(metadata=False),
    "yolov5": decoders.yolov5,
    "yolov6": decoders.yolov6,
    "yolov10": decoders.end_to_end,
    "scaling": lambda: decoders.yolov8(divisor=255),
}


def pixels(model, seed, gain=1 / 255):
    port = model.graph.input[0]
    side = port.type.tensor_type.shape.dim[-1].dim_value
    return {port.name: np.float32(gain * photograph(side, side, seed).transpose(2, 0, 1)[None])}


def rewritten(folder, name, form):
    model = onnx.shape_inference.infer_shapes(NETWORKS[name]())
    samples = [pixels(model, seed, 1 if name == "scaling" else 1 / 255) for seed in range(3)]
    FORMS[form](saved(model, folder / "floats.onnx"), path := folder / "levels.onnx", samples)
    return path


@pytest.mark.parametrize("form", QUANTISED)
@pytest.mark.parametrize("name", ["shares", "queries", "yolo"])
def test_agreement_layer_by_layer(harness, tmp_path, name, form):
    model = onnx.load(rewritten(tmp_path, name, form))
    assert assert_agrees_layer_by_layer(harness, tmp_path, model, pixels(model, 7)) > 5


@pytest.mark.parametrize("form", sorted(QUANTISED.keys() - {"qdq_16"}))
def test_a_photograph_that_meets_no_tie_gives_the_same_from_end_to_end(tmp_path, form):
    """Whole, its layers are fused in other ways. With 16 bits, every photograph meets some ties."""
    model = onnx.load(path := rewritten(tmp_path, "logits", form))
    samples = [pixels(model, seed) for seed in range(3, 9)]
    with Client.local(models=path) as client:
        found = [client.model("levels", each)[LOGITS] for each in samples]
    same = [np.allclose(own, answers(model, each)[LOGITS], 0, 1e-5) for own, each in zip(found, samples, strict=True)]
    assert sum(same) >= 3
    assert not np.allclose(found[0], found[1], 0, 1e-3)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *product(sorted(NETWORKS.keys() - {"queries", "yolov6"}), [*QUANTISED, "extended"]),
        # The other forms round its objectness of 1 to a level of the boxes' scale.
        *product(["yolov6"], ["dynamic", "dynamic_signed", "dynamic_extended", "extended"]),
    ],
)
def test_predictions_are_made_as_for_the_floats(tmp_path, name, form):
    rewritten(tmp_path, name, form)
    for each in ("floats", "levels") if name in ("logits", "shares") else ():
        (tmp_path / f"{each}.yaml").write_text("params: {preset: unit}")
    with Client.local(models=tmp_path) as client:
        described = client.models()
    assert described["floats"]["predict"]["task"]
    assert described["levels"]["predict"] == described["floats"]["predict"]


@pytest.mark.parametrize("form", ["dynamic_signed", "qoperator_signed", "qdq", "qdq_4", "nf4"])
def test_weights_of_any_size_fit_the_budget_for_folding(tmp_path, monkeypatch, form):
    """A large file has next to nothing from the part of the budget that is free."""
    build, inputs = building.Builder(opset=21), {"x": np.ones((1, 1024), np.float32)}
    model = build.model({"y": build.MatMul(build.input("x", (1, 1024)), build.normal(1024, 1024))})
    FORMS[form](saved(model, tmp_path / "floats.onnx"), path := tmp_path / "levels.onnx", [inputs])
    assert path.stat().st_size < 1.1 * 2**20
    monkeypatch.setattr(budget, "_FREE_BYTES", 2**18)
    assert layers_of(network_of(onnx.load(path), tmp_path), inputs).outputs["y"].shape == (1, 1024)
