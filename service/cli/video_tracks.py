"""Numbers that follow objects from frame to frame."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..client import Predictions
from ..errors import SetupError
from ..tasks import TASKS

_INSTALL = "pip install 'clserve[track]'"
_WITHOUT_DISPLAY = "pip install --force-reinstall --no-deps opencv-python-headless"
# Of the model's threshold. An object that is partly hidden scores low, but is still where its track expects it.
_WEAK_SHARE = 0.5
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


class Tracker:
    """For one video. It is BoT-SORT without the camera's motion, which would need every frame's pixels on the host."""

    def __init__(self, rate: float, threshold: float | None) -> None:
        """`rate` is the frames a second that it will usually get. Only a score over `threshold` starts a track."""
        _require_trackers()
        from trackers import BoTSORTTracker

        self._tracker = BoTSORTTracker(frame_rate=rate, enable_cmc=False)
        self._threshold = threshold if threshold and threshold > 0 else None
        self._usual_step = self._step = 1 / rate
        self._seconds = self._clock = 0.0
        # The library numbers an object only once it has seen it twice.
        self._numbers: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._unused = count(1)

    @property
    def params(self) -> Mapping[str, Any]:
        """Those with which the model gives weak boxes too."""
        return {} if self._threshold is None else {"score_threshold": self._threshold * _WEAK_SHARE}

    def _advance(self, seconds: float) -> None:
        """The library passes over a frame whose time goes back, as a broadcast's may."""
        self._tracker.maximum_time_without_update = max(_LOST_SECONDS, _LOST_FRAMES * self._step)
        self._step = seconds - self._seconds if seconds > self._seconds else self._usual_step
        self._seconds, self._clock = seconds, self._clock + self._step

    def _tracks(self, boxes: list[list[float]], are_strong: list[bool]) -> dict[int, int]:
        """By row, for each strong box, and each weak one that continues a track."""
        from supervision import Detections

        given = Detections(
            np.nan_to_num(np.array(boxes, np.float32).reshape(-1, 4), posinf=0, neginf=0),
            confidence=np.where(are_strong, _STRONG, _WEAK),
            # It ignores classes, and changes the order.
            class_id=np.arange(len(boxes)),
        )
        matched = self._tracker.update(given, timestamp=self._clock)
        assert matched.class_id is not None
        assert matched.tracker_id is not None
        known = {each.tracker_id: each for each in self._tracker.tracks}
        # One that is unconfirmed has just been started. They are in the order of their boxes.
        started = (each for each in self._tracker.tracks if each.tracker_id == _UNCONFIRMED)
        tracks = {}
        for row, identity in zip(matched.class_id.tolist(), matched.tracker_id.tolist(), strict=True):
            if identity != _UNCONFIRMED or are_strong[row]:
                track = next(started) if identity == _UNCONFIRMED else known[identity]
                if track not in self._numbers:
                    self._numbers[track] = next(self._unused)
                tracks[row] = self._numbers[track]
        return tracks

    def follow(self, found: Predictions, seconds: float) -> Predictions:
        """Takes the frames in order. Each prediction gains its `track`, and a weak one that has none is left out."""
        if "box" not in TASKS[found.task].geometry:
            raise SetupError(f"--track follows boxes, and this model's task is {found.task}.")
        self._advance(seconds)
        are_strong = [self._threshold is None or each["score"] > self._threshold for each in found.predictions]
        tracks = self._tracks([each["box"] for each in found.predictions], are_strong)
        followed = [found.predictions[row] | {"track": tracks[row]} for row in sorted(tracks)]
        if all(are_strong):
            return replace(found, predictions=followed)
        # Limits cut off the lowest scores, so only weak boxes were lost.
        return replace(found, predictions=followed, truncated=(), limited=())
