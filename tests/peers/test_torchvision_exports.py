"""torchvision's detectors, exported whole, against ONNX Runtime and against torchvision itself."""

import warnings
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment
from torchvision.models.detection.roi_heads import expand_boxes

from clserve import Client
from clserve.compiler.network import Network
from clserve.graph.onnx.file import read_onnx
from clserve.graph.typed_layers import Calling
from clserve.graph.unchosen_model import ModelParameters
from clserve.tensor import TensorSpec
from clserve.wire.masks import mask_of
from tests.peers.test_detectors import GREY, SCENES, require_none_few_and_many, session_of, until_few_are_found

with warnings.catch_warnings(action="ignore"):
    from benchmarks.peers.torchvision_detectors import EXPORTS, module_of, pixels_of

pytestmark = pytest.mark.filterwarnings("ignore")

QUICK = "mask-rcnn", "keypoint-rcnn", "ssdlite-whole"
NAMES = [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in EXPORTS]


def scenes_for(name):
    """At the size of a fixed input, where the library and we then resize alike."""
    sides, keys = EXPORTS[name].sides, [key for key in SCENES if key.startswith("astronaut")]
    chosen = [SCENES[key] for key in [*keys[2 :: 2 if "resnet50" in name else 1], "coffee-1.5"]]
    for scene in [np.full_like(chosen[0], GREY), *chosen]:
        yield np.asarray(Image.fromarray(scene).resize(sides[::-1])) if sides else scene


def order_like(expected, boxes, classes):
    """Rounding may swap two rows whose scores are nearly level. Two boxes may be clipped to the same."""
    apart = np.abs(expected["boxes"][:, None] - boxes).max(axis=2, initial=0) + (expected["labels"][:, None] != classes)
    return linear_sum_assignment(apart + 1e-3 * np.abs(np.subtract(*np.indices(apart.shape))))[1]


def is_on_a_tie(box):
    """A box is widened and cut to whole pixels before its mask is pasted, so any rounding may move that by one."""
    (corners,) = expand_boxes(torch.from_numpy(box[None]), 30 / 28).numpy()
    return (np.abs(corners - corners.round()) < 2e-3).any()


def assert_same_keypoints(found, expected):
    """Two neighbouring pixels may be equally high, within rounding."""
    apart = np.abs(found - expected).max(axis=2)
    assert (apart < 3).all()
    assert (apart > 0.01).sum() <= 0.02 * apart.size


@pytest.mark.parametrize("name", NAMES)
def test_agreement(zoo_file, name):
    session, counts = session_of(zoo_file(name)), []
    with Client.local(models=zoo_file(name)) as client:
        for scene in until_few_are_found(scenes_for(name), counts):
            pixels = pixels_of(scene).numpy()
            expected = session.run(None, inputs := {"images": pixels[None] if EXPORTS[name].has_batch else pixels})
            found = list(client.model(name, inputs).outputs.values())
            assert [(each.dtype, each.shape) for each in found] == [(each.dtype, each.shape) for each in expected]
            labels = next(place for place, each in enumerate(found) if each.dtype == np.int64)
            order = order_like({"boxes": expected[0], "labels": expected[labels]}, found[0], found[labels])
            for own, theirs in zip(found, expected, strict=True):
                if theirs.ndim == 3:
                    assert_same_keypoints(own[order], theirs)
                elif theirs.ndim == 4:
                    rows = [row for row, box in enumerate(expected[0]) if not is_on_a_tie(box)]
                    assert (np.abs(own[order[rows]] - theirs[rows]) < 2e-4).all()
                else:
                    np.testing.assert_allclose(own[order], theirs, atol=2e-4 * np.abs(theirs).max(initial=1))
            counts.append(len(order))
    require_none_few_and_many(counts)


@pytest.mark.parametrize("name", NAMES)
def test_the_objects_that_torchvision_finds(zoo_file, name):
    network, counts = module_of(name), []
    with Client.local(models=zoo_file(name)) as client, torch.no_grad():
        for scene in until_few_are_found(scenes_for(name), counts):
            theirs = {key: each.numpy() for key, each in network([pixels_of(scene)])[0].items()}
            ours = client.predict(name, scene, {"score_threshold": 0}).predictions
            counts.append(len(ours))
            # Rounding decides whether a score on the file's threshold passes.
            both = min(len(ours), len(theirs["boxes"]))
            assert all(each < 0.0501 for each in [*theirs["scores"][both:], *(own["score"] for own in ours[both:])])
            ours, theirs = ours[:both], {key: each[:both] for key, each in theirs.items()}
            boxes, classes = np.reshape([each["box"] for each in ours], (-1, 4)), [each["class"] for each in ours]
            for row, own in enumerate(ours[place] for place in order_like(theirs, boxes, np.array(classes))):
                assert (own["class"], own["score"]) == (
                    theirs["labels"][row],
                    pytest.approx(theirs["scores"][row], abs=1e-3),
                )
                np.testing.assert_allclose(own["box"], theirs["boxes"][row], atol=0.05)
                assert ("mask" in own, "keypoints" in own) == ("masks" in theirs, "keypoints" in theirs)
                if "mask" in own and not is_on_a_tie(theirs["boxes"][row]):
                    expected = theirs["masks"][row, 0] > 0.5
                    assert (mask_of(own["mask"]) != expected).sum() <= 1 + 0.001 * expected.sum()
            if ours and "keypoints" in theirs:
                points = np.array([each["keypoints"] for each in ours])
                assert_same_keypoints(points[order_like(theirs, boxes, np.array(classes))], theirs["keypoints"])
    require_none_few_and_many(counts)


@pytest.mark.parametrize(("name", "last"), [("mask-rcnn", "paste_patches"), ("keypoint-rcnn", "heatmap_peaks")])
def test_no_launch_is_repeated_for_each_level_or_box(zoo_file, name, last):
    network = Network(name, read_onnx(zoo_file(name)))
    shape = (*[1] * EXPORTS[name].has_batch, 3, 120, 160)
    graph = network.layers(ModelParameters(), {"images": TensorSpec("float32", shape)})
    called = Counter(each.layer.primitive.name for each in graph.layers(Calling))
    assert (called["pyramid_roi_align"], called[last]) == (2, 1)


def test_a_photograph_of_another_size_than_a_fixed_input(zoo_file):
    """At twice the size, with each pixel four times, it is the same picture to the network."""
    scene = list(scenes_for("ssdlite-whole"))[-2]
    with Client.local(models=zoo_file("ssdlite-whole")) as client:
        small, large = (
            client.predict("ssdlite-whole", each).predictions for each in (scene, scene.repeat(2, 0).repeat(4, 1))
        )
    assert len(small) > 3
    np.testing.assert_allclose(
        [each["box"] for each in large], [np.multiply(each["box"], [4, 2, 4, 2]) for each in small], atol=0.05
    )
