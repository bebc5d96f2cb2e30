"""`clserve benchmark`: how fast a model answers here, and where the time goes."""

import json
from collections.abc import Callable
from io import BytesIO
from itertools import repeat, takewhile
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image
from rich.console import Console

from ..client import Client, ServiceError, SetupError
from ..client.in_order import in_flight
from ..settings import PipelineSettings
from .clients import open_client, prediction_parameters, with_model
from .profiles import profile_of
from .reports import printable, report

_STAGES = {"decoding": "decode_ms", "upload": "upload_ms", "network": "kernel_ms"}
_MEANINGS = {
    "decoding": "from the file to pixels",
    "upload": "the pixels, to the device",
    "network": "with its preparation and its head",
    "reply": "all the rest",
}
_LEAST_RUNS = 12
# Faster kernels are built in the background, and asked for again within this long.
_QUIET_SECONDS = 1.0
_MOST_WARMING_SECONDS = 120


def _made_up_photograph() -> bytes:
    """Smooth colours with a sensor's noise, which take about as long to decode as a real scene."""
    random = np.random.default_rng(0)
    colours = Image.fromarray(random.integers(0, 256, (27, 48, 3), np.uint8)).resize((1920, 1080))
    pixels = np.asarray(colours) + random.normal(0, 4, (1080, 1920, 1))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def _warm_up(client: Client, work: Callable[[], object]) -> bool:
    """Whether it ended with no kernel left to build or to time."""
    began = quiet_since = perf_counter()
    while perf_counter() - quiet_since < _QUIET_SECONDS:
        work()
        if perf_counter() - began > _MOST_WARMING_SECONDS:
            return False
        if (health := client.health())["cache"]["building"] or health["tuning"]["networks_being_timed"]:
            quiet_since = perf_counter()
    return True


def _measure(client: Client, name: str, photograph: bytes, params: dict[str, Any], seconds: float) -> dict[str, Any]:
    def rate(duration: float) -> float:
        began = perf_counter()
        images = takewhile(lambda _: perf_counter() - began < duration, repeat(photograph))
        return sum(1 for _ in client.predict_many(name, images, params)) / (perf_counter() - began)

    found = client.predict(name, photograph, params)
    is_warm = _warm_up(client, lambda: ([client.predict(name, photograph, params) for _ in range(8)], rate(0.25)))
    runs: list[dict[str, float]] = []
    end = perf_counter() + seconds
    while len(runs) < _LEAST_RUNS or perf_counter() < end:
        began, timing = perf_counter(), client.predict(name, photograph, params).timing
        runs.append(timing | {"whole": (perf_counter() - began) * 1e3})
    wholes = [each["whole"] for each in runs]
    stages = {stage: median(each[key] for each in runs) for stage, key in _STAGES.items()}
    stages["reply"] = max(median(wholes) - sum(stages.values()), 0)
    return {
        "model": name,
        "device": found.device,
        "image": found.image,
        "predictions": len(found.predictions),
        "is_warm": is_warm,
        "latency_ms": {"median": median(wholes), "p99": float(np.quantile(wholes, 0.99))},
        "stages_ms": stages,
        "shares": {stage: ms / sum(stages.values()) for stage, ms in stages.items()},
        "in_flight": in_flight(),
        "images_per_second": rate(seconds),
    }


def _table(result: dict[str, Any], source: str) -> str:
    size, latency = "{width}x{height}".format(**result["image"]), result["latency_ms"]
    lines = [
        f"{printable(result['model'])} on {result['device']}",
        f"{printable(source)}: {size}, {result['predictions']} predictions",
        "",
        f"One at a time: {latency['median']:.2f} ms, and {latency['p99']:.2f} ms for the slowest in a hundred",
        *(
            f"  {stage.capitalize():9}{ms:9.2f} ms {result['shares'][stage]:4.0%}  {_MEANINGS[stage]}"
            for stage, ms in result["stages_ms"].items()
        ),
        f"{result['in_flight']} at a time: {result['images_per_second']:.1f} images a second",
    ]
    if not result["is_warm"]:
        lines.append("Kernels were still being built, so run this again for the full speed.")
    return "\n".join(lines)


def _bug_report(client: Client, name: str, settings: PipelineSettings, is_here: bool, is_warm: bool) -> dict[str, Any]:
    """Of a server, it has only what the server tells."""
    from ..engine.device_setup import open_context
    from ..engine.peaks import measure_peaks
    from ..runtime.devices import list_devices
    from .bug_report import anonymous, layer_facts, machine_facts, serving_facts

    try:
        layers = layer_facts(profile_of(client, client.describe_model(name), _MOST_WARMING_SECONDS * is_warm))
    except (ServiceError, SetupError):
        # The cause would name the model's own tensors.
        layers = {"problem": "The network cannot be profiled by itself. `clserve inspect --profile` says why."}
    health = client.health()
    facts = machine_facts(list_devices()) if is_here else {"versions": {"clserve": health["version"]}}
    facts |= serving_facts(health)
    if is_here:
        facts["speeds"] = measure_peaks(open_context(settings))._asdict()
    return anonymous(facts | layers, settings.cache_dir)


def benchmark(
    settings: PipelineSettings,
    model: str,
    image: Path | None,
    url: str | None,
    api_key: str | None,
    params: list[str],
    seconds: float,
    wants_json: bool,
) -> None:
    try:
        photograph = image.expanduser().read_bytes() if image else _made_up_photograph()
    except OSError as error:
        raise SetupError(f"{image} cannot be read: {error.strerror}.") from None
    settings, name = with_model(settings, model, url)
    with open_client(settings, url, api_key) as client, Console(stderr=True).status("Building kernels and timing"):
        result = _measure(client, name, photograph, prediction_parameters(params), seconds)
        if wants_json:
            result["report"] = _bug_report(client, name, settings, url is None, result["is_warm"])
    report(json.dumps(result) if wants_json else _table(result, str(image or "A made-up JPEG")))
