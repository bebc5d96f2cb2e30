"""Numbers that follow objects from frame to frame."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ..client import Predictions
from ..errors import SetupError
from ..tasks import TASKS
from ..tensor import Array

_INSTALL = "pip install 'clserve[track]'"
_WITHOUT_DISPLAY = "pip install --force-reinstall --no-deps opencv-python-headless"
# Of the model's threshold. An object that is partly hidden scores low, but is still where its track expects it.
_WEAK_SHARE = 0.5
# The IoU that such a box needs with a track of its class, as that was in the last frame.
_WEAK_OVERLAP = 0.1
# The tracker is told only which kind a box is, since its own thresholds suit YOLO's scores alone.
_STRONG, _WEAK = 1.0, 0.3
# A track that has lost its object waits for the longer of these.
_LOST_SECONDS, _LOST_FRAMES = 1.0, 3
_UNCONFIRMED = -1


def _require_trackers() -> None:
    try:
        # First, because supervision would warn of its absence.
        import cv2  # noqa: F401
        import trackers  # noqa: F401
    except ModuleNotFoundError as error:
        raise SetupError(f"--track needs {error.name}: {_INSTALL}.") from None
    except ImportError as error:
        # trackers brings the build for desktops, which may have overwritten the other.
        raise SetupError(f"--track cannot load OpenCV ({error}). Without a display: {_WITHOUT_DISPLAY}.") from None


class _Object(NamedTuple):
    number: int
    # The class that it last had.
    kind: int


class Tracker:
    """ByteTrack, for one video."""

    def __init__(self, rate: float, threshold: float | None) -> None:
        """`rate` is the frames a second that it will usually get. Only a score over `threshold` starts a track."""
        _require_trackers()
        from trackers import ByteTrackTracker

        self._tracker = ByteTrackTracker(frame_rate=rate)
        self._threshold = threshold if threshold and threshold > 0 else None
        self._usual_step = self._step = 1 / rate
        self._seconds = self._clock = 0.0
        # By the library's track, which gets a number of its own only once it has been seen twice.
        self._objects: dict[Any, _Object] = {}
        self._numbers = count(1)

    @property
    def params(self) -> Mapping[str, Any]:
        """Those with which the model gives weak boxes too."""
        return {} if self._threshold is None else {"score_threshold": self._threshold * _WEAK_SHARE}

    def _advance(self, seconds: float) -> None:
        """The library passes over a frame whose time goes back, as a broadcast's may."""
        self._tracker.maximum_time_without_update = max(_LOST_SECONDS, _LOST_FRAMES * self._step)
        self._step = seconds - self._seconds if seconds > self._seconds else self._usual_step
        self._seconds, self._clock = seconds, self._clock + self._step

    def _may_continue(self, boxes: Array, kinds: Array) -> Array:
        """The library ignores classes, so a faint chair would take the track of the person who had stood by it."""
        from supervision import box_iou_batch

        places = np.array([track.get_state_bbox() for track in self._objects]).reshape(-1, 4)
        is_same = kinds[:, None] == [each.kind for each in self._objects.values()]
        near: Array = (is_same & (box_iou_batch(boxes, places) > _WEAK_OVERLAP)).any(axis=1)
        return near

    def _matched(self, boxes: Array, kinds: Array, are_strong: Array) -> Iterator[tuple[int, Any]]:
        """The row and the library's track of each strong box, and of each weak one that continues a track."""
        from supervision import Detections

        rows = np.flatnonzero(are_strong if are_strong.all() else are_strong | self._may_continue(boxes, kinds))
        # The rows travel as classes, since it changes the order.
        given = Detections(boxes[rows], confidence=np.where(are_strong[rows], _STRONG, _WEAK), class_id=rows)
        matched = self._tracker.update(given, timestamp=self._clock)
        assert matched.class_id is not None
        assert matched.tracker_id is not None
        known = {each.tracker_id: each for each in self._tracker.tracks}
        # One that is unconfirmed has just been started. They are in the order of their boxes.
        started = (each for each in self._tracker.tracks if each.tracker_id == _UNCONFIRMED)
        for row, identity in zip(matched.class_id.tolist(), matched.tracker_id.tolist(), strict=True):
            if identity != _UNCONFIRMED:
                yield row, known[identity]
            elif are_strong[row]:
                yield row, next(started)

    def follow(self, found: Predictions, seconds: float) -> Predictions:
        """Takes the frames in order. Each prediction gains its `track`, and a weak one that has none is left out."""
        if "box" not in TASKS[found.task].geometry:
            raise SetupError(f"--track follows boxes, and this model's task is {found.task}.")
        self._advance(seconds)
        rows = found.predictions
        boxes = np.array([each["box"] for each in rows], float).reshape(-1, 4)
        boxes[~np.isfinite(boxes).all(axis=1)] = 0
        kinds = np.array([each["class"] for each in rows], int)
        are_strong = np.array([self._threshold is None or each["score"] > self._threshold for each in rows], bool)
        followed = []
        for row, track in sorted(self._matched(boxes, kinds, are_strong), key=itemgetter(0)):
            number = self._objects[track].number if track in self._objects else next(self._numbers)
            self._objects[track] = _Object(number, rows[row]["class"])
            followed.append(rows[row] | {"track": number})
        self._objects = {track: self._objects[track] for track in self._tracker.tracks}
        if are_strong.all():
            return replace(found, predictions=followed)
        # Limits cut off the lowest scores, so only weak boxes were lost.
        return replace(found, predictions=followed, truncated=(), limited=())
