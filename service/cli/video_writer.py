"""Writes the drawn video, through PyAV."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import Interpolation
from PIL import Image, ImageOps

from .own_files import COMMENT

_TICK = Fraction(1, 90_000)
# The drawn video's conversion and its tags, which must agree.
_TO_BT709: dict[str, Any] = {"format": "yuv420p", "dst_colorspace": "itu709", "dst_color_range": "MPEG"}
_BT709_TAGS = {"colorspace": "bt709", "color_range": "tv", "color_primaries": "bt709", "color_trc": "bt709"}


class VideoWriter:
    """H.264. Each frame keeps its time, so a stream with dropped frames plays at its own speed."""

    def __init__(self, path: Path, rate: Fraction, comment: str = COMMENT) -> None:
        # In fragments, so that what has been written can be played even if the process is killed.
        options = {"movflags": "frag_keyframe+empty_moov"} if path.suffix.lower() in (".mp4", ".mov") else {}
        self._container = av.open(str(path.absolute()), "w", container_options=options)
        self._container.metadata["comment"] = comment
        speed = {"preset": "veryfast", "tune": "zerolatency"}
        self._stream = self._container.add_stream("libx264", rate, speed | _BT709_TAGS)
        self._encoder = self._stream.codec_context
        self._stream.time_base = self._encoder.time_base = _TICK
        self._encoder.gop_size = max(2 * round(rate), 1)
        self._encoder.sample_aspect_ratio = Fraction(1)
        self._last_tick = -1
        self._size = 0, 0

    def write(self, picture: Image.Image, seconds: float) -> None:
        if self._last_tick < 0:
            self._size = picture.size
            # H.264's usual form halves the colours' sides.
            self._encoder.width, self._encoder.height = (side + side % 2 for side in picture.size)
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
