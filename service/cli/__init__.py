"""The `clserve` command. Each command imports what it needs, so that help is quick."""

import atexit
import gc
import os
from pathlib import Path
from typing import Annotated

import typer

from ..host import share_heaps, switch_threads_often
from ..settings import DeviceSettings, PipelineSettings, Settings
from ..version import __version__
from .options import with_settings

app = typer.Typer(
    help="Runs vision models on any OpenCL device, from a photograph to named boxes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="An ONNX file or hf://OWNER/REPO/FILE. With --url, the name of a served model."
    ),
]
_Url = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="Use the server at this URL, instead of opening a device here."),
]
_Key = Annotated[
    str | None, typer.Option(metavar="KEY", envvar="CLSERVE_API_KEY", help="The server's key, if it needs one.")
]
_Params = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Set a parameter, such as score_threshold=0.5. Can be repeated."),
]


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        typer.echo(f"clserve {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
@with_settings(PipelineSettings)
def predict(
    settings: PipelineSettings,
    model: _Model,
    images: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT", help="Images, videos, folders, globs, URLs of streams, or - for a piped list."),
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option("--text", metavar="TEXT", help="A text to embed. Can be repeated.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FOLDER",
            help="Draw the results here. For one video or for embeddings, a file will do.",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one line of JSON for each image, instead of a table.")
    ] = False,
    export: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FORMAT=PATH",
            help="Write coco=FILE, csv=FILE, yolo=FOLDER or crops=FOLDER. Can be repeated. [CLSERVE_EXPORT]",
        ),
    ] = None,
    annotations: Annotated[
        Path | None,
        typer.Option(metavar="FILE", envvar="CLSERVE_ANNOTATIONS", help="COCO annotations, whose ids the export uses."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", envvar="CLSERVE_RESUME", help="Skip the inputs that the outputs already have.")
    ] = False,
    track: Annotated[
        bool, typer.Option("--track", envvar="CLSERVE_TRACK", help="Number the objects of a video, and follow them.")
    ] = False,
    every: Annotated[
        int, typer.Option(min=1, metavar="N", envvar="CLSERVE_EVERY", help="Run only every Nth frame of a video.")
    ] = 1,
    param: _Params = None,
    url: _Url = None,
    api_key: _Key = None,
) -> None:
    """Find what is in photographs and videos."""
    from .predict import Options, predict

    # Typer would split the variable at spaces, and ours take commas.
    exports = export or list(filter(None, os.environ.get("CLSERVE_EXPORT", "").split(",")))
    annotations = annotations and annotations.expanduser()
    options = Options(
        images or [], text or [], param or [], output, as_json, exports, annotations, resume, track, every
    )
    raise typer.Exit(0 if predict(settings, model, url, api_key, options) else 1)


@app.command()
@with_settings(PipelineSettings)
def evaluate(
    settings: PipelineSettings,
    model: _Model,
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            help="A COCO annotation file, an Ultralytics data.yaml, or a folder with a subfolder for each class.",
        ),
    ],
    images: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="The folder of images, if it is not the one that DATA implies."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, instead of a table.")] = False,
    param: _Params = None,
    url: _Url = None,
    api_key: _Key = None,
) -> None:
    """Measure a model's accuracy on labelled images.

    A detector gets COCO's mAP, at a score threshold of 0.001 unless one is given. A classifier gets top-1 and top-5
    accuracy. Classes are matched by name.
    """
    from .evaluate import evaluate

    evaluate(settings, model, data, images, url, api_key, param or [], as_json)


@app.command()
@with_settings(PipelineSettings)
def benchmark(
    settings: PipelineSettings,
    model: _Model,
    image: Annotated[
        Path | None, typer.Argument(metavar="IMAGE", help="A typical photograph. [default: a made-up one of 1920x1080]")
    ] = None,
    seconds: Annotated[
        float, typer.Option("--seconds", min=0.1, max=3600, metavar="SECONDS", help="How long each measurement runs.")
    ] = 2,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with what a bug report needs.")] = False,
    param: _Params = None,
    url: _Url = None,
    api_key: _Key = None,
) -> None:
    """Measure a model's latency and throughput, and show where the time goes."""
    from .benchmark import benchmark

    benchmark(settings, model, image, url, api_key, param or [], seconds, as_json)


