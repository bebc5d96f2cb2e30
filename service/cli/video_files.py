"""Reading and writing video, through PyAV."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from queue import Empty, Queue
from time import monotonic
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import Interpolation
from PIL import Image, ImageOps

from ..tensor import Array
from .video_display import Display
from .video_options import VideoError

_TIMEOUT_SECONDS = 15.0
_FRAMES_AHEAD = 4
_TICK = Fraction(1, 90_000)
_USUAL_RATE = Fraction(25)
# FFmpeg makes up their frames' times.
_UNTIMED_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")
# The drawn video's conversion and its tags, which must agree.
_TO_BT709: dict[str, Any] = {"format": "yuv420p", "dst_colorspace": "itu709", "dst_color_range": "MPEG"}
_BT709_TAGS = {"colorspace": "bt709", "color_range": "tv", "color_primaries": "bt709", "color_trc": "bt709"}


class Frame(NamedTuple):
    # From 0, counting those that were dropped.
    number: int
    # From the first frame.
    seconds: float
    decoded: av.VideoFrame
    display: Display

    def pixels(self) -> Array:
        return self.display.pixels(self.decoded)


class VideoReader:
    """Decodes on a thread of its own. A live stream keeps only its newest frame, so that nobody falls behind it."""

    def __init__(self, source: str | Path) -> None:
        # FFmpeg takes what comes before a colon for a protocol.
        address = source if isinstance(source, str) else str(source.absolute())
        options = {"rtsp_flags": "prefer_tcp"}
        try:
            self._container = av.open(address, timeout=_TIMEOUT_SECONDS, container_options=options)
        except av.FFmpegError as error:
            raise VideoError(f"It cannot be opened as a video: {error.strerror}.") from None
        if (stream := self._container.streams.best("video")) is None:
            self._container.close()
            raise VideoError("It has no video in it.")
        assert isinstance(stream, av.VideoStream)
        self._stream = stream
        # Of MP4 that comes in endless fragments, FFmpeg gives the duration of those that it has seen.
        self.is_live = isinstance(source, str) and not (self._container.duration and (self._container.size or 0) > 0)
        self._has_own_times = not (self.is_live and self._container.format.name in _UNTIMED_FORMATS)
        # The container's overrules the codec's, which may change on the way, as in a broadcast.
        is_overruled = stream.sample_aspect_ratio != stream.codec_context.sample_aspect_ratio
        self._container_pixel_shape = stream.sample_aspect_ratio if is_overruled else None
        # Threads that each take a frame would hold several back.
        stream.thread_type = "SLICE" if self.is_live else "AUTO"
        rate = stream.average_rate or stream.guessed_rate or _USUAL_RATE
        self.rate = Fraction(rate.numerator, rate.denominator)
        seconds = (self._container.duration or 0) / av.time_base
        # None where it is not known.
        self.length = None if self.is_live else stream.frames or round(seconds * self.rate) or None
        # None follows the last.
        self._frames: Queue[Frame | None] = Queue(_FRAMES_AHEAD)
        self._is_closed = False
        self._failure: Exception | None = None
        threading.Thread(target=self._decode_all, name="clserve-decode", daemon=True).start()

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """Damage costs only its own frames. A camera's stream often starts in the middle of one."""
        for packet in self._container.demux(self._stream):
            is_damaged = packet.is_corrupt
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                is_damaged = True
            if is_damaged and not self.is_live:
                self._failure = VideoError("Some of its frames are damaged or cut short.")
            if self._is_closed:
                return

    def _decode_all(self) -> None:
        start, display, number, decoder = None, None, -1, self._stream.codec_context
        try:
            for number, decoded in enumerate(self._decoded()):
                time = float(number / self.rate) if decoded.time is None else decoded.time
                time = time if self._has_own_times else monotonic()
                start = time if start is None else start
                # In between, the decoder may already have read the next key frame's header.
                if display is None or decoded.key_frame:
                    pixel_shape = self._container_pixel_shape or decoder.sample_aspect_ratio or Fraction(1)
                    display = Display.of(decoded, decoder, Fraction(pixel_shape.numerator, pixel_shape.denominator))
                if self._is_closed:
                    return
                if self.is_live:
                    self._drop_waiting()
                self._frames.put(Frame(number, time - start, decoded, display))
            if number < 0:
                raise VideoError("It has no frame that can be decoded.")
        except av.FFmpegError as error:
            self._failure = VideoError(f"It broke off after {number + 1} frames: {error.strerror}.")
        except Exception as error:
            self._failure = error
        finally:
            self._container.close()
            self._frames.put(None)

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
        self._is_closed = True
        # The decoder may be waiting for room.
        self._drop_waiting()


class VideoWriter:
    """H.264. Each frame keeps its time, so a stream with dropped frames plays at its own speed."""

    def __init__(self, path: Path, rate: Fraction) -> None:
        # In fragments, so that what has been written can be played even if the process is killed.
        options = {"movflags": "frag_keyframe+empty_moov"} if path.suffix.lower() in (".mp4", ".mov") else {}
        self._container = av.open(str(path.absolute()), "w", container_options=options)
        speed = {"preset": "veryfast", "tune": "zerolatency"}
        self._stream = self._container.add_stream("libx264", rate, speed | _BT709_TAGS)
        self._stream.time_base = self._stream.codec_context.time_base = _TICK
        self._stream.codec_context.gop_size = 2 * round(rate)
        self._stream.codec_context.sample_aspect_ratio = Fraction(1)
        self._last_tick = -1
        self._size = 0, 0

    def write(self, picture: Image.Image, seconds: float) -> None:
        if self._last_tick < 0:
            self._size = picture.size
            # H.264's usual form halves the colours' sides.
            self._stream.width, self._stream.height = (side + side % 2 for side in picture.size)
        # A stream may change its size, and the drawn video cannot. Black bars keep the proportions.
        pixels = np.asarray(picture if picture.size == self._size else ImageOps.pad(picture, self._size))
        pixels = np.pad(pixels, [(0, side % 2) for side in pixels.shape[:2]] + [(0, 0)], "edge")
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame = frame.reformat(interpolation=Interpolation.BICUBIC | Interpolation.ACCURATE_RND, **_TO_BT709)
        self._last_tick = max(round(seconds / _TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            if self._last_tick >= 0:
                self._container.mux(self._stream.encode(None))
