"""`clserve tune`."""

from time import monotonic

import typer
from rich.console import Console
from rich.progress import track
from rich.table import Table

from ..engine.catalogue import Catalogue
from ..engine.device_setup import open_contexts
from ..engine.tuner import Tuner
from ..engine.tuning_store import TuningStore
from ..models.model import Model
from ..runtime.context import DeviceContext
from ..settings import PipelineSettings
from .clients import with_model


def _tune_device(context: DeviceContext, model: Model | None, seconds: float) -> None:
    tuner, console = Tuner(context, TuningStore(context.device, context.cache_folder)), Console()
    steps = tuner.layers_of(model) if model else tuner.primitives_steps()
    if not steps:
        typer.echo("Every layer that has a choice has been measured already.")
        return
    deadline, done = monotonic() + seconds, 0
    table = Table("Class of shapes", "Winner", "ms", "Before")
    for step in track(steps, "Tuning", console=console, transient=True):
        if monotonic() >= deadline:
            break
        if outcome := tuner.tune(step):
            table.add_row(step.operation.shape_class, outcome.winner, f"{outcome.ms:.3f}", f"{outcome.ms_before:.3f}")
            done += 1
    console.print(table)
    typer.echo(f"Measured {done} of {len(steps)} classes. Servers read {tuner.store.path} when they start.")


def tune(settings: PipelineSettings, model: str | None, budget: float) -> None:
    loaded = None
    if model is not None:
        settings, name = with_model(settings, model)
        loaded = Catalogue(settings.pipelines, settings.models, settings.precision).model(name)
    contexts = open_contexts(settings)[0]
    for context in contexts:
        _tune_device(context, loaded, budget / len(contexts))
