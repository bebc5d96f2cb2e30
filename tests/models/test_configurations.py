"""Whose the configuration files are, and what comes of them. tests/peers compares the pixels with each library."""

import json

import numpy as np
import pytest
from PIL import Image

from clserve import Client, ServiceError, SetupError
from clserve.engine.catalogue import Catalogue
from tests.models import building
from tests.models.building import Builder, photograph, saved
from tests.models.test_classifiers import PHOTOGRAPH, SIDE, network, pixels, probe
from tests.models.test_recognition import advice_of

VIT = {"model_type": "vit", "architectures": ["ViTForImageClassification"], "id2label": dict(enumerate("abcdefghij"))}


def written(folder, config=VIT, **preprocessor):
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text("\ufeff" + json.dumps(preprocessor), "utf-8")
    return folder


def described(path):
    return Catalogue(None, [str(path)]).models.find(path.stem).description["predict"]


@pytest.mark.parametrize("other", ["model_fp16", "model.quant", "model_qint8_avx512_vnni", "Model-INT8", "model_q4f16"])
def test_a_models_precisions_share_its_files(tmp_path, other):
    saved(building.classifier(), written(tmp_path) / "model.onnx")
    assert described(saved(building.classifier(), tmp_path / f"{other}.onnx"))["params"]["mean"] == [127.5]


@pytest.mark.parametrize("other", ["resnet", "model2", "model_v2", "model_16"])
def test_in_a_shared_folder_they_belong_to_the_model_that_names_them(tmp_path, other):
    paths = [saved(building.classifier(), written(tmp_path) / f"{name}.onnx") for name in ("model", other)]
    assert all("add `configuration: .`" in described(path)["problem"] for path in paths)
    model = Catalogue(None, [str(paths[0])]).model("model")
    assert model.predictor({"configuration": "."}).params["mean"] == [127.5]
    with pytest.raises(ServiceError, match="Only a description"):
        model.predictor({"configuration": "/"})
    (tmp_path / "model.yaml").write_text("configuration: .")
    (tmp_path / f"{other}.yaml").write_text("params: {preset: imagenet}")
    own, others = map(described, paths)
    assert (own["labels"]["1"], own["params"]["mean"], others["labels"]) == ("b", [127.5], {})


def test_they_may_be_in_another_folder(tmp_path):
    (written(tmp_path) / "onnx").mkdir()
    path = saved(building.classifier(), tmp_path / "onnx/model.onnx")
    assert "add `configuration: ..`" in described(path)["problem"]
    path.with_suffix(".yaml").write_text("configuration: ..")
    assert described(path)["evidence"]["mean"] == "preprocessor_config.json"
    path.with_suffix(".yaml").write_text("configuration: nowhere")
    with pytest.raises(SetupError, match="configuration folder"):
        described(path)


def test_a_processor_with_a_tokenizer_nests_its_settings(tmp_path):
    nested = {"image_processor": {"image_processor_type": "SiglipImageProcessorFast", "image_mean": 0.2}}
    (written(tmp_path) / "processor_config.json").write_text(json.dumps(nested))
    assert described(saved(building.classifier(), tmp_path / "a.onnx"))["params"]["mean"] == [51]


