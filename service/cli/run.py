"""`clserve run`: files in, files out, and the timing as a table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from os.path import expanduser
from pathlib import Path
from time import monotonic
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TransferSpeedColumn
from rich.table import Table
from rich.text import Text

from ..client import Client, Result
from ..client.connections import Progress as Report
from ..errors import SetupError, unknown_name
from ..settings import PipelineSettings
from ..tasks.drawing import draw
from ..tensor import Array
from ..wire.parameters import typed
from .clients import open_client, pairs_of, with_model
from .files import output_paths, paths_with_picture, read_input, read_photograph, write_output

# Shorter transfers than this would only flash a bar.
_PROGRESS_SECONDS = 0.2
_FRAME_SHAPES = {"rgba": [-1, -1, 4], "bgra": [-1, -1, 4], "grey": [-1, -1], "gray": [-1, -1]}


def run(
    settings: PipelineSettings,
    name: str,
    files: list[str],
    url: str | None,
    api_key: str | None,
    params: list[str],
    output: Path | None,
    draw_on: Path | None,
) -> None:
    values = {key: typed(text) for key, text in pairs_of(params, "--param KEY=VALUE")}
    photograph = read_photograph(draw_on) if draw_on else None
    if url is None and _names_a_model_file(name):
        settings, name = with_model(settings, name)
    with _progress() as report, open_client(settings, url, api_key, report) as client:
        entry = _entry(client, name, settings)
        inputs, names = _inputs(entry, files, values), [each["name"] for each in entry["outputs"]]
        if photograph is None:
            paths, picture_path = output_paths(output, names), None
        else:
            paths, picture_path = paths_with_picture(output, names)
            _frame(entry, inputs, values, photograph)
            if not paths and "packed" in entry["params"]["properties"]:
                values.setdefault("packed", True)
        if "opset" in entry:
            if values:
                raise SetupError("A model takes no --param on raw tensors; `clserve predict` has those.")
            result = client.model(name, inputs)
        elif "pipeline" in entry:
            result = client.pipeline(entry.get("name") or entry["pipeline"], inputs, values)
        else:
            result = client.primitive(name, inputs, values)
    for each, path in paths.items():
        write_output(path, result[each])
    _show(result, paths)
    if photograph is not None and picture_path:
        # Masks are pasted into boxes that an earlier stage found.
        found = result.outputs if "boxes" in result else inputs | result.outputs
        write_output(picture_path, draw(photograph, found))
        Console().print(Text(f"Detections: {len(found['boxes'])}, drawn in {picture_path}"), soft_wrap=True)


def _frame(entry: dict[str, Any], inputs: dict[str, Any], params: dict[str, object], photograph: Array) -> None:
    """Asks for the results in the photograph's own pixels."""
    outputs = {port["name"] for port in entry["outputs"]}
    if "boxes" not in outputs and not ("masks" in outputs and "boxes" in inputs):
        raise SetupError(f"--draw needs an output named boxes or masks, and there are {', '.join(sorted(outputs))}.")
    if any(port["name"] == "image_sizes" for port in entry["inputs"]):
        inputs.setdefault("image_sizes", [photograph.shape[:2]])
    if "mask_size" in entry["params"]["properties"]:
        params.setdefault("mask_size", photograph.shape[:2])


def _names_a_model_file(name: str) -> bool:
    return name.startswith("hf://") or Path(name).suffix.lower() in (".onnx", ".pt", ".pth", ".tflite", ".safetensors")


def _entry(client: Client, name: str, settings: PipelineSettings) -> dict[str, Any]:
    """A user's own come before ours, which a later release may have added under the same name."""
    entries = client.primitives() | client.pipelines() | (models := client.models())
    if name in models:
        return client.describe_model(name)
    if name in entries:
        return entries[name]
    if not Path(name).is_file():
        raise SetupError(unknown_name("primitive, pipeline, model or file", name, entries))
    from ..engine.catalogue import Catalogue
    from ..engine.entries import describe

    return describe(Catalogue(None, settings.models).read_file(Path(name)))


def _prepared_inputs(entry: dict[str, Any]) -> set[str]:
    """Those that go to prepare_image as three channels."""
    if "pipeline" not in entry:
        return {"image"} if "opset" not in entry and entry["name"] == "prepare_image" else set()
    nodes = [node for node in entry["pipeline"]["nodes"] if node.get("primitive") == "prepare_image"]
    formats = ("rgb", "bgr", "$image_format")
    return {node["inputs"]["image"] for node in nodes if node.get("params", {}).get("image_format", "rgb") in formats}


def _inputs(entry: dict[str, Any], files: list[str], params: dict[str, object]) -> dict[str, Any]:
    ports = {port["name"]: port for port in entry["inputs"]}
    if len(required := [name for name in ports if ports[name]["required"] or len(ports) == 1]) == 1:
        files = [text if "=" in text and not Path(text).is_file() else f"{required[0]}={text}" for text in files]
    layout = params.get("layout") or entry["params"]["properties"].get("layout", {}).get("default") or "nchw"
    inputs: dict[str, Any] = {}
    form = str(params.get("image_format") or "rgb").strip().lower()
    photographs = _prepared_inputs(entry) if form in ("rgb", "bgr") else set()
    for name, text in pairs_of(files, "INPUT=FILE"):
        if name not in ports:
            raise SetupError(unknown_name("input", name, ports))
        port = ports[name] | ({"shape": _FRAME_SHAPES[form]} if name == "image" and form in _FRAME_SHAPES else {})
        tensor = typed(text)
        if not isinstance(tensor, list):
            if re.fullmatch(r"[][\d\s,.+-]*\d[][\s,]*", text) and not Path(text).exists():
                raise SetupError(f"{name} is {text}, which is neither a file nor a list such as '[[1080, 810]]'.")
            tensor = read_input(Path(expanduser(text)), port, str(layout).strip().lower(), name in photographs)
        if ports[name]["variadic"]:
            inputs.setdefault(name, []).append(tensor)
        elif inputs.setdefault(name, tensor) is not tensor:
            raise SetupError(f"Input {name!r} is given twice, but it takes one tensor.")
    return inputs


@contextmanager
def _progress() -> Iterator[Report]:
    columns = "{task.description}", BarColumn(), DownloadColumn(), TransferSpeedColumn()
    console = Console(stderr=True)
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    tasks: dict[str, tuple[TaskID, float]] = {}

    def report(direction: str, done: int, total: int) -> None:
        if direction not in tasks:
            tasks[direction] = bars.add_task(direction.title(), visible=False), monotonic()
        task, began = tasks[direction]
        bars.update(task, completed=done, total=total, visible=monotonic() - began >= _PROGRESS_SECONDS)

    with bars:
        yield report


def _show(result: Result, paths: dict[str, Path]) -> None:
    console, table = Console(), Table("Stage", "Variant")
    table.add_column("ms", justify="right")
    for stage, ms in result.timing.items():
        table.add_row(stage.removesuffix("_ms"), "", f"{ms:.3f}")
        for launch in result.kernels if stage == "kernel_ms" else ():
            table.add_row(Text(f"  {launch['node']}"), launch["variant"], f"{launch['ms']:.3f}")
    console.print(Text(result.device), table)
    for node in result.truncated:
        console.print(Text(f"Truncated: node {node!r} found more candidates than max_candidates allows.", "yellow"))
    for node in result.limited:
        console.print(Text(f"Limited: node {node!r} found more detections than max_detections allows.", "yellow"))
    for name, path in paths.items():
        console.print(Text(f"{name}: {result[name].dtype} {list(result[name].shape)} in {path}"), soft_wrap=True)
