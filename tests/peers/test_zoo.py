"""Every architecture of the zoo against ONNX Runtime."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from PIL import Image
from skimage import data

from clserve import Client
from tests.devices.stand_ins import INTEGRATED, MALI, pretend
from tests.graph.layer_by_layer import assert_agrees_layer_by_layer
from tests.models.building import saved, scales_of

with warnings.catch_warnings(action="ignore"):
    from benchmarks.peers.zoo import EXPORTS, QUANTISED, REWRITTEN

# CI takes just these from the newer exporter, which is slow, and leaves out a few large or repeated ones.
IN_CI = {f"{name}-dynamo" for name in ("mobilenetv3", "vit", "unet", "yolov8n")}
IN_CI |= {"resnet18-qdq", "yolov8n-int8", "unet-qoperator", "vit-dynamic_extended", "vit-as_vit"}
LARGE = ("densenet", "swin", "mobilevit_xxs", "yolov6n", "yolov9t", "yolo12n")
# They choose their best rows themselves, and rounding may swap two that are nearly level.
CHOOSING = ("rtdetr", "dfine", "yolov10n", "yolo26n")


def inputs_for(session, photograph):
    ports = session.get_inputs()
    if ports[0].name == "input_ids":
        tokens = photograph[:2, :24, 0].astype(np.int64) * 99
        mask = (np.arange(24) < [[24], [15]]).astype(np.int64)
        return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
    height, width = (
        side if isinstance(side, int) else free for side, free in zip(ports[0].shape[2:], (96, 160), strict=True)
    )
    pixels = np.asarray(Image.fromarray(photograph).resize((width, height)), np.float32) / 255
    return {ports[0].name: np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])}


def error_of(name, found, expected):
    """The largest, as a share of each value or of others of its kind."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if (
        name.startswith(CHOOSING)
        and found.ndim == 3
        and found.shape[1] <= 300
        and not ("yolo" in name and "dynamo" in name)
    ):
        scales = np.abs(expected[0]).max(axis=0) + 1e-9
        apart = np.abs((found[0][:, None] - expected[0]) / scales).max(axis=2).min(axis=0)
        return np.quantile(apart, 0.97)
    if "yolo" in name and found.ndim == 3:
        # A channel holds one kind: pixels, or scores that may all be small.
        scales = np.hstack([scales_of(part) for part in np.split(expected, [4], axis=1)]).max(axis=2, keepdims=True)
    else:
        scales = scales_of(expected)
    return (np.abs(found - expected) / scales).max()


def marked(name):
    is_repeated = "dynamo" in name or name in (*QUANTISED, *REWRITTEN)
    return pytest.param(name, marks=[pytest.mark.slow] * (name in LARGE or (is_repeated and name not in IN_CI)))


@pytest.mark.parametrize("name", [marked(name) for name in EXPORTS if name not in QUANTISED])
def test_agreement(zoo_file, name):
    assert_agrees(zoo_file, name)


@pytest.mark.parametrize("name", [marked(name) for name in QUANTISED])
def test_agreement_layer_by_layer(harness, tmp_path, zoo_file, name):
    model = onnx.load(zoo_file(name))
    session = onnxruntime.InferenceSession(zoo_file(name), providers=["CPUExecutionProvider"])
    for photograph in (data.astronaut(), data.coffee()):
        assert assert_agrees_layer_by_layer(harness, tmp_path, model, inputs_for(session, photograph)) > 10


@pytest.mark.parametrize(
    "name", [marked(name) for name in (*QUANTISED, *REWRITTEN) if name.startswith(("yolo", "resnet", "vit"))]
)
def test_a_rewritten_file_predicts_as_its_original_without_metadata(tmp_path, zoo_file, name):
    said = "params: {input_size: 128}" if "yolo" in name else "{head: classify, params: {preset: unit}}"
    (tmp_path / "bare.yaml").write_text(said)

    def reading(source):
        model = onnx.load(zoo_file(source))
        del model.metadata_props[:]
        with Client.local(models=saved(model, tmp_path / "bare.onnx")) as client:
            return client.predict("bare", data.astronaut()).task, client.models()["bare"]["predict"]

    assert reading(name) == reading(name.rsplit("-", 1)[0])


@pytest.mark.parametrize(
    ("name", "traits"),
    [
        pytest.param(name, traits, id=f"{name}-{kind}", marks=[pytest.mark.slow] * ((name, kind) != ("vit", "mali")))
        for name in EXPORTS
        if "dynamo" not in name and name not in (*QUANTISED, *REWRITTEN)
        for kind, traits in (("mali", MALI), ("integrated", INTEGRATED))
    ],
)
def test_agreement_as_a_small_gpu(monkeypatch, context, zoo_file, name, traits):
    pretend(monkeypatch, context, traits)
    assert_agrees(zoo_file, name)


def in_float64(file, inputs):
    model = onnx.load(file)
    constants = (each.t for node in model.graph.node for each in node.attribute if each.HasField("t"))
    for tensor in (*model.graph.initializer, *constants):
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name))
    for target in (each for node in model.graph.node for each in node.attribute if each.name == "to"):
        target.i = onnx.TensorProto.DOUBLE if target.i == onnx.TensorProto.FLOAT else target.i
    outputs = ReferenceEvaluator(model).run(None, {name: array.astype(np.float64) for name, array in inputs.items()})
    return [each.astype(np.float32) for each in outputs]


def assert_agrees(zoo_file, name):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if name in REWRITTEN:
        # Otherwise it would quantise the activations of a product with weights in blocks.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, firsts = onnxruntime.InferenceSession(zoo_file(name), options, ["CPUExecutionProvider"]), []
    tolerance = 1e-3 if "detr" in name or "dfine" in name else 2e-4
    with Client.local(models=zoo_file(name)) as client:
        for photograph in (data.astronaut(), data.coffee()):
            inputs = inputs_for(session, photograph)
            # On this one, ONNX Runtime's own rounding takes half of the tolerance.
            expected = in_float64(zoo_file(name), inputs) if name == "dinov2" else session.run(None, inputs)
            found = client.model(name, inputs).outputs.values()
            errors = [error_of(name, *pair) for pair in zip(found, expected, strict=True)]
            assert max(errors) < tolerance, errors
            firsts.append(expected[0])
    assert error_of(name, *firsts) > max(0.01, 2 * tolerance), "It hardly depends on its input, so this shows nothing."


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3", "detr", "yolov8n", "yolo11n-pose"])
def test_float16_finds_the_same(zoo_file, name):
    params = (
        {"head": "detr_detect", "score_threshold": 0.3}
        if name == "detr"
        else {"score_threshold": 0.01}
        if "yolo" in name
        else {"preset": "imagenet"}
    )
    with Client.local(models=zoo_file(name)) as client:
        for photograph in (data.astronaut(), data.coffee(), data.chelsea()):
            single, half = (
                client.predict(name, photograph, params | {"precision": precision}).predictions
                for precision in ("model", "float16")
            )
            assert min(len(single), len(half)) >= 3
            assert single != half, "It did not run in float16."
            for one in single[: 3 if "box" in single[0] else 1]:
                assert any(
                    other["class"] == one["class"]
                    and abs(other["score"] - one["score"]) < 0.02
                    and np.allclose(other.get("box", 0), one.get("box", 0), atol=1)
                    for other in half
                )
            if single[0]["score"] > single[1]["score"] + 0.04:
                assert half[0]["class"] == single[0]["class"]
