"""The tasks semantic, depth, matte and image, on networks whose answers are known."""

import io
import json
import runpy
from contextlib import closing
from itertools import product
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image
from starlette.testclient import TestClient

from clserve import Client, ServiceError
from clserve.api.access import Access
from clserve.api.admission import Admission
from clserve.api.app import create_app
from clserve.disk_cache import DiskCache
from clserve.engine.predictions import Prediction
from clserve.engine.service import Service
from clserve.errors import Code, SetupError
from clserve.runtime.executor import Executor
from clserve.settings import ServiceSettings, Settings
from clserve.tensor import TensorSpec
from clserve.wire.masks import coco_run_lengths, mask_of, run_lengths_by_class
from tests.devices.stand_ins import INTEGRATED, MALI, pretend
from tests.engine.test_stored_plans import without_a_compiler
from tests.models.building import Builder, answers, photograph, saved, yolo
from tests.models.picture_networks import CLASSES, MODELS, UNIT, mapping, pixelwise, upscaler, written
from tests.models.test_batching import together
from tests.serving import framed, running_server


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for name, (model, description) in MODELS.items():
        written(folder, name, model, description)
    return folder


@pytest.fixture(scope="module")
def client(pictures, cache_folder):
    with Client.local(models=pictures) as client:
        yield client


@pytest.fixture
def predict(tmp_path, cache_folder):
    def predicted(model, description, image, **params):
        with Client.local(models=written(tmp_path, "mine", model, description)) as client:
            return client.predict("mine", image, params)

    return predicted


def class_map(found):
    masks = np.array([mask_of(each["mask"]) for each in found.predictions])
    assert (masks.sum(axis=0) == 1).all()
    return np.array([each["class"] for each in found.predictions])[masks.argmax(axis=0)]


def pixels(found):
    return (class_map(found) if found.task == "semantic" else found.picture).astype(int)


def whole(model, image):
    (picture,) = answers(model, {"image": image.transpose(2, 0, 1)[None].astype(np.float32) / 255}).values()
    return 255 * picture[0].transpose(1, 2, 0).clip(0, 1)


def assert_rounded(picture, exact):
    assert (picture.dtype, picture.shape) == (np.uint8, exact.shape)
    assert np.abs(picture - exact).max() < 0.51


def identity(build, image):
    return build.Mul(image, 1.0)


def red(build, image):
    return build.Slice(image, [0], [1], [1])


