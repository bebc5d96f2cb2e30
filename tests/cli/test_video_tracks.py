"""Numbers that follow objects."""

import builtins
import sys

import numpy as np
import pytest

from clserve import SetupError
from clserve.cli.video_tracks import Tracker
from clserve.client.predictions import predictions_of


def frame(*objects, task="detect", **notices):
    """Each object is its left edge and its score."""
    boxes = [{"label": "a", "class": 0, "score": score, "box": [x, 20, x + 40, 100]} for x, score in objects]
    reply = {"model": "m", "task": task, "image": {"height": 120, "width": 640}, "device": "", "timing": {}}
    return predictions_of(reply | {"predictions": boxes} | notices, np.zeros((120, 640, 3), np.uint8))


def tracks(frames, times=None, rate=10, threshold=0.25):
    tracker, times = Tracker(rate, threshold), times or [number / rate for number in range(len(frames))]
    followed = (tracker.follow(frame(*objects), time) for objects, time in zip(frames, times, strict=True))
    return [[each["track"] for each in found.predictions] for found in followed]


def test_objects_keep_their_numbers_from_their_first_frame_as_they_pass_each_other():
    frames = [[], *([(10 * step, 0.3), (305 - 10 * step, 0.9)][:: (-1) ** step] for step in range(30))]
    assert tracks(frames) == [[], *[[1, 2], [2, 1]] * 15]


def test_a_weak_box_continues_a_track_and_starts_none():
    assert Tracker(10, 0.25).params == {"score_threshold": 0.125}
    assert tracks([[(0, 0.9)], *[[(400, 0.2), (2, 0.13)]] * 20, [(4, 0.9)]]) == [[1]] * 22


@pytest.mark.parametrize(("score", "followed"), [(0.2, []), (0.9, [1])])
def test_only_a_strong_box_changes_the_class_of_a_track(score, followed):
    tracker, other = Tracker(10, 0.25), frame((0, score))
    other.predictions[0]["class"] = 1
    tracker.follow(frame((0, 0.9)), 0)
    assert [each["track"] for each in tracker.follow(other, 0.1).predictions] == followed


@pytest.mark.parametrize("threshold", [None, 0, -1])
def test_without_a_threshold_every_box_is_strong(threshold):
    assert Tracker(10, threshold).params == {}
    assert tracks([[(0, 0.01), (400, 0)]] * 2, threshold=threshold) == [[1, 2]] * 2


@pytest.mark.parametrize(("score", "limited"), [(0.2, ()), (0.3, ("nms",))])
def test_a_limit_that_cut_off_only_weak_boxes_is_not_reported(score, limited):
    assert Tracker(10, 0.25).follow(frame((0, 0.9), (99, score), limited=["nms"]), 0).limited == limited


@pytest.mark.parametrize(("missed", "number"), [(7, 1), (12, 2)])
def test_a_hidden_object_is_awaited_for_a_second(missed, number):
    assert tracks([[(0, 0.9)]] * 3 + [[]] * missed + [[(0, 0.9)]])[-1] == [number]


def test_motion_goes_on_through_dropped_frames():
    steps = [*range(10), 17]
    assert tracks([[(10 * step, 0.9)] for step in steps], [step / 10 for step in steps]) == [[1]] * 11


@pytest.mark.parametrize(
    ("rate", "times", "last"),
    [(0.2, [0, 5, 10, 15], 1), (10, [0, 0.1, 0.1, -7], 1), (10, [0, 0.1, 0.2, 60], 2)],
    ids=["far apart", "going back", "after a break"],
)
def test_frames_at_odd_times(rate, times, last):
    assert tracks([[(0, 0.9)]] * 4, times, rate) == [[1], [1], [1], [last]]


def test_a_box_that_is_not_a_number_spoils_no_other():
    assert [each[1] for each in tracks([[(np.nan, 0.9), (50, 0.9)]] * 3)] == [2] * 3


def test_nothing_is_kept_of_objects_that_are_gone():
    tracker = Tracker(10, 0.25)
    for number in range(200):
        (last,) = tracker.follow(frame((number // 2 * 100, 0.9)), number / 10).predictions
    assert last["track"] == 100
    assert len(tracker._objects) < 10


def test_a_track_is_drawn_in_its_own_colour_with_its_number():
    found = frame((0, 0.9), (200, 0.9))
    plain, followed = (np.asarray(each.draw()) for each in (found, Tracker(10, None).follow(found, 0)))
    assert plain[90, 0].tolist() == plain[90, 200].tolist()
    assert followed[90, 0].tolist() != followed[90, 200].tolist()
    assert followed[:, :200].any(axis=2).sum() > plain[:, :200].any(axis=2).sum()


def test_a_task_without_boxes_is_refused():
    with pytest.raises(SetupError, match="task is classify"):
        Tracker(10, None).follow(frame(task="classify"), 0)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "trackers", None)
    with pytest.raises(SetupError, match=r"needs trackers: pip install 'clserve\[track\]'"):
        Tracker(10, None)


def test_opencv_for_desktops_on_a_server(monkeypatch):
    def without_libgl(name, *arguments, usual=builtins.__import__):
        if name == "cv2":
            raise ImportError("libGL.so.1: cannot open shared object file")
        return usual(name, *arguments)

    monkeypatch.setattr(builtins, "__import__", without_libgl)
    with pytest.raises(SetupError, match=r"libGL.*opencv-python-headless"):
        Tracker(10, None)
