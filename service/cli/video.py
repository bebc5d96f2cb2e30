"""`clserve predict` on a video or a stream: a line of JSON for each frame, and the video drawn."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import av
from PIL import Image
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ..client import Predictions
from ..client.in_order import in_order
from ..tensor import Array
from .reports import as_json, printable, report
from .sources import Source, shown
from .video_display import VideoError
from .video_files import Frame, VideoReader, VideoWriter


def _progress() -> Progress:
    console = Console(stderr=True, soft_wrap=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("frames, {task.fields[dropped]} dropped"),
        TimeRemainingColumn(),
        console=console,
        # It would otherwise take the lines that are meant for a pipe.
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )


def _opaque(picture: Image.Image) -> Image.Image:
    """H.264 has no alpha, and merely dropping that would undo a cut-out."""
    if picture.mode == "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture)
    return picture.convert("RGB")


def predict_video(
    predict: Callable[[Array], Predictions],
    source: Source,
    drawn: Path | None,
    keep: Callable[[str, Predictions], None],
) -> str | None:
    """What was wrong with it, if anything. `keep` gets each frame's name and result."""

    def work(frame: Frame) -> tuple[Frame, Predictions, Image.Image | None]:
        found = predict(frame.pixels())
        return frame, found, found.draw() if drawn and found.embedding is None else None

    try:
        with ExitStack() as stack:
            reader = stack.enter_context(closing(VideoReader(source)))
            writer = stack.enter_context(closing(VideoWriter(drawn, reader.rate))) if drawn else None
            progress = stack.enter_context(_progress())
            bar = progress.add_task(printable(shown(source))[-40:], total=reader.length, dropped=0)
            # A live frame that waited for its turn would be stale.
            for done, outcome in enumerate(in_order(work, reader, 1 if reader.is_live else None)):
                frame, found, picture = outcome.result()
                report(as_json(source, found, frame=frame.number, seconds=round(frame.seconds, 6)))
                keep(f"{shown(source)}#{frame.number}", found)
                if writer and picture:
                    writer.write(_opaque(picture), frame.seconds)
                progress.update(bar, advance=1, dropped=frame.number - done)
            reader.require_whole()
    except VideoError as error:
        return str(error)
    except av.FFmpegError as error:
        return f"{f'{drawn} cannot be written' if drawn else 'A frame cannot be converted'}: {error.strerror}."
    return None