@pytest.mark.parametrize("letterbox", ["stretch", "center", "top_left"])
@pytest.mark.parametrize("sides", [(40, 160), (160, 40)])
@pytest.mark.parametrize("halves", [[[0, 2], [0, 2]], [[0, 0], [2, 2]]])
def test_masks_lie_on_the_photograph_whatever_its_padding(predict, letterbox, sides, halves):
    truth = np.array(halves).repeat(sides[0] // 2, 0).repeat(sides[1] // 2, 1)
    image = np.eye(3, dtype=np.uint8)[truth] * 255
    model = pixelwise(identity, (1, 3, 32, 32))
    found = predict(
        model, f"task: semantic\n{UNIT}", image, letterbox=letterbox, pad_value=[0, 255, 0], resize="linear"
    )
    np.testing.assert_array_equal(class_map(found), truth)


def test_a_network_with_its_channels_last(predict):
    image = photograph(20, 30)
    found = predict(pixelwise(identity, (1, 20, 30, 3)), f"task: semantic\n{UNIT}", image)
    np.testing.assert_array_equal(class_map(found), image.argmax(axis=2))
    assert_rounded(predict(pixelwise(identity, (1, 16, 24, 3)), f"task: image\n{UNIT}", image).picture, image)


def test_classes_are_named_ranked_and_chosen(client):
    every = client.predict("scene", photograph()).predictions
    scores = [each["score"] for each in every]
    assert len(every) > 2
    assert scores == sorted(scores, reverse=True)
    assert all(each["label"] == CLASSES[each["class"]] for each in every)
    assert client.predict("scene", photograph(), {"classes": [every[1]["label"]]}).predictions == every[1:2]
    assert client.predict("scene", photograph(), {"score_threshold": scores[2]}).predictions == every[:2]


def test_a_softmax_in_the_network_is_not_applied_twice(predict):
    def scores(last):
        found = predict(pixelwise(last, (1, 3, 20, 30)), f"task: semantic\n{UNIT}", photograph(20, 30))
        return [each["score"] for each in found.predictions]

    assert scores(lambda build, image: build.Softmax(image, axis=1)) == pytest.approx(scores(identity), abs=3e-4)


def test_run_lengths_are_those_of_each_mask():
    for classes in (np.random.default_rng(0).integers(0, 3, (7, 9)), np.ones((1, 1), int)):
        expected = {number: coco_run_lengths([classes == number])[0] for number in np.unique(classes).tolist()}
        assert run_lengths_by_class(classes, range(5)) == expected


def test_depth_spans_its_range(predict):
    image = photograph(20, 30)
    found = predict(pixelwise(red, (1, 3, 20, 30)), "task: depth\nparams: {mean: 100, std: 2}", image)
    (low, high), expected = found.range, (image[..., 0] - 100.0) / 2
    assert (found.picture.dtype, found.picture.min(), found.picture.max()) == (np.uint16, 0, 65535)
    np.testing.assert_allclose(low + found.picture / 65535 * (high - low), expected, atol=(high - low) / 65535)


@pytest.mark.parametrize(("level", "ends"), [(0, [0, 0]), (5, [0.2, 0.2])])
def test_depth_that_is_flat_or_nowhere_finite(predict, level, ends):
    model = pixelwise(lambda build, image: build.Reciprocal(red(build, image)), (1, 3, 1, 1))
    found = predict(model, "task: depth\nparams: {preset: raw}", np.full((1, 1, 3), level, np.uint8))
    assert (found.picture.tolist(), list(found.range)) == ([[0]], pytest.approx(ends))


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"activation": "none"}, lambda values: values),
        ({"activation": "sigmoid"}, lambda values: 1 / (1 + np.exp(-values))),
        ({"output_range": [0.25, 0.75]}, lambda values: (2 * values - 0.5).clip(0, 1)),
        ({"activation": "none", "normalize": True}, lambda values: (values - values.min()) / np.ptp(values)),
    ],
)
def test_the_scale_of_a_matte(predict, params, expected):
    image = photograph(20, 30)
    found = predict(pixelwise(red, (1, 3, 20, 30)), f"task: matte\n{UNIT}", image, **params)
    assert_rounded(found.picture, 255 * expected(image[..., 0] / 255))


@pytest.mark.parametrize("sides", [(1, 1), (9, 70), (32, 32), (33, 57), (90, 120)])
def test_pieces_give_what_the_whole_photograph_does(client, sides):
    image = photograph(*sides)
    assert_rounded(client.predict("larger", image).picture, whole(MODELS["larger"][0], image))


@pytest.mark.parametrize("sides", [(5, 7), (20, 77), (61, 50)])
def test_a_fixed_input_takes_any_photograph(predict, sides):
    image = photograph(*sides)
    padded = np.pad(image, [(0, max(32 - sides[0], 0)), (0, max(40 - sides[1], 0)), (0, 0)], "symmetric")
    expected = whole(upscaler(scale=3, channels=1), padded)[: 3 * sides[0], : 3 * sides[1], 0]
    assert_rounded(predict(upscaler((32, 40), 3, 1), f"task: image\n{UNIT}", image).picture, expected)


def test_any_division_covers_the_photograph(tmp_path, cache_folder):
    random = np.random.default_rng(0)
    with Client.local(models=written(tmp_path, "same", pixelwise(identity), f"task: image\n{UNIT}")) as client:
        for overlap, multiple in product((0, 1, 5, 8), (1, 4, 16)):
            image = random.integers(1, 256, (*random.integers(16, 60, 2), 3), np.uint8)
            found = client.predict("same", image, {"input_size": 16, "overlap": overlap, "multiple": multiple})
            np.testing.assert_array_equal(found.picture, image, f"{overlap=}, {multiple=}")


def test_a_camera_frame_in_pieces(client):
    image = photograph()
    found = client.predict("larger", np.ascontiguousarray(image[..., ::-1]), {"image_format": "bgr"})
    np.testing.assert_array_equal(found.picture, client.predict("larger", image).picture)