@pytest.mark.parametrize(
    ("said", "words", "params"),
    [
        ({"image_processor_type": "FancyImageProcessor"}, "the class FancyImageProcessor", {"preset": "unit"}),
        ({"do_sharpen": True}, "the key do_sharpen", {"mean": 0, "std": 255}),
        ({"crop_pct": 0.9}, "the key crop_pct", {"preset": "unit"}),
        ({"auto_map": {}}, "auto_map", {"preset": "unit"}),
        ({"size": {"longest_edge": 32}}, "longest_edge", {"preset": "unit"}),
        ({"size": "large"}, "its size", {"preset": "unit"}),
        ({"resample": 5}, "the resample 5", {"resize": "pillow_bicubic"}),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, cache_folder, said, words, params):
    with Client.local(models=saved(building.classifier(), written(tmp_path, **said) / "a.onnx")) as client:
        with pytest.raises(ServiceError, match=f"{words}.*{next(iter(params))}: "):
            client.predict("a", PHOTOGRAPH)
        assert client.predict("a", PHOTOGRAPH, params).predictions[0]["label"] in "abcdefghij"


@pytest.mark.parametrize(
    "text",
    [
        "[1, 2]",
        "{",
        '{"model_type": "detr", "architectures": 5, "id2label": 5}',
        '{"pretrained_cfg": {"mean": "a"}}',
        '{"architectures": 1}',
    ],
)
def test_a_broken_configuration_stops_only_predictions(tmp_path, cache_folder, text):
    (tmp_path / "config.json").write_text(text)
    with Client.local(models=saved(building.classifier(), tmp_path / "kinds.onnx")) as client:
        with pytest.raises(ServiceError, match=r"Its config\.json cannot be used"):
            client.predict("kinds", PHOTOGRAPH)
        assert client.predict("kinds", PHOTOGRAPH, {"head": "classify", "preset": "unit"}).task == "classify"


def test_a_backbones_configuration_makes_no_classifier(tmp_path):
    config = {"model_type": "clip_vision_model", "architectures": ["CLIPVisionModelWithProjection"]}
    written(tmp_path, config, image_processor_type="CLIPImageProcessor")
    assert (
        "names CLIPVisionModelWithProjection" in described(saved(building.classifier(), tmp_path / "a.onnx"))["problem"]
    )


def test_a_parameter_overrides_its_own_part(tmp_path, cache_folder):
    sizes = {"size": {"shortest_edge": 2 * SIDE}, "crop_size": SIDE, "do_rescale": False, "do_normalize": False}
    written(tmp_path, {}, image_processor_type="MobileNetV2ImageProcessor", **sizes)
    picture = Image.fromarray(PHOTOGRAPH)
    with Client.local(models=saved(probe(), tmp_path / "a.onnx")) as client:
        for params, size, (left, top) in (
            ({}, (21, 16), (6, 4)),
            ({"crop_fraction": 0.7}, (14, 11), (3, 1)),
            ({"letterbox": "stretch"}, (8, 8), (0, 0)),
        ):
            expected = np.asarray(picture.resize(size, Image.Resampling.BILINEAR))[top:, left:][:SIDE, :SIDE]
            np.testing.assert_allclose(pixels(client, "a", PHOTOGRAPH, params), expected, atol=1)


def test_with_no_resizing_a_fixed_input_takes_only_its_own_size(tmp_path, cache_folder):
    written(tmp_path, {"model_type": "vit"}, do_resize=False, do_rescale=False, do_normalize=False)
    with Client.local(models=saved(probe(), tmp_path / "a.onnx")) as client:
        np.testing.assert_array_equal(pixels(client, "a", PHOTOGRAPH[:SIDE, :SIDE], {}), PHOTOGRAPH[:SIDE, :SIDE])
        with pytest.raises(
            ServiceError, match=r"prepared at \[45, 61\], but the input is \[8, 8\].*letterbox: stretch"
        ):
            client.predict("a", PHOTOGRAPH)


def test_a_sigmoid_in_the_graph_is_not_applied_again_and_real_names_beat_made_up_ones(tmp_path):
    written(tmp_path, VIT | {"problem_type": "multi_label_classification", "id2label": {0: "LABEL_0", 1: "LABEL_1"}})
    (tmp_path / "labels.txt").write_text("a\nb")
    model = network(lambda build, features: build.Sigmoid(build.linear(features, 12, 2)))
    found = described(saved(model, tmp_path / "a.onnx"))
    assert (found["params"]["activation"], found["labels"]) == ("none", {"0": "a", "1": "b"})


def test_a_classifier_that_keeps_proportions_needs_a_dynamic_input_or_a_letterbox(tmp_path):
    path = saved(building.classifier(), written(tmp_path, size={"shortest_edge": 32}) / "a.onnx")
    assert "letterbox: stretch" in described(path)["problem"]
    path.with_suffix(".yaml").write_text("params: {letterbox: stretch}")
    assert described(path)["task"] == "classify"


def test_a_detector_does_not_go_on_without_files_that_may_be_its_own(tmp_path):
    saved(building.classifier(), written(tmp_path, {"model_type": "conditional_detr"}) / "other.onnx")
    (tmp_path / "a.yaml").write_text("head: rtdetr_detect")
    assert "configuration: ." in described(saved(building.detr(), tmp_path / "a.onnx"))["problem"]


def converted_detr(unit):
    build = Builder()
    cells = build.Reshape(build.conv(build.input("pixel_values", [1, 3, 48, 48]), 3, 8, 7, 16), [1, 9, 8])
    logits, centres, sizes = build.Split(cells, [4, 2, 2], axis=2, outputs=3)
    centres, sizes = build.Sigmoid(centres), build.Sigmoid(sizes)
    if unit is None:
        return build.model({"logits": logits, "pred_boxes": build.Concat(centres, sizes, axis=2)})
    corners = build.Concat(*(step(centres, build.Mul(sizes, 0.5)) for step in (build.Sub, build.Add)), axis=2)
    return build.model({"scores": build.Softmax(logits), "boxes": build.Mul(corners, float(unit))})


def test_detrs_boxes_may_have_been_converted_on_export(tmp_path, cache_folder):
    written(tmp_path, {"model_type": "detr", "id2label": dict(enumerate("abc"))})
    found = []
    for unit in (None, 1, 48):
        with Client.local(models=saved(converted_detr(unit), tmp_path / "a.onnx")) as client:
            params = advice_of(client, "a") if unit == 48 else {}
            found.append(client.predict("a", PHOTOGRAPH, params | {"score_threshold": 0.2}).predictions)
    assert len({"".join(each["label"] for each in own) for own in found}) == 1 < len(found[0])
    boxes = [np.clip([each["box"] for each in own], 0, [61, 45] * 2) for own in found]
    np.testing.assert_allclose(boxes[1:], boxes[:1] * 2, atol=1e-3)


def measuring_detr(sides):
    """Its one box is as wide and as high as its input, over 1000, and its centre is the share of real pixels."""
    build = Builder()
    images, mask = build.input("pixel_values", [1, 3, *sides]), build.input("pixel_mask", [1, *sides], "int64")
    share = build.Reshape(build.ReduceMean(build.Cast(mask, to=1)), [1])
    size = build.Div(build.Cast(build.Gather(build.Shape(images), [3, 2]), to=1), 1000.0)
    logits = build.Add(build.Mul(build.ReduceMax(images, keepdims=0), 0.0), [[[9.0, 0]]])
    return build.model(
        {"logits": logits, "pred_boxes": build.Reshape(build.Concat(share, share, size, axis=0), [1, 1, 4])}
    )


@pytest.mark.parametrize(
    ("sides", "said", "params", "expected"),
    [
        (("height", "width"), {}, {}, [(80, 120, 1), (133, 33, 1)]),
        (("height", "width"), {}, {"input_size": 50}, [(50, 50, 1)] * 2),
        ((64, 96), {}, {}, [(64, 96, 1)] * 2),
        ((140, 140), {"pad_size": 140}, {}, [(140, 140, 80 * 120 / 140**2), (140, 140, 133 * 33 / 140**2)]),
    ],
)
def test_detr_keeps_the_proportions_where_its_input_is_dynamic(tmp_path, cache_folder, sides, said, params, expected):
    written(tmp_path, {"model_type": "detr"}, size={"shortest_edge": 80, "longest_edge": 133}, **said)
    with Client.local(models=saved(measuring_detr(sides), tmp_path / "a.onnx")) as client:
        for shape, (height, width, share) in zip([(40, 60), (200, 50)], expected, strict=True):
            (found,) = client.predict("a", photograph(*shape), params).predictions
            first, last = np.reshape(found["box"], (2, 2)) / shape[::-1]
            np.testing.assert_allclose([*(last - first) * 1000, (first + last)[0] / 2], [width, height, share], 1e-4)