@app.command("inspect")
@with_settings(PipelineSettings)
def inspect_model(
    settings: PipelineSettings,
    model: _Model,
    profile: Annotated[bool, typer.Option("--profile", help="Time each kernel.")] = False,
    url: _Url = None,
    api_key: _Key = None,
) -> None:
    """Show what a model takes, gives and needs.

    This includes how its images are prepared, how its output is decoded, and any operator that cannot run.
    """
    from .inspect import inspect

    inspect(settings, model, url, api_key, profile)


@app.command()
@with_settings(Settings)
def serve(settings: Settings) -> None:
    """Serve models, pipelines and primitives over HTTP."""
    from ..runtime.context import open_early

    open_early(settings)
    from ..api import server

    server.serve(settings)


@app.command()
@with_settings(DeviceSettings)
def devices(settings: DeviceSettings) -> None:
    """List the OpenCL devices.

    A star marks each that --device chooses.
    """
    from ..engine.device_setup import find_devices, open_contexts

    chosen = [context.device.index for context in open_contexts(settings)[0]]
    for device in find_devices(settings):
        typer.echo(
            f"{'*' if device.index in chosen else ' '} {device.index}  {device.kind}  {device}, "
            f"{device.traits.compute_units} compute units, {device.memory_bytes / 2**30:.1f} GiB"
        )


@app.command()
@with_settings(DeviceSettings)
def doctor(
    settings: DeviceSettings,
    full: Annotated[bool, typer.Option("--full", help="Check every kernel of every variant. It takes longer.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the devices, results and speeds, for a bug report.")
    ] = None,
) -> None:
    """Check that the device gives right answers.

    Kernels are compared with NumPy. If a GPU has no OpenCL driver, this says what to install.
    """
    from .doctor import doctor

    raise typer.Exit(0 if doctor(settings, full, report) else 1)


@app.command()
@with_settings(PipelineSettings)
def tune(
    settings: PipelineSettings,
    model: Annotated[
        str | None, typer.Argument(metavar="MODEL", help="The model to tune. Without one, the primitives are tuned.")
    ] = None,
    budget: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="Stop after about this long. The next run goes on from there."),
    ] = 600,
) -> None:
    """Find and store the fastest kernels for this device."""
    from .tune import tune

    tune(settings, model, budget)


@app.command()
@with_settings(PipelineSettings)
def run(
    settings: PipelineSettings,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A primitive, a pipeline or a model, or its file.")],
    files: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT=FILE", help=".npy files, images, or JSON lists.")
    ] = None,
    url: _Url = None,
    api_key: _Key = None,
    param: _Params = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Where to write: a .npy file, an image or an existing folder. [default: OUTPUT_NAME.npy]",
        ),
    ] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="A photograph to draw the boxes and masks on.")
    ] = None,
) -> None:
    """Run a primitive, a pipeline or a model on tensors in files."""
    from .run import run

    run(settings, name, files or [], url, api_key, param or [], output, draw)


@app.command()
@with_settings(PipelineSettings)
def pipelines(
    settings: PipelineSettings,
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="A pipeline or primitive whose inputs and parameters to show."),
    ] = None,
    url: _Url = None,
    api_key: _Key = None,
) -> None:
    """List the pipelines, or show one pipeline or primitive."""
    from .inspect import show_pipelines

    show_pipelines(settings, name, url, api_key)


def main() -> None:
    # Python would otherwise search all that was imported for garbage as it ends, which is a tenth of a short command.
    atexit.register(gc.freeze)
    switch_threads_often()
    share_heaps()
    app(prog_name="clserve")
