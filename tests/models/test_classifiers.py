"""Presets, inputs of one or four channels, one output, embeddings, and where labels come from."""

import json
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from clserve import Client, ServiceError
from tests.models import building
from tests.models.building import Builder, photograph, saved
from tests.serving import running_server

PHOTOGRAPH = photograph(45, 61)
SIDE = 8
EVERY_VALUE = {"activation": "none", "top_k": 999}


def probe(channels=3, layout="nchw", shape=None):
    """Its scores are its input, with the channels last."""
    build = Builder()
    images = build.input(
        "images", shape or ([1, channels, SIDE, SIDE] if layout == "nchw" else [1, SIDE, SIDE, channels])
    )
    images = build.Transpose(images, perm=[0, 2, 3, 1]) if layout == "nchw" else images
    return build.model({"logits": build.Reshape(images, [1, SIDE * SIDE * channels])})


def network(last, name="output", layout="nchw", before=lambda build, images: images, depth=12, metadata=None):
    build = Builder()
    images = before(build, build.input("images", [1, 3, 32, 32] if layout == "nchw" else [1, 32, 32, 3]))
    images = build.Transpose(images, perm=[0, 3, 1, 2]) if layout == "nhwc" else images
    features = build.ReduceMean(build.conv(images, 3, depth, 3), [2, 3], keepdims=0)
    return build.model({name: last(build, features)}, metadata)


def linear(columns, depth=12):
    return lambda build, features: build.linear(features, depth, columns)


def normalised(build, features):
    return build.LayerNormalization(features, build.normal(12), build.normal(12))


def quantised_softmax(build, features):
    levels = build.QuantizeLinear(build.Softmax(build.linear(features, 12, 5)), np.float32(1 / 256), np.int8(-128))
    return build.DequantizeLinear(levels, np.float32(1 / 256), np.int8(-128))


def divided_softmax(build, features):
    powers = build.Exp(build.linear(features, 12, 5))
    return build.Div(powers, build.ReduceSum(powers, [1]))


LIKELIEST = {
    "imagenet": network(linear(5)),
    "inception": network(linear(5), layout="nhwc"),
    "caffe": network(linear(5, 64), layout="nhwc", depth=64),
    "raw": network(linear(5), layout="nhwc", before=lambda build, images: build.Sub(build.Mul(images, 1 / 127.5), 1.0)),
    "unit": network(linear(5), before=lambda build, images: build.Div(build.Sub(images, 0.45), 0.22)),
}
EMBEDDINGS = {
    "named": network(linear(512), "image_embeds"),
    "projected": network(lambda build, features: build.MatMul(normalised(build, features), build.normal(12, 512))),
    "pooled": network(normalised),
    "of unit length": network(lambda build, features: build.Div(features, build.ReduceL2(features, [1]))),
}
MODELS = {
    "features": network(lambda build, features: build.Relu(features)),
    "tokens": network(lambda build, features: build.Reshape(features, [1, 2, 6]), "last_hidden_state"),
    "averaged": network(
        lambda build, x: build.Div(build.Add(*(build.Softmax(linear(5)(build, x)) for _ in "ab")), 2.0)
    ),
    "exponential": network(lambda build, features: build.Exp(build.LogSoftmax(linear(5)(build, features))), "scores"),
    "squeezed": network(lambda build, features: build.Squeeze(build.Sigmoid(build.linear(features, 12, 1)))),
    **LIKELIEST,
    **EMBEDDINGS,
    **{f"{channels} {layout}": probe(channels, layout) for channels in (1, 3, 4) for layout in ("nchw", "nhwc")},
    "free channels": probe(1, shape=[1, "channels", SIDE, SIDE]),
    "one logit": network(linear(1)),
    "one probability": network(lambda build, features: build.Sigmoid(build.linear(features, 12, 1))),
    "quantised": network(quantised_softmax),
    "divided": network(divided_softmax),
    "listed": network(linear(3), metadata={"class_names": '["a", "b", "c"]'}),
    "between commas": network(linear(3), metadata={"labels": "a, b,c"}),
    "mislisted": network(linear(3), metadata={"labels": "a,b"}),
}


@pytest.fixture(scope="module")
def classifier_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifiers")
    for name, model in MODELS.items():
        saved(model, folder / f"{name}.onnx")
    return folder


@pytest.fixture(scope="module")
def models(classifier_folder, cache_folder):
    with Client.local(models=classifier_folder) as client:
        yield client


def pixels(client, name, image, params):
    found = client.predict(name, image, params | EVERY_VALUE).predictions
    return np.reshape([each["score"] for each in sorted(found, key=lambda each: each["class"])], (SIDE, SIDE, -1))


def resized(image, size=(SIDE, SIDE), method="BILINEAR"):
    return np.atleast_3d(Image.fromarray(image).resize(size, Image.Resampling[method])).astype(float)


