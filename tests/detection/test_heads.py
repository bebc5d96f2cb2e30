"""Each family's pipeline finds what was drawn into its head, and refuses the heads of the others."""

import numpy as np
import pytest

from benchmarks import scenes
from clserve import ServiceError
from tests.detection import heads
from tests.detection.heads import BOXES, CENTRES, CLASSES, HEADS, SCORES, SIZES, one_to_many, probabilities, rows

CENTRED = {"input_size": 640, "letterbox": "center"}


@pytest.mark.parametrize("name", HEADS)
def test_the_objects_are_found_in_the_photograph(client, name):
    params = CENTRED | ({"mask_size": SIZES[0]} if "segment" in name else {})
    found = client.pipeline(name, HEADS[name]() | {"image_sizes": SIZES}, params)
    assert (found["classes"].tolist(), found["batch_indices"].tolist(), found.limited) == (CLASSES, [0, 0], ())
    np.testing.assert_allclose(found["scores"], SCORES, atol=1e-5)
    if "obb" in name:
        np.testing.assert_allclose(found["boxes"], [[160, 80, 440, 280], BOXES[1]], atol=1e-3)
        np.testing.assert_allclose(found["corners"][0], [[160, 280], [440, 280], [440, 80], [160, 80]], atol=1e-3)
    else:
        np.testing.assert_allclose(found["boxes"], BOXES, atol=1e-3)
    if "pose" in name:
        np.testing.assert_allclose(found["keypoints"], (heads.POINTS - [0, 140, 0]) * [2, 2, 1], atol=1e-4)
    if "segment" in name:
        expected = np.zeros((2, 720, 1280), bool)
        expected[0, 40:320, 200:300] = expected[1, 200:380, 800:920] = True
        np.testing.assert_array_equal(found["masks"], expected)
    nothing = client.pipeline(name, HEADS[name]() | {"image_sizes": SIZES}, params | {"score_threshold": 0.95})
    assert {len(array) for array in nothing.outputs.values()} == {0}


def test_boxes_that_cross_are_both_kept_though_their_upright_boxes_are_the_same(client):
    head = np.float32([[[300, 300, 200, 20, score, angle] for score, angle in ((0.9, 0.8), (0.8, -0.8), (0.7, 0.82))]])
    assert client.pipeline("yolo_obb", {"head": head.swapaxes(1, 2)})["scores"].tolist() == pytest.approx([0.9, 0.8])


def test_detr_undoes_the_letterbox_that_it_is_told_of(client):
    inputs = {"logits": [[[9, 0]]], "boxes": [[[0.5, 0.5, 0.75, 0.5]]], "image_sizes": [[1080, 810]]}
    assert client.pipeline("detr_detect", inputs)["boxes"].tolist() == [[101.25, 270, 708.75, 810]]
    assert client.pipeline("detr_detect", inputs, CENTRED)["boxes"].tolist() == [[0, 270, 810, 810]]


def test_rows_name_their_own_images_and_may_be_none(client):
    given = {"rows": [[1, 0, 0, 9, 9, 3, 0.5], [0, 0, 0, 5, 5, 1, 0.4]], "image_sizes": [[640, 640], [64, 64]]}
    found = client.pipeline("rows_detect", given, {"score_column": 6, "class_column": 5})
    assert (found["batch_indices"].tolist(), found["classes"].tolist()) == ([0, 1], [1, 3])
    np.testing.assert_allclose(found["boxes"][:, 2], [5, 0.9])
    assert client.pipeline("rows_detect", {"rows": np.zeros((0, 7), np.float32)})["boxes"].shape == (0, 4)


def yolov5(count=25200, classes=80):
    return rows(count, CENTRES, [1, 1], probabilities(classes) if classes > 1 else SCORES)


def near_zero(shape):
    return np.full(shape, 0.001, np.float32)


END_TO_END = HEADS["yolo_end_to_end"]()
POSE = {"head": one_to_many(heads.POINTS)}
SPLIT = {"boxes0": np.zeros((1, 64, 80, 80), np.float32), "scores0": near_zero((1, 80, 80, 80))}


