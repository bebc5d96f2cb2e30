"""A video's frames, decoded ahead of their use, and a live stream's across the breaks in it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from queue import Empty, Queue
from time import monotonic
from typing import NamedTuple

import av

from ..tensor import Array
from .reports import printable
from .sources import Source, shown
from .video_decoder import Decoder
from .video_display import Display
from .video_options import VideoError

logger = logging.getLogger("clserve")

_FRAMES_AHEAD = 4
# Long enough for a camera to restart.
_PATIENCE_SECONDS = 120.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 4.0


class Frame(NamedTuple):
    # From 0, counting those that were passed over or dropped.
    number: int
    # From the first frame.
    seconds: float
    decoded: av.VideoFrame
    display: Display

    def pixels(self) -> Array:
        return self.display.pixels(self.decoded)


class VideoReader:
    """Decodes on a thread of its own. A live stream keeps only its newest frame, so that nobody falls behind it."""

    def __init__(self, source: Source, every: int = 1) -> None:
        """`rate` and `length` are those of the frames that it gives: the first, and then every nth."""
        self._source, self._every, self._name = source, every, printable(shown(source))
        decoder = Decoder(source)
        self.is_live, self.rate = decoder.is_live, decoder.rate / every
        self.length = decoder.length and -(-decoder.length // every)
        self._count = 0
        # The last frame's seconds, and when it came.
        self._seconds, self._arrived = 0.0, monotonic()
        # None follows the last.
        self._frames: Queue[Frame | None] = Queue(_FRAMES_AHEAD)
        self._closed = threading.Event()
        self._failure: Exception | None = None
        threading.Thread(target=self._run, args=(decoder,), name="clserve-decode", daemon=True).start()

    def _run(self, decoder: Decoder) -> None:
        try:
            (self._read_stream if self.is_live else self._read_file)(decoder)
        except Exception as error:
            self._failure = error
        finally:
            self._frames.put(None)

    def _offer(self, seconds: float, decoded: av.VideoFrame, display: Display) -> None:
        if self._count % self._every == 0 and not self._closed.is_set():
            if self.is_live:
                self._drop_waiting()
            self._frames.put(Frame(self._count, seconds, decoded, display))
        self._count, self._seconds, self._arrived = self._count + 1, seconds, monotonic()

    def _read_first(self, decoder: Decoder) -> str | None:
        """Why it broke off, if it did."""
        cause = None
        with closing(decoder):
            try:
                for frame in decoder.frames(self._closed.is_set):
                    self._offer(*frame)
            except av.FFmpegError as error:
                cause = error.strerror
        if not self._count:
            raise VideoError(f"It has no frame that can be decoded{f': {cause}' if cause else ''}.")
        return cause

    def _read_file(self, decoder: Decoder) -> None:
        if cause := self._read_first(decoder):
            raise VideoError(f"It broke off after {self._count} frames: {cause}.")
        if decoder.is_damaged:
            raise VideoError("Some of its frames are damaged or cut short.")

    def _read_stream(self, first: Decoder) -> None:
        """A camera that restarts may close its connection in good order, so an end is a break too."""
        cause, announced, pause = self._read_first(first), 0, 0.0
        while not self._closed.is_set():
            if self._count > announced:
                what = f"broke off ({cause})" if cause else "ended"
                logger.warning("%s %s after frame %d. Reconnecting.", self._name, what, self._count - 1)
                announced, pause = self._count, _FIRST_PAUSE_SECONDS
            elif monotonic() - self._arrived > _PATIENCE_SECONDS:
                lost = f"It broke off after {self._count} frames, and was not back in {_PATIENCE_SECONDS:g} s."
                raise VideoError(f"{lost} {cause or 'It sends no frames.'}")
            if self._closed.wait(pause):
                return
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            try:
                decoder = Decoder(self._source)
            except VideoError as error:
                cause = str(error)
                continue
            try:
                with closing(decoder):
                    if not self._read_again(decoder, first):
                        logger.warning("%s is now a recording, so the stream is over.", self._name)
                        return
                cause = None
            except av.FFmpegError as error:
                cause = error.strerror

    def _read_again(self, decoder: Decoder, first: Decoder) -> bool:
        """False for a recording. A web server may send one without its length, and would do so for ever."""
        offset, may_repeat = None, str(self._source).startswith("http") and first.has_own_times
        for seconds, decoded, display in decoder.frames(self._closed.is_set):
            if offset is None:
                if not decoder.is_live or (may_repeat and decoder.first_packet == first.first_packet):
                    return False
                offset = self._seconds + (gap := monotonic() - self._arrived)
                logger.warning("%s is back after %.1f s.", self._name, gap)
            self._offer(offset + seconds, decoded, display)
        return True

    def _drop_waiting(self) -> None:
        with suppress(Empty):
            while True:
                self._frames.get_nowait()

    def __iter__(self) -> Iterator[Frame]:
        return iter(self._frames.get, None)

    def require_whole(self) -> None:
        """Once it has ended."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closed.set()
        # The decoder may be waiting for room.
        self._drop_waiting()
