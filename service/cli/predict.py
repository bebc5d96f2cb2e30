"""`clserve predict`: photographs and videos in, and what is in them as a table, as JSON, drawn or exported."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from ..client import Client, Predictions, ServiceError, SetupError
from ..client.in_order import in_order
from ..fields import validated
from ..models.description import Description
from ..settings import PipelineSettings
from .clients import is_fault_of_image, open_client, prediction_parameters, with_model
from .drawn import DrawnFiles
from .embeddings import SUFFIX, EmbeddingFiles
from .exports import exports_of
from .exports.export import Export, Job, Result
from .fingerprints import of_content, of_model
from .inputs import Input, Listing
from .progress import Progress
from .reports import as_json, as_table, report
from .sources import shown
from .video_options import VideoError, VideoOptions

_NEEDS_PYAV = "Video needs PyAV: pip install 'clserve[video]'."


class Options(NamedTuple):
    inputs: list[str]
    texts: list[str]
    params: list[str]
    output: Path | None
    wants_json: bool
    exports: list[str]
    annotations: Path | None
    resumes: bool
    track: bool
    every: int


def _place_of_text(text: str) -> str:
    return f"--text {text}"


class _Run(ExitStack):
    def __init__(self, client: Client, name: str, options: Options, inputs: Sequence[Input]) -> None:
        super().__init__()
        self._client, self._name, self._options, self._inputs = client, name, options, inputs
        self._params, self._form = prediction_parameters(options.params), as_json if options.wants_json else as_table
        self._takes_only_rows = options.output is not None and options.output.suffix.lower() == SUFFIX
        self._drawn: DrawnFiles | None = None
        self._embeddings: EmbeddingFiles | None = None
        self._exports: list[Export] = []

    def prepare(self, exports: Sequence[Export], file: Path | None) -> None:
        """`file` is the model's, if it runs in this process."""
        options, inputs, output = self._options, self._inputs, self._options.output
        model = self._client.describe_model(self._name) if exports or output or options.track else {}
        described = model.get("predict") or {}
        threshold = self._params.get("score_threshold", described.get("params", {}).get("score_threshold"))
        self._video = VideoOptions(options.track, options.every, threshold if isinstance(threshold, float) else None)
        if not (exports or output):
            return
        settings: dict[str, Any] = {"model": f"{self._name} {of_model(model, file)}", "params": self._params}
        settings |= {"track": options.track, "every": options.every}
        self._exports = [self.enter_context(each) for each in exports]
        for each in exports:
            labels = validated(Description, {"labels": self._params.get("labels", described.get("labels"))}).labels
            own = settings | {"annotations": options.annotations and of_content(options.annotations)}
            each.prepare(Job(inputs, own, labels or {}, options.annotations, options.resumes))
        if output:
            self._drawn = None if self._takes_only_rows else DrawnFiles(output, inputs, settings)
            self._embeddings = self.enter_context(EmbeddingFiles(output, settings))
            if options.resumes:
                stamps = {each.place: each.stamp for each in inputs}
                self._embeddings.resume(stamps | dict.fromkeys(map(_place_of_text, options.texts)))
        for each in exports:
            each.begin()

    def is_left(self, number: int) -> bool:
        """Whether some output lacks the input at this place."""
        each = self._inputs[number]
        if not (self._options.resumes and all(own.has(each) for own in self._exports)):
            return True
        if self._embeddings is None or self._embeddings.has(each.place):
            return False
        # Only an export's record shows that a drawn video is whole.
        return not (self._drawn and self._drawn.has(number) and (self._exports or not each.is_video))

    def _report(self, text: str) -> None:
        report(text, is_only_output=not (self._exports or self._options.output))

    def _finish(self, each: Input) -> None:
        for export in self._exports:
            export.finish_input()
        if self._embeddings:
            self._embeddings.finish_input(each.place or shown(each.source), each.stamp)

    def _predict(self, image: Any, params: Any = None, text: str | None = None) -> Predictions:
        found = self._client.predict(self._name, image, self._params | dict(params or {}), text=text)
        if self._takes_only_rows and found.embedding is None:
            cause = f"A {SUFFIX} file is for embeddings, and this model's task is {found.task}."
            raise SetupError(f"{cause} -o takes a folder.")
        return found

    def _keep(self, name: str, found: Predictions) -> None:
        if self._embeddings and found.embedding is not None:
            self._embeddings.add(name, found.embedding)

    def _rendered(self, result: Result) -> list[tuple[Export, Any]]:
        return [(each, each.rendered(result)) for each in self._exports if not each.has(result.input)]

    def _photograph(self, number: int) -> tuple[Result, list[tuple[Export, Any]]]:
        result = Result(each := self._inputs[number], self._predict(each.source))
        rendered = self._rendered(result)
        if self._drawn and result.found.embedding is None:
            self._drawn.draw(number, result.found)
        return result, rendered

    def photographs(self, numbers: Sequence[int], progress: Progress) -> None:
        with closing(in_order(self._photograph, numbers)) as outcomes:
            for number, outcome in zip(numbers, outcomes, strict=True):
                source = self._inputs[number].source
                try:
                    result, rendered = outcome.result()
                except (ServiceError, OSError) as error:
                    if not is_fault_of_image(error):
                        raise
                    progress.fail(source, error)
                    continue
                for export, own in rendered:
                    export.write(result, own)
                self._keep(shown(source), result.found)
                self._finish(result.input)
                self._report(self._form(source, result.found))
                progress.advance()
                progress.done += 1

    def _frames(self, number: int, progress: Progress) -> None:
        if not find_spec("av"):
            raise VideoError(_NEEDS_PYAV)
        from .video import predict_video

        each, drawn = self._inputs[number], self._drawn.path(number) if self._drawn else None
        comment = self._drawn.comment(number) if self._drawn else ""
        frames = predict_video(self._predict, each.source, drawn, self._video, progress.expect_frames, comment)
        with closing(frames):
            for frame in frames:
                result = Result(each, frame.found, frame.number, round(frame.seconds, 6))
                for export, own in self._rendered(result):
                    export.write(result, own)
                self._keep(f"{shown(each.source)}#{frame.number}", frame.found)
                self._report(as_json(each.source, frame.found, frame=frame.number, seconds=result.seconds))
                progress.advance()

    def videos(self, numbers: Sequence[int], progress: Progress) -> None:
        for number in numbers:
            try:
                self._frames(number, progress)
                progress.done += 1
            except (VideoError, FileExistsError, NotADirectoryError, PermissionError) as fault:
                progress.fail(self._inputs[number].source, fault)
            self._finish(self._inputs[number])

    def texts(self, progress: Progress) -> None:
        rows = self._embeddings
        texts = [each for each in self._options.texts if not (rows and rows.has(_place_of_text(each)))]
        for text, outcome in zip(texts, in_order(lambda text: self._predict(None, text=text), texts), strict=True):
            self._keep(text, found := outcome.result())
            if rows:
                rows.finish_input(_place_of_text(text))
            self._report(self._form(None, found, text=text))
            progress.done += 1