def test_pieces_keep_the_phase_of_strided_layers(predict):
    def blocks(build, image):
        return build.Resize(build.AveragePool(image, kernel_shape=[4, 4], strides=[4, 4]), "", [1.0, 1, 4, 4])

    model, image = pixelwise(blocks), photograph(70, 53)
    expected = whole(model, np.pad(image, [(0, 2), (0, 3), (0, 0)], "symmetric"))[:70, :53]
    assert_rounded(
        predict(model, f"task: image\n{UNIT}", image, input_size=32, overlap=9, multiple=4).picture, expected
    )
    with pytest.raises(ServiceError, match="`multiple`"):
        predict(model, f"task: image\n{UNIT}", photograph(9, 9), input_size=32)


def test_pieces_that_disagree_leave_no_seam(predict):
    """Each piece comes out in its own mean colour. Where they meet, the step is spread over a band of 8 pixels."""
    model = pixelwise(lambda build, image: build.Add(build.Mul(image, 0.0), build.GlobalAveragePool(image)))
    ramp = np.add.outer(np.arange(128), np.arange(128)).astype(np.uint8)
    picture = predict(model, f"task: image\n{UNIT}", np.dstack([ramp] * 3), input_size=64, overlap=32).picture
    assert np.ptp(picture) == 64 + 64
    assert [np.abs(np.diff(picture.astype(int), axis=axis)).max() for axis in (0, 1)] == [32 / 8] * 2


@pytest.mark.parametrize("preset", ["imagenet", "inception", "caffe", "raw"])
def test_an_output_is_read_on_its_inputs_scale(predict, preset):
    image = photograph(40, 50)
    found = predict(pixelwise(identity), "task: image", image, preset=preset, input_size=32)
    np.testing.assert_array_equal(found.picture, image)


def test_a_network_that_takes_bytes_with_alpha(predict):
    build, image = Builder(), np.dstack([photograph(40, 50), photograph(40, 50, 1)[..., 0]])
    model = build.model({"y": build.Cast(build.input("x", [1, 32, 32, 4], "uint8"), to=1)})
    np.testing.assert_array_equal(predict(model, "task: image", Image.fromarray(image), preset="raw").picture, image)


def test_output_range_says_otherwise(predict):
    image = photograph(40, 50)
    found = predict(pixelwise(identity), f"task: image\n{UNIT}", image, output_range=[-1, 1], input_size=32)
    assert_rounded(found.picture, (image + 255.0) / 2)


def test_a_photograph_in_pieces_is_uploaded_once(client):
    image, start = photograph(), Executor.start
    with patch.object(Executor, "start", autospec=True, side_effect=start) as runs:
        client.predict("larger", image)
    given = [call.args[2]["image"] for call in runs.call_args_list]
    assert len(given) == 4 * 5
    assert all(each is given[0] and not isinstance(each, np.ndarray) for each in given)


@pytest.mark.parametrize("name", MODELS)
def test_new_sizes_and_new_starts_need_no_plan(pictures, tmp_path, monkeypatch, name):
    monkeypatch.setattr("clserve.engine.service.DiskCache", lambda _, limit: DiskCache(tmp_path, limit))
    images = [photograph(), photograph(201, 77, 1)]
    with Client.local(models=pictures / f"{name}.onnx", max_plan_bytes=2**30) as client:
        expected = [pixels(client.predict(name, images[0]))]
        with without_a_compiler():
            expected.append(pixels(client.predict(name, images[1])))
    with without_a_compiler(), Client.local(models=pictures / f"{name}.onnx", max_plan_bytes=2**30) as client:
        for image, own in zip(images[::-1], expected[::-1], strict=True):
            np.testing.assert_array_equal(pixels(client.predict(name, image)), own)


