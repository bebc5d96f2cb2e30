"""A model on a video or a stream: a result for each frame, and the video drawn.

Decoding, predicting, tracking, drawing and encoding overlap. Only tracking and encoding take one frame at a time.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import av
from PIL import Image

from ..client import Predictions
from ..client.in_order import in_order
from ..client.predictions import RGB_FRAME, with_pixels
from ..tensor import Array
from .file_system import require_room
from .own_files import COMMENT
from .sources import Source
from .video_options import FrameResult, VideoError, VideoOptions
from .video_reader import Frame, VideoReader
from .video_tracks import Tracker
from .video_writer import VideoWriter

Predict = Callable[[Array, Mapping[str, Any]], Predictions]


def _predicted(predict: Predict, params: Mapping[str, Any], frame: Frame) -> tuple[Frame, Predictions]:
    """YUV is half the bytes of RGB, and needs no conversion on the host."""
    if form := frame.display.yuv_params(frame.decoded):
        return frame, with_pixels(predict(frame.decoded.to_ndarray(), {**params, **form}), frame.pixels)
    return frame, predict(frame.pixels(), {**params, **RGB_FRAME})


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
    predict: Predict,
    source: Source,
    drawn: Path | None,
    options: VideoOptions,
    opened: Callable[[int | None], None],
    comment: str = COMMENT,
) -> Generator[FrameResult, None, None]:
    """`predict` takes a frame and the parameters that overrule the user's. `opened` is told how many results to expect.

    A fault of this video is a `VideoError`, which comes after the results of the frames that could be read.
    """
    try:
        with ExitStack() as stack:
            reader = stack.enter_context(closing(VideoReader(source, options.every)))
            tracker = Tracker(float(reader.rate), options.threshold) if options.track else None
            writer = stack.enter_context(closing(VideoWriter(drawn, reader.rate, comment))) if drawn else None
            opened(reader.length)
            # A live frame that waited for its turn would be stale.
            at_once = 1 if reader.is_live else None
            predictor = partial(_predicted, predict, tracker.params if tracker else {})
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
        if drawn:
            require_room(drawn, OSError(error.errno, error.strerror))
        cause = f"{drawn} cannot be written" if drawn else "A frame cannot be converted"
        raise VideoError(f"{cause}: {error.strerror}.") from None
