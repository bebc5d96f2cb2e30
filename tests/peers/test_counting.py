"""Tracking and counting with the trained FastestDet, on a video of six people. SAMPLES_FOLDER has both."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.models import building

pytestmark = pytest.mark.slow

CELLS, SIDE = 22, 352
DESCRIPTION = """
head: yolo_detect
labels: {0: person, 79: toothbrush}
params: {letterbox: stretch, resize: opencv, channel_order: bgr, mean: 0, std: 255, score_threshold: 0.65}
"""


@pytest.fixture(scope="module")
def video():
    return Path(os.environ["SAMPLES_FOLDER"], "video", "one-by-one-person-detection.mp4")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With further layers that give its output the form of YOLOv8's."""
    network = onnx.load(Path(os.environ["SAMPLES_FOLDER"], "models", "FastestDet.onnx"))
    build = building.Builder(opset=network.opset_import[0].version)
    cells = build.Reshape(network.graph.output[0].name, [1, 85, -1])
    objects, offsets, sizes, classes = build.Split(cells, split=[1, 2, 2, 80], axis=1, outputs=4)
    places = np.indices((CELLS, CELLS), np.float32)[::-1].reshape(2, -1)
    centres = build.Mul(build.Add(build.Tanh(offsets), places), SIDE / CELLS)
    scores = build.Mul(build.Pow(objects, 0.6), build.Pow(classes, 0.4))
    head = build.Concat(centres, build.Mul(build.Sigmoid(sizes), float(SIDE)), scores, axis=1)
    build.inputs += network.graph.input[:1]
    build.nodes[:0], build.constants[:0] = network.graph.node, network.graph.initializer
    (folder := tmp_path_factory.mktemp("counting")).joinpath("people.yaml").write_text(DESCRIPTION)
    return building.saved(build.model({"output0": head}), folder / "people.onnx")


def printed(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_example_counts_six_people(model, video):
    places = "--line", 640, 432, 640, 0, "--zone", 200, 100, 560, 100, 560, 430, 200, 430
    lines = printed("examples/counting.py", model, video, *places, "--threshold", 0.65).splitlines()
    assert lines == ["Crossed to the right: 6", "Crossed to the left: 0", "Entered the zone: 6"]


@pytest.mark.parametrize("every", [1, 2])
def test_six_tracks_go_from_the_table_across_the_line(model, video, every):
    lines = printed("-m", "clserve", "predict", model, video, "--track", "--every", every, "--param", "classes=person")
    centres = {}
    for line in lines.splitlines():
        for each in json.loads(line)["predictions"]:
            centres.setdefault(each["track"], []).append(np.mean(each["box"][::2]))
    assert sum(own[0] < 560 and own[-1] > 640 for own in centres.values()) == 6
