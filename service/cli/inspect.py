"""`clserve inspect` and `clserve pipelines`: what an entry of the catalogue takes and gives, and what a model costs."""

import json
from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..client import Client
from ..errors import SetupError, unknown_name
from ..settings import PipelineSettings
from .clients import open_client, with_model
from .profiles import profile_of

if TYPE_CHECKING:
    from ..engine.peaks import Peaks

_SPECIALISING_SECONDS = 120


def _cell(value: object) -> str:
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)


def _table(headings: Iterable[Column | str], rows: Iterable[Iterable[Any]], cell: Callable[[Any], str] = _cell) -> None:
    table = Table(*headings, box=None)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*(Text(cell(each)) for each in row))
    Console().print(table, "")


def _show_settings(console: Console, predict: Mapping[str, Any], is_text: bool) -> None:
    if not predict["task"]:
        console.print(Text(predict["problem"]), "")
        return
    labels = list(predict["labels"].values())
    some = f"{len(labels)}: {', '.join(labels[:4])}{', ...' * (len(labels) > 4)}" if labels else "class numbers"
    outputs = {"outputs": predict["outputs"]} if predict["outputs"] else {}
    named = {} if predict["task"] == "embed" else {"labels": some}
    settings = {"head": predict["head"], **outputs, **named, **predict["params"]}
    rows = [(key, value, predict["evidence"].get(key, "the default")) for key, value in settings.items()]
    _table((f"To {predict['task']}{' text' * is_text}", "Value", "From"), rows)


def _show(console: Console, entry: Mapping[str, Any]) -> None:
    ports = [("input", each["name"], each["bare_dtype"], each["shape"]) for each in entry["inputs"]]
    ports += [("output", each["name"], each["dtype"], each["shape"]) for each in entry["outputs"]]
    console.print(Text(f"{entry['name']}, in opset {entry['opset']}. A length of -1 is free."), "")
    _table(("", "Name", "Type", "Shape"), ports)
    if entry["unsupported"]:
        _table(("Cannot run", "Nodes"), entry["unsupported"].items())
    else:
        _show_settings(console, predict := entry["predict"], predict.get("takes") == ["text"])
        if "text" in predict:
            _show_settings(console, predict["text"], True)
    memory = entry["memory"]
    sizes = [(key.removesuffix("_bytes"), f"{memory[key] / 1e6:.1f} MB") for key in memory if key.endswith("_bytes")]
    others = [(key, memory[key]) for key in ("shapes", "launches", "problem") if key in memory]
    _table(("Memory", ""), sizes + others)


def _rates(launch: Mapping[str, Any], ms: float, peaks: "Peaks | None") -> tuple[str, ...]:
    """A launch's peak is that of arithmetic or of memory, whichever holds it back more."""
    operations, size = (launch.get(key, 0) / (ms or inf) for key in ("operations", "bytes"))
    if peaks is None:
        return f"{operations / 1e6:.0f}", f"{size / 1e6:.0f}", ""
    most = (peaks.tensor_core_operations if "tensor_cores" in launch["variant"] else None) or peaks.operations
    return f"{operations / 1e6:.0f}", f"{size / 1e6:.0f}", f"{max(operations / most, size / peaks.bytes):.0%}"


def _profile(console: Console, client: Client, entry: Mapping[str, Any], peaks: "Peaks | None") -> None:
    with console.status("Building the kernels that would serve"):
        profile = profile_of(client, entry, _SPECIALISING_SECONDS)
    total, rows = sum(each["ms"] for each in profile.launches), []
    for _, launches in profile.steps():
        # Only a whole step's work is known, so its launches share one rate.
        rates = _rates(launches[0], sum(each["ms"] for each in launches), peaks)
        for each in launches:
            rows.append(
                (each["node"], each["variant"], f"{each['ms']:.3f}", f"{each['ms'] / (total or 1):.1%}", *rates)
            )
    _table(("Launch", "Variant", "ms", "Share", "GFLOP/s", "GB/s", "Of peak"), rows)
    console.print(Text(f"{len(rows)} launches take {total:.2f} ms on {profile.device}."))
    if peaks:
        halves = f", {most / 1e6:.0f} on tensor cores," if (most := peaks.tensor_core_operations) else ""
        measured = f"{peaks.operations / 1e6:.0f} GFLOP/s{halves} and {peaks.bytes / 1e6:.0f} GB/s"
        console.print(Text(f"Its measured peaks are {measured}. Data that is in a cache can move faster."))


def _peaks(settings: PipelineSettings) -> "Peaks":
    from ..engine.device_setup import open_context
    from ..engine.peaks import measure_peaks

    return measure_peaks(open_context(settings))


def inspect(settings: PipelineSettings, model: str, url: str | None, api_key: str | None, profile: bool) -> None:
    console, name = Console(), model
    if url is None:
        # This needs no device, and shows even a model that cannot be served.
        from ..engine.catalogue import Catalogue

        settings, name = with_model(settings, model)
        entry = Catalogue(settings.pipelines, settings.models, settings.precision).models.find(name).description
        _show(console, entry)
    if url is not None or profile:
        with open_client(settings, url, api_key) as client:
            if url is not None:
                _show(console, entry := client.describe_model(name))
            if profile:
                _profile(console, client, entry, None if url else _peaks(settings))


def _meaning(schema: Mapping[str, Any]) -> str:
    choices = f" It is one of {', '.join(map(str, schema['enum']))}." if "enum" in schema else ""
    return f"{schema.get('description', '')}{choices}".strip()


def show_pipelines(settings: PipelineSettings, name: str | None, url: str | None, api_key: str | None) -> None:
    with open_client(settings, url, api_key) as client:
        entries = client.pipelines() if name is None else client.primitives() | client.pipelines()
    if name is None:
        _table((Column("Pipeline", no_wrap=True), "Does"), ((key, entries[key]["summary"]) for key in entries), str)
        return
    if name not in entries:
        raise SetupError(unknown_name("pipeline or primitive", name, entries))
    entry = entries[name]
    outputs = ", ".join(each["name"] for each in entry["outputs"])
    Console().print(Text(f"{entry['summary']}\nIt gives {outputs}.\n"))
    inputs = [(each["name"], "yes" if each["required"] else "no", each["description"]) for each in entry["inputs"]]
    _table((Column("Input", no_wrap=True), "Needed", "Holds"), inputs, str)
    params = [
        (key, json.dumps(each["default"]) if "default" in each else "", _meaning(each))
        for key, each in entry["params"]["properties"].items()
    ]
    _table((Column("Parameter", no_wrap=True), "Default", "Meaning"), params, str)
