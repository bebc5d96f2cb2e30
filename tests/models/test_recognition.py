"""A head is read only where its last layers prove how. Otherwise the refusal's own lines must give the right boxes."""

import re

import numpy as np
import pytest
from onnx import TensorProto
from ruamel.yaml import YAML

from clserve import Client, ServiceError
from tests.models import decoders
from tests.models.building import Builder, answers, photograph, saved
from tests.models.decoders import SIDE

PHOTOGRAPH = photograph(SIDE, SIDE)
YX = slice(None, None, -1)


def corners(centres):
    return np.hstack([centres[:, :2] - centres[:, 2:] / 2, centres[:, :2] + centres[:, 2:] / 2])


def scored(boxes, scores, first_class=0):
    return boxes, scores.max(axis=1), scores.argmax(axis=1) + first_class


def with_objectness(rows):
    return scored(corners(rows[:, :4]), rows[:, 4:5] * rows[:, 5:])


def channels_first(boxes):
    return lambda head: scored(boxes(head[:4].T), head[4:].T)


# Each network, with how its own library reads its outputs.
PROVEN = {
    "scales itself": (decoders.yolov8(divisor=255), channels_first(corners)),
    "yolov8": (decoders.yolov8(), channels_first(corners)),
    "yolov8 turned": (decoders.yolov8(is_turned=True), lambda rows: scored(corners(rows[:, :4]), rows[:, 4:])),
    "yolov5": (decoders.yolov5(), with_objectness),
    "yolov5 in place": (decoders.yolov5(is_in_place=True), with_objectness),
    "yolov6": (decoders.yolov6(), with_objectness),
    "yolov10": (decoders.end_to_end(), lambda rows: (rows[:, :4], rows[:, 4], rows[:, 5])),
}
ADVISED = {
    "scales itself otherwise": (decoders.yolov8(divisor=128), channels_first(corners)),
    "fractions": (decoders.yolov8(unit=SIDE), channels_first(lambda boxes: SIDE * corners(boxes))),
    "corners": (decoders.yolov8("corners"), channels_first(lambda boxes: boxes)),
    "corners turned": (decoders.yolov8("corners", is_turned=True), lambda rows: scored(rows[:, :4], rows[:, 4:])),
    "decoded yolox": (decoders.decoded_yolox(), with_objectness),
    "rows in fractions": (decoders.end_to_end(SIDE), lambda rows: (SIDE * rows[:, :4], rows[:, 4], rows[:, 5])),
    "class first": (decoders.end_to_end(places=(2, 1, 0)), lambda rows: (rows[:, 2:], rows[:, 1], rows[:, 0])),
    "class before score": (decoders.end_to_end(places=(0, 2, 1)), lambda rows: (rows[:, :4], rows[:, 5], rows[:, 4])),
    "every cell": (decoders.end_to_end(is_chosen=False), lambda rows: (rows[:, :4], rows[:, 4], rows[:, 5])),
    "ultraface": (decoders.ultraface(), lambda scores, boxes: scored(SIDE * boxes, scores[:, 1:], 1)),
    "apart": (decoders.apart(), scored),
    "y first": (decoders.apart(SIDE, YX), lambda boxes, scores: scored(SIDE * boxes[:, [1, 0, 3, 2]], scores)),
    "spare axis": (decoders.apart(SIDE, is_padded=True), lambda boxes, scores: scored(SIDE * boxes[:, 0], scores)),
    "detection output": (
        decoders.detection_output(),
        lambda rows: (SIDE * rows[0, :, 3:], rows[0, :, 2], rows[0, :, 1]),
    ),
}


def drawn_fractions():
    """Its layers show nothing."""
    build = Builder()
    nothing = build.Mul(build.ReduceMax(build.input("images", [1, 3, SIDE, SIDE]), keepdims=0), 0.0)
    return build.model({"boxes": build.Add(nothing, [[[0.2, 0.3, 0.6, 0.9]]]), "scores": build.Add(nothing, [[[0.9]]])})