@pytest.mark.parametrize(
    ("name", "inputs", "params", "field", "words"),
    [
        ("yolo_detect", END_TO_END, {}, "inputs.head", "use yolo_end_to_end"),
        ("yolo_detect", END_TO_END, {"layout": "nhwc"}, "inputs.head", "use yolo_end_to_end"),
        ("yolo_detect", {"head": END_TO_END["head"][:, :20]}, {}, "inputs.head", "yolo_end_to_end"),
        ("yolov5_detect", END_TO_END, {}, "inputs.head", "use yolo_end_to_end"),
        ("yolo_detect", POSE, {}, "inputs.head", "yolo_pose"),
        ("yolo_detect", {"head": POSE["head"][..., :21]}, {}, "inputs.head", "yolo_"),
        ("yolo_detect", {"head": one_to_many(heads.ANGLES)}, {}, "inputs.head", "yolo_obb"),
        ("yolo_detect", {"head": one_to_many(3 * heads.COEFFICIENTS)}, {}, "inputs.head", "yolo_segment"),
        ("yolo_detect", {"head": yolov5()}, {}, "inputs.head", "use yolov5_detect"),
        ("yolo_detect", {"head": yolov5()}, {"layout": "nhwc"}, "inputs.head", "use yolov5_detect"),
        ("yolo_detect", {"head": yolov5(classes=20)}, {"layout": "nhwc"}, "inputs.head", "use yolov5_detect"),
        ("yolo_end_to_end", {"head": yolov5(8400, 1)}, {}, "inputs.head", "every cell"),
        (
            "rtdetr_detect",
            {"boxes": rows(300, CENTRES), "logits": heads.logits(80), "image_sizes": SIZES},
            {},
            "inputs.boxes",
            "decoded_detect",
        ),
        ("yolov5_detect", {"head": one_to_many()}, {}, "inputs.head", "use yolo_detect"),
        ("yolov5_detect", {"head": one_to_many().swapaxes(1, 2)}, {}, "inputs.head", "use yolo_detect"),
        ("yolov5_detect", {"head": heads.yolox()}, {}, "inputs.head", "yolox_detect"),
        ("yolox_detect", {"head": yolov5(8400)}, {}, "inputs.head", "use yolov5_detect"),
        ("yolox_detect", {"head": heads.yolox()}, {"input_size": 416}, "params.input_size", "3549"),
        ("yolo_pose", {"head": one_to_many()}, {}, "inputs.head", "use yolo_detect"),
        ("yolo_obb", {"head": one_to_many()}, {}, "inputs.head", "use yolo_detect"),
        (
            "yolo_obb",
            HEADS["yolo_obb"]() | {"image_sizes": SIZES},
            {"letterbox": "stretch"},
            "params.letterbox",
            "skew",
        ),
        ("yolo_end_to_end", {"head": one_to_many()}, {}, "inputs.head", "use yolo_detect"),
        ("yolo_end_to_end", {"head": yolov5(classes=1)}, {}, "inputs.head", "every cell"),
        ("yolo_end_to_end", HEADS["yolo_end_to_end_pose"](), {}, "inputs.head", "yolo_end_to_end_pose"),
        ("yolo_end_to_end_pose", HEADS["yolo_end_to_end_pose"](), {"keypoint_shape": [17, 2]}, "inputs.head", "40"),
        ("yolo_split_detect", SPLIT, {}, "params.activation", "probabilities already"),
        (
            "yolov5_levels_detect",
            {f"level{n}": near_zero((1, 255, 80 >> n, 80 >> n)) for n in range(3)},
            {},
            "params.activation",
            "give none",
        ),
        (
            "yolo_split_detect",
            SPLIT | {"scores0": SPLIT["scores0"] - 5},
            {"activation": "none"},
            "inputs.scores0",
            "logits",
        ),
        ("yolo_detect", {"head": one_to_many()}, {"score_threshold": 25}, "params.score_threshold", "mean 0.25"),
        ("detr_detect", scenes.detr().inputs, {"score_threshold": 50}, "params.score_threshold", "mean 0.5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_head_of_another_kind_is_refused(client, name, inputs, params, field, words):
    with pytest.raises(ServiceError, match=words) as refusal:
        client.pipeline(name, inputs, params)
    assert (refusal.value.status, refusal.value.field) == (422, field)


def test_heads_that_are_only_unusual_are_read(client):
    assert len(client.pipeline("yolo_split_detect", SPLIT, {"activation": "none"})["boxes"]) == 0
    blank = {"logits": np.zeros((1, 100, 92), np.float32), "boxes": near_zero((1, 100, 4)), "image_sizes": SIZES}
    assert len(client.pipeline("detr_detect", blank)["boxes"]) == 0
    fractions = yolov5() / np.where(np.arange(85) < 4, np.float32(640), 1)
    assert client.pipeline("yolov5_detect", {"head": fractions})["classes"].tolist() == CLASSES
    for shape, params in (
        ((1, 100, 21), {}),
        ((1, 6, 300), {}),
        ((1, 5040, 85), {"layout": "nhwc", "input_size": [384, 640]}),
    ):
        assert len(client.pipeline("yolo_detect", {"head": near_zero(shape)}, params)["boxes"]) == 0
    logits = {"head": 10 * one_to_many()}
    assert len(client.pipeline("yolo_detect", logits, {"score_threshold": 5, "strict": False})["boxes"]) == 2


def test_limited_says_that_max_detections_left_some_out(client):
    results = [client.pipeline("yolo_detect", {"head": one_to_many()}, {"max_detections": most}) for most in (1, 2, 3)]
    assert [(each.limited, each.truncated) for each in results] == [(("kept",), ()), ((), ()), ((), ())]
