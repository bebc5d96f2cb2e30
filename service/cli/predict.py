"""`clserve predict`: photographs and videos in, and what is in them as a table, as JSON or drawn."""

import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

from ..client import Client, Predictions, ServiceError, SetupError
from ..client.in_order import in_order
from ..client.predictions import RGB_FRAME
from ..settings import PipelineSettings
from .clients import is_fault_of_image, open_client, prediction_parameters, with_model
from .reports import as_json, as_table, printable, report
from .sources import Source, drawn_paths, is_video, shown, sources_of

# Each source, with where it is to be drawn.
Jobs = list[tuple[Source, Path | None]]
# What was wrong with a source.
Faults = Iterator[tuple[Source, object]]


def _photographs(
    client: Client, name: str, params: dict[str, Any], jobs: Jobs, form: Callable[[Source, Predictions], str]
) -> Faults:
    def work(job: tuple[Source, Path | None]) -> Predictions:
        source, drawn = job
        found = client.predict(name, source, params)
        if drawn:
            found.draw().save(drawn, quality=90)
        return found

    for (source, _), outcome in zip(jobs, in_order(work, jobs), strict=True):
        try:
            found = outcome.result()
        except (ServiceError, OSError) as error:
            if not is_fault_of_image(error):
                raise
            yield source, error
        else:
            report(form(source, found))


def _videos(client: Client, name: str, params: dict[str, Any], jobs: Jobs) -> Faults:
    from .video import predict_video

    for source, drawn in jobs:
        if fault := predict_video(lambda frame: client.predict(name, frame, params | RGB_FRAME), source, drawn):
            yield source, fault


def predict(
    settings: PipelineSettings,
    model: str,
    given: list[str],
    url: str | None,
    api_key: str | None,
    params: list[str],
    output: Path | None,
    wants_json: bool,
) -> bool:
    """Whether everything could be read and drawn."""
    sources, is_whole = sources_of(given), True
    if any(map(is_video, sources)) and not find_spec("av"):
        raise SetupError("Video needs PyAV: pip install 'clserve[video]'.")
    settings, name = with_model(settings, model, url)
    with open_client(settings, url, api_key) as client:
        values, form = prediction_parameters(params), as_json if wants_json else as_table
        jobs = zip(sources, drawn_paths(output, sources) if output else [None] * len(sources), strict=True)
        for are_videos, run in groupby(jobs, lambda job: is_video(job[0])):
            own = client, name, values, list(run)
            for source, fault in _videos(*own) if are_videos else _photographs(*own, form):
                is_whole = False
                print(f"clserve: {printable(shown(source))}: {fault}", file=sys.stderr)
    return is_whole
