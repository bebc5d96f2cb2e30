"""A chain gives what its models give when the second is run by hand on each crop."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
from typer.testing import CliRunner

from clserve import Client, ServiceError, SetupError
from clserve.cli import app
from clserve.runtime.executor import Executor
from tests.models import building
from tests.models.building import photograph, saved
from tests.models.test_batching import MIXING, Builder
from tests.models.test_many_predictions import jpeg

IMAGE = photograph(150, 200)
LOW = {"score_threshold": 0.001}


def crop_of(prediction, margin=0.0, image=IMAGE):
    x1, y1, x2, y2 = prediction["box"]
    across, down = margin * (x2 - x1), margin * (y2 - y1)
    left, top, right, bottom = (max(round(each), 0) for each in (x1 - across, y1 - down, x2 + across, y2 + down))
    return image[top:bottom, left:right], left, top


def rows(predictions, left=0, top=0):
    return [[each["class"], each["score"], *np.add(each.get("box", [0] * 4), [left, top] * 2)] for each in predictions]


@pytest.mark.parametrize("count", [1, 2, 7, 19])
@pytest.mark.parametrize("margin", [0, 0.2])
def test_a_classifier_on_each_box(either, count, margin):
    params = LOW | {"max_detections": count, "iou_threshold": 0.9}
    found = either.predict("yolo", IMAGE, params | {"then": {"model": "kinds", "margin": margin}}).predictions
    assert len(found) == count
    assert rows(found) == rows(either.predict("yolo", IMAGE, params).predictions)
    for each in found:
        expected = either.predict("kinds", crop_of(each, margin)[0]).predictions
        np.testing.assert_allclose(rows(each["predictions"]), rows(expected), atol=1e-5)
    assert count == 1 or found[0]["predictions"] != found[1]["predictions"]


@pytest.mark.parametrize("second", ["yolo", "free", "queries"])
def test_a_detectors_boxes_come_in_the_photographs_pixels_and_can_be_followed(local, second):
    own = {"score_threshold": 0.01, "max_detections": 3}
    first = "free" if second == "yolo" else "yolo"
    then = {"model": second, "params": own | {"then": "kinds"}}
    found = local.predict(first, IMAGE, LOW | {"max_detections": 3, "then": then}).predictions
    for each in found:
        crop, left, top = crop_of(each)
        expected = local.predict(second, crop, own).predictions
        np.testing.assert_allclose(rows(each["predictions"]), rows(expected, left, top), atol=0.01)
    inner = [part for each in found for part in each["predictions"] if crop_of(part)[0].size]
    assert inner
    for each in inner:
        expected = local.predict("kinds", crop_of(each)[0]).predictions
        np.testing.assert_allclose(rows(each["predictions"]), rows(expected), atol=1e-5)


def runs_of(client, *arguments):
    """The result, with the inputs of each run on the device."""
    with patch.object(Executor, "start", autospec=True, side_effect=Executor.start) as start:
        return client.predict(*arguments), [call.args[2] for call in start.call_args_list]


def test_the_photograph_is_uploaded_once_and_the_crops_run_in_batches(local):
    params = LOW | {"max_detections": 19, "iou_threshold": 0.9, "then": "kinds"}
    local.predict("yolo", IMAGE, params)
    _, (first, *later) = runs_of(local, "yolo", IMAGE, params)
    assert [len(each["placements"]) for each in later] == [16, 3]
    assert not isinstance(first["image"], np.ndarray)
    assert all(each["image"] is first["image"] for each in later)


@pytest.mark.parametrize(
    "params", [{"score_threshold": 1, "then": "kinds"}, {"then": {"model": "kinds", "classes": []}}]
)
def test_with_nothing_found_the_second_model_does_not_run(local, params):
    local.predict("yolo", IMAGE, params)
    assert len(runs_of(local, "yolo", IMAGE, params)[1]) == 1


def test_only_the_chosen_classes_are_followed(local):
    params = LOW | {"max_detections": 40, "multi_label": True}
    label = local.predict("yolo", IMAGE, params).predictions[0]["label"]
    found = local.predict("yolo", IMAGE, params | {"then": {"model": "kinds", "classes": label.upper()}}).predictions
    assert {("predictions" in each, each["label"] == label) for each in found} == {(True, True), (False, False)}


def test_crops_are_cut_from_a_frame_in_its_own_format(either):
    params = LOW | {"max_detections": 3, "then": "kinds"}
    found = either.predict("yolo", IMAGE[..., ::-1], params | {"image_format": "bgr"}).predictions
    assert found == either.predict("yolo", IMAGE, params).predictions


def test_chains_at_the_same_time_keep_their_own_photographs(either):
    def predicted(number):
        found = either.predict("yolo", jpeg(number), LOW | {"max_detections": 2, "then": "kinds"}).predictions
        return [rows(each["predictions"]) for each in found]

    with ThreadPoolExecutor(8) as threads:
        np.testing.assert_allclose(list(threads.map(predicted, range(24))), list(map(predicted, range(24))), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "then", "message"),
    [
        ("yolo", "yolo", "'yolo' then 'yolo' is a loop"),
        ("yolo", {"model": "free", "params": {"then": "yolo"}}, "'yolo' then 'free' then 'yolo' is a loop"),
        ("yolo", "kind", "not there.*kinds"),
        ("yolo", "../kinds", "not there"),
        ("kinds", "yolo", "finds no boxes"),
        ("yolo", {"model": "kinds", "crop": "face"}, "needs keypoints"),
        ("yolo", {"model": "kinds", "crop": "corners"}, "needs corners"),
        ("yolo", {"model": "kinds", "margin": 10}, "margin"),
        ("yolo", {"model": "kinds", "classes": ["unicorn"]}, "unicorn"),
        ("yolo", {"model": "kinds", "params": {"top": 1}}, "'kinds'.*top_k"),
        ("yolo", {"model": "kinds", "max_crops": 2}, "the limit is 2.*max_crops"),
        ("yolo", "undescribed", "chain's model 'undescribed'"),
    ],
)
def test_refusals(either, name, then, message):
    with pytest.raises(ServiceError, match=message):
        either.predict(name, IMAGE, LOW | {"then": then})


def test_a_network_that_mixes_its_rows_takes_one_crop_at_a_time(tmp_path):
    build = Builder()
    pooled = build.Flatten(build.GlobalAveragePool(build.conv(build.input("x", ["batch", 3, 32, 32]), 3, 8, 3, gain=9)))
    saved(build.model({"logits": build.Add(pooled, MIXING["centred"](build, pooled))}), tmp_path / "mixing.onnx")
    (tmp_path / "mixing.yaml").write_text("params: {preset: unit}")
    saved(building.yolo(), tmp_path / "yolo.onnx")
    with Client.local(models=tmp_path) as client:
        for each in client.predict("yolo", IMAGE, LOW | {"max_detections": 4, "then": "mixing"}).predictions:
            expected = client.predict("mixing", crop_of(each)[0]).predictions
            np.testing.assert_allclose(rows(each["predictions"]), rows(expected), atol=1e-5)


@pytest.mark.parametrize("then", ["{model: second}", "second.onnx"])
def test_a_description_names_a_file_beside_it(tmp_path, local, then):
    saved(building.yolo(), tmp_path / "first.onnx")
    saved(building.classifier(), tmp_path / "second.onnx")
    (tmp_path / "first.yaml").write_text(f"then: {then}\nparams: {{score_threshold: 0.001, max_detections: 2}}")
    (tmp_path / "second.yaml").write_text("params: {preset: imagenet}")
    (path := tmp_path / "a.jpg").write_bytes(jpeg(0))
    command = ["predict", str(tmp_path / "first.onnx"), str(path)]
    expected = local.predict("yolo", path, LOW | {"max_detections": 2, "then": "kinds"}).predictions
    assert json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["predictions"] == expected
    best = expected[0]["predictions"][0]
    assert f"{best['label']} {best['score']:.3f}" in CliRunner().invoke(app, command).stdout
    alone = json.loads(CliRunner().invoke(app, [*command, "--json", "--param", "then=false"]).stdout)["predictions"]
    assert "predictions" not in alone[0]


@pytest.mark.parametrize(
    ("then", "message"),
    [
        ("first", "is a loop"),
        ("missing", "not there"),
        ("../second", "not there"),
        ("{model: second, crop: face}", "keypoints"),
    ],
)
def test_a_description_with_a_bad_chain_stops_the_start(tmp_path, then, message):
    saved(building.yolo(), tmp_path / "first.onnx")
    saved(building.classifier(), tmp_path / "second.onnx")
    (tmp_path / "first.yaml").write_text(f"then: {then}")
    (tmp_path / "second.yaml").write_text("params: {preset: imagenet}")
    with pytest.raises(SetupError, match=message):
        Client.local(models=tmp_path / "first.onnx")
