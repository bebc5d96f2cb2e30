"""The files of `clserve predict --export`, read back by the tools that they are for."""

import os
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools.coco import COCO
from scipy.ndimage import binary_fill_holes

from clserve.wire.masks import mask_of
from tests.cli.test_exports import annotations, exported
from tests.peers.test_detectors import SCENES

os.environ.setdefault("YOLO_OFFLINE", "1")
from ultralytics.data import YOLODataset
from ultralytics.data.utils import polygon2mask

pytestmark = pytest.mark.filterwarnings("ignore")

SIDES = np.array([384, 640])


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out/images").mkdir(parents=True)
    Image.fromarray(SCENES["astronaut-1.5"]).save("out/images/1.png")


@pytest.mark.parametrize("name", ["yolo11n-nms", "yolo11n-seg-nms", "yolo11n-pose-nms", "yolo11n-obb-nms"])
def test_pycocotools_ultralytics_and_pandas_read_them(zoo_file, name):
    """Ultralytics drops rows that are the same, as an untrained network's weaker boxes are once clipped."""
    (line,) = exported(zoo_file(name), "out/images", "--param", "max_detections=12", formats=["coco", "csv", "yolo"])
    found, task = line["predictions"], line["task"]
    assert len(found) > 5

    table = pd.read_csv("out/results.csv")
    assert table["class"].tolist() == [each["class"] for each in found]
    np.testing.assert_allclose(table[["x1", "y1", "x2", "y2"]], [each["box"] for each in found], atol=0.01)

    results = COCO(annotations({"1.png": 1}, {}, SIDES[::-1].tolist())).loadRes("out/results.json")
    for own, read in zip(found, results.anns.values(), strict=True):
        assert (read["category_id"], read["score"]) == (own["class"], pytest.approx(own["score"], abs=1e-5))
        assert task != "segment" or np.array_equal(results.annToMask(read), mask_of(own["mask"]))
        assert task != "pose" or np.allclose(read["keypoints"], np.ravel(own["keypoints"]), atol=0.01)

    data = {"names": dict(enumerate(range(80))), "kpt_shape": [17, 3], "channels": 3}
    (labels,) = YOLODataset("out/images", data=data, task=task, augment=False).labels
    assert labels["cls"].ravel().tolist() == [each["class"] for each in found]
    for row, own in enumerate(found):
        if task == "segment":
            drawn, mask = polygon2mask(SIDES[::-1], [labels["segments"][row] * SIDES]) > 0, mask_of(own["mask"])
            assert (drawn | ~mask).all()
            # A polygon has no holes, and the lines that join its parts enclose nothing.
            assert cv2.contourArea(np.float32(labels["segments"][row] * SIDES)) <= binary_fill_holes(mask).sum()
        elif task == "obb":
            np.testing.assert_allclose(labels["segments"][row] * SIDES, np.clip(own["corners"], 0, SIDES), atol=0.01)
        else:
            centre, size = labels["bboxes"][row].reshape(2, 2) * SIDES
            np.testing.assert_allclose([*centre - size / 2, *centre + size / 2], own["box"], atol=0.01)
        if task == "pose":
            seen = (points := labels["keypoints"][row])[:, 2] > 0
            np.testing.assert_allclose(points[seen, :2] * SIDES, np.array(own["keypoints"])[seen, :2], atol=0.01)
    assert task != "pose" or labels["keypoints"].any()
