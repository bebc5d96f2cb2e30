"""`clserve doctor`."""

import json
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
from ..runtime.devices import list_devices
from ..runtime.disk import prepare_cache_folder
from ..settings import DeviceSettings
from .bug_report import anonymous, machine_facts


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
    facts = machine_facts(list_devices())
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
                report.expanduser().write_text(json.dumps(anonymous(facts, settings.cache_dir), indent=1) + "\n")
            except OSError as error:
                raise SetupError(f"The report cannot be written: {error}") from None
