"""From a photograph to named predictions, in process and through a server."""

import json
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from clserve import Client, ServiceError, SetupError
from clserve.engine import compilation, executables
from clserve.graph.files import read_document
from tests.harness import define
from tests.models import building
from tests.models.building import LABELS, answers, assert_close, photograph, saved
from tests.serving import wait_until

PHOTOGRAPH = photograph()


def encoded(pixels, kind="PNG", **options):
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file := BytesIO(), kind, **options)
    return file.getvalue()


def in_steps(client, pixels, params=None, size=64):
    """The same job with NumPy's preparation, ONNX Runtime's network, and the head by itself."""
    head = answers(
        building.yolo("side"),
        {"images": define("prepare_image", {"input_size": size, "resize": "opencv"}, {"image": pixels})},
    )["output0"]
    return client.pipeline(
        "yolo_detect", {"head": head, "image_sizes": [pixels.shape[:2]]}, {"input_size": size} | (params or {})
    )


def rough(predictions):
    """General and specialised kernels may round differently."""
    return [(each["label"], round(each["score"], 3), *map(round, each["box"])) for each in predictions]


def column(found, key):
    return [each[key] for each in found.predictions]


@pytest.mark.parametrize(("name", "size"), [("yolo", 64), ("free", [48, 64])])
def test_an_ultralytics_export_needs_no_description(either, name, size):
    found, expected = either.predict(name, encoded(PHOTOGRAPH)), in_steps(either, PHOTOGRAPH, size=size)
    assert (found.model, found.task, found.image) == (name, "detect", {"height": 90, "width": 120})
    assert len(set(expected["classes"].tolist())) > 2
    assert column(found, "label") == [LABELS[each] for each in expected["classes"]]
    np.testing.assert_allclose(column(found, "score"), expected["scores"], atol=1e-4)
    np.testing.assert_allclose(column(found, "box"), expected["boxes"], atol=0.01)
    assert found.draw().size == (120, 90)
    assert found.draw().tobytes() != PHOTOGRAPH.tobytes()


def test_photographs_of_mixed_sizes_and_new_thresholds_compile_once(local, monkeypatch):
    sizes = [(90, 120), (31, 200), (1, 1), (300, 47), (90, 120)]
    cases = [(photograph(*size, seed), {"score_threshold": 0.3 + seed / 10}) for seed, size in enumerate(sizes)]
    expected = [in_steps(local, *case)["boxes"] for case in cases]
    assert sum(map(bool, map(len, expected))) > 2
    local.predict("yolo", photograph(8, 8))
    monkeypatch.setattr(compilation, "lower", None)
    for case, boxes in zip(cases, expected, strict=True):
        np.testing.assert_allclose(np.reshape(column(local.predict("yolo", *case), "box"), (-1, 4)), boxes, atol=0.05)


def test_a_prediction_is_one_upload_and_one_download(local, monkeypatch):
    executor, seen = local._backend._service.first.executor, []
    start = executor.start
    monkeypatch.setattr(executor, "start", lambda *given: seen.append(given[0]) or start(*given))
    local.predict("yolo", PHOTOGRAPH)
    (executable,) = seen
    assert (executable.inputs, executable.large, len(executable.spans)) == (["image"], [], 1)


def test_a_photograph_in_any_form_gives_the_same(either, tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(PHOTOGRAPH))
    picture, exif = Image.fromarray(PHOTOGRAPH), Image.Exif()
    exif[274] = 6
    turned = encoded(picture.transpose(Image.Transpose.ROTATE_90), exif=exif)
    forms = [
        tmp_path / "a.png",
        str(tmp_path / "a.png"),
        picture,
        turned,
        Image.open(BytesIO(turned)),
        encoded(picture.convert("RGBA")),
    ]
    colours, places = np.unique(PHOTOGRAPH.reshape(-1, 3), axis=0, return_inverse=True)
    (indexed := Image.fromarray(places.astype(np.uint8).reshape(PHOTOGRAPH.shape[:2]))).putpalette(colours.tobytes())
    expected = either.predict("yolo", PHOTOGRAPH).predictions
    for form in (
        *forms,
        encoded(indexed),
        encoded(picture.convert("CMYK"), "TIFF"),
        np.asfortranarray(PHOTOGRAPH),
    ):
        assert either.predict("yolo", form).predictions == expected
    grey = PHOTOGRAPH[..., 0]
    expected = either.predict("yolo", np.stack([grey] * 3, axis=2)).predictions
    assert [either.predict("yolo", encoded(each)).predictions for each in (grey, grey * np.uint16(257))] == [
        expected
    ] * 2


