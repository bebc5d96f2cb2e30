"""A model on a video or a stream: a result for each frame, and the video drawn.

Decoding, predicting, tracking, drawing and encoding overlap. Only tracking and encoding take one frame at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import av
from PIL import Image

from ..client import Predictions
from ..client.in_order import in_order
from ..client.predictions import RGB_FRAME, with_pixels
from ..tensor import Array
from .sources import Source
from .video_options import FrameResult, VideoError, VideoOptions
from .video_reader import Frame, VideoReader
from .video_tracks import Tracker
from .video_writer import VideoWriter

Predict = Callable[[Array, Mapping[str, Any]], Predictions]

# The device repeats each sample of colour where FFmpeg interpolates, which would show in what this task makes.
_NEEDS_RGB = "image"


class _FramePredictor:
    """YUV is half the bytes of RGB, and spares the host a conversion that takes longer than decoding."""

    def __init__(self, predict: Predict, params: Mapping[str, Any]) -> None:
        self._predict, self._params, self._takes_yuv = predict, params, True

    def __call__(self, frame: Frame) -> tuple[Frame, Predictions]:
        if self._takes_yuv and (form := frame.display.yuv_params(frame.decoded)):
            found = self._predict(frame.decoded.to_ndarray(), {**self._params, **form})
            if found.task != _NEEDS_RGB:
                return frame, with_pixels(found, frame.pixels)
            self._takes_yuv = False
        return frame, self._predict(frame.pixels(), {**self._params, **RGB_FRAME})


def _results(
    predicted: Iterable[Future[tuple[Frame, Predictions]]], tracker: Tracker | None, every: int
) -> Iterator[FrameResult]:
    for done, (frame, found) in enumerate(map(Future.result, predicted)):
        followed = tracker.follow(found, frame.seconds) if tracker else found
        yield FrameResult(frame.number, frame.seconds, frame.number // every - done, followed)


def _with_picture(result: FrameResult) -> tuple[FrameResult, Image.Image | None]:
    if result.found.embedding is not None:
        return result, None
    picture = result.found.draw()
    # H.264 has no alpha, and merely dropping that would undo a cut-out.
    if picture.mode == "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture)
    return result, picture.convert("RGB")


def predict_video(
    predict: Predict, source: Source, drawn: Path | None, options: VideoOptions, opened: Callable[[int | None], None]
) -> Iterator[FrameResult]:
    """`predict` takes a frame and the parameters that overrule the user's. `opened` is told how many results to expect.

    A fault of this video is a `VideoError`, which comes after the results of the frames that could be read.
    """
    try:
        with ExitStack() as stack:
            reader = stack.enter_context(closing(VideoReader(source, options.every)))
            tracker = Tracker(float(reader.rate), options.threshold) if options.track else None
            writer = stack.enter_context(closing(VideoWriter(drawn, reader.rate))) if drawn else None
            opened(reader.length)
            # A live frame that waited for its turn would be stale.
            at_once = 1 if reader.is_live else None
            predictor = _FramePredictor(predict, tracker.params if tracker else {})
            predicted = stack.enter_context(closing(in_order(predictor, reader, at_once)))
            results = _results(predicted, tracker, options.every)
            if writer is None:
                yield from results
            else:
                pictures = stack.enter_context(closing(in_order(_with_picture, results, at_once)))
                for result, picture in map(Future.result, pictures):
                    if picture:
                        writer.write(picture, result.seconds)
                    yield result
            reader.require_whole()
    except av.FFmpegError as error:
        cause = f"{drawn} cannot be written" if drawn else "A frame cannot be converted"
        raise VideoError(f"{cause}: {error.strerror}.") from None
