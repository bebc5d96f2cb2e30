"""`clserve doctor`."""

import json
import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..engine.device_setup import open_contexts
from ..engine.doctor import Finding, examine
from ..engine.peaks import measure_peaks
from ..errors import SetupError
from ..runtime.context import DeviceContext
from ..runtime.devices import Device, list_devices
from ..runtime.disk import prepare_cache_folder
from ..runtime.missing_drivers import missing_drivers
from ..settings import DeviceSettings
from ..version import __version__

_DRIVERS_VARIABLES = ("OCL_ICD_", "RUSTICL_", "HSA_OVERRIDE_", "POCL_CPU_", "POCL_MAX_")


def _described(device: Device) -> dict[str, Any]:
    handle = device.handle
    own = {"name": device.name, "driver": device.driver, "version": handle.version, "memory_bytes": device.memory_bytes}
    return own | device.traits._asdict() | {"extensions": handle.extensions}


def _table(findings: list[Finding]) -> Table:
    table = Table("Operation", "Variant", "Kernels", "Seconds", "Result")
    for finding in findings:
        unchecked = "[dim]only with --full" if finding.applies else "[dim]does not apply"
        result = "[red]FAILED" if finding.faults else "[green]passed" if finding.kernels else unchecked
        table.add_row(finding.operation, finding.variant, str(finding.kernels), f"{finding.seconds:.1f}", result)
    return table


def _examine(context: DeviceContext, is_full: bool, wants_speeds: bool, facts: dict[str, Any]) -> bool:
    console = Console()
    console.print(Text(str(context.device)))
    facts["device"] = str(context.device)
    with console.status("Building and checking kernels"):
        findings = list(examine(context, is_full))
    console.print(_table(findings))
    facts["results"] = [each._asdict() for each in findings]
    for fault in (faults := [fault for finding in findings for fault in finding.faults]):
        typer.echo(fault, err=True)
    # That runs kernels in this process, which a driver that failed might take down.
    if wants_speeds and not faults:
        facts["speeds"] = measure_peaks(context)._asdict()
    return not faults


def _check(settings: DeviceSettings, is_full: bool, wants_speeds: bool, facts: dict[str, Any]) -> bool:
    contexts, facts["passed_over"] = open_contexts(settings, rechecks=True)
    facts["other_devices"] = others = [dict[str, Any]() for _ in contexts[1:]]
    passes = [_examine(each, is_full, wants_speeds, own) for each, own in zip(contexts, [facts, *others], strict=True)]
    for device, reason in facts["passed_over"].items():
        typer.echo(f"A better device FAILED, and was passed over: {device}. {reason}", err=True)
    return all(passes) and not facts["passed_over"]


def doctor(settings: DeviceSettings, is_full: bool, report: Path | None) -> bool:
    """Whether each chosen device passed every check. The report is written even if no device can be opened."""
    prepare_cache_folder(settings.cache_dir, settings.max_cache_bytes)
    devices = list_devices()
    facts: dict[str, Any] = {
        "versions": {"clserve": __version__, "python": platform.python_version(), "pyopencl": version("pyopencl")},
        "system": platform.platform(),
        "variables": {name: value for name, value in os.environ.items() if name.startswith(_DRIVERS_VARIABLES)},
        "devices": list(map(_described, devices)),
        "advice": missing_drivers(devices),
    }
    try:
        return _check(settings, is_full, report is not None, facts)
    except SetupError as error:
        facts["error"] = str(error)
        raise
    finally:
        for advice in facts["advice"]:
            typer.echo(advice, err=True)
        if report:
            try:
                report.expanduser().write_text(json.dumps(facts, indent=1) + "\n")
            except OSError as error:
                raise SetupError(f"The report cannot be written: {error}") from None