def with_patches():
    build = Builder()
    nothing = build.ReduceMax(build.conv(build.input("images", [1, 3, SIDE, SIDE]), 3, 4, 15, 16), keepdims=0)
    build.input("orig_target_sizes", [1, 2], "int64")
    shapes = {"labels": (1, 5), "boxes": (1, 5, 4), "scores": (1, 5)}
    return build.model(
        {name: build.Mul(nothing, np.zeros(shape)) for name, shape in shapes.items()}, None, TensorProto.FLOAT
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory, cache_folder):
    folder = tmp_path_factory.mktemp("recognition")
    others = {"face": decoders.yolov5(landmarks=10), "drawn": drawn_fractions(), "patches": with_patches()}
    for name, model in ({name: model for name, (model, _) in (PROVEN | ADVISED).items()} | others).items():
        saved(model, folder / f"{name}.onnx")
    with Client.local(models=folder) as client:
        yield client


def advice_of(client, name, params=None):
    """The lines after `Add`, as a request's parameters."""
    with pytest.raises(ServiceError) as refusal:
        client.predict(name, PHOTOGRAPH, params)
    said = {}
    for line in re.findall("`([^`]+: [^`]+)`", refusal.value.message.rpartition(" Add ")[2]):
        said |= YAML(typ="safe").load(line)
    return said.pop("params", {}) | said


def assert_reads(client, name, params):
    model, read = (PROVEN | ADVISED)[name]
    levels = PHOTOGRAPH[..., ::-1] if name == "decoded yolox" else PHOTOGRAPH / (1 if "scales" in name else 255)
    outputs = answers(model, {"images": levels.transpose(2, 0, 1)[None].astype(np.float32)})
    boxes, scores, classes = read(*(each[0] for each in outputs.values()))
    found = client.predict(name, PHOTOGRAPH, params | {"score_threshold": 0.2}).predictions
    assert len(found) > 2
    assert found[0]["score"] == pytest.approx(scores.max(), abs=1e-4)
    for each in found:
        is_same = np.isclose(scores, each["score"], atol=1e-4) & (classes == each["class"])
        assert np.abs(boxes[is_same].clip(0, SIDE) - each["box"]).max(axis=1).min(initial=99) < 0.01
    return found


@pytest.mark.parametrize("name", PROVEN)
def test_what_the_last_layers_prove_needs_no_description(models, name):
    assert_reads(models, name, {})


@pytest.mark.parametrize("name", ADVISED)
def test_the_advice_gives_the_right_boxes(models, name):
    found = assert_reads(models, name, advice_of(models, name))
    if name == "every cell":
        assert advice_of(models, name)["iou_threshold"] < 1
        assert len(models.predict(name, PHOTOGRAPH, advice_of(models, name) | {"iou_threshold": 0}).predictions) < len(
            found
        )


@pytest.mark.parametrize(("name", "head"), [("fractions", "yolo_detect"), ("class first", "yolo_end_to_end")])
def test_a_named_head_gets_what_the_layers_show(models, name, head):
    assert_reads(models, name, {"head": head})


def test_a_softmax_must_say_where_its_background_is(models):
    head = {"head": "decoded_detect"}
    assert_reads(models, "ultraface", head | advice_of(models, "ultraface", head))
    with pytest.raises(ServiceError, match="2 classes, of which the first is the background"):
        models.predict("ultraface", PHOTOGRAPH, head | {"background": "first", "labels": ["face"]})


def test_fractions_that_no_layer_shows_are_noticed_in_the_boxes(models):
    head = advice_of(models, "drawn")
    (found,) = models.predict("drawn", PHOTOGRAPH, head | advice_of(models, "drawn", head)).predictions
    np.testing.assert_allclose(found["box"], SIDE * np.array([0.2, 0.3, 0.6, 0.9]), atol=1e-3)


@pytest.mark.parametrize("name", ["face", "patches"])
def test_an_export_that_only_resembles_a_family_is_refused(models, name):
    assert models.models()[name]["predict"]["task"] is None