def test_classes_are_chosen_before_max_detections_and_thresholds_go_by_label(either):
    everything = either.predict("yolo", PHOTOGRAPH, {"score_threshold": 0.1}).predictions
    last, content = everything[-1]["label"], encoded(PHOTOGRAPH)
    rarest = max(
        LABELS.values(),
        key=lambda label: next((row for row, each in enumerate(everything) if each["label"] == label), -1),
    )
    number = next(number for number, label in LABELS.items() if label == rarest)
    theirs = [each for each in everything if each["label"] == rarest]
    for classes in ([rarest], rarest.upper(), [number], f" {rarest}, "):
        params = {"classes": classes, "max_detections": 1, "score_threshold": 0.1}
        assert rough(either.predict("yolo", content, params).predictions) == rough(theirs[:1]) != rough(everything[:1])
    found = either.predict("yolo", content, {"score_threshold": {last: 0.1, everything[0]["label"]: 1}}).predictions
    least = {last: 0.1, everything[0]["label"]: 1}
    assert rough(found) == rough([each for each in everything if each["score"] > least.get(each["label"], 0.25)])
    assert either.predict("yolo", content, {"classes": []}).predictions == []


@pytest.mark.parametrize(
    ("name", "image", "params", "status", "field", "words"),
    [
        ("yolo", PHOTOGRAPH, {"classes": ["persn"]}, 422, "params.classes", "did you mean 'person'"),
        ("yolo", PHOTOGRAPH, {"classes": [5]}, 422, "params.classes", "from 0 to 4"),
        ("yolo", PHOTOGRAPH, {"score_threshold": {"cow": 1}}, 422, "params.score_threshold", "Unknown label"),
        ("yolo", PHOTOGRAPH, {"iou_treshold": 1}, 422, "params.iou_treshold", "did you mean 'iou_threshold'"),
        ("yolo", PHOTOGRAPH, {"iou_threshold": 2}, 422, "params.iou_threshold", "less than or equal to 1"),
        ("yolo", PHOTOGRAPH, {"labels": ["a"]}, 422, "params.labels", "5 classes"),
        ("yolo", PHOTOGRAPH, {"head": "yolo_detct"}, 422, "params.head", "did you mean 'yolo_detect'"),
        ("yolo", PHOTOGRAPH[..., 0], {}, 422, "inputs.image", r"must be \[H, W, 3\]"),
        ("yolo", PHOTOGRAPH.astype(np.float32), {}, 422, "inputs.image", "uint8"),
        ("yolo", b"bus.jpg", {}, 400, "image", "put @ before"),
        ("yolo", b"<html>", {}, 400, "image", "not an image"),
        ("yolo", encoded(PHOTOGRAPH, "JPEG")[:-900], {}, 400, "image", "cut short"),
        ("yolo", b"P5 20000 5001 255 ", {}, 413, "image", "20000 by 5001"),
        ("undescribed", PHOTOGRAPH, {}, 422, "params.head", "Add `head: detr_detect`.* to undescribed.yaml"),
        ("yoloo", PHOTOGRAPH, {}, 404, None, "did you mean 'yolo'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(either, name, image, params, status, field, words):
    with pytest.raises(ServiceError, match=words) as refusal:
        either.predict(name, image, params)
    assert (refusal.value.status, refusal.value.field) == (status, field)


def test_a_description_or_the_same_as_parameters_reads_detr(either):
    pixels = np.asarray(Image.fromarray(PHOTOGRAPH).resize((48, 48), Image.Resampling.BILINEAR))
    normalised = ((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)
    raw = answers(building.detr(), {"pixel_values": normalised.transpose(2, 0, 1)[None]})
    inputs = {"logits": raw["logits"], "boxes": raw["pred_boxes"], "image_sizes": [[90, 120]]}
    expected, found = (
        either.pipeline("detr_detect", inputs, {"score_threshold": 0.1}),
        either.predict("queries", PHOTOGRAPH),
    )
    assert column(found, "label") == [["cat", "dog", "bird"][each] for each in expected["classes"]] != []
    np.testing.assert_allclose(column(found, "box"), expected["boxes"], atol=0.5)
    params = {"head": "detr_detect", "labels": ["cat", "dog", "bird"], "score_threshold": 0.1}
    assert either.predict("undescribed", encoded(PHOTOGRAPH), params).predictions == found.predictions


def as_torchvision(pixels, side, fraction, resample):
    height, width = pixels.shape[:2]
    short = int(side / fraction)
    size = (short, short * height // width) if width <= height else (short * width // height, short)
    left, top = (round((length - side) / 2) for length in size)
    return np.asarray(Image.fromarray(pixels).resize(size, resample).crop((left, top, left + side, top + side)))


@pytest.mark.parametrize("resample", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(480, 640), (1001, 333), (20, 31), (37, 37), (2000, 2300)])
def test_the_shrink_and_crop_match_pillow_s(harness, resample, size):
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8) // 2 + photograph(*size) // 2
    params = {"input_size": 32, "letterbox": "crop", "crop_fraction": 0.875, "resize": f"pillow_{resample}"}
    params["layout"] = "nhwc"
    levels = np.rint(harness.check("prepare_photograph", params, {"image": pixels})["output"][0] * 255)
    differences = np.abs(levels - as_torchvision(pixels, 32, 0.875, Image.Resampling[resample.upper()]))
    # Pillow rounds ties its own way.
    assert differences.max() <= 1
    assert differences.mean() < 0.1


@pytest.mark.parametrize("softmax", [False, True], ids=["logits", "probabilities"])
def test_a_classifier_follows_the_configuration_beside_it(tmp_path, softmax):
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {number: f"kind {number}" for number in range(10)}}))
    preprocessor = {"image_mean": [0.5, 0.4, 0.3], "image_std": 0.25, "crop_pct": 0.8, "size": 32}
    preprocessor["feature_extractor_type"] = "ConvNextFeatureExtractor"
    (tmp_path / "preprocessor_config.json").write_text("\ufeff" + json.dumps(preprocessor), encoding="utf-8")
    pixels = (np.asarray(Image.fromarray(PHOTOGRAPH).resize((53, 40)))[4:36, 10:42] / 255 - [0.5, 0.4, 0.3]) / 0.25
    ((expected,),) = answers(
        building.classifier(True), {"input.1": pixels.astype(np.float32).transpose(2, 0, 1)[None]}
    ).values()
    order = np.argsort(-expected).tolist()
    with Client.local(models=saved(building.classifier(softmax), tmp_path / "a, b.onnx")) as client:
        found = client.predict("a, b", PHOTOGRAPH)
        assert (found.task, column(found, "label")) == ("classify", [f"kind {each}" for each in order[:5]])
        np.testing.assert_allclose(column(found, "score"), expected[order[:5]], atol=1e-3)
        assert column(client.predict("a, b", PHOTOGRAPH, {"classes": order[-3:], "top_k": 2}), "class") == order[-3:-1]
        assert client.models()["a, b"]["predict"]["evidence"]["mean"] == "preprocessor_config.json"
        assert found.draw().tobytes() != PHOTOGRAPH.tobytes()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("format: 2", "format"),
        ("haed: classify", "did you mean 'head'"),
        ("labels: none.txt", "none.txt"),
        ("params: {sd: 1}", "did you mean 'std'"),
        ("outputs: {head: out}", "did you mean 'output0'"),
        ("head: [", "cannot be read"),
    ],
)
def test_a_bad_description_stops_start_up(tmp_path, text, words):
    (tmp_path / "yolo.yaml").write_text(text)
    with pytest.raises(SetupError, match=words):
        Client.local(models=saved(building.yolo(), tmp_path / "yolo.onnx"))


