"""The frames of one file, or of one connection to a stream, through PyAV."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from time import monotonic

import av

from .video_display import Display
from .video_options import VideoError

_TIMEOUT_SECONDS = 15.0
_USUAL_RATE = Fraction(25)
# FFmpeg makes up their frames' times.
_UNTIMED_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")


class Decoder:
    def __init__(self, source: str | Path) -> None:
        # FFmpeg takes what comes before a colon for a protocol.
        address = source if isinstance(source, str) else str(source.absolute())
        options = {"rtsp_flags": "prefer_tcp"} if address.startswith("rtsp") else {}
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
        self.has_own_times = not (self.is_live and self._container.format.name in _UNTIMED_FORMATS)
        # The container's overrules the codec's, which may change on the way, as in a broadcast.
        is_overruled = stream.sample_aspect_ratio != stream.codec_context.sample_aspect_ratio
        self._container_pixel_shape = stream.sample_aspect_ratio if is_overruled else None
        # Threads that each take a frame would hold several back.
        stream.codec_context.thread_type = "SLICE" if self.is_live else "AUTO"
        rate = stream.average_rate or stream.guessed_rate or _USUAL_RATE
        self.rate = Fraction(rate.numerator, rate.denominator)
        seconds = (self._container.duration or 0) / av.time_base
        # None where it is not known.
        self.length = None if self.is_live else stream.frames or round(seconds * self.rate) or None
        self.is_damaged = False
        self.first_packet: bytes | None = None

    def _decoded(self, is_closed: Callable[[], bool]) -> Iterator[av.VideoFrame]:
        """Damage costs only its own frames. A camera's stream often starts in the middle of one."""
        for packet in self._container.demux(self._stream):
            if is_closed():
                return
            self.first_packet = self.first_packet or bytes(packet)
            self.is_damaged |= packet.is_corrupt
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                self.is_damaged = True

    def frames(self, is_closed: Callable[[], bool]) -> Iterator[tuple[float, av.VideoFrame, Display]]:
        """Each with its seconds from the first."""
        start, display, codec = None, None, self._stream.codec_context
        for number, decoded in enumerate(self._decoded(is_closed)):
            time = float(number / self.rate) if decoded.time is None else decoded.time
            time = time if self.has_own_times else monotonic()
            start = time if start is None else start
            # In between, the codec may already have read the next key frame's header.
            if display is None or decoded.key_frame:
                pixel_shape = self._container_pixel_shape or codec.sample_aspect_ratio or Fraction(1)
                display = Display.of(decoded, codec, Fraction(pixel_shape.numerator, pixel_shape.denominator))
            yield time - start, decoded, display

    def close(self) -> None:
        self._container.close()
