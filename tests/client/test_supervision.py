"""`to_supervision`, read back by supervision's own functions."""

import sys

import numpy as np
import pytest
import supervision as sv

import clserve.client
from clserve import ServiceError, SetupError, coco_run_lengths
from clserve.client.predictions import predictions_of

MASKS = np.zeros((2, 30, 40), bool)
MASKS[0, 2:10, 5:20] = MASKS[1, 15:30, 25:28] = True
BOXES = [[5, 2, 19, 9], [25, 15, 27, 29]]
CORNERS = [[[12, 2], [19, 5], [12, 9], [5, 6]], [[25, 15], [27, 15], [27, 29], [25, 29]]]
KEYPOINTS = [[[6, 3, 0.75], [7, 4, 0.25], [9, 8, 1]], [[26, 16, 0], [26, 20, 0.25], [26, 28, 0.125]]]
COLUMNS = {"box": BOXES, "mask": coco_run_lengths(MASKS), "corners": CORNERS, "keypoints": KEYPOINTS}
FIELDS = {
    "detect": ["box"],
    "segment": ["box", "mask"],
    "semantic": ["mask"],
    "obb": ["box", "corners"],
    "text_regions": ["box", "corners"],
    "pose": ["box", "keypoints"],
}


def reply(task, **fields):
    usual = {"model": "m", "task": task, "image": {"height": 30, "width": 40}, "device": "", "timing": {}}
    return predictions_of(usual | fields, None)


def found(task, count=2):
    rows = [{"label": "cat", "class": 15, "score": 0.75}, {"label": "giraffe", "class": 3, "score": 0.5}][:count]
    own = [{name: COLUMNS[name][row] for name in FIELDS.get(task, ())} for row in range(count)]
    return reply(task, predictions=[each | more for each, more in zip(rows, own, strict=True)])


@pytest.mark.parametrize("task", FIELDS)
def test_detections_and_an_empty_frame_can_be_merged(task):
    empty = found(task, 0).to_supervision()
    assert empty.is_empty()
    both = sv.Detections.merge([empty, found(task).to_supervision()])
    assert (both.xyxy.tolist(), both.confidence.tolist(), both.class_id.tolist()) == (BOXES, [0.75, 0.5], [15, 3])
    assert both["class_name"].tolist() == ["cat", "giraffe"]
    np.testing.assert_array_equal(both.mask, MASKS if "mask" in FIELDS[task] else None)


@pytest.mark.parametrize("task", ["obb", "text_regions"])
def test_corners_are_what_its_annotator_draws(task):
    picture = sv.OrientedBoxAnnotator(thickness=1).annotate(np.zeros((30, 40, 3), "u1"), found(task).to_supervision())
    assert (picture[2, 12].any(), picture[2, 5].any()) == (True, False)


def test_keypoints_stay_with_their_boxes():
    points = sv.KeyPoints.from_detections(found("pose").to_supervision()[[1, 0]])
    assert np.dstack([points.xy, points.keypoint_confidence]).tolist() == KEYPOINTS[::-1]


def test_what_a_chain_read():
    (lines := found("text_regions")).predictions[1]["text"] = "EXIT"
    assert lines.to_supervision()["text"].tolist() == ["", "EXIT"]


def test_classes():
    assert [each.tolist() for each in found("classify").to_supervision().get_top_k(1)] == [[15], [0.75]]


def test_a_depth_map_needs_its_kind():
    depth = reply("depth", picture=np.array([[0, 13107, 65535]], np.uint16), range=[2.0, 7.0])
    np.testing.assert_allclose(depth.to_supervision("depth_m").values, [[2, 3, 7]])
    with pytest.raises(ServiceError, match=r"give depth_kind.*relative_inverse"):
        depth.to_supervision()


@pytest.mark.parametrize(("task", "fields"), [("embed", {"embedding": [1.0]}), ("matte", {"picture": MASKS[0]})])
def test_a_task_that_it_cannot_hold(task, fields):
    with pytest.raises(ServiceError, match=f"no type for what the task {task} gives"):
        reply(task, **fields).to_supervision()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    monkeypatch.delitem(sys.modules, "clserve.client.for_supervision", raising=False)
    monkeypatch.delattr(clserve.client, "for_supervision", raising=False)
    with pytest.raises(SetupError, match=r"needs supervision: pip install 'clserve\[supervision\]'"):
        found("detect").to_supervision()