def _require_sensible(options: Options, inputs: Sequence[Input], exports: Sequence[Export]) -> None:
    if not (options.inputs or options.texts):
        raise SetupError("Give at least one image, folder or video, or --text.")
    if options.track and not any(each.is_video for each in inputs):
        raise SetupError("--track follows objects through a video, and no input is one.")
    if inputs and all(each.is_video for each in inputs) and not find_spec("av"):
        raise SetupError(_NEEDS_PYAV)
    if options.resumes and not (exports or options.output):
        raise SetupError("--resume skips what --export or -o already has, so it needs one of those.")
    if options.resumes and any(each.place is None for each in inputs):
        raise SetupError("--resume takes files, and no URL.")
    if options.annotations and not any(each.name == "coco" for each in exports):
        raise SetupError("--annotations gives the ids for --export coco=FILE, so it needs that.")


def predict(settings: PipelineSettings, model: str, url: str | None, api_key: str | None, options: Options) -> bool:
    """Whether everything could be read and drawn."""
    exports = exports_of(options.exports)
    folders = [each.path for each in exports if each.is_folder] + ([options.output] if options.output else [])
    listing = Listing(options.inputs, folders)
    if exports:
        # A file that is named twice would count twice in whatever reads the export.
        listing.inputs = list({each.place or each.given: each for each in listing.inputs}.values())
    _require_sensible(options, inputs := listing.inputs, exports)
    settings, name = with_model(settings, model, url)
    with open_client(settings, url, api_key) as client, _Run(client, name, options, inputs) as run:
        run.prepare(exports, None if url else Path(model).expanduser())
        left = list(filter(run.is_left, range(len(inputs))))
        progress = Progress(len(left), listing.passed_over, len(inputs) - len(left))
        try:
            with progress:
                for folder, error in listing.faults:
                    progress.fail(folder, error.strerror)
                for are_videos, numbers in groupby(left, lambda number: inputs[number].is_video):
                    (run.videos if are_videos else run.photographs)(list(numbers), progress)
                run.texts(progress)
        except KeyboardInterrupt:
            print(f"Stopped. {progress.closing_line()}", file=sys.stderr)
            raise
    # The table says all there is to say of one photograph.
    if len(inputs) != 1 or inputs[0].is_video or inputs[0].given not in options.inputs or options.resumes:
        print(progress.closing_line(), file=sys.stderr)
    return not progress.failed
