"""Recognising heads, on networks whose outputs are drawn by hand."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

from clserve import Client, ServiceError
from clserve.wire.masks import mask_of
from tests.detection import heads
from tests.detection.heads import BOXES, CENTRES, CLASSES, CORNERS, HEADS, SCORES, one_to_many, probabilities, rows
from tests.models import building
from tests.models.building import Builder, photograph, saved

PHOTOGRAPH = photograph(720, 1280)
NAMES = {number: f"kind {number}" for number in range(80)}
STRETCHED = CORNERS * [2, 720 / 640, 2, 720 / 640]


def drawn(outputs, task=None, dtype="float32", classes=80, **metadata):
    build = Builder()
    nothing = build.Mul(
        build.ReduceMax(build.Cast(build.input("images", [1, 3, 640, 640], dtype), to=1), keepdims=0), 0.0
    )
    said = {"task": task, "names": repr(dict(list(NAMES.items())[:classes])), **metadata} if task else metadata
    return build.model({name: build.Add(nothing, array) for name, array in outputs.items()}, said)


def with_target_sizes():
    build, head = Builder(), HEADS["labelled_detect"]()
    nothing = build.Mul(build.ReduceMax(build.input("images", ["N", 3, 640, 640]), keepdims=0), 0.0)
    sizes = build.Cast(build.Tile(build.input("orig_target_sizes", ["N", 2], "int64"), [1, 2]), to=1)
    outputs = {
        "labels": build.Cast(build.Add(nothing, head["labels"].astype(np.float32)), to=TensorProto.INT64),
        "boxes": build.Mul(head["boxes"] / 640, sizes),
        "scores": build.Add(nothing, head["scores"]),
    }
    model = build.model(outputs)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("labels", TensorProto.INT64, None))
    return model


def yolox():
    build = Builder()
    cells = build.AveragePool(build.input("images", [1, 3, 64, 64]), kernel_shape=[8, 8], strides=[8, 8])
    levels = []
    for stride in (1, 2, 4):
        boxes, objectness, classes = (build.conv(cells, 3, count, 1, stride, gain=0.003) for count in (4, 1, 3))
        joined = build.Concat(boxes, build.Sigmoid(objectness), build.Sigmoid(classes), axis=1)
        levels.append(build.Reshape(joined, [1, 8, -1]))
    return build.model({"output": build.Transpose(build.Concat(*levels, axis=2), perm=[0, 2, 1])})


YOLOV5 = rows(25200, CENTRES, [1, 1], probabilities())
RTDETR = HEADS["rtdetr_detect"]()
SEGMENT = {"output0": one_to_many(heads.COEFFICIENTS), "output1": heads.PROTOTYPES}
RECOGNISED = {
    "v8": (drawn({"output0": one_to_many()}, "detect"), "yolo_detect", "detect", BOXES),
    "v9": (drawn({"output0": one_to_many()}, names=repr(NAMES), stride="32"), "yolo_detect", "detect", BOXES),
    "in bytes": (drawn({"output0": one_to_many()}, "detect", "uint8"), "yolo_detect", "detect", BOXES),
    "transposed": (drawn({"output0": one_to_many().swapaxes(1, 2)}, "detect"), "yolo_detect", "detect", BOXES),
    "v5": (drawn({"output0": YOLOV5}, names=repr(NAMES), stride="32"), "yolov5_detect", "detect", BOXES),
    "v10": (drawn(HEADS["yolo_end_to_end"](), "detect"), "yolo_end_to_end", "detect", BOXES),
    "segment": (drawn(SEGMENT, "segment"), "yolo_segment", "segment", BOXES),
    "segment 26": (drawn(HEADS["yolo_end_to_end_segment"](), "segment"), "yolo_end_to_end_segment", "segment", BOXES),
    "pose": (drawn(HEADS["yolo_pose"](), "pose", kpt_shape="[17, 3]"), "yolo_pose", "pose", BOXES),
    "obb": (drawn(HEADS["yolo_obb"](), "obb", classes=20), "yolo_obb", "obb", [[160, 80, 440, 280], BOXES[1]]),
    "RF-DETR": (drawn({"dets": RTDETR["boxes"], "labels": RTDETR["logits"]}), "rtdetr_detect", "detect", STRETCHED),
    "D-FINE": (with_target_sizes(), "labelled_detect", "detect", STRETCHED),
}
GRIDS = {f"grid {side}": np.full((1, 255, side, side), -9, np.float32) for side in (20, 80, 40)}
AMBIGUOUS = {
    "the shape of v8": (drawn({"output0": one_to_many()}), "yolo_detect", BOXES),
    "the shape of v5": (drawn({"output0": YOLOV5}), "yolov5_detect", BOXES),
    "the shape of v10": (drawn(HEADS["yolo_end_to_end"]()), "yolo_end_to_end", BOXES),
    "the shape of masks": (drawn(SEGMENT), "yolo_segment", BOXES),
    "decoded": (drawn({"output": rows(8400, CENTRES, [1, 1], probabilities())}), "yolov5_detect", BOXES),
    "queries": (drawn({"a": RTDETR["boxes"], "b": RTDETR["logits"]}), "rtdetr_detect", STRETCHED),
    "apart": (drawn(dict(zip("ab", HEADS["decoded_detect"]().values(), strict=True))), "decoded_detect", BOXES),
    "flat": (drawn(HEADS["rows_detect"]()), "rows_detect", BOXES),
    "points": (drawn(HEADS["yolo_pose"]()), "yolo_pose", BOXES),
    "grids": (drawn(GRIDS), "yolov5_levels_detect", np.zeros((0, 4))),
}


@pytest.fixture(scope="module")
def families(tmp_path_factory, cache_folder):
    folder = tmp_path_factory.mktemp("families")
    for name, (model, *_) in (RECOGNISED | AMBIGUOUS | {"yolox": (yolox(),)}).items():
        saved(model, folder / f"{name}.onnx")
    with Client.local(models=folder) as client:
        yield client


def column(found, key):
    return [each[key] for each in found.predictions]


@pytest.mark.parametrize("name", RECOGNISED)
def test_a_family_is_recognised_and_drawn(families, name):
    _, head, task, boxes = RECOGNISED[name]
    found = families.predict(name, PHOTOGRAPH)
    assert (families.models()[name]["predict"]["head"], found.task, column(found, "class")) == (head, task, CLASSES)
    np.testing.assert_allclose(column(found, "box"), boxes, atol=0.01)
    np.testing.assert_allclose(column(found, "score"), SCORES, atol=1e-5)
    first = found.predictions[0]
    more = {"segment": {"mask"}, "pose": {"keypoints"}, "obb": {"corners"}}.get(task, set())
    assert first.keys() == {"label", "class", "score", "box"} | more
    if task == "segment":
        assert (first["mask"]["size"], mask_of(first["mask"]).sum()) == ([720, 1280], 280 * 100)
        assert mask_of(first["mask"])[40:320, 200:300].all()
    if task == "pose":
        np.testing.assert_allclose(first["keypoints"][1], [226, 70, 1 / 17], atol=1e-4)
    assert (np.asarray(found.draw()) != PHOTOGRAPH).any()
    one = families.predict(name, PHOTOGRAPH, {"classes": [2]})
    assert (one.predictions, one.limited) == (found.predictions[1:], ())
    assert families.predict(name, PHOTOGRAPH, {"max_detections": 1}).limited == ("kept",)


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_two_readings_are_refused_with_the_line_that_settles_them(families, name):
    _, head, boxes = AMBIGUOUS[name]
    with pytest.raises(ServiceError, match=f"Add `head: .* to {name}.yaml") as refusal:
        families.predict(name, PHOTOGRAPH)
    assert head in refusal.value.message
    found = families.predict(name, PHOTOGRAPH, {"head": head})
    np.testing.assert_allclose(np.reshape(column(found, "box"), (-1, 4)), boxes, atol=0.01)


def test_yolox_gets_its_own_preparation(families):
    params = {"input_size": 64, "letterbox": "top_left", "channel_order": "bgr", "std": 1, "resize": "opencv"}
    images = families.primitive("prepare_image", {"image": PHOTOGRAPH}, params)["output"]
    inputs = {"head": building.answers(yolox(), {"images": images})["output"], "image_sizes": [[720, 1280]]}
    expected = families.pipeline("yolox_detect", inputs, {"input_size": 64})["boxes"]
    assert len(expected) > 5
    np.testing.assert_allclose(column(families.predict("yolox", PHOTOGRAPH), "box"), expected, atol=0.01)


def test_errors_speak_of_the_request_and_not_of_inner_nodes(families):
    for params, field in (
        ({"input_size": 32}, "params.input_size"),
        ({"score_threshold": 25}, "params.score_threshold"),
        ({"score_threshold": {"17": 25}}, "params.score_threshold.17"),
        ({"mean": [0.485, 0.456, 0.406], "std": 0.22}, "params.mean"),
        ({"head": "yolo_end_to_end"}, "params.head"),
        ({"head": "rows_detect"}, "params.head"),
        ({"layout": 5}, "params.layout"),
        ({"head": "yolo_pose", "keypoint_shape": ["a", "b"]}, "params.keypoint_shape"),
    ):
        with pytest.raises(ServiceError) as refusal:
            families.predict("v8", PHOTOGRAPH, params)
        assert (refusal.value.field.startswith(field), "Node" in refusal.value.message) == (True, False), params


def test_a_frame_may_be_in_a_cameras_own_form(families):
    found = families.predict("segment", np.zeros((1080, 1280), np.uint8), {"image_format": "nv12"})
    assert found.image == {"height": 720, "width": 1280}
    assert found.predictions == families.predict("segment", PHOTOGRAPH).predictions


def test_a_configuration_for_another_kind_of_model_is_passed_over(local, tmp_path):
    config = {"architectures": ["ResNetForImageClassification"], "id2label": dict(enumerate("abcdefghij"))}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.5, "resample": 5}')
    expected = column(local.predict("yolo", PHOTOGRAPH), "box")
    for has_metadata in (True, False):
        with Client.local(models=saved(building.yolo(metadata=has_metadata), tmp_path / "yolo.onnx")) as client:
            assert column(client.predict("yolo", PHOTOGRAPH), "box") == expected