@pytest.mark.parametrize("name", MODELS)
def test_photographs_of_several_sizes_are_batched(pictures, cache_folder, name):
    with closing(Service(ServiceSettings(models=[str(pictures / f"{name}.onnx")]))) as service:
        work = []
        for number in range(4):
            image = photograph(40 + 9 * number, 90 - 7 * number, number)
            prediction = Prediction.of(service.catalogue.model(name), {}, image.shape, True)
            request, inputs = prediction.request(TensorSpec.of(image)), {"image": image, **prediction.step.arrays}
            # Each is at another of its pieces.
            for _ in range(number * (name == "larger")):
                prediction = prediction.after(service.run_here(service.accept(request, perf_counter()), inputs))
                inputs = {"image": image, **prediction.step.arrays}
            work.append((request, inputs))
        results = together(service, work)
        assert max(each.report.get("batch", 1) for each in results) > 1
        for (request, inputs), result in zip(work, results, strict=True):
            for output, alone in service.run_here(service.accept(request, perf_counter()), inputs).outputs.items():
                np.testing.assert_allclose(result.outputs[output], alone, atol=1e-4)


@pytest.mark.parametrize("traits", [MALI, INTEGRATED], ids=["mali", "integrated"])
def test_the_kernels_for_gpus_give_the_same(client, pictures, monkeypatch, context, traits):
    expected = {name: pixels(client.predict(name, photograph(40, 300))) for name in MODELS}
    pretend(monkeypatch, context, traits)
    with Client.local(models=pictures) as small:
        for name, own in expected.items():
            assert np.abs(pixels(small.predict(name, photograph(40, 300))) - own).max() <= (name != "scene"), name
        assert small.health()["cache"]["set_aside"] == []


def test_half_precision_on_a_gpu(client, pictures, monkeypatch, context):
    expected = {name: pixels(client.predict(name, photograph())) for name in MODELS}
    pretend(monkeypatch, context, INTEGRATED)
    with Client.local(models=pictures, precision="float16") as small:
        found = {name: pixels(small.predict(name, photograph())) for name in MODELS}
    assert (found.pop("scene") == expected["scene"]).mean() > 0.99
    for name, own in found.items():
        assert np.abs(own - expected[name]).max() <= expected[name].max() / 200, name


def test_over_http(client, pictures):
    Image.fromarray(photograph()).save(file := io.BytesIO(), "PNG")
    with running_server("--models", pictures) as server, Client(server.url) as remote:
        for name in MODELS:
            expected = pixels(client.predict(name, photograph()))
            for image in (file.getvalue(), photograph()):
                np.testing.assert_array_equal(pixels(remote.predict(name, image)), expected)
        assert {each["predict"]["task"] for each in remote.models().values()} == {"semantic", "depth", "matte", "image"}


@pytest.mark.parametrize("is_file", [True, False])
def test_the_memory_budget_counts_the_whole_output_picture(pictures, monkeypatch, is_file):
    held, hold = [], Admission.hold
    monkeypatch.setattr(Admission, "hold", lambda *given: held.append(given[2]) or hold(*given))
    pieces, after = [], Prediction.after
    monkeypatch.setattr(Prediction, "after", lambda *given: pieces.append(1) or after(*given))
    Image.fromarray(image := np.zeros((200, 200, 3), np.uint8)).save(file := io.BytesIO(), "PNG")
    body, headers = (file.getvalue(), {}) if is_file else framed({"image": image}, {})
    settings = Settings(models=[str(pictures)])
    with (
        closing(Service(settings)) as service,
        TestClient(create_app(service, settings, Access(settings)), "http://localhost") as http,
    ):
        http.post("/v1/models/larger/predict", content=body, headers=headers).raise_for_status()
    # Once for each of the pieces, and so before the first.
    assert sum(size > 4 * 4 * image.size for size in held) == len(pieces) > 1


def test_drawings(client):
    image = photograph()
    scene, far, subject, larger = (client.predict(name, image) for name in MODELS)
    assert (np.asarray(scene.draw()) != image).any(axis=2).mean() > 0.99
    brightness = np.asarray(far.draw().convert("L")).ravel()[np.argsort(far.picture, axis=None)]
    assert far.draw().mode == "RGB"
    assert np.diff(brightness.astype(int)).min() >= -1 < 200 < np.ptp(brightness)
    np.testing.assert_array_equal(subject.draw(), np.dstack([image, subject.picture]))
    np.testing.assert_array_equal(larger.draw(), larger.picture)


