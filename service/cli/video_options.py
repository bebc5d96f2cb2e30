"""What is asked of a video, and what comes of it. These need no PyAV."""

from typing import NamedTuple

from ..client import Predictions


class VideoError(Exception):
    """Its message has no URL, which may hold a password."""


class VideoOptions(NamedTuple):
    track: bool = False
    # Only every nth frame is run.
    every: int = 1
    # The score that a prediction must exceed, if there is one for all classes. Tracks then go on through weaker ones.
    threshold: float | None = None


class FrameResult(NamedTuple):
    # From 0, counting the frames that were not run.
    number: int
    # From the first frame.
    seconds: float
    # How many frames a live stream has lost so far, because a newer one came before their turn.
    dropped: int
    found: Predictions