def test_a_description_as_people_save_it_overrules_the_file(local, tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeffa\r\nb \r\nc\r\nd\r\nÉ\r\n\r\n".encode())
    (tmp_path / "yolo.yml").write_bytes(
        b"\xef\xbb\xbflabels: names.txt\r\nparams:\r\n  channel_order: BGR\r\n  letterbox: top_left\r\n"
    )
    expected = local.predict("yolo", PHOTOGRAPH[..., ::-1], {"letterbox": "top_left"})
    with Client.local(models=saved(building.yolo(), tmp_path / "yolo.onnx")) as client:
        found = client.predict("yolo", PHOTOGRAPH)
    assert column(found, "box") == column(expected, "box")
    assert column(found, "label") == ["abcdÉ"[each] for each in column(expected, "class")]


@pytest.mark.usefixtures("specialising")
def test_free_shapes_share_their_weights_and_specialised_kernels_are_swapped_in_whole(tmp_path):
    model, random = building.classifier(), np.random.default_rng(0)
    with Client.local(models=saved(model, tmp_path / "kinds.onnx")) as client:
        service, held = client._backend._service, set()
        for count in (1, 3, 2):
            inputs = {"input.1": random.random((count, 3, 32, 32), np.float32)}
            result = client.model("kinds", inputs)
            assert_close(result.outputs, answers(model, inputs))
            assert [(each["node"], each["variant"]) for each in result.kernels] == [("kinds", "general")]
            held.add(service.health()["memory"]["weight_bytes"])
        assert len(held) == 1

        def specialised():
            result = client.model("kinds", inputs, profile=True)
            assert_close(result.outputs, answers(model, inputs))
            count = [each["variant"] for each in result.kernels].count("specialised")
            assert count in (0, 5)
            return count

        wait_until(specialised)
        assert service.health()["memory"]["weight_bytes"] in held


def test_a_new_size_waits_for_no_compiler_and_executables_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(executables, "_CAPACITY", 512)
    model = building.yolo("side")
    with Client.local(models=saved(model, tmp_path / "free.onnx")) as client:
        service, held = client._backend._service, []
        for number, side in enumerate((64, 32, 96, 160, 48, 320, 80, 112, 128, 144, 176, 192)):
            inputs = {"images": np.random.default_rng(0).random((1, 3, side, side), np.float32)}
            result = client.model("free", inputs)
            assert_close(result.outputs, answers(model, inputs))
            assert not number or result.timing["compile_ms"] == 0
            held.append(service.health()["cache"]["plans"])
        assert max(held) < 12


def test_a_detector_feeds_a_classifier_its_crops(local):
    description = read_document(Path(__file__).parents[2] / "examples/two_stages/detect_then_classify.yaml", "example")
    description["nodes"][-1]["inputs"] = {"input.1": "crops"}
    params = {"detector": "queries", "classifier": "kinds", "input_size": 48, "crop_size": 32, "score_threshold": 0.1}
    found = local.pipeline(
        description, {"image": PHOTOGRAPH, "image_sizes": [[90, 120]]}, params | {"max_detections": 20}
    )
    assert 1 < len(found["boxes"]) == len(found["logits"]) < 20
    for box, logits in zip(found["boxes"], found["logits"], strict=True):
        crop = Image.fromarray(PHOTOGRAPH).crop(box.tolist()).resize((32, 32), Image.Resampling.BICUBIC)
        pixels = ((np.asarray(crop) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)
        ((expected,),) = answers(building.classifier(), {"input.1": pixels.transpose(2, 0, 1)[None]}).values()
        np.testing.assert_allclose(logits, expected, atol=0.02)