@pytest.mark.parametrize(
    ("name", "sides", "cause"),
    [
        ("larger", (4097, 4096), "8194 by 8192 pixels, and the limit is 67108864"),
        ("larger", (4000, 4000), "pieces"),
        *((name, (8193, 8192), "the limit is 67108864") for name in ("scene", "far", "subject")),
    ],
)
def test_an_output_past_the_limit_is_refused_from_the_size_alone(client, name, sides, cause):
    with pytest.raises(ServiceError, match=cause) as refusal:
        Prediction.of(client._backend._service.catalogue.model(name), {}, (*sides, 3), True)
    assert refusal.value.code == Code.TOO_LARGE


@pytest.mark.parametrize(
    ("model", "description", "cause"),
    [
        (mapping(5), "task: semantic", "Nothing says how its images are prepared"),
        (upscaler(), "task: image", "Nothing says how its images are prepared"),
        (mapping(5), "task: semantic\nparams: {preset: imagenet}", "letterbox: stretch"),
        (mapping(5), f"task: semantic\nlabels: [a, b]\n{UNIT}", "2 labels.* 5 classes"),
        (mapping(5, ("h", "w")), f"task: semantic\n{UNIT}", "input_size: SIZE"),
        (mapping(1), f"task: semantic\n{UNIT}", "the task is `matte`"),
        (mapping(5), f"task: depth\n{UNIT}", "needs one map"),
        (mapping(1), f"task: matte\n{UNIT}", "activation: sigmoid"),
        (mapping(3), f"task: image\n{UNIT}", "whole multiple"),
        (upscaler(), "task: image\nparams: {preset: unit, input_size: 32, overlap: 17}", "at most half"),
        (upscaler(), "task: image\nparams: {preset: unit, multiple: 7}", "multiples of 7"),
        (upscaler(), "task: image\nparams: {preset: unit, output_range: [1, 1]}", "a higher one"),
        (upscaler(), "task: image\nparams: {preset: unit, sizing: {mode: cover, size: 9}}", "no sizing"),
        (upscaler(channels=1), "task: image\nparams: {preset: caffe}", "output_range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(predict, model, description, cause):
    with pytest.raises((ServiceError, SetupError), match=cause):
        predict(model, description, photograph())


def test_a_depth_model_that_its_library_treats_otherwise_is_not_recognised(predict, tmp_path):
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "DPTImageProcessor"}')
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["DPTForDepthEstimation"]}))
    assert predict(MODELS["far"][0], "", photograph()).task == "depth"
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["ZoeDepthForDepthEstimation"]}))
    with pytest.raises(ServiceError, match="cannot make predictions"):
        predict(MODELS["far"][0], "", photograph())


@pytest.mark.parametrize(
    ("example", "model", "description"),
    [
        ("depth", *MODELS["far"]),
        ("matte", mapping(1, ("h", "w"), lambda build, value: build.Sigmoid(value)), ""),
        ("upscale", upscaler(), ""),
    ],
    ids=["depth", "matte", "upscale"],
)
def test_the_examples(tmp_path, monkeypatch, cache_folder, example, model, description):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photograph()).save("photograph.png")
    monkeypatch.setattr("sys.argv", ["", str(written(tmp_path, "mine", model, description)), "photograph.png"])
    runpy.run_path(Path(__file__).parents[2] / "examples" / f"{example}.py", run_name="__main__")
    with Image.open(f"{example}.png") as drawn:
        assert drawn.size == ((240, 180) if example == "upscale" else (120, 90))


def test_in_a_chain_masks_lie_in_their_boxes_and_pictures_are_refused(pictures, tmp_path, cache_folder):
    image, params = photograph(150, 200), {"score_threshold": 0.001, "max_detections": 3}
    with Client.local(models=[pictures, saved(yolo(), tmp_path / "yolo.onnx")]) as client:
        first, second, third = client.predict("yolo", image, params | {"then": "scene"}).predictions
        for each in (first, second, third):
            left, top, right, bottom = map(round, each["box"])
            expected = client.predict("scene", image[top:bottom, left:right]).predictions
            assert expected
            for ours, alone in zip(each["predictions"], expected, strict=True):
                np.testing.assert_array_equal(mask_of(ours["mask"])[top:bottom, left:right], mask_of(alone["mask"]))
        for name in ("far", "subject", "larger"):
            with pytest.raises(ServiceError, match="makes a picture"):
                client.predict("yolo", image, params | {"then": name})
