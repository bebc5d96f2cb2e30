"""`predict` beside Ultralytics' own, on the same exports, photographs and thresholds."""

import os

import numpy as np
import onnx
import pytest
from PIL import Image
from skimage import data

from clserve import Client
from clserve.wire.masks import mask_of

os.environ.setdefault("YOLO_OFFLINE", "1")
import ultralytics

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = [
    *("yolov3-tiny", "yolov5n", "yolov8n", "yolo11n", "yolov10n", "yolo26n", "rtdetr-l", "yolo11n-cls"),
    *(f"{generation}-{task}" for generation in ("yolo11n", "yolo26n") for task in ("seg", "pose", "obb")),
]


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photographs")
    for name, size in {"astronaut": (301, 403), "coffee": (600, 400), "chelsea": (97, 61)}.items():
        Image.fromarray(getattr(data, name)()).resize(size).save(folder / f"{name}.png")
    return [*sorted(folder.iterdir()), ultralytics.ASSETS / "bus.jpg"]


def threshold_between_scores(client, name, path):
    """About twenty pass it, and none is within rounding of it."""
    scores = np.array([each["score"] for each in client.predict(name, path, {"score_threshold": 1e-4}).predictions])
    middles, gaps = (scores[:-1] + scores[1:])[10:30] / 2, -np.diff(scores)[10:30]
    return float(middles[gaps.argmax()])


def require_same_objects(ours, theirs):
    found = theirs.boxes if theirs.obb is None else theirs.obb
    assert len(ours) == len(found) > 0
    boxes, classes = (np.array([each[key] for each in ours]) for key in ("box", "class"))
    for row, (box, number, score) in enumerate(zip(found.xyxy.numpy(), found.cls.numpy(), found.conf, strict=True)):
        wrong = np.abs(boxes - box).max(axis=1) + 99 * (classes != number)
        match = ours[(wrong + 9 * np.abs([each["score"] - float(score) for each in ours])).argmin()]
        assert (match["label"], match["score"]) == (theirs.names[int(number)], pytest.approx(float(score), abs=5e-3))
        np.testing.assert_allclose(match["box"], box, atol=0.1)
        if theirs.obb is not None:
            apart = np.abs(np.array(match["corners"])[:, None] - found.xyxyxyxy[row].numpy()).max(axis=2)
            assert apart.min(axis=0).max() < 0.5
        if theirs.keypoints is not None:
            points, expected = np.array(match["keypoints"]), theirs.keypoints.data[row].numpy()
            np.testing.assert_allclose(points[:, :2], expected[:, :2], atol=0.1)
            np.testing.assert_allclose(points[:, 2], expected[:, 2], atol=5e-3)
        if theirs.masks is not None:
            mask, expected = mask_of(match["mask"]), theirs.masks.data[row].numpy() > 0
            assert (mask != expected).sum() <= 0.1 * np.prod(box[2:] - box[:2] + 1)


@pytest.mark.parametrize("name", NAMES)
def test_the_same_objects(zoo_file, photographs, name):
    model = (ultralytics.RTDETR if "rtdetr" in name else ultralytics.YOLO)(str(zoo_file(name)))
    with Client.local(models=zoo_file(name)) as client:
        for path in photographs:
            if "cls" in name:
                (theirs,) = model.predict(path, imgsz=128, device="cpu", verbose=False)
                ours = client.predict(name, path).predictions
                classes, scores = ([each[key] for each in ours] for key in ("class", "score"))
                np.testing.assert_allclose([scores, scores], [theirs.probs.top5conf, theirs.probs.data[classes]], 0.01)
                assert classes[0] == theirs.probs.top1
                continue
            least = threshold_between_scores(client, name, path)
            (theirs,) = model.predict(
                path, conf=least, iou=0.45, retina_masks=True, imgsz=128, device="cpu", verbose=False
            )
            require_same_objects(client.predict(name, path, {"score_threshold": least}).predictions, theirs)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("yolo11n", "yolo11n-cls")])
def test_without_its_metadata_a_file_is_read_in_the_same_way(zoo_file, tmp_path, name):
    model = onnx.load(zoo_file(name))
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "bare.onnx")
    with Client.local(models=[zoo_file(name), tmp_path]) as client:
        described, bare = (client.models()[each]["predict"] for each in (name, "bare"))
    assert (bare.get("problem"), bare["head"], bare["params"]) == (None, described["head"], described["params"])
