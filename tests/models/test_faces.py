"""SCRFD and YuNet: what they are recognised by, how photographs reach them, and what their heads give."""

from contextlib import closing
from time import perf_counter

import numpy as np
import pytest

from clserve import Client, ServiceError
from clserve.disk_cache import DiskCache
from clserve.engine.predictions import Prediction
from clserve.engine.service import Service
from clserve.settings import ServiceSettings
from clserve.tensor import TensorSpec
from tests.engine.test_stored_plans import predicted, without_a_compiler
from tests.models.building import answers, photograph, saved
from tests.models.face_networks import scrfd, yunet
from tests.models.test_batching import together

SIDES = (96, 128)
MODELS = {
    "scrfd": lambda: scrfd(SIDES),
    "with_axis": lambda: scrfd(SIDES, has_batch_axis=True),
    "flattened": lambda: scrfd(SIDES, order=[0, 2, 3, 1]),
    "yunet": yunet,
    "pooling_yunet": lambda: yunet(rounds_down=True),
    "fixed_yunet": lambda: yunet(SIDES),
}
UNPROVEN = {
    "by_columns": lambda: scrfd(SIDES, order=[3, 2, 0, 1]),
    "by_planes": lambda: scrfd(SIDES, order=[0, 1, 2, 3]),
    "logits": lambda: scrfd(SIDES, activation="Identity"),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faces")
    for name, build in (MODELS | UNPROVEN).items():
        saved(build(), folder / f"{name}.onnx")
    return folder


@pytest.fixture(scope="module")
def faces(models, cache_folder):
    with Client.local(models=models) as client:
        yield client


def columns(predictions):
    return np.array([[each["score"], *each["box"], *np.ravel(each["keypoints"])] for each in predictions])


def empty_levels(parts, kinds):
    """For an input of 64 by 64."""
    return {
        f"{part}_{stride}": np.zeros((1, kinds * (64 // stride) ** 2, channels), np.float32)
        for part, channels in parts.items()
        for stride in (8, 16, 32)
    }


def test_scrfd_scales_both_axes_by_the_height_and_does_not_clip(faces):
    inputs = empty_levels({"score": 1, "bbox": 4, "kps": 10}, 2)
    # The second anchor of the cell in row 1 and column 2.
    inputs["score_16"][0, 13], inputs["bbox_16"][0, 13], inputs["kps_16"][0, 13] = 0.9, [3, 0.5, 1, 2], [0.5, -1] * 5
    found = faces.pipeline("scrfd_detect", inputs | {"image_sizes": [[100, 250]]}, {"input_size": 64})
    # 100 rows became int(25.6).
    assert found["boxes"].tolist() == [[-64, 32, 192, 192]]
    assert found["keypoints"].tolist() == [[[160, 0]] * 5]


def test_scrfd_counts_a_pixel_more_on_each_side_of_the_image_when_it_suppresses(faces):
    inputs = empty_levels({"score": 1, "bbox": 4, "kps": 10}, 2)
    # They share 3 of 8 columns, or with a further one, 4 of 9.
    inputs["score_8"][0, :2, 0], inputs["bbox_8"][0, :2] = [0.9, 0.8], [[0, 0, 1, 1], [0, 0, 0.375, 1]]
    for side, count in ((64, 1), (640, 2)):
        found = faces.pipeline("scrfd_detect", inputs | {"image_sizes": [[side, side]]}, {"input_size": 64})
        assert len(found["boxes"]) == count


def test_the_device_rounds_the_resized_height_as_doubles_do(harness):
    width = 1568
    sizes = np.array([(rows * gain, width * gain) for rows in range(2, 33) for gain in (1, 3)])
    heights = [int(width * (rows / columns)) for rows, columns in sizes.tolist()]
    assert 0 < sum(heights != sizes[:, 0] * width // sizes[:, 1]) < len(sizes)
    inputs = {
        f"{port}.{level}": np.ones((len(sizes), 98 * cells, channels), np.float32)
        for port, channels in (("boxes", 4), ("keypoints", 10))
        for level, cells in enumerate((16, 4, 1))
    }
    inputs |= {"indices": np.arange(len(sizes)) * 98 * 21, "image_sizes": sizes}
    found = harness.check("decode_faces", {"encoding": "scrfd", "input_size": [32, width]}, inputs)
    np.testing.assert_allclose(found["boxes"][:, 3], 8 * sizes[:, 0] / heights, 1e-6)


def test_yunet_multiplies_its_scores_and_takes_logarithms_of_sizes(faces):
    inputs = empty_levels({"cls": 1, "obj": 1, "bbox": 4, "kps": 10}, 1)
    inputs["cls_32"][0, [0, 3]], inputs["obj_32"][0, [0, 3], 0] = 0.8, [0.6, 0.9]
    inputs["bbox_32"][0, 3] = 0.25, -0.5, 0, np.log(2)
    found = faces.pipeline("yunet_detect", inputs | {"image_sizes": [[50, 40]]}, {"input_size": 64})
    np.testing.assert_allclose([*found["scores"], *found["boxes"][0]], [0.72, 24, -16, 56, 48], 1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_each_family_is_recognised_and_prepared_in_its_own_way(faces, name):
    image = photograph(90, 128)
    padded = np.pad(image, ((0, 6), (0, 0), (0, 0))).transpose(2, 0, 1)[None].astype(np.float32)
    if "yunet" in name:
        head, outputs = "yunet_detect", answers(MODELS[name](), {"input.1": padded[:, ::-1].copy()})
    else:
        rows = answers(MODELS[name](), {"input.1": (padded - 127.5) / 128}).values()
        ports = [f"{part}_{stride}" for part in ("score", "bbox", "kps") for stride in (8, 16, 32)]
        head, outputs = (
            "scrfd_detect",
            {port: each.reshape(1, *each.shape[-2:]) for port, each in zip(ports, rows, strict=True)},
        )
    expected, found = faces.pipeline(head, outputs, {"input_size": list(SIDES)}), faces.predict(name, image).predictions
    assert len(found) > 2
    assert {each["label"] for each in found} == {"face"}
    for field, output in (("score", "scores"), ("box", "boxes")):
        np.testing.assert_allclose([each[field] for each in found], expected[output], atol=1e-3)
    np.testing.assert_allclose(
        np.array([each["keypoints"] for each in found])[..., :2], expected["keypoints"], atol=1e-3
    )


def test_yunet_with_an_input_size_shrinks_the_photograph_and_scales_its_faces_back(faces):
    image = photograph(90, 128)
    small = columns(faces.predict("yunet", image).predictions)
    for name, params in (("yunet", {"input_size": list(SIDES)}), ("fixed_yunet", {})):
        large = columns(faces.predict(name, image.repeat(2, 0).repeat(2, 1), params).predictions)
        np.testing.assert_allclose(large, small * [1, *[2] * 4, *[2, 2, 1] * 5], atol=1e-3)


@pytest.mark.parametrize("name", UNPROVEN)
def test_the_shapes_alone_prove_nothing(faces, name):
    with pytest.raises(ServiceError, match="cannot make predictions"):
        faces.predict(name, photograph())


@pytest.mark.parametrize(
    ("name", "params", "words"),
    [
        ("scrfd", {"letterbox": "center"}, "top left"),
        ("yunet", {"letterbox": "stretch"}, "top left"),
        ("yunet", {"sizing": {"mode": "stretch", "size": 64}}, "top left"),
        ("yunet", {"input_size": 100}, "multiples of 32"),
        ("pooling_yunet", {"input_size": 100}, "multiples of 32"),
        ("logits", {"head": "scrfd_detect"}, "outside 0 to 1"),
    ],
)
def test_what_would_misplace_faces_is_refused(faces, name, params, words):
    with pytest.raises(ServiceError, match=words):
        faces.predict(name, photograph(), params)


@pytest.mark.parametrize("name", ["scrfd", "yunet"])
def test_thin_photographs_and_no_faces_are_ordinary(faces, name):
    for sides in ((1, 1), (1, 700), (700, 1)):
        assert faces.predict(name, photograph(*sides), {"score_threshold": 1}).predictions == []
    assert faces.predict(name, photograph(), {"classes": ["face"]}).predictions


@pytest.mark.parametrize("name", MODELS)
def test_photographs_of_several_sizes_run_as_one_batch(models, cache_folder, name):
    with closing(Service(ServiceSettings(models=[str(models / f"{name}.onnx")]))) as service:
        images = [photograph(70 + 7 * number, 128 - 9 * number, number) for number in range(4)]
        predictions = [Prediction.of(service.catalogue.model(name), {}, each.shape, True) for each in images]
        work = [
            (each.request(TensorSpec.of(image)), {"image": image, **each.step.arrays})
            for each, image in zip(predictions, images, strict=True)
        ]
        results = together(service, work)
        assert any("batch" in each.report for each in results)
        for prediction, (request, inputs), result in zip(predictions, work, results, strict=True):
            alone = service.run_here(service.accept(request, perf_counter()), inputs)
            found, expected = (columns(prediction.after(each)["predictions"]) for each in (result, alone))
            assert len(expected)
            np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["scrfd", "yunet"])
def test_a_warm_start_neither_folds_nor_plans(models, tmp_path, monkeypatch, cache_folder, name):
    monkeypatch.setattr("clserve.engine.service.DiskCache", lambda _, limit: DiskCache(tmp_path, limit))
    expected = predicted(models / f"{name}.onnx", params={}, name=name)
    with without_a_compiler():
        assert predicted(models / f"{name}.onnx", params={}, name=name) == expected


def test_scrfd_finds_in_a_batch_of_crops_what_it_does_in_each_alone(tmp_path, cache_folder):
    saved(yunet(), tmp_path / "first.onnx")
    saved(scrfd(SIDES), tmp_path / "second.onnx")
    (tmp_path / "first.yaml").write_text("then: {model: second}")
    image, counts = photograph(), []
    with Client.local(models=tmp_path) as client:
        for outer in client.predict("first", image, {"max_detections": 4}).predictions:
            left, top, right, bottom = np.rint(outer["box"]).astype(int).clip(0)
            alone = client.predict("second", image[top:bottom, left:right].copy()).predictions
            counts.append(len(alone))
            assert len(outer["predictions"]) == len(alone)
            for found, own in zip(outer["predictions"], alone, strict=True):
                np.testing.assert_allclose(found["box"], np.add(own["box"], [left, top] * 2), atol=1e-3)
    assert np.count_nonzero(counts) > 1