def encoded(image, kind="PNG"):
    Image.fromarray(image).save(file := BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize(
    ("params", "expected", "mean", "deviation"),
    [
        ({"preset": "imagenet"}, resized(PHOTOGRAPH, (12, 9))[:8, 2:10], [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ({"mean": 0, "std": 255}, resized(PHOTOGRAPH, (12, 9))[:8, 2:10], 0, 1),
        (
            {"preset": "CLIP"},
            resized(PHOTOGRAPH, (10, 8), "BICUBIC")[:, 1:9],
            [0.4815, 0.4578, 0.4082],
            [0.2686, 0.2613, 0.2758],
        ),
        ({"preset": "inception"}, resized(PHOTOGRAPH), 0.5, 0.5),
        ({"preset": "unit"}, resized(PHOTOGRAPH), 0, 1),
        ({"preset": "raw"}, resized(PHOTOGRAPH), 0, 1 / 255),
        (
            {"preset": "raw", "channel_order": "bgr", "resize": "pillow_bicubic"},
            resized(PHOTOGRAPH, method="BICUBIC")[..., ::-1],
            0,
            1 / 255,
        ),
        ({"preset": "imagenet", "letterbox": "stretch", "mean": 51}, resized(PHOTOGRAPH), 0.2, [0.229, 0.224, 0.225]),
    ],
)
def test_each_preset_and_a_parameter_beside_it(models, params, expected, mean, deviation):
    levels = 255 * (pixels(models, "3 nchw", PHOTOGRAPH, params) * deviation + mean)
    np.testing.assert_allclose(levels, expected, atol=1.05)


def test_caffe_is_in_bgr_and_not_antialiased(models):
    image = np.random.default_rng(0).integers(0, 256, (3 * SIDE, 3 * SIDE, 3), np.uint8)
    expected = image[1::3, 1::3, ::-1] - [103.939, 116.779, 123.68]
    np.testing.assert_allclose(pixels(models, "3 nhwc", image, {"preset": "caffe"}), expected, atol=1e-3)


@pytest.mark.parametrize("name", LIKELIEST)
def test_a_classifier_with_no_source_is_told_the_likeliest_preset_first(models, name):
    for params in ({}, {"head": "classify"}, {"std": 1, "labels": list("abcde")}):
        with pytest.raises(ServiceError, match=rf"presets are {name}, (\w+, ){{5}}.*Add `params: {{preset: {name}}}`"):
            models.predict(name, PHOTOGRAPH, params)
    assert models.predict(name, PHOTOGRAPH, {"preset": name}).task == "classify"


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_an_embedding_is_pointed_to_its_task(models, name):
    for params in ({}, {"preset": "clip"}):
        with pytest.raises(ServiceError, match=r"seems to be an embedding.*`task: embed`"):
            models.predict(name, PHOTOGRAPH, params)


def test_a_preset_does_not_make_features_a_classifier(models):
    with pytest.raises(ServiceError, match=r"or an embedding.*`head: classify` and `params: {preset"):
        models.predict("features", PHOTOGRAPH)
    for name, words in (("features", "or an embedding"), ("tokens", "seems to be an embedding")):
        with pytest.raises(ServiceError, match=words):
            models.predict(name, PHOTOGRAPH, {"preset": "unit"})
    with pytest.raises(ServiceError, match="activation: none"):
        models.predict("exponential", PHOTOGRAPH, {"preset": "unit"})


def test_a_stored_description_that_states_no_preparation_still_loads(tmp_path):
    (tmp_path / "kinds.yaml").write_text(
        f"format: 1\nhead: classify\nlabels: {list('abcdefghij')}\nparams: {{top_k: 2}}"
    )
    with (
        running_server("--models", saved(building.classifier(), tmp_path / "kinds.onnx")) as server,
        Client(server.url) as client,
    ):
        with pytest.raises(ServiceError, match="preset: imagenet"):
            client.predict("kinds", PHOTOGRAPH)
        found = client.predict("kinds", PHOTOGRAPH, {"preset": "imagenet"}).predictions
    assert [each["label"] for each in found] == ["abcdefghij"[each["class"]] for each in found[:2]]


@pytest.mark.parametrize("name", ["1 nchw", "1 nhwc", "free channels"])
def test_one_channel_is_grey_as_pillow_makes_it(models, name):
    grey = np.asarray(Image.fromarray(PHOTOGRAPH).convert("L"))
    for image in (PHOTOGRAPH, encoded(PHOTOGRAPH), grey, grey[..., None], encoded(grey)):
        np.testing.assert_allclose(pixels(models, name, image, {"preset": "raw"}), resized(grey), atol=1)
    with pytest.raises(ServiceError, match="mean has 3 values, for 1 channel"):
        models.predict(name, PHOTOGRAPH, {"preset": "imagenet"})


def test_a_fourth_channel_is_the_alpha_and_otherwise_that_goes_over_white(models, classifier_folder):
    image = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 4), np.uint8)
    over_white = image[..., :3] * (alpha := image[..., 3:] / 255) + 255 * (1 - alpha)
    opaque = np.dstack([image[..., :3], np.full((SIDE, SIDE), 255)])
    raw = {"preset": "raw"}
    files = (classifier_folder / f"{name}.onnx" for name in ("4 nhwc", "3 nchw"))
    with running_server(*(f"--models={file}" for file in files)) as server, Client(server.url) as remote:
        for client in (models, remote):
            for form in (encoded(image), Image.fromarray(image)):
                np.testing.assert_array_equal(pixels(client, "4 nhwc", form, raw), image)
                np.testing.assert_allclose(pixels(client, "3 nchw", form, raw), over_white, atol=0.51)
            np.testing.assert_array_equal(pixels(client, "4 nhwc", image, raw), image)
            np.testing.assert_array_equal(pixels(client, "4 nhwc", encoded(image[..., :3]), raw), opaque)
        # So many labels do not fit in a query.
        labels = {"labels": [f"a rather long name, number {number}" for number in range(image.size)]}
        np.testing.assert_array_equal(pixels(remote, "4 nhwc", encoded(image), raw | labels), image)
    np.testing.assert_array_equal(
        pixels(models, "4 nchw", image, raw | {"channel_order": "bgr"}), image[..., [2, 1, 0, 3]]
    )


def test_floats_need_a_stated_range(models):
    levels = np.linspace(-50, 70, SIDE * SIDE, dtype=np.float32).reshape(SIDE, SIDE)
    for form in (encoded(levels, "TIFF"), Image.fromarray(levels)):
        with pytest.raises(ServiceError, match=r"floats from -50 to 70.*pixel_range"):
            models.predict("1 nchw", form, {"preset": "raw"})
        params = {"preset": "raw", "pixel_range": [-40, 60]}
        np.testing.assert_allclose(
            pixels(models, "1 nchw", form, params)[..., 0], ((levels + 40) * 2.55).clip(0, 255), atol=0.51
        )
        assert models.predict("1 nchw", form, params).draw().size == (SIDE, SIDE)


def test_one_output(models):
    unit = {"preset": "unit"}
    for params in (unit, unit | {"activation": "softmax"}):
        with pytest.raises(ServiceError, match="activation: sigmoid"):
            models.predict("one logit", PHOTOGRAPH, params)
    (logit,) = models.predict("one logit", PHOTOGRAPH, unit | {"activation": "none"}).predictions
    share = 1 / (1 + np.exp(-logit["score"]))
    for name, params in (
        ("one logit", unit | {"activation": "sigmoid"}),
        ("one probability", unit),
        ("squeezed", unit),
    ):
        (found,) = models.predict(name, PHOTOGRAPH, params).predictions
        assert found["score"] == pytest.approx(share, abs=1e-6)
        both = models.predict(name, PHOTOGRAPH, params | {"labels": ["cat", "dog"]}).predictions
        assert {each["label"]: each["score"] for each in both} == pytest.approx(
            {"cat": 1 - share, "dog": share}, abs=1e-6
        )


@pytest.mark.parametrize("name", ["quantised", "divided", "averaged"])
def test_a_softmax_in_any_spelling_is_not_applied_twice(models, name):
    twice = models.predict(name, PHOTOGRAPH, {"preset": "unit", "activation": "softmax"}).predictions
    once = models.predict(name, PHOTOGRAPH, {"preset": "unit"}).predictions
    assert once == models.predict(name, PHOTOGRAPH, {"preset": "unit", "activation": "none"}).predictions != twice


def labels_of(client, name):
    found = client.predict(name, PHOTOGRAPH, {"preset": "unit"}).predictions
    return "".join(each["label"] for each in sorted(found, key=lambda each: each["class"]))


def test_labels_in_any_exporters_metadata(models):
    assert [labels_of(models, name) for name in ("listed", "between commas", "mislisted")] == ["abc", "abc", "012"]


@pytest.mark.parametrize(
    ("file", "content", "expected"),
    [
        ("labels.txt", "\ufeff0 a\r\n1 b\r\n2 c\r\n", "abc"),
        ("classes.txt", "a\nb\nc", "abc"),
        ("labels.txt", "a\nb", "012"),
        ("config.json", json.dumps({"label2id": {"c": 2, "a": 0, "b": 1}}), "abc"),
        ("config.json", json.dumps({"pretrained_cfg": {"label_names": list("abc")}}), "abc"),
        (
            "config.json",
            json.dumps({"architecture": "resnet18", "input_size": [3, 32, 32], "labels": list("abc")}),
            "abc",
        ),
    ],
)
def test_labels_in_the_files_beside_it(tmp_path, cache_folder, file, content, expected):
    (tmp_path / file).write_text(content, "utf-8")
    with Client.local(models=saved(network(linear(3)), tmp_path / "a.onnx")) as client:
        assert labels_of(client, "a") == expected
