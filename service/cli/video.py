"""A model on a video or a stream: a result for each frame, and the video drawn."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import av
from PIL import Image

from ..client import Predictions
from ..client.in_order import in_order
from ..client.predictions import RGB_FRAME
from ..tensor import Array
from .sources import Source
from .video_files import Frame, VideoReader, VideoWriter
from .video_options import FrameResult, VideoError, VideoOptions


def _opaque(picture: Image.Image) -> Image.Image:
    """H.264 has no alpha, and merely dropping that would undo a cut-out."""
    if picture.mode == "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture)
    return picture.convert("RGB")


def predict_video(
    predict: Callable[[Array, Mapping[str, Any]], Predictions],
    source: Source,
    drawn: Path | None,
    options: VideoOptions,
    opened: Callable[[int | None], None],
) -> Iterator[FrameResult]:
    """`predict` takes a frame and the parameters that overrule the user's. `opened` is told how many results to expect.

    A fault of this video is a `VideoError`, which comes after the results of the frames that could be read.
    """

    def work(frame: Frame) -> tuple[Frame, Predictions, Image.Image | None]:
        found = predict(frame.pixels(), RGB_FRAME)
        return frame, found, found.draw() if drawn and found.embedding is None else None

    try:
        with ExitStack() as stack:
            reader = stack.enter_context(closing(VideoReader(source)))
            writer = stack.enter_context(closing(VideoWriter(drawn, reader.rate))) if drawn else None
            opened(reader.length)
            # A live frame that waited for its turn would be stale.
            for done, outcome in enumerate(in_order(work, reader, 1 if reader.is_live else None)):
                frame, found, picture = outcome.result()
                if writer and picture:
                    writer.write(_opaque(picture), frame.seconds)
                yield FrameResult(frame.number, frame.seconds, frame.number - done, found)
            reader.require_whole()
    except av.FFmpegError as error:
        cause = f"{drawn} cannot be written" if drawn else "A frame cannot be converted"
        raise VideoError(f"{cause}: {error.strerror}.") from None
