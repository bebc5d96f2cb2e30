"""`clserve predict`: photographs and videos in, and what is in them as a table, as JSON or drawn."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from ..client import Predictions, ServiceError, SetupError
from ..client.in_order import in_order
from ..settings import PipelineSettings
from .clients import is_fault_of_image, open_client, prediction_parameters, with_model
from .embeddings import SUFFIX, EmbeddingFiles
from .reports import as_json, as_table, printable, report
from .sources import Source, drawn_paths, is_video, shown, sources_of
from .video_options import VideoError, VideoOptions

# What was wrong with a source.
Faults = Iterator[tuple[Source, object]]


class _Run(NamedTuple):
    predict: Callable[..., Predictions]
    params: dict[str, Any]
    form: Callable[..., str]
    # Where each source is to be drawn. A picture that a model makes is never saved as a JPEG.
    drawn: Callable[[bool], Sequence[Path | None]]
    embeddings: EmbeddingFiles | None

    def keep(self, name: str, found: Predictions) -> None:
        if self.embeddings and found.embedding is not None:
            self.embeddings.add(name, found.embedding)

    def photographs(self, jobs: list[tuple[int, Source]]) -> Faults:
        def work(job: tuple[int, Source]) -> Predictions:
            found = self.predict(job[1], self.params)
            if found.embedding is None and (drawn := self.drawn(found.picture is not None)[job[0]]):
                found.draw().save(drawn, quality=90)
            return found

        for (_, source), outcome in zip(jobs, in_order(work, jobs), strict=True):
            try:
                found = outcome.result()
            except (ServiceError, OSError) as error:
                if not is_fault_of_image(error):
                    raise
                yield source, error
            else:
                self.keep(shown(source), found)
                report(self.form(source, found))

    def videos(self, jobs: list[tuple[int, Source]]) -> Faults:
        from .video import predict_video

        def of_frame(pixels: Any, frame_params: Any) -> Predictions:
            return self.predict(pixels, self.params | frame_params)

        for number, source in jobs:
            try:
                for frame in predict_video(of_frame, source, self.drawn(False)[number], VideoOptions(), lambda _: None):
                    report(as_json(source, frame.found, frame=frame.number, seconds=round(frame.seconds, 6)))
                    self.keep(f"{shown(source)}#{frame.number}", frame.found)
            except VideoError as fault:
                yield source, fault

    def texts(self, texts: list[str]) -> None:
        outcomes = in_order(lambda text: self.predict(params=self.params, text=text), texts)
        for text, outcome in zip(texts, outcomes, strict=True):
            self.keep(text, found := outcome.result())
            report(self.form(None, found, text=text))


def predict(
    settings: PipelineSettings,
    model: str,
    given: list[str],
    texts: list[str],
    url: str | None,
    api_key: str | None,
    params: list[str],
    output: Path | None,
    wants_json: bool,
) -> bool:
    """Whether everything could be read and drawn."""
    sources, is_whole = sources_of(given), True
    if not (sources or texts):
        raise SetupError("Give at least one image, folder or video, or --text.")
    if any(map(is_video, sources)) and not find_spec("av"):
        raise SetupError("Video needs PyAV: pip install 'clserve[video]'.")
    settings, name = with_model(settings, model, url)
    takes_only_rows = output is not None and output.suffix.lower() == SUFFIX

    def predicted(*arguments: Any, **keywords: Any) -> Predictions:
        found = client.predict(name, *arguments, **keywords)
        if takes_only_rows and found.embedding is None:
            raise SetupError(
                f"A {SUFFIX} file is for embeddings, and this model's task is {found.task}. -o takes a folder."
            )
        return found

    @cache
    def drawn(is_lossless: bool) -> Sequence[Path | None]:
        return drawn_paths(output, sources, is_lossless) if output and not takes_only_rows else [None] * len(sources)

    with open_client(settings, url, api_key) as client, EmbeddingFiles(output) if output else nullcontext() as rows:
        run = _Run(predicted, prediction_parameters(params), as_json if wants_json else as_table, drawn, rows)
        drawn(False)
        for are_videos, jobs in groupby(enumerate(sources), lambda job: is_video(job[1])):
            for source, fault in (run.videos if are_videos else run.photographs)(list(jobs)):
                is_whole = False
                print(f"clserve: {printable(shown(source))}: {fault}", file=sys.stderr)
        run.texts(texts)
    return is_whole
